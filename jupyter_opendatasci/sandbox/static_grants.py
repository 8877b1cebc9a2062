"""Translates the read policy into Landlock grants, for systems where no broker can apply them per call.

Landlock cannot deny a path inside a granted directory. A directory that contains a secret is therefore
granted entry by entry. A ruleset cannot change either, so the guest is replaced when the grants become stale.
"""

import os
import re
from typing import NamedTuple

from .launch_config import LaunchConfig
from .read_policy import ReadPolicy, is_within

MAX_SCANNED_ENTRIES = 100_000
_MAX_DEPTH = 100
_ERROR_PATTERN = re.compile("permission denied|unable to open database|readonly database", re.IGNORECASE)
_ADVICE = (
    "On this system, native writers (pyarrow, polars, DuckDB, SQLite) and commands can write only in the "
    "temporary directory: write there and move the file with `shutil.move`. Process pools are unavailable."
)


class Grant(NamedTuple):
    path: str
    inode: int
    list_only: bool = False
    """Whether `path` is a directory whose files are not readable through this grant."""


class StaticGrants:
    def __init__(self, config: LaunchConfig) -> None:
        self._policy = ReadPolicy(config.root, config.readable, config.import_directories, config.private)
        self._excluded_paths = (*config.private, config.directory)
        self._installed = set(config.installed)
        self._is_stale = False
        self.grants = self._scan_roots()

    def is_stale(self) -> bool:
        """Return whether the files have changed so that `grants` hides a readable one or exposes a secret."""
        if not self._is_stale and any(_get_version(path) != old for path, old in self._versions.items()):
            self._is_stale = self._scan_roots() != self.grants
        return self._is_stale

    def _scan_roots(self) -> set[Grant]:
        self._versions: dict[str, tuple[int, int] | None] = {}
        self._entry_count = 0
        self.is_complete = True  # Whether every granted directory was searched for secrets.
        grants: set[Grant] = set()
        for path in dict.fromkeys([*self._policy.readable, *self._policy.import_directories]):
            version = self._versions[path] = _get_version(path)
            if version is None or not self._is_readable(path):
                continue
            if os.path.isdir(path):
                grants.update(self._scan_directory(Grant(path, version[0]), 0))
            else:
                grants.add(Grant(path, version[0]))
        return grants

    def _is_readable(self, path: str) -> bool:
        return self._policy.is_granted(path) or self._policy.is_importable(path, is_search=True)

    def _scan_directory(self, directory: Grant, depth: int) -> list[Grant]:
        """Return `[directory]` if all of it is readable, or else the grants for its readable parts."""
        path = directory.path
        if depth and (self._entry_count > MAX_SCANNED_ENTRIES or depth > _MAX_DEPTH):
            if not self._policy.is_granted(path):
                return []
            if not any(is_within(excluded, path) for excluded in self._excluded_paths):
                self.is_complete = False
                return [directory]
        self._versions[path] = _get_version(path)
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError:
            return []
        self._entry_count += len(entries)
        grants = [directory._replace(list_only=True)]
        is_all_readable = self._policy.is_granted(path) or self._policy.is_importable(path)
        for entry in entries:
            # Landlock checks the target of a link, not the link.
            if entry.is_symlink() or entry.path in self._installed:
                continue
            entry_grant = Grant(entry.path, entry.inode())
            if not self._is_readable(entry.path):
                entry_grants = []
            elif entry.is_dir():
                entry_grants = self._scan_directory(entry_grant, depth + 1)
            else:
                entry_grants = [entry_grant] if entry.is_file() else []
            is_all_readable = is_all_readable and entry_grants == [entry_grant]
            grants += entry_grants
        return [directory] if is_all_readable else grants


def append_access_advice(traceback: str) -> str:
    """Return `traceback`, with the limits of static grants appended if it reports a refused access."""
    return f"{traceback}\n{_ADVICE}" if _ERROR_PATTERN.search(traceback) else traceback


def _get_version(path: str) -> tuple[int, int] | None:
    """Return the inode and change time of `path`, or None if it is inaccessible."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
