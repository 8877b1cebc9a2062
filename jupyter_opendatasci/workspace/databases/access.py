"""Identifies, fingerprints and copies database files without releasing the kernel's locks on them."""

import contextlib
import functools
import logging
import os
import shutil
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ..descriptors import find_descriptors

type DatabaseFormat = Literal["sqlite", "duckdb"]
type Command = Literal["compute_fingerprint", "copy_database", "merge_log", "write_database", "probe_lock"]

SQLITE_SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")
DUCKDB_LOG_SUFFIX = ".wal"
_HEADER_BYTES = 16
_MIN_DATABASE_BYTES = 512
_TIMESTAMP_RESOLUTION_NS = 50_000_000
_WORKER_COMMAND = (sys.executable, "-I", "-S", Path(__file__).with_name("worker.py"))
_logger = logging.getLogger(__name__)


class DatabaseAccessError(OSError):
    """The worker process failed. The message is a clause that states the cause."""


def run_worker(command: Command, *arguments: str | Path) -> str:
    """Call the function `command` of `worker.py` in a new process and return its result."""
    process = subprocess.run(
        [*_WORKER_COMMAND, command, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,  # Jupyter sends its interrupt to the kernel's whole process group.
    )
    if process.returncode:
        raise DatabaseAccessError(process.stderr.strip() or f"the worker exited with {process.returncode}")
    return process.stdout


def stream_content(path: Path) -> Iterator[bytes]:
    """Yield the bytes of `path`, which a new process reads."""
    with subprocess.Popen(
        [*_WORKER_COMMAND, "print_content", path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        while chunk := process.stdout.read(1 << 20):
            yield chunk
        _, error = process.communicate()
    if process.returncode:
        raise DatabaseAccessError(error.decode(errors="replace").strip())


def detect_format(path: Path | None) -> DatabaseFormat | None:
    """Return the format of the database at `path`, or None for any other or missing file."""
    with contextlib.suppress(OSError, ValueError):
        header = _read_header(path) if path else b""
        if header == b"SQLite format 3\0":
            return "sqlite"
        if header[8:12] == b"DUCK" and header[14:] == bytes(2):
            return "duckdb"
    return None


def find_sqlite_main_file(path: Path) -> Path | None:
    """Return the SQLite database that `path` is the log, journal or shared-memory file of."""
    for suffix in filter(path.name.endswith, SQLITE_SIDECAR_SUFFIXES):
        if detect_format(main_file := Path(str(path).removesuffix(suffix))) == "sqlite":
            return main_file
    return None


def get_modification_time(path: Path) -> int:
    """Return the time of the last write to the database `path` or its log, in nanoseconds."""
    return max((mtime_ns for _, size, mtime_ns, _ in _get_stamps(path) if size), default=0)


def fingerprint_database(path: Path) -> str | None:
    """Return the fingerprint of the committed content of `path`, or None if it is not part of a database."""
    if find_sqlite_main_file(path):
        return ""  # The fingerprint of the main file covers it.
    if not detect_format(path):
        return None
    path = path.resolve()
    stamps = _get_stamps(path)
    # A second write within one tick of the file system's clock would leave `stamps` unchanged.
    is_cacheable = time.time_ns() - get_modification_time(path) > _TIMESTAMP_RESOLUTION_NS
    try:
        return (_compute_fingerprint if is_cacheable else _compute_fingerprint.__wrapped__)(path, stamps)
    except DatabaseAccessError as error:
        _logger.info("Fingerprinting %s by its timestamps, because it could not be read: %s", path, error)
        return f"{hash(stamps):x}"


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` with its metadata, following no link. A database's copy includes its write-ahead log."""
    is_locked_by_sqlite = source.name.endswith("-shm") and find_sqlite_main_file(source)
    if not source.is_symlink() and (is_locked_by_sqlite or detect_format(source)):
        run_worker("copy_database", source, target)
        shutil.copystat(source, target)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


@functools.lru_cache(maxsize=256)
def _compute_fingerprint(path: Path, stamps: tuple[tuple[int, int, int, int], ...]) -> str:
    return run_worker("compute_fingerprint", path)


def _get_stamps(path: Path) -> tuple[tuple[int, int, int, int], ...]:
    stamps = []
    for suffix in ("", "-wal", DUCKDB_LOG_SUFFIX):
        with contextlib.suppress(OSError):
            status = os.stat(f"{path}{suffix}")
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(stamps)


def _read_header(path: Path) -> bytes:
    status = path.stat()
    # Both formats consist of whole pages, so this check skips the descriptor search for most other files.
    if not stat.S_ISREG(status.st_mode) or not status.st_size or status.st_size % _MIN_DATABASE_BYTES:
        return b""
    for fd in find_descriptors(status):
        with contextlib.suppress(OSError):  # The descriptor is write-only.
            return os.pread(fd, _HEADER_BYTES, 0)
    with path.open("rb", buffering=0) as file:
        return file.read(_HEADER_BYTES)
