"""Reduces the staged files of each database to one change of its main file, and detects conflicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import WorkspaceError
from ...sandbox.staged_file import StagedFile
from ..files import fingerprint_file
from .access import DUCKDB_LOG_SUFFIX, SQLITE_SIDECAR_SUFFIXES, DatabaseAccessError, detect_format, run_worker
from .versions import get_version, is_modified_since

_HOT_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


def merge_sidecars(
    root: Path, files: Sequence[StagedFile], create_path: Callable[[], Path]
) -> list[StagedFile]:
    """Return `files` without SQLite's -wal, -shm and -journal files, and with their commits in the main file.

    SQLite manages those files for a live database. They stay in the result only if it is deleted.
    """
    staged = {file.path: file for file in files}
    suffixes = SQLITE_SIDECAR_SUFFIXES
    for name in {path.removesuffix(end) for path in staged for end in suffixes if path.endswith(end)}:
        content = staged[name].content if name in staged else root / name
        if content is None or detect_format(content) != "sqlite":
            continue
        log, _, journal = (staged.pop(name + suffix, None) for suffix in suffixes)
        # Never replayed here: a journal can name any other file for SQLite to delete.
        if journal and journal.content and _is_hot_journal(journal.content):
            raise WorkspaceError(f"The code left a transaction on {name} half-written. Nothing was applied.")
        if log and log.content:
            try:
                run_worker("merge_log", content, log.content, merged := create_path())
            except DatabaseAccessError as error:
                raise WorkspaceError(f"The changes to {name} could not be read: {error}.") from None
            staged[name] = replace(staged.get(name, StagedFile(name, None)), content=merged)
    return list(staged.values())


def check_versions(
    root: Path, files: Sequence[StagedFile], versions: Mapping[str, str], turn_started_ns: int
) -> list[StagedFile]:
    """Raise if `files` would overwrite a commit made during the turn. Return those that are real changes.

    `versions` holds the version of each database that the turn read.
    """
    staged = {file.path: file for file in files}
    for name in {name.removesuffix(DUCKDB_LOG_SUFFIX) for name in staged}:
        path, file = root / name, staged.get(name)
        if name in versions:
            if get_version(path) == versions[name]:
                continue
            # Closing a connection runs a checkpoint, which rewrites the staged copy with the same data.
            has_log = name + DUCKDB_LOG_SUFFIX in staged
            if file and file.content and not has_log and fingerprint_file(file.content) == versions[name]:
                del staged[name]
                continue
        elif not (detect_format(path) and is_modified_since(path, turn_started_ns)):
            continue
        raise WorkspaceError(
            f"The database {name} was changed by another connection during the turn. Applying the turn would "
            "overwrite that commit, so nothing was applied. Run the turn again."
        )
    return list(staged.values())


def _is_hot_journal(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HOT_JOURNAL_MAGIC)) == _HOT_JOURNAL_MAGIC
