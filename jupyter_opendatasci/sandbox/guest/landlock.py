"""Applies the Landlock ruleset, and finds the paths on whose file system its grants have no effect."""

import contextlib
import itertools
import os
import sys
from collections.abc import Sequence

import landlockpy
from landlockpy import AccessFS, Ruleset, Scope

from ..launch_config import LaunchConfig
from ..mechanisms import UnavailableError, needs_static_grants
from ..read_policy import select_outermost
from ..static_grants import Grant

_READ_FILE = AccessFS.READ_FILE | AccessFS.EXECUTE
_READ = _READ_FILE | AccessFS.READ_DIR
_WRITE_FILE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_MODIFY_DIRECTORY = (
    AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR | AccessFS.REFER
)
_PSEUDO_FILE_SYSTEMS = ("/proc/", "/sys/")
_MAX_PROBED_ENTRIES = 50


def require_landlock() -> None:
    try:
        if not landlockpy.supported():
            raise _build_unavailable_error("the kernel lacks it or has it disabled")
    except OSError as error:
        raise _build_unavailable_error(error.strerror) from None


def _build_unavailable_error(cause: str | None) -> UnavailableError:
    return UnavailableError(
        f"Landlock is unavailable ({cause}). Use Linux 5.14 or later (RHEL 9.6 or later) with `landlock` in "
        "the `lsm=` boot parameter. In a container, use a runtime other than gVisor and a seccomp profile "
        "that allows the `landlock_*` calls.",
        "landlock",
    )


def restrict_files(config: LaunchConfig, grants: Sequence[Grant]) -> list[str]:
    """Enforce the ruleset. Return the installed paths that stay unreadable, which the broker must open."""
    writable = [config.temp_directory]
    readable = list(config.installed)
    if needs_static_grants(config.mechanism):
        # A Landlock grant follows an inode, and a reset replaces `staging`, so its parent is granted.
        writable.append(os.path.dirname(config.staging))
        readable.append("/proc/self")
    required = [*writable, os.path.realpath(sys.executable), *select_outermost(g.path for g in grants)]
    split_directories = {grant.path for grant in grants if grant.list_only}
    probes = {
        path: _find_probe_paths(path, include_file=path not in split_directories)
        for path in (*required, *config.installed)
        if not path.startswith(_PSEUDO_FILE_SYSTEMS)
    }
    try:
        with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as ruleset:
            for path in readable:
                _allow_reading(ruleset, path)
            for grant in grants:
                _allow_reading(ruleset, grant.path, list_only=grant.list_only)
            ruleset.allow_path(os.devnull, _WRITE_FILE)
            for path in writable:
                ruleset.allow_path(path, _READ | _WRITE_FILE | _MODIFY_DIRECTORY)
            ruleset.restrict()
    except OSError as error:
        raise _build_unavailable_error(error.strerror) from None
    unreadable = [path for path, probe_paths in probes.items() if not all(map(_can_open, probe_paths))]
    for path in unreadable:
        # The broker can open a file for the guest, but it cannot execute one.
        if path in required or config.mechanism != "landlock":
            raise UnavailableError(
                f"Landlock grants have no effect on the file system of {path}, as on /mnt/c in WSL 2 or a "
                "Docker Desktop bind mount. Move it to a Linux file system, such as the WSL home directory "
                "or a Docker volume.",
                "landlock",
            )
    return unreadable


def _allow_reading(ruleset: Ruleset, path: str, *, list_only: bool = False) -> None:
    access = AccessFS.READ_DIR if list_only else _READ if os.path.isdir(path) else _READ_FILE
    with contextlib.suppress(FileNotFoundError, PermissionError):
        ruleset.allow_path(path, access)


def _find_probe_paths(path: str, *, include_file: bool) -> list[str]:
    """Return `path` and, with `include_file`, one regular file in it, as far as they can be opened now."""
    paths = [path]
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        candidates = itertools.islice(entries, _MAX_PROBED_ENTRIES if include_file else 0)
        paths += [entry.path for entry in candidates if entry.is_file(follow_symlinks=False)][:1]
    # Root's capabilities are dropped first, so a later refusal can only be Landlock's.
    return list(filter(_can_open, paths))


def _can_open(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True
