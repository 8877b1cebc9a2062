"""Builds the read expressions for a workbook, including numbers and dates that are stored as text."""

import datetime
import re
from collections.abc import Hashable
from typing import Any

import pandas as pd

from ..errors import WorkspaceError
from .cell_types import get_nonblank
from .column_inference import InferredColumn, infer_column_types, is_missing_marker
from .read_expression import Code, Conversion, ReadExpression
from .table_layout import find_layout
from .table_reader import ReadPlan, ReadResult, build_header_options, validate_read_plan


def read_workbook(path: str) -> dict[str, ReadResult]:
    """Read each non-empty sheet of `path` in workbook order, with hidden sheets last."""
    results = {}
    with pd.ExcelFile(path) as book:
        sheets = {sheet.title: sheet for sheet in getattr(book.book, "worksheets", ())}
        names = [str(name) for name in book.sheet_names]
        for name in sorted(names, key=lambda name: name in sheets and sheets[name].sheet_state != "visible"):
            options = {"sheet_name": name} if len(names) > 1 else {}
            expression = ReadExpression("read_excel", path, options, source=book)
            raw = expression.with_options(header=None, dtype=Code("object"), keep_default_na=False)
            cells = raw.evaluate().to_numpy().tolist()
            rows = [[_format_cell(cell) for cell in row] for row in cells]
            if any(map(get_nonblank, rows)):
                results[name] = _read_sheet(expression, cells, rows, sheets.get(name))
    if not results:
        raise WorkspaceError(f"{path} has only empty sheets. If they hold formulas, save it again in Excel.")
    return results


def _format_cell(cell: object) -> str:
    return "" if cell != cell else str(cell)  # An error such as #DIV/0! is read as NaN.


def _read_sheet(
    expression: ReadExpression, cells: list[list[Any]], rows: list[list[str]], sheet: Any
) -> ReadResult:
    layout = find_layout(rows, is_complete=True)
    expression = expression.with_options(**build_header_options(layout))
    names = expression.options.get("names") or list(expression.with_options(nrows=1).evaluate().columns)
    assert isinstance(names, list)
    names += [f"Unnamed: {n}" if layout.header is not None else n for n in range(len(names), len(rows[0]))]
    if layout.stop < len(rows):
        expression = expression.with_options(skipfooter=len(rows) - layout.stop)
    body = sorted(set(range(layout.start, layout.stop)) - set(layout.skipped))
    nonblank = [n for n in body if get_nonblank(rows[n])]
    widths = _find_zero_padding(sheet, nonblank[0]) if sheet is not None and nonblank else {}
    texts: dict[Hashable, dict[str, None]] = {}
    typed = {}
    for index, name in enumerate(names):
        values = [cells[n][index] for n in body]
        if any(isinstance(cell, str) and not is_missing_marker(cell.strip()) for cell in values):
            texts[name] = dict.fromkeys(_format_cell(cell) for cell in values)
        else:
            typed[name] = _infer_typed_column(name, values, widths.get(index))
    columns = typed | {column.name: column for column in infer_column_types(texts, {})}
    for name in texts:
        index = names.index(name)
        if columns[name].decimal == "," and any(isinstance(cells[n][index], float) for n in body):
            columns[name].keep_as_text("mixes real numbers with texts that have decimal commas", ())
        # `.str` would turn the non-text cells into missing values.
        if columns[name].kind == "text" and columns[name].cleanup != Conversion():
            columns[name].kind = "code"
    ordered = [columns[name] for name in names]
    plan = ReadPlan(expression, ordered, len(nonblank), True, len(nonblank) < len(body))
    return validate_read_plan(plan, layout.warnings)


def _infer_typed_column(name: Hashable, cells: list[Any], width: int | None) -> InferredColumn:
    """Infer a column whose only text `cells` are missing-value markers. `width` is its zero padding."""
    column = InferredColumn(name, missing={cell for cell in cells if isinstance(cell, str)})
    values = [cell for cell in cells if not isinstance(cell, str) and cell == cell]
    if not values:
        return infer_column_types({name: column.missing}, {})[0]
    if all(type(cell) is int for cell in values):
        if not width:
            return infer_column_types({name: column.missing | set(map(str, values))}, {})[0]
        column.kind, column.cleanup = "code", Conversion(suffix=f".str.zfill({width})")
    elif len({isinstance(cell, datetime.datetime) for cell in values}) > 1:
        column.warn("mixes dates with other values.")
    return column


def _find_zero_padding(sheet: Any, row_index: int) -> dict[int, int]:
    """Return the display width of each numeric column that Excel formats with leading zeros, by index."""
    cells = next(sheet.iter_rows(min_row=row_index + 1, max_row=row_index + 1), ())
    formats = (cell.number_format or "" for cell in cells)
    return {index: len(code) for index, code in enumerate(formats) if re.fullmatch("00+", code)}
