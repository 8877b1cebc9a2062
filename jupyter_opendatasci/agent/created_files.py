"""Selects the files that a cell's earlier run created, which its next run must not see.

Code that saw them would append to a file twice, or fail to create a table or a directory.
"""

import stat
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from ..messages import Change, Privacy
from ..turns import Turn
from ..workspace.file_transaction import list_ancestors, read_mode
from .reapplication import ChangeStatus

_MAX_LISTED_PATHS = 20


def is_created_file(change: Change) -> bool:
    return (change.target, change.action) == ("file", "created")


def select_unedited_files(record: Turn, statuses: Sequence[ChangeStatus]) -> list[Change]:
    """Return the files that `record` created and the user has not edited, with their current fingerprints."""
    if record.is_unsigned:
        return []
    return [
        structs.replace(item.change, summary="", after=item.fingerprint)
        for item in statuses
        if item.status == "applied" and item.fingerprint and is_created_file(item.change)
    ]


def list_hidden_paths(root: Path, created: Sequence[Change]) -> list[str]:
    """Return the paths of `created`, and the directories created with them that contain no other file."""
    paths = {change.name for change in created}
    directories = {change.new_directory for change in created if change.new_directory}
    for top in directories:
        if directories.isdisjoint(list_ancestors(top)) and stat.S_ISDIR(read_mode(root, top)):
            for directory, subdirectories, files in (root / top).walk(top_down=False):
                name = directory.relative_to(root).as_posix()
                if all(f"{name}/{entry}" in paths for entry in (*subdirectories, *files)):
                    paths.add(name)
    return sorted(paths)


def build_hidden_notes(paths: Sequence[str], privacy: Privacy) -> list[str]:
    """Return the note for the model on the hidden `paths`, whose names can derive from data values."""
    note = "This turn replaces an earlier attempt. It created files, and your code does not see them"
    listing = f": {', '.join(paths[:_MAX_LISTED_PATHS])}" if privacy == "full" else ""
    return [f"{note}{listing}."] if paths else []
