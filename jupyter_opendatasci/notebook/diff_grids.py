"""Lays out a diff as grids of text, which the cell, the chat view and the terminal all display."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from ..diffs import CellDiff, ColumnDiff, ColumnStatistics, RowDiff, TableDiff, TextDiff
from ..formatting import pluralize

ROW_MARKERS = {"removed": "−", "added": "+", "changed": "~", "unchanged": "", "gap": "⋯"}
_MATCH_LABELS = {
    "index": "Rows matched by index",
    "content": "Rows matched by content",
    "position": "Rows matched by position",
    "none": "No rows matched",
}


class GridCell(Struct):
    text: str
    old_text: str | None = None
    """If not None, the text that `text` replaces."""
    is_changed: bool = False
    """Whether the replacement is highlighted. That of a converted value or a row label is not."""


class GridRow(Struct):
    status: Literal["removed", "added", "changed", "unchanged", "gap"]
    cells: list[GridCell]


class Grid(Struct):
    kind: Literal["columns", "rows", "lines"]
    caption: str
    header: list[str]
    rows: list[GridRow]


def build_grids(diff: TableDiff | TextDiff | None) -> list[Grid]:
    if isinstance(diff, TextDiff):
        return [_build_line_grid(diff)]
    grids = [_build_row_grid(diff), _build_column_grid(diff)] if diff else []
    return [grid for grid in grids if grid.rows]


def format_grid(grid: Grid) -> list[str]:
    """Return `grid` as aligned lines of plain text."""
    rows = [["", *grid.header]] if grid.header else []
    for row in grid.rows:
        texts = [
            cell.text if cell.old_text is None else f"{cell.old_text} → {cell.text}" for cell in row.cells
        ]
        rows.append([ROW_MARKERS[row.status], *texts])
    widths = [max(len(row[index]) for row in rows) for index in range(len(rows[0]))]
    return [grid.caption, *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)]


def _build_line_grid(diff: TextDiff) -> Grid:
    rows = []
    for line in diff.lines:
        rows += [GridRow("gap", [GridCell(""), GridCell("")])] * line.starts_hunk
        rows.append(GridRow(line.status, [GridCell(str(line.number)), GridCell(line.text)]))
    count, total = (
        sum(line.status != "unchanged" for line in diff.lines),
        diff.removed_count + diff.added_count,
    )
    return Grid("lines", pluralize(total, "changed line") + f" ({count:,} shown)" * (count < total), [], rows)


def _build_row_grid(diff: TableDiff) -> Grid:
    totals = {"changed": diff.changed_count, "removed": diff.removed_count, "added": diff.added_count}
    counts = []
    for status, total in totals.items():
        count = sum(row.status == status for row in diff.sample_rows)
        counts += [f"{total:,} {status}" + f" ({count:,} shown)" * (count < total)] * bool(total)
    method = f"Rows matched by {diff.key}" if diff.key else _MATCH_LABELS[diff.matched_by]
    caption = f"{method}: {', '.join(counts) or 'no value changed'}"
    return Grid("rows", caption, ["Row", *diff.sample_columns], list(map(_build_row, diff.sample_rows)))


def _build_row(row: RowDiff) -> GridRow:
    def build_cell(cell: CellDiff) -> GridCell:
        if cell.before is None or cell.after is None:
            is_matched = row.status in ("changed", "unchanged")
            if is_matched and cell.after is None:
                return GridCell("", cell.before, is_changed=True)
            return GridCell(cell.before or cell.after or "", is_changed=is_matched)
        has_old_text = cell.is_changed or cell.before != cell.after
        return GridCell(cell.after, cell.before if has_old_text else None, cell.is_changed)

    return GridRow(row.status, [build_cell(cell) for cell in (row.label, *row.cells)])


def _build_column_grid(diff: TableDiff) -> Grid:
    total = len(diff.columns) + diff.omitted_column_count
    caption = f"{len(diff.columns)} of " * bool(diff.omitted_column_count) + pluralize(
        total, "changed column"
    )
    header = ["Column", "Change", "Rows", "Missing", "Range", "Type"]
    return Grid("columns", caption, header, list(map(_build_column_row, diff.columns)))


def _build_column_row(column: ColumnDiff) -> GridRow:
    def build_cell(format_text: Callable[[ColumnStatistics], str], *, is_changed: bool = False) -> GridCell:
        texts = [format_text(statistics) for statistics in (column.before, column.after) if statistics]
        return GridCell(texts[-1], texts[0], is_changed) if texts[0] != texts[-1] else GridCell(texts[0])

    has_more_missing = (
        column.before and column.after and column.after.missing_count > column.before.missing_count
    )
    cells = [
        build_cell(lambda statistics: statistics.name),
        GridCell(column.status),
        GridCell(f"{column.changed_count:,}" if column.changed_count else "–"),
        build_cell(lambda statistics: f"{statistics.missing_count:,}", is_changed=bool(has_more_missing)),
        build_cell(_format_range),
        build_cell(lambda statistics: statistics.dtype),
    ]
    status = column.status
    return GridRow("added" if status == "added" else "removed" if status == "removed" else "changed", cells)


def _format_range(statistics: ColumnStatistics) -> str:
    bounds = dict.fromkeys(filter(None, [statistics.minimum, statistics.maximum]))
    return " to ".join(bounds) or "–"
