"""Builds and loads the guest's seccomp filter, with or without a listener for the broker."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import tempfile
from typing import Any

from .. import syscalls
from ..mechanisms import UnavailableError

_FORBIDDEN_CALLS = """
    ptrace process_vm_readv process_vm_writev process_madvise process_mrelease pidfd_getfd kcmp move_pages
    migrate_pages bpf perf_event_open userfaultfd keyctl add_key request_key syslog unshare setns mount
    umount2 pivot_root chroot open_tree move_mount fsopen fsmount fspick mount_setattr open_by_handle_at
    quotactl inotify_add_watch fanotify_init shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop
    semtimedop semctl mq_open mq_unlink mknod mknodat symlink symlinkat
"""
# Callers fall back to an older call, which can be filtered by its arguments.
_ENOSYS_CALLS = "io_uring_setup io_uring_enter io_uring_register openat2 clone3 pidfd_send_signal uselib"
_NEWER_CALLS = range(452, 512)
"""Calls after Linux 6.5, which libseccomp may not know by name. Some change a file's attributes."""
# libzmq aborts on EPERM. `fallocate` would fill a disk between two of the supervisor's checks.
_UNSUPPORTED_CALLS = "socket connect bind listen fallocate getxattr lgetxattr listxattr llistxattr"
# Landlock does not govern these, and refusing them would break `shutil.copy`.
_IGNORED_CALLS = """
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""
_FILE_SYSTEM_IOCTLS = (ord("f"), ord("v"), ord("X"), ord("r"), 0x89, 0x94, 0xF5)
"""Families of requests that can change a file through a read-only descriptor, or direct a signal."""
_F_SETOWN_EX = 15
_CLONE_NEWUSER = 0x10000000
_PR_SET_DUMPABLE = 4
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_INT_MASK = 0xFFFFFFFF
_UNKNOWN_SYSCALL = -1
_SYSCALL_NUMBERS = {
    "pidfd_send_signal": 424,
    "io_uring_setup": 425,
    "io_uring_enter": 426,
    "io_uring_register": 427,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsmount": 432,
    "fspick": 433,
    "clone3": 435,
    "openat2": 437,
    "pidfd_getfd": 438,
    "faccessat2": 439,
    "process_madvise": 440,
    "mount_setattr": 442,
    "process_mrelease": 448,
}
"""Calls that an old libseccomp cannot resolve. Their numbers differ only on MIPS and Alpha."""
_INSTALL_LIBSECCOMP = "Install version 2.5 or later of the system package libseccomp2 (libseccomp on RHEL)."


class SyscallFilter:
    """A compiled filter. Compilation needs files that Landlock denies, so it is separate from loading."""

    def __init__(self, *, has_broker: bool) -> None:
        if struct.calcsize("P") != 8:
            raise UnavailableError("The seccomp filter needs a 64-bit Python. Install one.", "seccomp")
        try:
            import pyseccomp
        except ImportError, RuntimeError, OSError, AttributeError:
            raise UnavailableError(f"libseccomp is missing. {_INSTALL_LIBSECCOMP}", "seccomp") from None
        self._has_broker = has_broker
        self._seccomp_number = _resolve_syscall(pyseccomp, "seccomp")
        names = (*syscalls.BROKERED_CALLS, *syscalls.PID_ARGUMENT)
        self.brokered_numbers = {name: _resolve_syscall(pyseccomp, name) for name in names}
        try:
            self._program = _compile_filter(pyseccomp, has_broker=has_broker)
        except OSError as error:
            if not has_broker:
                message = f"libseccomp cannot build the filter ({error.strerror}). {_INSTALL_LIBSECCOMP}"
                raise UnavailableError(message, "seccomp") from None
            # libseccomp refuses the action if either it or the kernel predates user notification.
            raise UnavailableError(
                f"Seccomp user notification is unavailable ({error.strerror}). Use Linux 5.14 or later, "
                "outside gVisor, with libseccomp 2.5 or later.",
                "broker",
            ) from None

    def load(self, libc: ctypes.CDLL) -> int | None:
        """Load the filter and return its listener, if any. libseccomp cannot pass `_WAIT_KILLABLE`."""
        instructions = ctypes.create_string_buffer(self._program)
        description = struct.pack("HP", len(self._program) // 8, ctypes.addressof(instructions))
        # `_WAIT_KILLABLE` needs Linux 5.19.
        for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER) if self._has_broker else (0,):
            if (listener := libc.syscall(self._seccomp_number, _SET_MODE_FILTER, flags, description)) >= 0:
                return int(listener) if self._has_broker else None
        error_number = ctypes.get_errno()
        if error_number == errno.EBUSY:
            raise UnavailableError(
                "Another program holds the seccomp listener, as WSL 2 does with mirrored networking. In WSL, "
                "set `networkingMode=nat` in `.wslconfig` and run `wsl --shutdown`. Elsewhere, start Jupyter "
                "outside the program that intercepts its system calls.",
                "broker",
            )
        raise UnavailableError(
            f"The kernel refused a seccomp {'listener' if self._has_broker else 'filter'} "
            f"({os.strerror(error_number)}). Use Linux 5.14 or later with CONFIG_SECCOMP_FILTER, and in a "
            "container a profile that allows the `seccomp` call.",
            "broker" if self._has_broker else "seccomp",
        )


def _resolve_syscall(seccomp: Any, name: str) -> int:
    number = int(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name))
    if number != _UNKNOWN_SYSCALL:
        return number
    if name not in _SYSCALL_NUMBERS:
        # Skipping the rule would leave the call open.
        raise UnavailableError(f"libseccomp lacks the call `{name}`. {_INSTALL_LIBSECCOMP}", "seccomp")
    return _SYSCALL_NUMBERS[name]


def _compile_filter(seccomp: Any, *, has_broker: bool) -> bytes:
    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def add_rules(action: int, names: Any, *conditions: Any) -> None:
        for name in names:
            number = _resolve_syscall(seccomp, name) if isinstance(name, str) else name
            rules.add_rule(action, number, *conditions)

    def match_bits(argument: int, mask: int, value: int) -> Any:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    forbid, unsupported = seccomp.ERRNO(errno.EPERM), seccomp.ERRNO(errno.EOPNOTSUPP)
    add_rules(forbid, _FORBIDDEN_CALLS.split())
    add_rules(seccomp.ERRNO(errno.ENOSYS), [*_ENOSYS_CALLS.split(), *_NEWER_CALLS])
    add_rules(unsupported, _UNSUPPORTED_CALLS.split())
    brokered = syscalls.BROKERED_CALLS if has_broker else {}
    add_rules(seccomp.ERRNO(0), [name for name in _IGNORED_CALLS.split() if name not in brokered])
    add_rules(unsupported, ["socketpair"], seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # A datagram socket can send to any address.
        add_rules(unsupported, ["socketpair"], match_bits(1, 0xF, kind))
    for family in _FILE_SYSTEM_IOCTLS:
        add_rules(seccomp.ERRNO(errno.ENOTTY), ["ioctl"], match_bits(1, 0xFF00, family << 8))
    for command in (fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE, fcntl.F_NOTIFY):
        add_rules(forbid, ["fcntl"], match_bits(1, _INT_MASK, command))
    add_rules(forbid, ["clone"], match_bits(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    # This would hide the process's /proc files from the supervisor.
    add_rules(forbid, ["prctl"], match_bits(0, _INT_MASK, _PR_SET_DUMPABLE))
    if has_broker:
        add_rules(seccomp.NOTIFY, [name for name in brokered if name not in syscalls.FLAGS_ARGUMENT])
        for name, argument in syscalls.FLAGS_ARGUMENT.items():
            # With an empty path these are `fstat`, which is frequent and needs no broker.
            add_rules(seccomp.NOTIFY, [name], match_bits(argument, syscalls.AT_EMPTY_PATH, 0))
        for name, argument in syscalls.PID_ARGUMENT.items():
            add_rules(seccomp.NOTIFY, [name], *([] if argument else [seccomp.Arg(0, seccomp.NE, 0)]))
    else:
        # Before ABI 3, Landlock does not govern truncation of a file that is not opened for writing.
        add_rules(seccomp.ERRNO(errno.EACCES), ["truncate"])
        for name, argument in (("open", 1), ("openat", 2)):
            for access_mode in (os.O_RDONLY, os.O_ACCMODE):
                truncates = match_bits(argument, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | access_mode)
                add_rules(seccomp.ERRNO(errno.EACCES), [name], truncates)
        # A filter cannot tell the guest's children from other processes. Signals are left to Landlock's
        # scope, since process pools must end their workers.
        add_rules(forbid, ["kill"], match_bits(0, _INT_MASK, _INT_MASK))  # Pid -1 means every process.
        for name, argument in syscalls.PID_ARGUMENT.items():
            if name not in syscalls.SIGNAL_CALLS:
                add_rules(forbid, [name], seccomp.Arg(argument, seccomp.NE, 0))
        for name, process_selector in syscalls.PROCESS_SELECTORS.items():
            add_rules(forbid, [name], seccomp.Arg(0, seccomp.NE, process_selector))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
