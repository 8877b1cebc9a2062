"""Metadata that a staged copy cannot hold itself: its exact mode, and the original path of a renamed entry.

The record of `directory/name` is the file `directory/RECORD_DIRECTORY/name`, so it follows a rename of
`directory`. A record with a source and no staged copy is a renamed file, whose content is not copied.
"""

import contextlib
import os
from typing import NamedTuple

RECORD_DIRECTORY = ".opendatasci-records"
_MAX_RECORD_BYTES = 8192


class EntryRecord(NamedTuple):
    mode: int
    source: str = ""
    """The absolute path of the user's file or directory that was renamed to this entry."""


def read_record(copy: str) -> EntryRecord | None:
    try:
        with open(os.open(_get_record_path(copy), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            mode, _, source = file.read(_MAX_RECORD_BYTES).partition(b" ")
        return EntryRecord(int(mode) & 0o7777, os.fsdecode(source))
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None


def write_record(copy: str, record: EntryRecord | None) -> None:
    """Store `record` for the staged path `copy`. None deletes the stored record."""
    path = _get_record_path(copy)
    if record is None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(os.fsencode(f"{record.mode} {record.source}"))


def read_records(directory: str) -> dict[str, EntryRecord]:
    try:
        names = os.listdir(f"{directory}/{RECORD_DIRECTORY}")
    except FileNotFoundError, NotADirectoryError:
        return {}
    return {name: record for name in names if (record := read_record(f"{directory}/{name}"))}


def _get_record_path(copy: str) -> str:
    directory, name = os.path.split(copy)
    return f"{directory}/{RECORD_DIRECTORY}/{name}"
