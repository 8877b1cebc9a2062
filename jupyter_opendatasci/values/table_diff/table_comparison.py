"""Matches the rows and columns of two tables, and finds the cells that differ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...diffs import ColumnStatus
from ..table_adapters import Table
from .columns import Column, ColumnMapping, ColumnPair, has_default_index, list_columns, list_index_levels
from .row_matching import RowMatcher

_MAX_MATCHING_COLUMNS = 100
_PRIORITY: list[ColumnStatus] = [
    "overwritten",
    "removed",
    "changed",
    "converted",
    "added",
    "renamed",
    "unmatched",
]


@dataclass(eq=False)
class ColumnChange:
    status: ColumnStatus
    before: Column | None
    after: Column | None
    pair: ColumnPair | None = None
    changed_count: int = 0
    first_changes: list[int] = field(default_factory=list)
    """The index of the first changed row among the matched rows, and of the first that lost its value."""

    @property
    def name(self) -> str:
        return next(column.name for column in (self.after, self.before) if column)


class TableComparison:
    def __init__(self, before: Table, after: Table) -> None:
        self.before, self.after = before, after
        self.old_levels, self.new_levels = list_index_levels(before), list_index_levels(after)
        self.level_pairs = list(map(ColumnPair, self.old_levels, self.new_levels, strict=False))
        self.columns = ColumnMapping(list_columns(before, after), list_columns(after, before))
        pairs = [*self.columns.pairs, *self.columns.guess_renames()][:_MAX_MATCHING_COLUMNS]
        matcher = RowMatcher([pair.vectors for pair in pairs], before.row_count, after.row_count)
        # A default index was probably renumbered, and then says nothing about a row's identity.
        has_labels = not has_default_index(after) and list(before.index.names) == list(after.index.names)
        levels = [pair.vectors for pair in self.level_pairs] if has_labels else []
        levels = levels if all(level.kind != "object" for level in levels) else []
        is_stable = bool(levels) and before.index.is_unique and after.index.is_unique
        self.match = matcher.match_rows(levels, is_index_stable=is_stable)
        self.columns.pair_renames(self.match)
        self.is_row_changed: Any = np.zeros(len(self.match.new_rows), bool)
        changes = [
            *filter(None, map(self._compare_column, self.columns.pairs)),
            *(ColumnChange("removed", column, None) for column in self.columns.removed),
            *(ColumnChange("added", None, column) for column in self.columns.added),
        ]
        self.changes = sorted(changes, key=lambda change: _PRIORITY.index(change.status))
        """The columns that differ, with the most destructive changes first."""
        self.removed_count = before.row_count - len(self.match.new_rows)
        self.added_count = after.row_count - len(self.match.new_rows)

    def _compare_column(self, pair: ColumnPair) -> ColumnChange | None:
        match, is_changed = self.match, pair.find_changes(self.match)
        change = ColumnChange("changed", pair.before, pair.after, pair, int(np.count_nonzero(is_changed)))
        if change.changed_count:
            self.is_row_changed |= is_changed
            is_lost = is_changed & pair.after.vector.states[match.selectors[1]].astype(bool)
            change.first_changes = [int(mask.argmax()) for mask in (is_changed, is_lost) if mask.any()]
        if not len(match.new_rows) and self.before.row_count and self.after.row_count:
            change.status = "unmatched"
        elif change.changed_count and pair.is_overwritten(match, is_changed):
            change.status = "overwritten"
        elif pair.describe_dtypes():
            change.status = "converted"
        elif not change.changed_count:
            change.status = "renamed"
            return change if pair.is_renamed else None
        return change
