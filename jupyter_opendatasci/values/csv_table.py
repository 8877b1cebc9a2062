"""Reads untrusted CSV text into a frame for a diff, keeping every distinction between its values."""

import io
from typing import Any

import pandas as pd

from .table_diff.conversions import LONG_INTEGER_PATTERN, NUMBER_PATTERN

MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
_SAMPLE_SIZE = 100


def parse_csv(content: bytes) -> pd.DataFrame:
    """Return the table in `content`. Raise `ValueError` if it is malformed or exceeds the limits."""
    header = content[: 1 << 20].replace(b"\r", b"\n").lstrip().partition(b"\n")[0]
    delimiter = max((b",", b";", b"\t", b"|"), key=header.count)
    options: dict[str, Any] = {
        "sep": delimiter.decode(),
        "header": None,
        "dtype": "str",
        "keep_default_na": False,
    }
    options |= {"na_values": [""], "encoding_errors": "backslashreplace"}
    # Short rows are padded, so a small file with a wide header could otherwise fill the memory.
    column_count = header.count(delimiter) + 1
    line_count = max(content.count(b"\n"), content.count(b"\r")) + 1
    if header.count(b'"') % 2 or len(header) >= 1 << 19:
        raise ValueError("The header is not one line of less than 512 KB.")
    if column_count > MAX_COLUMNS or column_count * line_count > MAX_CELLS:
        raise ValueError(f"{line_count} lines of {column_count} columns exceed the limits.")
    cells: pd.DataFrame = pd.read_csv(io.BytesIO(content), **options)
    columns = [_convert_numbers(column) for _, column in cells.iloc[1:].reset_index(drop=True).items()]
    return pd.concat(columns, axis=1).set_axis(cells.iloc[0].fillna("").tolist(), axis=1)


def _convert_numbers(column: pd.Series) -> pd.Series:
    """Convert `column` if all of its cells are numbers with no leading zero and no digit to lose."""
    present = column.dropna()
    if not all(cells.str.fullmatch(NUMBER_PATTERN).all() for cells in (present[:_SAMPLE_SIZE], present)):
        return column
    if present.str.fullmatch(LONG_INTEGER_PATTERN).any():
        return column
    numbers = column.astype(float)
    return numbers.astype("Int64") if present.str.fullmatch("[-+]?[0-9]{1,15}").all() else numbers
