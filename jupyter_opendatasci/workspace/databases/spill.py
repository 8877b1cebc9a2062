"""Recognises the temporary files that DuckDB writes in the workspace when a query exceeds its memory."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...sandbox.staged_file import StagedFile
from ..file_transaction import list_ancestors

_SPILL_FILE_PATTERN = re.compile(r".*\.tmp/duckdb_temp_[\w.-]+")


def exclude_spill_files(root: Path, files: Sequence[StagedFile]) -> list[StagedFile]:
    """Return `files` without new spill files, and without a new spill directory that holds nothing else.

    DuckDB spills to `.tmp` for a database in memory, and otherwise to the database's path plus `.tmp`.
    """
    files = [f for f in files if not _SPILL_FILE_PATTERN.fullmatch(f.path) or (root / f.path).exists()]
    parents = {parent for file in files for parent in list_ancestors(file.path)}
    paths = {file.path for file in files}

    def is_spill_directory(file: StagedFile) -> bool:
        if not (file.is_directory and file.path.endswith(".tmp")) or file.source or file.path in parents:
            return False
        database = file.path.removesuffix(".tmp")
        has_database = (
            file.path.rpartition("/")[2] == ".tmp" or database in paths or (root / database).is_file()
        )
        return has_database and not (root / file.path).exists()

    return [file for file in files if not is_spill_directory(file)]
