"""Reads the saved notebook file when no extension is connected. The file is never written."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from ...errors import ThreadError
from ...storage import notebook_format
from ..cells import Cell

MAX_FILE_BYTES = 1_000_000_000


class NotebookFile:
    def __init__(self) -> None:
        # Relative paths resolve against the initial directory, even after a cell changes directory.
        self._directory = Path.cwd()
        self._last_state: tuple[Path, int, int] | None = None

    async def read_if_changed(self, setting: str | None, variables: dict[str, Any]) -> dict[str, Any] | None:
        name = setting or variables.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        path = self._directory / os.path.expanduser(str(name or ""))
        try:
            if not setting and not (path.suffix == ".ipynb" and path.is_file()):
                return None
            status = path.stat()
            if not path.is_file() or status.st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is not a file of at most {MAX_FILE_BYTES // 10**9} GB")
            if self._last_state == (state := (path, status.st_mtime_ns, status.st_size)):
                return None
            notebook = await asyncio.to_thread(lambda: json.loads(path.read_bytes()))
            if not isinstance(notebook, dict):
                raise ValueError("it is not a notebook")
        except (OSError, ValueError, RecursionError) as error:
            self._last_state = None
            reason = error.strerror if isinstance(error, OSError) else error
            hint = "Check the `notebook` setting." if setting else "Save the notebook and try again."
            raise ThreadError(f"No turn recorded in {path} can be read: {reason}. {hint}") from None
        self._last_state = state
        return notebook


def parse_cells(notebook: dict[str, Any]) -> list[Cell]:
    cells = []
    for cell in notebook_format.get_cells(notebook):
        kind, source = cell.get("cell_type"), cell.get("source", "")
        text = "".join(map(str, source)) if isinstance(source, list) else str(source)
        cells.append(Cell(str(cell.get("id", "")), kind if kind in ("code", "markdown") else "raw", text))
    return cells
