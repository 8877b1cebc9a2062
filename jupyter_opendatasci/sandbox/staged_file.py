"""The record of one staged change to the file system."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class StagedFile:
    """The final state of one path: a written file, a renamed file, a directory or a deletion."""

    path: str
    """Relative to the root, with no `..`."""
    content: Path | None
    """For a written file, a regular file that generated code may still hold open."""
    mode: int | None = None
    """Permission bits. With None, a replaced file keeps its mode and a new entry gets the default."""
    is_directory: bool = False
    source: str | None = None
    """For a renamed directory or unmodified file of the user's, its original path relative to the root."""

    @property
    def is_deletion(self) -> bool:
        return self.content is None and self.source is None and not self.is_directory
