"""Checks that no later write would be lost when a file is replaced or deleted."""

import contextlib
import os
import stat
from collections.abc import Collection
from pathlib import Path

from ...errors import WorkspaceError
from ..descriptors import is_writable, iterate_descriptors
from .access import DUCKDB_LOG_SUFFIX, detect_format, find_sqlite_main_file, run_worker


def check_files_closed(root: Path, names: Collection[str]) -> None:
    """Raise if one of `names` is a database that any process has open, or a file that this one is writing."""
    if not names:
        return
    descriptors = [((status.st_dev, status.st_ino), fd) for fd, status in iterate_descriptors()]
    open_files = {key for key, _ in descriptors}
    written_files = {key for key, fd in descriptors if is_writable(fd)}
    databases = {}
    for name in names:
        database = _get_database(root / name)
        key = _get_file_key(database or root / name)
        if key in (open_files if database else written_files):
            display_name = database.relative_to(root) if database else name
            raise _build_error(f"{display_name} is open {'' if database else 'for writing '}in your kernel")
        if database and key:
            databases[str(database)] = database.relative_to(root).as_posix()
    for path, name in databases.items():
        if run_worker("probe_lock", path):
            raise _build_error(f"The database {name} is open in another process")
        _check_orphaned_log(root, name, names)
    if databases:
        _check_idle_connections(databases)


def _get_database(path: Path) -> Path | None:
    """Return the database that `path` is, or that it is the log or journal of."""
    main_file = Path(str(path).removesuffix(DUCKDB_LOG_SUFFIX))
    if detect_format(main_file) == "duckdb":
        return main_file
    return path if detect_format(path) else find_sqlite_main_file(path)


def _get_file_key(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _check_orphaned_log(root: Path, name: str, names: Collection[str]) -> None:
    """Raise if `names` omits the log of the database `name`, whose commits would be lost or misapplied."""
    for log in (f"{name}-wal", name + DUCKDB_LOG_SUFFIX):
        if log not in names and os.path.isfile(root / log) and os.path.getsize(root / log):
            raise WorkspaceError(
                f"{log} holds commits that are not in {name} yet, so nothing was changed. "
                "Open and close the database once, then try again."
            )


def _check_idle_connections(databases: dict[str, str]) -> None:
    """Raise if a process has one of `databases` open. An idle rollback-journal connection holds no lock."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            for file in process.open_files():
                if file.path in databases:
                    holder = f"{process.name()} (process {process.pid})"
                    raise _build_error(f"The database {databases[file.path]} is open in {holder}")


def _build_error(cause: str) -> WorkspaceError:
    return WorkspaceError(
        f"{cause}, so it cannot be replaced, renamed or deleted. Nothing was changed. Close it and try again."
    )
