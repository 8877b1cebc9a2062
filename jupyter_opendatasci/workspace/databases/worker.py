"""Reads and writes database files in a separate process, using only the standard library.

Closing any descriptor of a file releases all of a process's POSIX locks on it, and two copies of SQLite in
one process do not see each other's locks. The user's kernel therefore never opens a database file itself.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

SQLITE_MAGIC = b"SQLite format 3\0"
_LOCK_TIMEOUT_SECONDS = 3
_CHANGE_COUNTER_OFFSET = 24
# Journal mode, change counter, schema cookie and library version: a backup rewrites these header fields.
_VOLATILE_HEADER_RANGES = ((18, 20), (24, 28), (40, 44), (92, 100))
_CONFLICT_MESSAGE = "it changed while the changes were being applied"


class ConflictError(Exception):
    """The database changed concurrently and was not written."""


def compute_fingerprint(path: str) -> str:
    """Hash the committed content of `path`. A checkpoint or a backup does not change the result."""
    if not _has_write_ahead_log(path):
        return _hash_file(path)
    with tempfile.TemporaryDirectory(prefix="opendatasci-") as directory:
        copy_database(path, f"{directory}/copy")
        return _hash_file(f"{directory}/copy")


def copy_database(source: str, target: str) -> None:
    """Copy `source` to the new file `target`, with the commits in its write-ahead log."""
    if not _has_write_ahead_log(source):
        shutil.copyfile(source, target)
        return
    with _connect(source, "mode=ro") as reader, _connect(target, "mode=rwc") as writer:
        reader.backup(writer, progress=lambda status, *_: _raise_if_busy(status))


def merge_log(source: str, log: str, target: str) -> None:
    """Write `source` with the commits in the write-ahead log `log` to the new file `target`."""
    shutil.copyfile(source, target)
    shutil.copyfile(log, f"{target}-wal")
    with _connect(target, "mode=rw") as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def write_database(source: str, target: str, expected_fingerprint: str, backup: str) -> None:
    """Replace the content of the live database `target` in one transaction, and save the old to `backup`.

    `target` must still have `expected_fingerprint`, which is "" for an empty file.
    """
    # Left open until exit, because closing it would release the locks of the connections below.
    header_fd = os.open(target, os.O_RDONLY)
    with (
        _connect(source, "immutable=1") as reader,
        _connect(":memory:", "") as padded,
        _connect(target, "mode=rw") as writer,
        _connect(target, "mode=rw") as observer,
        _connect(backup, "mode=rwc") as backup_writer,
    ):
        is_wal = observer.execute("PRAGMA journal_mode").fetchone()[0] == "wal"

        def read_version() -> object:
            # Without a write-ahead log, the writer's exclusive lock blocks other connections.
            if is_wal:
                return observer.execute("PRAGMA data_version").fetchone()
            return os.pread(header_fd, 4, _CHANGE_COUNTER_OFFSET)

        def verify_version(status: int, remaining_pages: int, _: int) -> None:
            _raise_if_busy(status)
            if remaining_pages and read_version() != version:
                raise ConflictError(_CONFLICT_MESSAGE)

        version = read_version()
        is_empty = not _count_pages(observer)
        observer.backup(backup_writer, progress=lambda status, *_: _raise_if_busy(status))
        if ("" if is_empty else _hash_file(backup)) != expected_fingerprint:
            raise ConflictError(_CONFLICT_MESSAGE)
        if _count_pages(reader) < 2:
            reader.backup(padded)
            padded.executescript("CREATE TABLE padding(x); DROP TABLE padding")
            reader = padded
        # The first step takes the write lock and the last commits, so the check between them has no race.
        reader.backup(writer, pages=max(_count_pages(reader) - 1, 1), progress=verify_version)


def print_content(path: str) -> None:
    with open(path, "rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


def probe_lock(path: str) -> str:
    """Return "locked" if any process, also one in another container, holds a lock on `path`."""
    with contextlib.suppress(PermissionError), open(path, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return "locked" if error.errno in (errno.EAGAIN, errno.EACCES) else ""
    return ""


def _connect(path: str, query: str) -> contextlib.closing[sqlite3.Connection]:
    uri = f"{Path(path).as_uri()}?{query}" if query else path
    return contextlib.closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_TIMEOUT_SECONDS))


def _count_pages(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA page_count").fetchone()[0])


def _raise_if_busy(status: int) -> None:
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError("database is locked")


def _has_write_ahead_log(path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.getsize(f"{path}-wal") > 0
    return False


def _hash_file(path: str) -> str:
    with open(path, "rb") as file:
        header = bytearray(file.read(108))
        if header.startswith(SQLITE_MAGIC) and len(header) == 108:
            if header[100] == 13 and header[103:105] == b"\0\0":
                # The schema is a leaf page with no cells, so only user_version and application_id count.
                return hashlib.sha256(header[60:64] + header[68:72]).hexdigest()[:32]
            for start, end in _VOLATILE_HEADER_RANGES:
                header[start:end] = bytes(end - start)
        return hashlib.file_digest(file, lambda: hashlib.sha256(header)).hexdigest()[:32]


def main() -> None:
    command, *arguments = sys.argv[1:]
    try:
        print(globals()[command](*arguments) or "", end="")
    except (ConflictError, sqlite3.Error, OSError) as error:
        if str(error) == "database is locked":
            sys.exit("another connection has an open transaction or an unfinished query on it")
        sys.exit(getattr(error, "strerror", None) or str(error))


if __name__ == "__main__":
    main()
