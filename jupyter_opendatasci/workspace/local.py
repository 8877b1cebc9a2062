"""Implements the library's workspace: a directory or a single file, and a dict of variables."""

import os
from pathlib import Path
from typing import Any

from ..errors import WorkspaceError
from .base import BaseWorkspace


class LocalWorkspace(BaseWorkspace):
    """If `path` is a file, generated code may read only that file. Results are stored in `variables`."""

    def __init__(self, path: str | os.PathLike[str], variables: dict[str, Any] | None = None) -> None:
        super().__init__({} if variables is None else variables)
        resolved = Path(path).expanduser().resolve()
        if not resolved.exists():
            raise WorkspaceError(f"There is no file or directory at {resolved}. Check the path.")
        self.file = None if resolved.is_dir() else resolved
        self._root = resolved.parent if self.file else resolved

    @property
    def root(self) -> Path:
        return self._root

    def get_import_paths(self) -> tuple[str, ...]:
        return super().get_import_paths() if self.file else (str(self._root), *super().get_import_paths())
