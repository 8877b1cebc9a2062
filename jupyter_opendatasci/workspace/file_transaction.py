"""Applies a set of file and directory changes to the workspace as one transaction."""

import contextlib
import functools
import logging
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..errors import WorkspaceError
from ..sandbox.staged_file import StagedFile
from ..sandbox.staging import lstat_or_none
from .databases.access import copy_file

_logger = logging.getLogger(__name__)

Entries = Mapping[str, StagedFile]
"""The final state of each changed path, by its path relative to the root."""


@dataclass(frozen=True)
class PrunedDirectory(StagedFile):
    """A deletion that applies only to a directory with no remaining entries. Anything else stays."""


def list_ancestors(name: str) -> list[str]:
    """Return the ancestors of the relative path `name`, nearest first, without the root."""
    return [str(parent) for parent in PurePosixPath(name).parents[:-1]]


def read_mode(root: Path, name: str) -> int:
    """Return the `st_mode` of `name`, or 0 if it does not exist. No symbolic link is followed."""
    path = root / name
    entry_status = lstat_or_none(str(path))
    return entry_status.st_mode if entry_status and os.path.realpath(path.parent) == str(path.parent) else 0


def resolve_entries(root: Path, entries: Entries) -> dict[str, StagedFile]:
    """Return `entries` and their missing parent directories, with parents before their children.

    Raises `WorkspaceError` if they cannot all be applied to the current contents of `root`.
    """
    resolved = dict(entries)
    for name in sorted(entries, reverse=True):
        entry = entries[name]
        for path in (name, entry.source or name):
            if "\0" in path or {"", ".", ".."} & set(path.split("/")):
                raise build_abort_error(f"{path!r} is not a path under the working directory")
        is_directory = stat.S_ISDIR(read_mode(root, name))
        remaining = _list_remaining(root, name, resolved) if is_directory and not entry.is_directory else []
        if isinstance(entry, PrunedDirectory) and (remaining or not is_directory):
            del resolved[name]
        elif remaining:
            raise build_abort_error(f"Directory {name} cannot be removed: it now contains {remaining[0]}")
        if entry.source and stat.S_IFMT(read_mode(root, entry.source)) not in (stat.S_IFREG, stat.S_IFLNK):
            raise build_abort_error(f"{entry.source} cannot be renamed to {name}: it is no longer a file")
    written = (name for name, entry in resolved.items() if not entry.is_deletion)
    parents = {parent: name for name in written for parent in list_ancestors(name)}
    for parent, name in parents.items():
        mode = read_mode(root, parent)
        if parent not in resolved and not mode:
            resolved[parent] = StagedFile(parent, None, is_directory=True)
        if not (resolved[parent].is_directory if parent in resolved else stat.S_ISDIR(mode)):
            raise build_abort_error(f"{name} cannot be written: {parent} is a link or is not a directory")
    return dict(sorted(resolved.items()))


def back_up_entries(root: Path, entries: Entries, create_path: Callable[[], Path]) -> dict[str, StagedFile]:
    """Return the entries that reverse `entries`. Each old file is copied to a path from `create_path`."""
    backup: dict[str, StagedFile] = {}
    for name, entry in entries.items():
        mode = read_mode(root, name)
        if not mode:
            backup[name] = (PrunedDirectory if entry.is_directory else StagedFile)(name, None)
        elif stat.S_ISDIR(mode):
            backup[name] = StagedFile(name, None, stat.S_IMODE(mode), is_directory=True)
        else:
            copy = create_path()
            copy_file(root / name, copy)
            backup[name] = StagedFile(name, copy, stat.S_IMODE(mode))
    return backup


class FileTransaction:
    """Applies entries so that, until `finish`, `roll_back` restores the old state from any point.

    Each operation logs its inverse before it runs, and the inverse does nothing if the operation did not run.
    """

    def __init__(self, root: Path, entries: Entries) -> None:
        self._root = root
        self._entries = entries
        self._inverses: list[Callable[[], object]] = []
        self._temporary_paths: list[Path] = []

    def apply(self) -> None:
        entries = self._entries = resolve_entries(self._root, self._entries)
        old_modes = {name: read_mode(self._root, name) for name in entries}
        for name, mode in old_modes.items():
            if stat.S_ISDIR(mode):
                self._change_mode(self._root / name, mode | stat.S_IRWXU)
        # All file data is written first, so a full disk is detected before any path has changed.
        new_files = {
            name: self._prepare_file(entry, old_modes[name])
            for name, entry in entries.items()
            if entry.content or entry.source
        }
        for name, mode in reversed(old_modes.items()):
            if mode and not (entries[name].is_directory if stat.S_ISDIR(mode) else name in new_files):
                self._remove_entry(name)
        for name, entry in entries.items():
            if name in new_files:
                self._install_file(new_files[name], name)
            elif entry.is_directory and not stat.S_ISDIR(old_modes[name]):
                self._inverses.append(functools.partial(os.rmdir, self._root / name))
                (self._root / name).mkdir(0o777 if entry.mode is None else entry.mode | stat.S_IRWXU)
        for name, entry in reversed(entries.items()):
            if entry.is_directory and entry.mode is not None:
                self._change_mode(self._root / name, entry.mode)

    def roll_back(self) -> None:
        for inverse in reversed(self._inverses):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                inverse()
        self.finish()

    def finish(self) -> None:
        for path in self._temporary_paths:
            with contextlib.suppress(OSError):
                path.rmdir() if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()

    def _create_temporary_path(self, name: str) -> Path:
        """Return an unused path in the nearest ancestor of `name` that the transaction does not change."""
        unchanged = (parent for parent in list_ancestors(name) if parent not in self._entries)
        directory = next((parent for parent in unchanged if stat.S_ISDIR(read_mode(self._root, parent))), "")
        path = self._root / directory / f".opendatasci-{uuid.uuid4().hex}"
        self._temporary_paths.append(path)
        return path

    def _prepare_file(self, entry: StagedFile, old_mode: int) -> Path:
        new_file = self._create_temporary_path(entry.path)
        if entry.source:
            _link_or_copy(self._root / entry.source, new_file)
        elif entry.content and entry.content.is_symlink():
            new_file.symlink_to(entry.content.readlink())
        elif entry.content:
            mode = old_mode if entry.mode is None and stat.S_ISREG(old_mode) else entry.mode
            new_file.touch(0o666 if mode is None else 0o600)
            shutil.copyfile(entry.content, new_file)
            times = entry.content.stat()
            os.utime(new_file, ns=(times.st_atime_ns, times.st_mtime_ns))
            if mode is not None:
                self._change_mode(new_file, mode)
        return new_file

    def _remove_entry(self, name: str) -> None:
        path, backup = self._root / name, self._create_temporary_path(name)
        if stat.S_ISDIR(path.lstat().st_mode) and (children := os.listdir(path)):
            raise build_abort_error(f"Directory {name} cannot be removed: it now contains {children[0]}")
        self._inverses.append(functools.partial(os.replace, backup, path))
        path.rename(backup)

    def _install_file(self, new_file: Path, name: str) -> None:
        """Move `new_file` to `name` atomically, so that a reader always sees one complete version."""
        path = self._root / name
        if os.path.lexists(path):
            backup = self._create_temporary_path(name)
            _link_or_copy(path, backup)
            self._inverses.append(functools.partial(os.replace, backup, path))
        else:
            self._inverses.append(functools.partial(os.unlink, path))
        new_file.replace(path)

    def _change_mode(self, path: Path, mode: int) -> None:
        old_mode = stat.S_IMODE(path.lstat().st_mode)
        # A directory inherits its parent's set-group-ID bit, which generated code does not see.
        mode = stat.S_IMODE(mode) | old_mode & stat.S_ISGID
        if mode != old_mode:
            self._inverses.append(functools.partial(os.chmod, path, old_mode))
            path.chmod(mode)


def _list_remaining(root: Path, directory: str, entries: Entries) -> list[str]:
    """Return the children of `directory` that `entries` does not delete."""
    children = (f"{directory}/{child}" for child in sorted(os.listdir(root / directory)))
    return [child for child in children if child not in entries or not entries[child].is_deletion]


def build_abort_error(cause: str) -> WorkspaceError:
    return WorkspaceError(f"{cause}. Nothing was changed.")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:  # FAT and some network drives have no hard links.
        _logger.debug("Copying %s, which cannot be hard-linked: %s", source, error)
        shutil.copy2(source, target, follow_symlinks=False)
