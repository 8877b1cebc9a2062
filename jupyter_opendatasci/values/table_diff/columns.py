"""Lists the columns of two tables, and pairs them by label or, for a rename, by content."""

import functools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..pandas_internals import get_values
from ..preview import format_dtype, format_label
from ..table_adapters import Table
from ..type_info import get_library
from .comparison import VectorPair
from .row_matching import RowMatch
from .vectors import PRESENT, Vector, load_vector

_SIGNATURE_ROWS = 5
_MAX_RENAME_CANDIDATES = 5


def format_name(label: Any) -> str:
    quoted = format_label(label)
    return label if quoted[1:-1].isidentifier() and type(label) is str else quoted


@dataclass(eq=False)
class Column:
    label: Any
    array: Any
    dtype: Any
    is_index: bool = False

    @functools.cached_property
    def name(self) -> str:
        return format_name(self.label)

    @functools.cached_property
    def vector(self) -> Vector:
        return load_vector(self.array)

    def get_cell(self, row: int) -> Any:
        cell = self.array[int(row)]
        library = get_library(type(cell))
        return cell.as_py() if library == "pyarrow" else cell.to_list() if library == "polars" else cell

    def is_constant(self) -> bool:
        pair = VectorPair(self.vector, self.vector)
        return not pair.find_changes(slice(1, None), slice(-1)).any()


@dataclass(eq=False)
class ColumnPair:
    before: Column
    after: Column
    is_renamed: bool = False

    @functools.cached_property
    def vectors(self) -> VectorPair:
        return VectorPair(self.before.vector, self.after.vector)

    def find_changes(self, match: RowMatch) -> Any:
        return self.vectors.find_changes(*match.selectors)

    def is_overwritten(self, match: RowMatch, is_changed: Any) -> bool:
        """Return whether the column became constant, or got a new dtype and kept none of its values."""
        had_value = self.before.vector.states[match.selectors[0]] == PRESENT
        if not (is_changed & had_value).any():
            return False
        if self.describe_dtypes() and not (~is_changed & had_value).any():
            return True
        return len(is_changed) > 1 and self.after.is_constant() and not self.before.is_constant()

    def describe_dtypes(self) -> str:
        """Return a text such as "str → datetime", or "" if the dtype is unchanged."""
        before, after = self.before.dtype, self.after.dtype
        if before is after or (type(before) is type(after) and before == after):
            return ""
        full = format_dtype(before), format_dtype(after)
        brief = [re.sub(r"^(datetime|timedelta)64\[\w+\]$", r"\1", name) for name in full]
        for old, new in (brief, full):
            if old != new:
                return f"{old} → {new}"
        return "other categories" if full[0] in ("category", "Enum") else f"{before!r:.60} → {after!r:.60}"


def list_index_levels(table: Table) -> list[Column]:
    if table.index is None:
        return []
    levels = map(table.index.get_level_values, range(table.index.nlevels))
    return [Column(level.name, get_values(level), level.dtype, is_index=True) for level in levels]


def has_default_index(table: Table) -> bool:
    """Return whether `table` has no index, or an unnamed one that numbers its rows from 0."""
    index = table.index
    if index is None:
        return True
    return index.names == [None] and index.dtype == np.int64 and np.array_equal(index, np.arange(len(index)))


def list_columns(table: Table, other: Table) -> list[Column]:
    """Return the columns of `table`, and its index levels that are columns of `other`."""
    labels = ["values"] if table.is_series else table.get_labels()
    columns = [Column(label, table.get_column(i), table.dtypes[i]) for i, label in enumerate(labels)]
    other_names = set() if table.is_series else set(map(format_name, other.get_labels()))
    other_names -= {column.name for column in columns}
    levels = list_index_levels(table) if other_names else []
    for number, level in enumerate(levels):
        if level.label is None:  # The labels that `reset_index` gives to unnamed levels.
            level.label = "index" if len(levels) == 1 else f"level_{number}"
    return [*(level for level in levels if level.name in other_names), *columns]


class ColumnMapping:
    def __init__(self, old: list[Column], new: list[Column]) -> None:
        self._old, self._new = old, new
        old_by_key, new_by_key = _index_columns(old), _index_columns(new)
        self.pairs = [
            ColumnPair(old_by_key[k], column) for k, column in new_by_key.items() if k in old_by_key
        ]
        self.removed = [column for key, column in old_by_key.items() if key not in new_by_key]
        self.added = [column for key, column in new_by_key.items() if key not in old_by_key]

    def guess_renames(self) -> list[ColumnPair]:
        """Pair the removed and added columns that have the same position and dtype."""
        unpaired = {*self.removed, *self.added}
        pairs = (ColumnPair(a, b) for a, b in zip(self._old, self._new, strict=False) if {a, b} <= unpaired)
        return [pair for pair in pairs if not pair.describe_dtypes()]

    def pair_renames(self, match: RowMatch) -> None:
        """Pair each added column with a removed one that has the same values in all matched rows."""
        if not (self.removed and self.added and len(match.new_rows)):
            return

        def get_signature(column: Column, rows: Any) -> str:
            return str([column.get_cell(row) for row in rows[:: len(rows) // _SIGNATURE_ROWS + 1]])

        candidates: dict[str, list[Column]] = {}
        for column in self.removed:
            candidates.setdefault(get_signature(column, match.old_rows), []).append(column)
        for column in self.added:
            similar = candidates.get(get_signature(column, match.new_rows), [])
            pairs = (ColumnPair(old, column, is_renamed=True) for old in similar[:_MAX_RENAME_CANDIDATES])
            if pair := next((pair for pair in pairs if not pair.find_changes(match).any()), None):
                similar.remove(pair.before)
                self.pairs.append(pair)
        paired = {column for pair in self.pairs for column in (pair.before, pair.after)}
        self.removed = [column for column in self.removed if column not in paired]
        self.added = [column for column in self.added if column not in paired]
        positions = {column: index for index, column in enumerate(self._new)}
        self.pairs.sort(key=lambda pair: positions[pair.after])

    def is_reordered(self) -> bool:
        positions = {column: index for index, column in enumerate(self._old)}
        order = [positions[p.before] for p in self.pairs if not (p.before.is_index or p.after.is_index)]
        return order != sorted(order)


def _index_columns(columns: list[Column]) -> dict[tuple[Any, int], Column]:
    """Key `columns` by label and occurrence number, since labels may be duplicated."""
    counts: Counter[Any] = Counter()
    result = {}
    for column in columns:
        key = column.label if type(column.label) in (str, int) else (format_label(column.label),)
        counts[key] += 1
        result[key, counts[key]] = column
    return result
