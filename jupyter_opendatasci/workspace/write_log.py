"""Records which turn wrote each variable and file, in order, as fingerprints.

Undo uses the log to find the turns that depend on a turn. A rerun uses it to find out whether a
value already contains the turn's change. A user edit is not logged: it appears as a gap, where one
write's `before` differs from the previous write's `after`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

from ..messages import Change
from ..values.fingerprint import is_opaque

type Key = str | Path
"""The name of a variable, or the absolute path of a file."""
type WriteStatus = Literal["applied", "absent", "edited"]
"""Whether a value contains a turn's change. "edited" means that the user has changed it since."""


def get_key(root: Path, change: Change) -> Key:
    return root / change.name if change.target == "file" else change.name


@dataclass(frozen=True)
class Write:
    turn_id: str
    name: str
    """The display name of the variable or file."""
    before: str
    after: str
    is_derived: bool
    """Whether the turn read the previous value, so that the new value contains the earlier writes."""
    sequence: int = 0
    backup_id: int = 0
    """The backup that holds the value whose fingerprint is `before`."""


def get_write_status(writes: Sequence[Write], turn_id: str, current: str) -> WriteStatus:
    """Return whether the value with fingerprint `current` contains the change of `turn_id`."""
    indices = [index for index, write in enumerate(writes) if write.turn_id == turn_id]
    if not indices or not current:
        return "applied" if indices and not writes[indices[-1]].after else "absent"
    if is_opaque(current):
        return "edited"
    if current == writes[indices[0]].before:
        return "absent"
    if any(writes[index].after == current for index in indices):
        return "applied"
    chain = writes[indices[-1] :]
    if not all(write.is_derived for write in chain[1:]):
        return "absent"
    is_contiguous = all(earlier.after == later.before for earlier, later in pairwise(chain))
    return "applied" if is_contiguous and chain[-1].after == current else "edited"


@dataclass(frozen=True)
class WriteLog:
    """An immutable log, so that restoring one reference rolls back an interrupted update."""

    writes: Mapping[Key, tuple[Write, ...]] = field(default_factory=dict)
    """The writes to each key, oldest first."""
    dropped: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each applied turn, the names whose writes a rerun has removed."""

    def append(self, turn_id: str, added: Mapping[Key, Write], replaceable: Collection[Key]) -> WriteLog:
        """Add the writes of `turn_id`. For the keys in `replaceable`, they replace its earlier writes."""
        writes, removed = dict(self.writes), []
        for key, write in added.items():
            chain = [*writes.get(key, ()), write]
            if key in replaceable:
                removed += _remove_earlier_run(chain)
            writes[key] = tuple(chain)
        dropped = self._add_dropped(write for write in removed if write.turn_id != turn_id)
        dropped[turn_id] = dropped.get(turn_id, frozenset()) - {write.name for write in added.values()}
        return WriteLog(writes, dropped)

    def amend(self, turn_id: str, fingerprints: Mapping[Key, str]) -> WriteLog:
        """Set the result of the last write to each key of `fingerprints`, if `turn_id` made that write."""
        writes = dict(self.writes)
        for key, fingerprint in fingerprints.items():
            if (chain := writes.get(key)) and chain[-1].turn_id == turn_id:
                writes[key] = (*chain[:-1], replace(chain[-1], after=fingerprint))
        return WriteLog(writes, self.dropped)

    def remove(self, turn_ids: Collection[str], *, are_undone: bool) -> WriteLog:
        """Remove the writes of `turn_ids`. Unless `are_undone`, the turns remain, as overwritten."""
        writes = {
            key: remaining
            for key, chain in self.writes.items()
            if (remaining := tuple(write for write in chain if write.turn_id not in turn_ids))
        }
        if are_undone:
            return WriteLog(writes, {t: names for t, names in self.dropped.items() if t not in turn_ids})
        removed = (write for chain in self.select(turn_ids).values() for write in chain)
        return WriteLog(writes, self._add_dropped(removed))

    def select(self, turn_ids: Collection[str]) -> dict[Key, list[Write]]:
        """Return the writes of `turn_ids` by key, oldest first."""
        return {
            key: selected
            for key, chain in self.writes.items()
            if (selected := [write for write in chain if write.turn_id in turn_ids])
        }

    def find_dependents(self, turn_id: str) -> list[str]:
        """Return the turns that later wrote a key of `turn_id`, or a key of another such turn."""
        turn_ids = {turn_id: None}
        while True:
            first = {key: chain[0].sequence for key, chain in self.select(turn_ids).items()}
            # Restoring a file also removes or recreates the directories above it.
            first_below: dict[Key, int] = {}
            for key, sequence in first.items():
                for parent in _get_parents(key):
                    first_below[parent] = min(sequence, first_below.get(parent, sequence))
            later_writes = []
            for key, chain in self.writes.items():
                starts = [first[other] for other in (key, *_get_parents(key)) if other in first]
                starts += [first_below[key]] if key in first_below else []
                start = min(starts, default=float("inf"))
                later_writes += [w for w in chain if w.sequence > start and w.turn_id not in turn_ids]
            if not later_writes:
                return list(turn_ids)[1:]
            turn_ids |= dict.fromkeys(w.turn_id for w in sorted(later_writes, key=lambda w: w.sequence))

    @cached_property
    def backup_ids(self) -> dict[str, set[int]]:
        """For each applied turn, the backups of all its writes."""
        backup_ids: dict[str, set[int]] = {turn_id: set() for turn_id in self.dropped}
        for chain in self.writes.values():
            for write in chain:
                backup_ids[write.turn_id].add(write.backup_id)
        return backup_ids

    @cached_property
    def required_backup_ids(self) -> dict[str, set[int]]:
        """For each applied turn, the backups that undoing it needs: those of its first write to each key."""
        backup_ids: dict[str, set[int]] = {turn_id: set() for turn_id in self.dropped}
        for chain in self.writes.values():
            for turn_id, write in {write.turn_id: write for write in reversed(chain)}.items():
                backup_ids[turn_id].add(write.backup_id)
        return backup_ids

    @cached_property
    def overwritten(self) -> dict[str, list[str]]:
        """For each turn, the names from which another turn has since removed its change."""
        overwritten = {turn_id: set(names) for turn_id, names in self.dropped.items()}
        for chain in self.writes.values():
            start = max((index for index, write in enumerate(chain) if not write.is_derived), default=0)
            effective = {write.turn_id for write in chain[start:]}
            for write in chain[:start]:
                if write.is_derived and write.turn_id not in effective:
                    overwritten.setdefault(write.turn_id, set()).add(write.name)
        return {turn_id: sorted(names) for turn_id, names in overwritten.items() if names}

    def get_variables_since(self, turn_id: str) -> set[str]:
        """Return the variables that `turn_id` or a later turn wrote."""
        start = min((chain[0].sequence for chain in self.select([turn_id]).values()), default=float("inf"))
        return {k for k, chain in self.writes.items() if isinstance(k, str) and chain[-1].sequence >= start}

    def _add_dropped(self, writes: Iterable[Write]) -> dict[str, frozenset[str]]:
        dropped = {turn_id: set(names) for turn_id, names in self.dropped.items()}
        for write in writes:
            dropped.setdefault(write.turn_id, set()).add(write.name)
        return {turn_id: frozenset(names) for turn_id, names in dropped.items()}


def _get_parents(key: Key) -> Sequence[Path]:
    return key.parents if isinstance(key, Path) else ()


def _remove_earlier_run(chain: list[Write]) -> list[Write]:
    """Remove from `chain` the earlier write of its last write's turn, and the writes derived from that.

    If they stayed, undoing another turn could restore a value that contains an undone turn's change.
    """
    last = len(chain) - 1
    start = next(index for index, write in enumerate(chain) if write.turn_id == chain[last].turn_id)
    # The last value contains the writes from index `effective` on.
    effective = last
    while effective > start and chain[effective].is_derived:
        before = chain[effective].before
        if before == chain[start].before or before != chain[effective - 1].after:
            break
        effective -= 1
    if effective == start:
        return []
    end = next((index for index in range(start + 1, effective) if not chain[index].is_derived), effective)
    removed, successor = chain[start:end], chain[end]
    for write in reversed(removed):
        if write.after != successor.before:
            break
        successor = replace(successor, before=write.before, backup_id=write.backup_id)
    chain[start : end + 1] = [successor]
    return removed
