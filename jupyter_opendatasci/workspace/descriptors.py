"""Lists this process's file descriptors without opening or closing their files."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator

_DESCRIPTOR_DIRECTORY = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"


def iterate_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    """Yield each descriptor of a regular file with its status."""
    for fd in map(int, os.listdir(_DESCRIPTOR_DIRECTORY)):
        try:
            status = os.fstat(fd)
        except OSError:  # The listing's own descriptor, or one that another thread has closed.
            continue
        if stat.S_ISREG(status.st_mode):
            yield fd, status


def find_descriptors(status: os.stat_result) -> list[int]:
    """Return the descriptors of the file that `status` describes."""
    return [fd for fd, other in iterate_descriptors() if os.path.samestat(status, other)]


def is_writable(fd: int) -> bool:
    import fcntl  # Deferred so that Windows, which lacks it, reaches the error that recommends WSL.

    with contextlib.suppress(OSError):
        return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    return False


def get_descriptor_path(fd: int) -> str:
    """Return the path of `fd`, or "" if it is closed."""
    with contextlib.suppress(OSError):
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"{_DESCRIPTOR_DIRECTORY}/{fd}")
    return ""
