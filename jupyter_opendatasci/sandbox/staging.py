"""The workspace as generated code sees it: the user's files under an overlay of staged changes.

All state is on disk, so the host, the supervisor and the guest share it and it survives a restart. Paths are
user paths: absolute, under the root, with symlinks resolved.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from .entry_records import RECORD_DIRECTORY, EntryRecord, read_record, read_records, write_record
from .read_policy import has_hidden_component, is_within
from .staged_file import StagedFile

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_UNMODIFIED_MTIME_NS = 1_000_000_000 * 10**9
"""The modification time of a copy that was opened for writing. The first write replaces it."""
_DATABASE_LOG_SUFFIXES = ("-shm", "-wal", "-journal", ".wal")


def raise_errno(code: int) -> NoReturn:
    raise OSError(code, os.strerror(code))


def lstat_or_none(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return None


class Staging:
    def __init__(
        self,
        root: str,
        directory: str,
        open_original: Callable[[str], int] = lambda path: os.open(path, os.O_RDONLY),
        max_copy_bytes: float = float("inf"),
        is_changeable: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`open_original` opens one of the user's files, or raises if the read policy forbids it.

        `is_changeable` returns whether a path may be deleted or renamed together with its directory.
        """
        self.root = root
        self.copy_directory = f"{directory}/written"
        self._directory = directory
        self._marker_directory = f"{directory}/deleted"
        self._open_original = open_original
        self._max_copy_bytes = max_copy_bytes
        self._is_changeable = is_changeable

    def get_copy_path(self, path: str) -> str:
        return (self.copy_directory + path[len(self.root.rstrip("/")) :]).rstrip("/")

    def get_user_path(self, path: str) -> str:
        """Return the user path for `path`, which may be the path of a staged copy."""
        if not is_within(path, self.copy_directory):
            return path
        return self.root.rstrip("/") + path[len(self.copy_directory) :] or "/"

    def locate_content(self, path: str) -> str:
        """Return the staged copy or user file that has the content of `path`. Raise if it is deleted."""
        if RECORD_DIRECTORY in path:
            raise_errno(errno.ENOENT)
        copy = self.get_copy_path(path)
        copy_stat = lstat_or_none(copy)
        if copy_stat is None:
            has_staged_parent = os.path.isdir(os.path.dirname(copy))
            if has_staged_parent and (record := read_record(copy)) and record.source:
                return record.source
            if self.is_deleted(path) or (has_staged_parent and not os.path.isdir(os.path.dirname(path))):
                raise_errno(errno.ENOENT)
            return path
        if stat.S_ISDIR(copy_stat.st_mode):
            # Without a record, the staged directory is only the parent of other staged entries.
            return path if os.path.isdir(path) and not read_record(copy) else copy
        if copy_stat.st_mtime_ns == _UNMODIFIED_MTIME_NS:
            original_stat = lstat_or_none(path)
            if original_stat is None or original_stat.st_ctime_ns > copy_stat.st_ctime_ns:
                os.unlink(copy)
                return path
        return copy

    def is_unmodified(self, copy: str) -> bool:
        return os.lstat(copy).st_mtime_ns == _UNMODIFIED_MTIME_NS

    def list_entries(self, path: str, is_visible: Callable[[str], bool]) -> dict[str, os.DirEntry[str]]:
        """Return the staged entries of `path`, and the user's that pass `is_visible` and are not deleted."""
        deleted = _scan_directory(os.path.dirname(self._get_marker_path(f"{path.rstrip('/')}/x")))
        originals, copy = _scan_directory(path).items(), self.get_copy_path(path)
        entries = {name: entry for name, entry in originals if name not in deleted and is_visible(entry.path)}
        if not is_within(path, self.root):
            return entries
        for name, entry in _scan_directory(copy).items():
            if name != RECORD_DIRECTORY and not (entry.is_dir() and name in entries):
                entries[name] = entry
        scan_cached = functools.cache(_scan_directory)
        for name, record in read_records(copy).items():
            if record.source and not is_visible(record.source):
                entries.pop(name, None)
            elif record.source and not lstat_or_none(f"{copy}/{name}"):
                directory, source_name = os.path.split(record.source)
                if source_entry := scan_cached(directory).get(source_name):
                    entries[name] = source_entry
        return entries

    def prepare_write(self, path: str, flags: int) -> str:
        """Prepare to open `path` for writing, and return the staged copy to open with the same `flags`."""
        mode, copy = self._get_mode(path), self.get_copy_path(path)
        if mode is None:
            if not flags & os.O_CREAT:
                raise_errno(errno.ENOENT)
            self._make_parent(path)
            write_record(copy, None)
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            raise_errno(errno.EEXIST)
        elif not stat.S_ISREG(mode):
            raise_errno(errno.EISDIR if stat.S_ISDIR(mode) else errno.EACCES)
        elif not lstat_or_none(copy):
            if not os.access(self.locate_content(path), os.W_OK):
                raise_errno(errno.EACCES)
            self._make_parent(path)
            if flags & os.O_TRUNC:
                os.close(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o666))
                _set_file_mode(copy, mode)
            else:
                self._copy_up(path)
        return copy

    def mkdir(self, path: str, mode: int) -> None:
        """Stage the directory `path`. The caller has already applied the umask to `mode`."""
        if self._get_mode(path) is not None:
            raise_errno(errno.EEXIST)
        self._make_parent(path)
        _stage_directory(self.get_copy_path(path), EntryRecord(stat.S_IMODE(mode)))

    def change_mode(self, path: str, mode: int) -> None:
        old_mode, copy = self._require_mode(path), self.get_copy_path(path)
        record = read_record(copy) if lstat_or_none(copy) else None
        if path == self.root or stat.S_IMODE(mode) == (record.mode if record else stat.S_IMODE(old_mode)):
            return
        if not stat.S_ISDIR(old_mode) and not stat.S_ISREG(old_mode):
            raise_errno(errno.EPERM)
        self._make_parent(path)
        if stat.S_ISDIR(old_mode):
            self._check_readable(path)
            _stage_directory(copy, EntryRecord(stat.S_IMODE(mode), record.source if record else ""))
            return
        if not lstat_or_none(copy):
            self._copy_up(path)
        self._mark_modified(copy)
        _set_file_mode(copy, mode)

    def unlink(self, path: str) -> None:
        # Checked first: `locate_content` discards an unmodified copy of a log that the user has changed.
        if path.endswith("-wal") and self._discard_checkpoint(path):
            return
        mode, copy = self._require_mode(path), self.get_copy_path(path)
        if not stat.S_ISREG(mode):
            raise_errno(errno.EISDIR if stat.S_ISDIR(mode) else errno.EPERM)
        if lstat_or_none(copy):
            os.unlink(copy)
        write_record(copy, None)
        self._mark_deleted(path)

    def rmdir(self, path: str, is_visible: Callable[[str], bool]) -> None:
        """Delete `path`, with the entries that fail `is_visible`, since the code cannot list those."""
        if not stat.S_ISDIR(self._require_mode(path)):
            raise_errno(errno.ENOTDIR)
        if path == self.root:
            raise_errno(errno.EBUSY)
        if self.list_entries(path, is_visible):
            raise_errno(errno.ENOTEMPTY)
        for deleted_path in self._list_tree(path):
            self._mark_deleted(deleted_path)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.get_copy_path(path))
        write_record(self.get_copy_path(path), None)

    def rename(self, source: str, target: str, *, replace: bool = True) -> None:
        mode, target_mode = self._require_mode(source), self._get_mode(target)
        if target_mode is not None and not replace:
            raise_errno(errno.EEXIST)
        if source == target:
            return
        if stat.S_ISDIR(mode):
            if is_within(target, source):
                raise_errno(errno.EINVAL)
        elif target_mode is not None and stat.S_ISDIR(target_mode):
            raise_errno(errno.EISDIR)
        elif not stat.S_ISREG(mode) or not stat.S_ISREG(target_mode or mode):
            raise_errno(errno.EPERM)
        self._check_readable(source)
        moved_paths = self._list_tree(source)
        self._make_parent(source)
        self._make_parent(target)
        if stat.S_ISDIR(mode) and target_mode is not None:
            self.rmdir(target, lambda _: True)
        for path in moved_paths:
            self._stage_for_rename(path)
        source_copy, target_copy = self.get_copy_path(source), self.get_copy_path(target)
        if lstat_or_none(source_copy):
            os.rename(source_copy, target_copy)
        elif lstat_or_none(target_copy):
            os.unlink(target_copy)
        write_record(target_copy, read_record(source_copy))
        write_record(source_copy, None)
        for path in moved_paths:
            self._mark_deleted(path)

    def list_changes(self) -> list[StagedFile]:
        changes: dict[str, StagedFile] = {}
        for marker in _list_markers(self._marker_directory):
            with open(marker.path, "rb") as file:
                path = os.path.normpath(os.fsdecode(file.read(4096)))
            if is_within(path, self.root) and os.path.lexists(path):
                name = os.path.relpath(path, self.root)
                changes[name] = StagedFile(name, None)
        directories = [self.copy_directory]
        while directories:
            directory = directories.pop()
            entries = _scan_directory(directory)
            entries.pop(RECORD_DIRECTORY, None)
            directories += [entry.path for entry in entries.values() if entry.is_dir(follow_symlinks=False)]
            records = read_records(directory)
            for child in entries.keys() | records.keys():
                name = f"{directory}/{child}"[len(self.copy_directory) + 1 :]
                with contextlib.suppress(FileNotFoundError):
                    if change := self._read_change(name, entries.get(child), records.get(child)):
                        changes[name] = change
        return [changes[name] for name in sorted(changes)]

    def reset(self, files: Iterable[StagedFile]) -> None:
        """Replace the staged changes with `files`, which have the format of `list_changes`."""
        # `files` may refer to staged copies, so the new layer is built before the old one is removed.
        new_layer, old_directory = Staging(self.root, f"{self._directory}.new"), f"{self._directory}.old"
        try:
            os.makedirs(new_layer.copy_directory)
            for file in files:
                new_layer._restore_change(file)
            with contextlib.suppress(FileNotFoundError):
                os.rename(self._directory, old_directory)
            os.rename(new_layer._directory, self._directory)
        finally:
            shutil.rmtree(new_layer._directory, ignore_errors=True)
            shutil.rmtree(old_directory, ignore_errors=True)

    def is_deleted(self, path: str) -> bool:
        """Return whether the user's entry at `path` was deleted or renamed, even if it was then replaced."""
        return lstat_or_none(self._get_marker_path(path)) is not None

    def is_empty(self) -> bool:
        return len(_scan_directory(self._directory)) <= 1 and not _scan_directory(self.copy_directory)

    def _read_change(
        self, name: str, entry: os.DirEntry[str] | None, record: EntryRecord | None
    ) -> StagedFile | None:
        if entry and entry.is_file(follow_symlinks=False):
            if self.is_unmodified(entry.path) or _is_idle_log(entry):
                return None
            mode = record.mode if record else entry.stat().st_mode
            return StagedFile(name, Path(entry.path), mode & 0o777)
        if record is None or not (entry or record.source):
            return None
        source = os.path.relpath(record.source, self.root) if record.source else None
        return StagedFile(name, None, record.mode, is_directory=entry is not None, source=source)

    def _restore_change(self, file: StagedFile) -> None:
        path = os.path.normpath(os.path.join(self.root, file.path))
        if not is_within(path, self.root):
            raise ValueError(f"{file.path} is not under the working directory.")
        if file.is_deletion or file.source or file.is_directory != os.path.isdir(path):
            self._mark_deleted(path)
        if file.is_deletion:
            return
        copy = self.get_copy_path(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if file.content:
            shutil.copyfile(file.content, copy)
            if file.mode is not None:
                _set_file_mode(copy, file.mode)
            return
        source = os.path.normpath(os.path.join(self.root, file.source)) if file.source else ""
        record = EntryRecord(0o755 if file.mode is None else file.mode, source)
        (_stage_directory if file.is_directory else write_record)(copy, record)

    def _list_tree(self, top: str) -> list[str]:
        """Return `top` and its descendants, parents first. Raise if one may not be deleted or renamed."""
        paths = [top]
        for path in paths:
            if not self._is_changeable(path):
                raise_errno(errno.EACCES)
            mode = self._require_mode(path)
            if stat.S_ISDIR(mode):
                paths += [f"{path}/{name}" for name in self.list_entries(path, lambda _: True)]
            elif not stat.S_ISREG(mode) and not (
                stat.S_ISLNK(mode) and has_hidden_component(path, self.root)
            ):
                raise_errno(errno.EPERM)  # Paths resolve through real symlinks, so none can be staged.
        return paths

    def _check_readable(self, path: str) -> None:
        """Raise if `path` is, or was renamed from, an entry of the user's that the code may not read."""
        record = read_record(self.get_copy_path(path))
        original = record.source if record and record.source else self.locate_content(path)
        if not is_within(original, self.copy_directory):
            os.close(self._open_original(original))

    def _stage_for_rename(self, path: str) -> None:
        """Make the staged entry of `path` independent of the user's entry at that path."""
        location, copy = self.locate_content(path), self.get_copy_path(path)
        mode = os.lstat(location).st_mode
        if stat.S_ISDIR(mode):
            if location != copy:
                _stage_directory(copy, EntryRecord(stat.S_IMODE(mode), location))
        elif location == copy:
            self._mark_modified(copy)
        else:
            write_record(copy, EntryRecord(stat.S_IMODE(mode), location))
            if not has_hidden_component(location, self.root):
                # This reports the file as an input, from which a replay detects that the rename is applied.
                with contextlib.suppress(OSError):
                    self._check_readable(path)

    def _mark_modified(self, copy: str) -> None:
        if self.is_unmodified(copy):
            os.utime(copy)

    def _get_mode(self, path: str) -> int | None:
        try:
            return os.lstat(self.locate_content(path)).st_mode
        except FileNotFoundError, NotADirectoryError:
            return None

    def _require_mode(self, path: str) -> int:
        return self._get_mode(path) or raise_errno(errno.ENOENT)

    def _make_parent(self, path: str) -> None:
        if "__pycache__" in path[len(self.root) :].split("/") or RECORD_DIRECTORY in path:
            raise_errno(errno.EACCES)
        parent = os.path.dirname(path)
        if not stat.S_ISDIR(self._require_mode(parent)):
            raise_errno(errno.ENOTDIR)
        os.makedirs(self.get_copy_path(parent), exist_ok=True)

    def _copy_up(self, path: str) -> None:
        temp_path = f"{self._directory}/partial-{os.urandom(8).hex()}"
        location = self.locate_content(path)
        with open(self._open_original(location), "rb") as original:
            # After either refusal, SQLite opens the user's file for reading only.
            if os.fstat(original.fileno()).st_size > self._max_copy_bytes:
                raise_errno(errno.EROFS)
            if _is_locked(original.fileno()):
                raise_errno(errno.EBUSY)
            try:
                with open(temp_path, "wb") as copy:
                    shutil.copyfileobj(original, copy, 1 << 20)
                if location == path and not self.is_deleted(path):  # A renamed file is already a change.
                    os.utime(temp_path, ns=(_UNMODIFIED_MTIME_NS, _UNMODIFIED_MTIME_NS))
                os.rename(temp_path, self.get_copy_path(path))
                _set_file_mode(self.get_copy_path(path), os.fstat(original.fileno()).st_mode)
            except BaseException:
                Path(temp_path).unlink(missing_ok=True)
                raise

    def _discard_checkpoint(self, log: str) -> bool:
        """Discard SQLite's closing checkpoint of the user's unmodified `log`, which changes no data."""
        database = log.removesuffix("-wal")
        log_copy, database_copy = self.get_copy_path(log), self.get_copy_path(database)
        if not (lstat_or_none(database_copy) and lstat_or_none(log_copy) and self.is_unmodified(log_copy)):
            return False
        for path in (log_copy, database_copy, self._get_marker_path(f"{database}-shm")):
            Path(path).unlink(missing_ok=True)
        return True

    def _get_marker_path(self, path: str) -> str:
        parent, name = os.path.split(path)
        digest = hashlib.blake2b(os.fsencode(parent), digest_size=16).hexdigest()
        return f"{self._marker_directory}/{digest}/{name}"

    def _mark_deleted(self, path: str) -> None:
        if lstat_or_none(path):
            marker = self._get_marker_path(path)
            os.makedirs(os.path.dirname(marker), exist_ok=True)
            with open(marker, "wb") as file:
                file.write(os.fsencode(path))


def _set_file_mode(copy: str, mode: int) -> None:
    """Set `mode`, in a record if needed: the host must be able to read `copy`, and `chmod` may be a no-op."""
    mode &= 0o777
    os.chmod(copy, mode | stat.S_IRUSR)
    write_record(copy, None if os.lstat(copy).st_mode & 0o777 == mode else EntryRecord(mode))


def _stage_directory(copy: str, record: EntryRecord) -> None:
    os.makedirs(copy, exist_ok=True)
    os.chmod(copy, record.mode & 0o777 | stat.S_IRWXU)
    write_record(copy, record)


def _scan_directory(directory: str) -> dict[str, os.DirEntry[str]]:
    try:
        return {entry.name: entry for entry in os.scandir(directory)}
    except FileNotFoundError, NotADirectoryError:
        return {}


def _list_markers(directory: str) -> list[os.DirEntry[str]]:
    buckets = [entry for entry in _scan_directory(directory).values() if entry.is_dir(follow_symlinks=False)]
    entries = (entry for bucket in buckets for entry in _scan_directory(bucket.path).values())
    return [entry for entry in entries if entry.is_file(follow_symlinks=False)]


def _is_locked(fd: int) -> bool:
    """Return whether `fd` has a write lock, in which case a copy could be inconsistent."""
    try:
        fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.lockf(fd, fcntl.LOCK_UN)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return False


def _is_idle_log(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is an open database's auxiliary file that contains no change."""
    for suffix in _DATABASE_LOG_SUFFIXES:
        if entry.name.endswith(suffix) and os.path.isfile(entry.path.removesuffix(suffix)):
            return suffix == "-shm" or entry.stat().st_size == 0
    return False
