"""The kernel's index of a notebook's turns, merged from its own turns and every copy of the notebook."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec import structs

from ..turns import Turn
from . import notebook_format, output_cache, turn_serializer
from .notebook_format import StoredTurn, StoredTurns


class NotebookIndex:
    def __init__(self) -> None:
        self.entries: StoredTurns = {}
        self._turns: dict[str, tuple[str, Turn]] = {}
        self._stripped: set[str] = set()
        self._cache_executor = ThreadPoolExecutor(1, "opendatasci-cache")

    def list_threads(self) -> list[str]:
        stored = {entry.thread for entry in list(self.entries.values()) if not entry.removed}
        return sorted(stored | {thread for thread, _ in list(self._turns.values())})

    def load_thread(self, thread: str) -> list[Turn]:
        for entry in self.entries.values():
            if entry.thread == thread and not entry.removed and entry.id not in self._turns:
                self._turns[entry.id] = thread, turn_serializer.deserialize_turn(entry.record)
        turns = (turn for name, turn in self._turns.values() if name == thread)
        return sorted(turns, key=lambda turn: (turn.created, turn.id))

    def save_turn(self, thread: str, turn: Turn) -> bool:
        """Store `turn` and return whether its record changed. A running turn has no record."""
        self._turns[turn.id] = thread, turn
        if turn.state == "running":
            return False
        entry = self.entries.get(turn.id)
        changed = entry is None or not _matches_turn(entry, thread, turn)
        if entry is None or changed:
            if entry and turn.updated <= entry.updated:
                turn.updated = notebook_format.get_later_timestamp(entry.updated)
            record = turn_serializer.serialize_turn(thread, turn)
            entry = self.entries[turn.id] = StoredTurn.from_record(record)
            self._stripped.discard(turn.id)
        if turn_serializer.is_signed(entry.record):
            snapshot = structs.replace(turn, messages=list(turn.messages), changes=list(turn.changes))
            self._cache_executor.submit(output_cache.save_turn, entry.record["signature"], snapshot)
        return changed

    def remove_turns(self, thread: str, turn_ids: Collection[str]) -> None:
        for turn_id in turn_ids:
            if self._turns.get(turn_id, ("",))[0] == thread:
                del self._turns[turn_id]
            if (entry := self.entries.get(turn_id)) and entry.thread == thread and not entry.removed:
                self.entries[turn_id] = entry.create_tombstone()

    def strip_turns(self) -> None:
        """Remove every turn. A tombstone is written only to copies of the notebook that have its turn."""
        self._turns.clear()
        self._stripped.update(self.entries)
        self.entries = {turn_id: entry.create_tombstone() for turn_id, entry in self.entries.items()}

    def merge_notebook(
        self, notebook_entries: StoredTurns, records: Iterable[tuple[str, Any]], cell_ids: Iterable[str]
    ) -> tuple[set[str], list[StoredTurn]]:
        """Merge a copy of the notebook. Return the changed threads and the entries changed by `records`."""
        merged = notebook_format.merge_entries(self.entries, notebook_entries.values())
        from_outputs = notebook_format.merge_output_records(self.entries, records, cell_ids)
        for entry in merged + from_outputs:
            self._stripped.discard(entry.id)
            if entry.id in self._turns and self._turns[entry.id][1].state != "running":
                del self._turns[entry.id]
        return {entry.thread for entry in merged + from_outputs}, from_outputs

    def get_missing_entries(self, notebook_entries: StoredTurns) -> list[StoredTurn]:
        """Return the entries to write to a copy of the notebook that contains `notebook_entries`."""
        return [
            entry
            for entry in self.entries.values()
            if entry.supersedes(notebook_entries.get(entry.id))
            and (entry.id in notebook_entries or entry.id not in self._stripped)
        ]


def _matches_turn(entry: StoredTurn, thread: str, turn: Turn) -> bool:
    """Return whether `entry` deserialises to `turn`, so that replay keeps another user's record intact."""
    if entry.removed:
        return False
    loaded = turn_serializer.deserialize_turn(entry.record, outputs=False)
    return turn_serializer.build_record(entry.thread, loaded) == turn_serializer.build_record(thread, turn)
