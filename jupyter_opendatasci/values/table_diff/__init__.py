"""The row-level diff of two pandas, polars or Arrow tables. Importing this package loads pandas."""

from ...diffs import ColumnDiff, TableDiff
from ..table_adapters import Table
from .cell_text import compute_statistics, list_names
from .samples import build_samples, is_setting_name
from .summary import summarize_comparison
from .table_comparison import ColumnChange, TableComparison

MAX_COLUMN_DIFFS = 20
_MAX_SETTINGS_ROWS = 1_000


def diff_tables(before: Table, after: Table, name: str = "") -> tuple[str, TableDiff]:
    """Return a one-line summary, which is empty for equal tables, and the diff. `name` is the variable's."""
    comparison = TableComparison(before, after)
    match, changes = comparison.match, comparison.changes
    labels = [*before.get_labels(), *after.get_labels(), name] if after.is_series else []
    names = [label for label in labels if type(label) is str]
    keys = [pair.after.name for pair in comparison.columns.pairs if pair.vectors is match.key]
    has_key, has_range = match.method == "key" and bool(keys), not _has_secret_settings(comparison)
    diff = TableDiff(
        "content" if match.method == "key" and not has_key else match.method,
        keys[0] if has_key else "",
        before.row_count,
        after.row_count,
        comparison.removed_count,
        comparison.added_count,
        int(comparison.is_row_changed.sum()),
        match.is_reordered,
        [_build_column_diff(change, names, has_range) for change in changes[:MAX_COLUMN_DIFFS]],
        max(0, len(changes) - MAX_COLUMN_DIFFS),
        *build_samples(comparison, names),
    )
    return summarize_comparison(comparison), diff


def _has_secret_settings(comparison: TableComparison) -> bool:
    """Return whether the index or the first column names a secret, which a range could then quote."""
    columns = [*comparison.old_levels, *comparison.new_levels]
    columns += [column for pair in comparison.columns.pairs[:1] for column in (pair.before, pair.after)]
    texts = (column.vector.data for column in columns if column.vector.kind == "text")
    return any(is_setting_name(cell) for data in texts for cell in data[:_MAX_SETTINGS_ROWS].tolist())


def _build_column_diff(change: ColumnChange, names: list[str], has_range: bool) -> ColumnDiff:
    names = [*names, *list_names(change.before, change.after)]
    before, after = (
        compute_statistics(column, names, has_range=has_range) if column else None
        for column in (change.before, change.after)
    )
    return ColumnDiff(change.name, change.status, change.changed_count, before, after)
