"""Parses, merges and serialises the turn records in a notebook's `metadata.opendatasci` and outputs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from ..errors import ThreadError
from ..turns import Turn, get_timestamp
from . import turn_serializer
from .migrations import VERSION, Stored, migrate_turn
from .turn_serializer import MAX_DEPTH

KEY = "opendatasci"
MAX_BYTES = 32_000_000
MAX_ENTRIES = 50_000

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]


class _TurnHeader(msgspec.Struct):
    id: _Name
    updated: _Name
    thread: _Name
    removed: bool = False
    signature: str = ""
    cell: str = ""


@dataclass(frozen=True)
class StoredTurn:
    """A turn's record, or a tombstone that prevents a stale copy from restoring a removed turn."""

    id: str
    updated: str
    thread: str
    removed: bool
    record: Stored
    size: int

    @classmethod
    def from_record(cls, record: Any) -> StoredTurn:
        """Validate `record` and wrap it. Raises ValueError if it is neither a turn nor a tombstone."""
        _check_depth(record)
        header = msgspec.convert(record, _TurnHeader)
        if datetime.fromisoformat(header.updated).year >= datetime.max.year:
            raise ValueError("its `updated` timestamp is out of range")
        if not header.removed:
            turn_serializer.parse_record(record)
        size = len(msgspec.json.encode(record, enc_hook=str))
        return cls(header.id, header.updated, header.thread, header.removed, record, size)

    def supersedes(self, other: StoredTurn | None) -> bool:
        """Return whether this copy of a turn takes precedence over `other`. Ties break deterministically."""
        return other is None or self._get_precedence() > other._get_precedence()

    def _get_precedence(self) -> tuple[str, bool, str]:
        return self.updated, self.removed, self.record.get("signature", "")

    def create_tombstone(self) -> StoredTurn:
        record = {"id": self.id, "thread": self.thread, "updated": get_later_timestamp(self.updated)}
        return StoredTurn.from_record(record | {"removed": True})


StoredTurns = dict[str, StoredTurn]


def get_later_timestamp(timestamp: str) -> str:
    """Return the current time, or one microsecond after `timestamp` if that is not in the past."""
    if (now := get_timestamp()) > timestamp:
        return now
    next_time = datetime.fromisoformat(timestamp).replace(tzinfo=UTC) + timedelta(microseconds=1)
    return next_time.isoformat(timespec="microseconds")


def merge_entries(entries: StoredTurns, others: Iterable[StoredTurn]) -> list[StoredTurn]:
    """Add to `entries` each of `others` that supersedes the existing copy, and return those added."""
    added = []
    for entry in others:
        if entry.supersedes(entries.get(entry.id)):
            entries[entry.id] = entry
            added.append(entry)
    return added


def serialize_entries(entries: Iterable[StoredTurn]) -> Stored:
    """Return `entries` in stored form, oldest first, so that a new turn is an append in version control."""
    ordered = sorted(entries, key=lambda entry: (str(entry.record.get("created", entry.updated)), entry.id))
    return {"version": VERSION, "turns": [entry.record for entry in ordered]}


def parse_entries(stored: Any, validated: Mapping[str, StoredTurn] | None = None) -> tuple[StoredTurns, str]:
    """Return the valid entries of `stored` and an error message or "". `validated` entries are reused."""
    entries: StoredTurns = {}
    if stored is None or stored == {}:
        return entries, ""
    version = stored.get("version") if isinstance(stored, dict) else None
    if type(version) is int and version > VERSION:
        return entries, (
            f"This notebook's threads were written by a newer release (format {version}) and are left as they"
            " are. Upgrade jupyter-opendatasci to use them."
        )
    if type(version) is not int or version < 1 or not isinstance(stored.get("turns"), list):
        return entries, format_corruption_error("it has no version or no list of turns")
    if len(stored["turns"]) > MAX_ENTRIES:
        return entries, format_size_error()
    error_text, size = "", 0
    for number, item in enumerate(stored["turns"], 1):
        try:
            entry = (validated or {}).get(str(item.get("id"))) if isinstance(item, dict) else None
            if not (entry and entry.record == item):
                entry = StoredTurn.from_record(migrate_turn(item, version))
        except (ValueError, OverflowError, RecursionError) as error:
            error_text = error_text or format_corruption_error(f"turn {number}: {str(error)[:200]}")
            continue
        if (size := size + entry.size) > MAX_BYTES:
            return entries, format_size_error()
        merge_entries(entries, [entry])
    return entries, error_text


def format_corruption_error(detail: str) -> str:
    return (
        f"This notebook's metadata.{KEY} is damaged ({detail}) and is left as it is, so new turns are not"
        " added to it. Restore it from version control, or remove it with `%agent strip`."
    )


def format_size_error() -> str:
    return (
        f"This notebook's threads have reached the limit of {MAX_BYTES // 10**6} MB or {MAX_ENTRIES:,} turns:"
        " new cell turns are kept in their outputs, and chat turns until the kernel stops. Keep what you"
        " need with `%agent export`, then free space with `%agent strip`."
    )


def is_within_limits(entries: Mapping[str, StoredTurn]) -> bool:
    return len(entries) <= MAX_ENTRIES and sum(entry.size for entry in entries.values()) <= MAX_BYTES


def merge_output_records(
    entries: StoredTurns, records: Iterable[tuple[str, Any]], cell_ids: Iterable[str]
) -> list[StoredTurn]:
    """Merge `records`, pairs of a cell id and output metadata, into `entries`. Return the changed entries.

    A record belongs to the cell that created it or, if that is not in `cell_ids`, to the cell that has it.
    """
    live_cells = set(cell_ids) - {""}
    parsed = [(cell_id, e) for cell_id, stored in records for e in parse_entries(stored, entries)[0].values()]
    changed: list[StoredTurn] = []
    for cell_id, entry in parsed:
        if entry.supersedes(entries.get(entry.id)):
            if cell_id.isascii() and cell_id and not entry.removed and _get_cell_id(entry) not in live_cells:
                entry = StoredTurn.from_record(entry.record | {"cell": cell_id})
            changed += merge_entries(entries, [entry])
    # Without the extension no tombstone marks a replaced turn, so only a cell's latest turn is retained.
    latest: dict[tuple[str, str], list[StoredTurn]] = {(e.thread, _get_cell_id(e)): [] for e in changed}
    for entry in entries.values() if changed else ():
        if entry.record.get("state") in ("done", "undone") and _get_cell_id(entry) in live_cells:
            latest.get((entry.thread, _get_cell_id(entry)), []).append(entry)
    for cell_turns in latest.values():
        cell_turns.sort(key=lambda entry: (entry.updated, entry.id))
        changed += merge_entries(entries, [entry.create_tombstone() for entry in cell_turns[:-1]])
    return changed


def read_notebook(notebook: Mapping[str, Any]) -> dict[str, list[Turn]]:
    """Return the threads in the metadata and outputs of `notebook`. Raises ThreadError for invalid data."""
    threads: dict[str, list[Turn]] = {}
    entries = (entry for entry in _load_entries(notebook).values() if not entry.removed)
    for stored in serialize_entries(entries)["turns"]:
        threads.setdefault(stored["thread"], []).append(turn_serializer.deserialize_turn(stored))
    return threads


def move_records(notebook: dict[str, Any]) -> None:
    """Move the records in the outputs of `notebook` to its metadata. On ThreadError nothing is modified."""
    entries = _load_entries(notebook)
    if not is_within_limits(entries):
        raise ThreadError(format_size_error())
    if entries:
        notebook["metadata"] = _get_metadata(notebook) | {KEY: serialize_entries(entries.values())}
    for _, metadata in list(_find_record_outputs(notebook)):
        if not parse_entries(metadata[KEY], entries)[1]:
            del metadata[KEY]


def get_thread_metadata(notebook: Mapping[str, Any]) -> Any:
    return _get_metadata(notebook).get(KEY)


def get_output_records(notebook: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(cell_id, metadata[KEY]) for cell_id, metadata in _find_record_outputs(notebook)]


def get_cells(notebook: Mapping[str, Any]) -> list[dict[str, Any]]:
    return _filter_dicts(notebook.get("cells"))


def _load_entries(notebook: Mapping[str, Any]) -> StoredTurns:
    entries, error_text = parse_entries(get_thread_metadata(notebook))
    if error_text:
        raise ThreadError(error_text)
    cell_ids = (str(cell.get("id", "")) for cell in get_cells(notebook))
    merge_output_records(entries, get_output_records(notebook), cell_ids)
    return entries


def _find_record_outputs(notebook: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for cell in get_cells(notebook):
        for output in _filter_dicts(cell.get("outputs")):
            if KEY in _get_metadata(output):
                yield str(cell.get("id", "")), output["metadata"]


def _get_cell_id(entry: StoredTurn) -> str:
    return "" if entry.removed else str(entry.record.get("cell") or entry.record.get("key", ""))


def _get_metadata(node: Mapping[str, Any]) -> dict[str, Any]:
    return metadata if isinstance(metadata := node.get("metadata"), dict) else {}


def _filter_dicts(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [item for items in children for item in items if isinstance(item, dict | list)]):
            return
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
