"""Selects and formats the rows and columns that illustrate a table comparison."""

import itertools
from collections.abc import Sequence

import numpy as np

from ...diffs import CellDiff, RowDiff, RowStatus
from ...redaction.names import is_secret_name
from .cell_text import build_cell, format_cell, list_names
from .columns import Column
from .table_comparison import ColumnChange, TableComparison

_MAX_COLUMNS = 10
_MAX_CHANGED_COLUMNS = 8
_MAX_ROWS = 5
_MAX_CHANGED_ROWS = 10
_MAX_UNCHANGED_ROWS = 3


def build_samples(comparison: TableComparison, names: Sequence[str]) -> tuple[list[str], list[RowDiff]]:
    """Return the names of the sample columns, and the sample rows. `names` also apply to every cell."""
    match = comparison.match
    is_removed = np.ones(comparison.before.row_count, bool)
    is_removed[match.old_rows] = False
    removed, added = (np.flatnonzero(mask)[:_MAX_ROWS].tolist() for mask in (is_removed, match.sources < 0))
    columns = _select_columns(comparison, removed)
    # Each displayed column has at least one changed row, and one that lost its value if there is any.
    firsts = itertools.zip_longest(*(column.first_changes for column in columns))
    changed = list(dict.fromkeys(row for rows in firsts for row in rows if row is not None))
    fillers = [row for row in np.flatnonzero(comparison.is_row_changed)[:_MAX_ROWS] if row not in changed]
    matched = sorted([*changed, *fillers][: max(_MAX_ROWS, min(len(changed), _MAX_CHANGED_ROWS))])
    status: RowStatus = "changed" if matched else "unchanged"
    if not matched and (match.is_reordered or any(c.status != "renamed" for c in comparison.changes)):
        matched = list(range(min(_MAX_UNCHANGED_ROWS, len(match.new_rows))))
    positions: list[tuple[RowStatus, int | None, int | None]] = []
    positions += [(status, match.old_rows[row], match.new_rows[row]) for row in matched]
    positions += [("removed", row, None) for row in removed]
    positions += [("added", None, row) for row in added]
    rows = [_build_row(comparison, columns, names, *position) for position in positions]
    return [column.name for column in columns], rows


def _select_columns(comparison: TableComparison, removed_rows: list[int]) -> list[ColumnChange]:
    """Return the key, the changed columns, then the others, starting with any that explain a `dropna`."""
    changes = comparison.changes[:_MAX_CHANGED_COLUMNS]
    displayed = {change.pair for change in comparison.changes}
    pairs = [pair for pair in comparison.columns.pairs if pair not in displayed]
    keys = [p for p in pairs if comparison.match.method == "key" and p.vectors is comparison.match.key]
    others = [pair for pair in pairs if pair not in keys]
    if len(changes) + len(pairs) > _MAX_COLUMNS:
        others.sort(key=lambda pair: not pair.before.vector.states[removed_rows].any())
    unchanged = [ColumnChange("changed", p.before, p.after, p) for p in [*keys, *others][:_MAX_COLUMNS]]
    return [*unchanged[: len(keys)], *changes, *unchanged[len(keys) :]][:_MAX_COLUMNS]


def _build_row(
    comparison: TableComparison,
    columns: list[ColumnChange],
    names: Sequence[str],
    status: RowStatus,
    old_row: int | None,
    new_row: int | None,
) -> RowDiff:
    sides = [
        (old_row, comparison.old_levels, [column.before for column in columns]),
        (new_row, comparison.new_levels, [column.after for column in columns]),
    ]
    # In a table of settings, a secret's name is in the index or in another cell of its row.
    setting_names = {
        cell
        for row, levels, side_columns in sides
        for column in (*levels, *side_columns)
        if column and row is not None and is_setting_name(cell := column.get_cell(row))
    }

    def format_value(column: Column | None, row: int | None, column_names: Sequence[str]) -> str | None:
        if column is None or row is None:
            return None
        value = column.get_cell(row)
        is_name = type(value) is str and value in setting_names
        return format_cell(value, [*names, *column_names, *(() if is_name else setting_names)])

    def format_row_label(row: int | None, levels: list[Column]) -> str | None:
        if row is None:
            return None
        return ", ".join(format_cell(c.get_cell(row), list_names(c)) for c in levels) if levels else str(row)

    def build_column_cell(column: ColumnChange) -> CellDiff:
        column_names = list_names(column.before, column.after)
        before = format_value(column.before, old_row, column_names)
        after = format_value(column.after, new_row, column_names)
        is_changed = False
        if column.pair and old_row is not None and new_row is not None:
            is_changed = bool(column.pair.vectors.find_changes([old_row], [new_row])[0])
        return build_cell(before, after, is_changed)

    old_label, new_label = (format_row_label(row, levels) for row, levels, _ in sides)
    return RowDiff(status, build_cell(old_label, new_label), list(map(build_column_cell, columns)))


def is_setting_name(cell: object) -> bool:
    return type(cell) is str and cell.isidentifier() and is_secret_name(cell)
