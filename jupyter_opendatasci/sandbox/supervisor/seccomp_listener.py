"""Seccomp user notification: a system call of the guest blocks until the supervisor responds."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

from ..staging import raise_errno

_RECEIVE, _SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE = 1
_SYNC_WAKE_UP = 1
_ADDFD_SETFD, _ADDFD_SEND = 1, 2
_NOTIFICATION = struct.Struct("QIIiIQ6q")
_RESPONSE = struct.Struct("QqiI")
_ADD_FD_REQUEST = struct.Struct("QIIII")
_PATH_MAX = 4096
_TYPICAL_PATH_BYTES = 256
_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)

_IOVec = ctypes.c_uint64 * 2


class SeccompListener:
    """Receives and responds to one call at a time. It is not thread-safe."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._notification_id = 0
        self.thread_id = 0
        self.libc = ctypes.CDLL(None, use_errno=True)
        self._buffer = ctypes.create_string_buffer(_PATH_MAX)
        self._local_iovec, self._remote_iovec = _IOVec(ctypes.addressof(self._buffer), 0), _IOVec()
        with contextlib.suppress(OSError):  # Linux 6.6: wake the supervisor on the caller's core.
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive_call(self) -> tuple[int, tuple[int, ...]]:
        """Wait for a call, and return its number and arguments."""
        call = _NOTIFICATION.unpack(fcntl.ioctl(self._fd, _RECEIVE, bytes(_NOTIFICATION.size)))
        self._notification_id, self.thread_id = call[:2]
        return call[3], call[6:]

    def continue_call(self) -> None:
        """Pass the call through. The guest can still modify its arguments, so Landlock checks them again."""
        fcntl.ioctl(self._fd, _SEND, _RESPONSE.pack(self._notification_id, 0, 0, _CONTINUE))

    def send_response(self, value: int = 0, error: int = 0) -> None:
        fcntl.ioctl(self._fd, _SEND, _RESPONSE.pack(self._notification_id, value, -error, 0))

    def send_fd(self, fd: int, flags: int, target_fd: int | None = None) -> None:
        """Transfer `fd` to the guest, as the call's result or as a replacement for its `target_fd`."""
        mode = _ADDFD_SEND if target_fd is None else _ADDFD_SETFD
        request = _ADD_FD_REQUEST.pack(self._notification_id, mode, fd, target_fd or 0, flags & os.O_CLOEXEC)
        try:
            fcntl.ioctl(self._fd, _ADD_FD, request)
        finally:
            os.close(fd)

    def read_path(self, address: int) -> str:
        local, remote = self._local_iovec, self._remote_iovec
        for size in (_TYPICAL_PATH_BYTES, _PATH_MAX):
            local[1], remote[0], remote[1] = size, address, size
            count = self.libc.process_vm_readv(self.thread_id, local, _ONE, remote, _ONE, _NO_FLAGS)
            if len(path := self._buffer.value) < count:
                return os.fsdecode(path)
        return ""  # The call passes through, and the kernel reports the error.

    def write_memory(self, address: int, data: bytes) -> None:
        # If the call is still pending, its thread id has not been reused by another process.
        fcntl.ioctl(self._fd, _IS_VALID, struct.pack("Q", self._notification_id))
        source = ctypes.create_string_buffer(data, len(data))
        local, remote = _IOVec(ctypes.addressof(source), len(data)), _IOVec(address, len(data))
        if self.libc.process_vm_writev(self.thread_id, local, _ONE, remote, _ONE, _NO_FLAGS) != len(data):
            raise_errno(errno.EFAULT)

    def read_proc_field(self, file: str, name: str) -> str:
        """Return the field `name` of `file` in the calling thread's /proc directory."""
        with open(f"/proc/{self.thread_id}/{file}", errors="replace") as lines:
            return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))
