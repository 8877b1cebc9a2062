"""Linux memory files and their seals.

These go through libc, because CPython builds made against an old glibc, such as conda-forge's, have neither
`os.memfd_create` nor the `fcntl` seal constants.
"""

import ctypes
import errno
import fcntl
import os

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_WRITE = 2, 4, 8

_libc = ctypes.CDLL(None, use_errno=True)


def create_memfd(name: str) -> int:
    """Create a sealable memory file, shown as `name` under `/proc`, and return its descriptor."""
    if not hasattr(_libc, "memfd_create"):  # glibc before 2.27.
        raise OSError(errno.ENOSYS, "memfd_create: not in libc")
    fd: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if fd < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"memfd_create: {os.strerror(error_number)}")
    return fd


def seal_memfd(fd: int) -> None:
    """Make the content and the size of the memory file `fd` immutable."""
    fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_WRITE | _F_SEAL_SHRINK | _F_SEAL_GROW)


def is_sealed(path: str) -> bool:
    """Return whether the memory file at the /proc `path` can no longer grow."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        return bool(fcntl.fcntl(fd, _F_GET_SEALS) & _F_SEAL_GROW)
    finally:
        os.close(fd)
