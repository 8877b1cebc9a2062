"""The Linux system calls that the guest's seccomp filter sends to the broker."""

import os

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_EMPTY_PATH = -100, 0x100, 0x200, 0x1000
_CREAT_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

BROKERED_CALLS: dict[str, tuple[str, str]] = {
    "open": ("open", ".012"),
    "openat": ("open", "0123"),
    "creat": ("open", ".0c1"),
    "stat": ("stat", ".01-"),
    "lstat": ("stat", ".01n"),
    "newfstatat": ("stat", "0123"),
    "statx": ("statx", "01234"),
    "statfs": ("statfs", ".01"),
    "access": ("access", ".01"),
    "faccessat": ("access", "012"),
    "faccessat2": ("access", "012"),
    "readlink": ("readlink", ".0"),
    "readlinkat": ("readlink", "01"),
    "mkdir": ("mkdir", ".01"),
    "mkdirat": ("mkdir", "012"),
    "unlink": ("unlink", ".0-"),
    "rmdir": ("unlink", ".0r"),
    "unlinkat": ("unlink", "012"),
    "rename": ("rename", ".0.1-"),
    "renameat": ("rename", "0123-"),
    "renameat2": ("rename", "01234"),
    "link": ("link", ".0.1"),
    "linkat": ("link", "0123"),
    "truncate": ("truncate", ".01"),
    "chmod": ("chmod", ".01"),
    "fchmodat": ("chmod", "012"),
    "fchmod": ("fchmod", "01"),
    "getdents64": ("getdents", "012"),
    "getcwd": ("getcwd", "01"),
}
"""Each call's `Broker._handle_*` method and its arguments: an index, or a key of `FIXED_ARGUMENTS`."""
FIXED_ARGUMENTS = {".": AT_FDCWD, "-": 0, "n": AT_SYMLINK_NOFOLLOW, "r": AT_REMOVEDIR, "c": _CREAT_FLAGS}
FLAGS_ARGUMENT = {"newfstatat": 3, "statx": 2}

SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
PROCESS_SELECTORS = {"setpriority": 0, "ioprio_set": 1}
"""The first argument with which each call selects one process, rather than a group or a user."""
PID_ARGUMENT = {
    **dict.fromkeys((*SIGNAL_CALLS, "prlimit64"), 0),
    **dict.fromkeys(("sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr"), 0),
    **dict.fromkeys(("setpriority", "ioprio_set"), 1),
}
"""The index of the pid argument of each call that acts on another process."""
