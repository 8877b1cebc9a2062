"""Adds a line diff or a table diff to the changes of text, CSV and Parquet files.

Generated code wrote the new file, and controls the turn's sandbox. Text and CSV are therefore parsed on the
host within size limits. Parquet, which is compressed and has a complex native parser, is parsed in a new
sandbox. The comparison always runs on the host.
"""

import asyncio
import contextlib
import logging
import stat
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..diffs import TableDiff, TextDiff
from ..errors import SandboxError, WorkspaceError
from ..filesystem import close_all
from ..formatting import pluralize
from ..messages import Change
from ..sandbox.base import BaseSandbox
from ..sandbox.staged_file import StagedFile
from ..serialization.codec import decode
from ..values.diff import diff_values
from ..values.line_diff import diff_lines
from ..workspace.file_changes import has_hidden_part
from ..workspace.file_transaction import read_mode

MAX_DIFFED_FILES = 20
MAX_TEXT_BYTES = 20_000_000
MAX_TEXT_LINES = 1_000_000
MAX_TABLE_BYTES = 250_000_000
MAX_PARQUET_CELLS = 100_000_000
_PARQUET_TIMEOUT_SECONDS = 60
_PARQUET_READER = "jupyter_opendatasci.execution.guest.parquet_reader:read_tables"
_BINARY_PROBE_BYTES = 8_192
_TOO_LARGE = "too large to compare"
_logger = logging.getLogger(__name__)

type FileDiff = tuple[str, TableDiff | TextDiff | None]
"""A summary, and the diff if there is one."""


class FileDiffer:
    """Computes the file diffs of one turn. A turn builds its proposal again after each question."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, str, str], FileDiff] = {}

    async def attach_diffs(
        self,
        changes: Sequence[Change],
        root: Path,
        contents: Mapping[str, StagedFile],
        create_sandbox: Callable[[], BaseSandbox],
    ) -> None:
        paths = ((c, _find_paths(c, root, contents[c.name])) for c in changes if c.target == "file")
        async with contextlib.AsyncExitStack() as stack:
            sandbox = None
            for change, (old, new) in [(c, pair) for c, pair in paths if pair][:MAX_DIFFED_FILES]:
                if (key := (change.name, change.before, change.after)) not in self._cache:
                    if old and old.suffix.lower() == ".parquet":
                        if sandbox is None or not sandbox.alive:
                            sandbox = create_sandbox()
                            stack.push_async_callback(sandbox.close)
                        self._cache[key] = await _diff_parquet(sandbox, old, new)
                    else:
                        self._cache[key] = await asyncio.to_thread(_diff_text, old, new)
                summary, change.diff = self._cache[key]
                change.summary += f"; {summary}" * bool(summary)


def _find_paths(change: Change, root: Path, entry: StagedFile) -> tuple[Path | None, Path] | None:
    """Return the old and the new content of a file that has a diff. A hidden file's may be secret."""
    if entry.content is None or not change.needs_approval or change.before == change.after:
        return None
    if change.action == "created":
        return None, entry.content
    is_readable = stat.S_ISREG(read_mode(root, change.name)) and not has_hidden_part(change.name)
    return (root / change.name, entry.content) if is_readable else None


def _diff_text(old: Path | None, new: Path) -> FileDiff:
    is_csv = old is not None and old.suffix.lower() in (".csv", ".tsv")
    paths = [path for path in (old, new) if path]
    try:
        if any(map(_is_binary, paths)):
            return "", None
        if (size := max(path.stat().st_size for path in paths)) > (
            MAX_TABLE_BYTES if is_csv else MAX_TEXT_BYTES
        ):
            return _TOO_LARGE, None
        contents = [path.read_bytes() if path else b"" for path in (old, new)]
    except OSError as error:
        return f"not compared: {error.strerror}", None
    # The CSV parser would end a cell at a NUL byte.
    if is_csv and not any(b"\0" in content for content in contents) and (result := _diff_csv(contents))[1]:
        return result
    if size > MAX_TEXT_BYTES or max(content.count(b"\n") for content in contents) > MAX_TEXT_LINES:
        return _TOO_LARGE, None
    diff = diff_lines(*(content.decode(errors="backslashreplace") for content in contents))
    counts = {"removed": diff.removed_count, "added": diff.added_count}
    summary = ", ".join(f"{pluralize(count, 'line')} {verb}" for verb, count in counts.items() if count)
    return summary, diff if diff.lines else None


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" in file.read(_BINARY_PROBE_BYTES)


def _diff_csv(contents: Sequence[bytes]) -> FileDiff:
    from ..values.csv_table import parse_csv

    try:
        before, after = map(parse_csv, contents)
    except ValueError as error:
        _logger.info("A CSV file gets a line diff, because parsing it raised %s.", type(error).__name__)
        return "", None
    return _diff_frames(before, after)


def _diff_frames(before: Any, after: Any) -> FileDiff:
    summary, diff = diff_values(before, after)
    # A file has no index to reset: its rows are merely numbered.
    return summary.replace("; index reset", ""), diff


async def _diff_parquet(sandbox: BaseSandbox, old: Path, new: Path) -> FileDiff:
    try:
        if max(old.stat().st_size, new.stat().st_size) > MAX_TABLE_BYTES:
            return _TOO_LARGE, None
        with old.open("rb") as old_file, new.open("rb") as new_file:
            await sandbox.start()
            fds = [old_file.fileno(), new_file.fileno()]
            reply = await sandbox.call(
                _PARQUET_READER, MAX_PARQUET_CELLS, fds, timeout=_PARQUET_TIMEOUT_SECONDS
            )
        try:
            (fd,) = reply.fds
            before, after = await asyncio.to_thread(decode, fd)
        finally:
            close_all(reply.fds)
    except (OSError, SandboxError, WorkspaceError, TypeError, ValueError) as error:
        _logger.info("A Parquet file has no diff, because reading it raised %s.", type(error).__name__)
        return "not compared: invalid Parquet, or too large", None
    summary, diff = await asyncio.to_thread(_diff_frames, before, after)
    return "same values" if summary == "unchanged" else summary, diff
