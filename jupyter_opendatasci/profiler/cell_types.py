"""Classifies text cells as numbers, dates or text."""

import itertools
from collections import Counter
from collections.abc import Sequence

from .column_inference import is_missing_marker
from .date_formats import is_date
from .number_formats import is_numeral

Row = Sequence[str]


def get_nonblank(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def classify_cell(cell: str) -> str:
    if is_missing_marker(cell := cell.strip()):
        return ""
    return "number" if is_numeral(cell) else "date" if is_date(cell) else "text"


def classify_columns(body: Sequence[Row]) -> dict[int, str]:
    """Return the most common cell kind of each column of `body`, by column index."""
    kinds = {}
    for index, cells in enumerate(itertools.zip_longest(*body, fillvalue="")):
        if counts := Counter(filter(None, map(classify_cell, cells))):
            kinds[index] = max(counts, key=lambda kind: (counts[kind], kind != "text"))
    return kinds


def compare_cell_kinds(row: Row, kinds: dict[int, str]) -> list[tuple[str, str]]:
    """Return the actual and expected kind of each non-missing cell of `row` in a number or date column."""
    pairs = ((classify_cell(cell), kinds.get(index, "text")) for index, cell in enumerate(row))
    return [(kind, expected) for kind, expected in pairs if kind and expected != "text"]
