"""Describes a table comparison in one line, which has labels and counts but no cell values."""

from collections.abc import Iterator
from typing import Any

from ...formatting import MAX_LISTED_ITEMS, format_list, pluralize
from ..fingerprint import try_fingerprint
from ..preview import format_label
from ..table_adapters import PandasTable
from .columns import Column, ColumnPair, format_name, has_default_index
from .row_matching import sample_rows
from .table_comparison import ColumnChange, TableComparison

_MAX_SORT_CANDIDATES = 100


def summarize_comparison(comparison: TableComparison) -> str:
    parts = [*_describe_rows(comparison), *_describe_index(comparison), *_describe_columns(comparison)]
    missing = comparison.before.count_missing(), comparison.after.count_missing()
    if missing[0] != missing[1]:
        parts.append(f"missing {missing[0]:,} → {missing[1]:,}")
    before, after = comparison.before, comparison.after
    is_pandas = isinstance(before, PandasTable) and isinstance(after, PandasTable)
    if is_pandas and try_fingerprint(before.value.attrs) != try_fingerprint(after.value.attrs):  # type: ignore[attr-defined]
        parts.append("attrs changed")
    return "; ".join(parts)


def _describe_rows(comparison: TableComparison) -> Iterator[str]:
    counts = {"removed": comparison.removed_count, "added": comparison.added_count}
    if details := ", ".join(f"{count:,} {verb}" for verb, count in counts.items() if count):
        is_replaced = all(counts.values()) and not len(comparison.match.new_rows)
        rows = f"{comparison.before.row_count:,} → {pluralize(comparison.after.row_count, 'row')}"
        yield f"{rows} ({'no row matches' if is_replaced else details})"
    if comparison.match.is_reordered:
        yield _describe_order(comparison)


def _describe_order(comparison: TableComparison) -> str:
    levels = [] if has_default_index(comparison.after) else comparison.level_pairs[:1]
    directions = {
        pair.after: direction
        for pair in [*levels, *comparison.columns.pairs[:_MAX_SORT_CANDIDATES]]
        if (direction := _get_direction(pair.after)) and direction != _get_direction(pair.before)
    }
    if not directions:
        return "rows reordered"

    def count_steps(column: Column) -> int:
        data = column.vector.get_present()
        return int((data[1:] != data[:-1]).sum())

    # Sorting by a date also sorts its year, so the column with the most values is the key.
    key = max(directions, key=count_steps)
    name = "index" if key.label is None and key.is_index else key.name
    return f"rows sorted by {name}{', descending' if directions[key] < 0 else ''}"


def _get_direction(column: Column) -> int:
    """Return 1 if the values of `column` ascend, -1 if they descend, and otherwise 0."""

    def get_direction(data: Any) -> int:
        return int((data[1:] >= data[:-1]).all()) - int((data[1:] <= data[:-1]).all())

    vector = column.vector
    if vector.kind == "object":
        return 0
    sample = vector.take_rows(sample_rows(len(vector.states))).get_present()
    return get_direction(sample) and get_direction(vector.get_present())


def _describe_index(comparison: TableComparison) -> Iterator[str]:
    before, after, pairs = comparison.before, comparison.after, comparison.columns.pairs
    if before.index is None:
        return
    to_index = [pair.after.name for pair in pairs if pair.after.is_index]
    to_columns = [pair.after.name for pair in pairs if pair.before.is_index]
    if to_index:
        yield f"moved {format_list(to_index)} to the index"
    if to_columns:
        yield f"moved the index to column {format_list(to_columns)}"
    is_old_covered = has_default_index(before) or len(to_columns) == before.index.nlevels
    is_new_covered = has_default_index(after) or len(to_index) == after.index.nlevels
    if (to_index or to_columns) and is_old_covered and is_new_covered:
        return
    has_other_names = list(before.index.names) != list(after.index.names)
    levels = comparison.level_pairs
    has_other_labels = any(level.find_changes(comparison.match).any() for level in levels)
    if has_default_index(after) and (has_other_labels or has_other_names):
        yield "index reset"
        return
    if has_other_labels:
        yield "index changed"
    elif dtypes := ", ".join(filter(None, (level.describe_dtypes() for level in levels))):
        yield f"index converted ({dtypes})"
    if has_other_names:
        old, new = (format_list(table.index.names, format_name) for table in (before, after))
        yield f"index names: {old} → {new}"


def _describe_columns(comparison: TableComparison) -> Iterator[str]:
    columns, before, after = comparison.columns, comparison.before, comparison.after
    renames = [f"{pair.before.name} → {pair.after.name}" for pair in columns.pairs if pair.is_renamed]
    if after.is_series and format_label(before.get_labels()[0]) != format_label(after.get_labels()[0]):
        renames = [" → ".join(format_name(table.get_labels()[0]) for table in (before, after))]
    added, removed = ([column.name for column in group] for group in (columns.added, columns.removed))
    for verb, names in (("added", added), ("removed", removed), ("renamed", renames)):
        if names:
            yield f"{verb} {format_list(names)}"
    if columns.is_reordered():
        yield "columns reordered"
    texts = [
        text
        for change in comparison.changes
        if change.pair and (text := _describe_values(change, change.pair))
    ]
    yield from texts[:MAX_LISTED_ITEMS]
    if len(texts) > MAX_LISTED_ITEMS:
        yield f"{pluralize(len(texts) - MAX_LISTED_ITEMS, 'more column')} changed"


def _describe_values(change: ColumnChange, pair: ColumnPair) -> str:
    rows, dtypes = pluralize(change.changed_count, "row"), pair.describe_dtypes()
    if change.status == "overwritten":
        is_empty = pair.after.vector.states.all()
        value = " with missing values" if is_empty else " with one value" * pair.after.is_constant()
        return f"{change.name} overwritten{value} in {rows}" + f" ({dtypes})" * bool(dtypes)
    if change.status == "converted":
        return f"{change.name} converted ({dtypes})" + f" and changed in {rows}" * bool(change.changed_count)
    if change.status == "changed":
        return f"{change.name} changed in {rows}"
    return f"{change.name}: {dtypes}" * bool(dtypes)
