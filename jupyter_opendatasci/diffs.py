"""The structured diff of a table or a text file. Values are display text, shortened and with secrets masked.

A diff quotes the user's data, so it is never sent to the model or stored in a notebook's metadata.
"""

from typing import Literal

from msgspec import Struct

type MatchMethod = Literal["index", "key", "content", "position", "none"]
type ColumnStatus = Literal["added", "removed", "renamed", "converted", "overwritten", "changed", "unmatched"]
type RowStatus = Literal["removed", "added", "changed", "unchanged"]


class ColumnStatistics(Struct):
    """Describes a whole column, including the rows that the other version lacks."""

    name: str
    dtype: str
    missing_count: int
    minimum: str | None = None
    maximum: str | None = None


class ColumnDiff(Struct):
    name: str
    status: ColumnStatus
    """`converted` has a new dtype and keeps values. `overwritten` keeps none, or has become constant."""
    changed_count: int
    """The number of matched rows in which the value differs. A converted value does not differ."""
    before: ColumnStatistics | None
    after: ColumnStatistics | None


class CellDiff(Struct):
    before: str | None
    """None if the row or the column did not exist."""
    after: str | None
    is_changed: bool = False


class RowDiff(Struct):
    status: RowStatus
    label: CellDiff
    """The row's index label, or its position if the table has no index."""
    cells: list[CellDiff]
    """One cell for each of `TableDiff.sample_columns`."""


class TableDiff(Struct, tag="table", tag_field="type"):
    matched_by: MatchMethod
    key: str
    """The name of the column that matched the rows, if `matched_by` is `key`."""
    row_count_before: int
    row_count_after: int
    removed_count: int
    added_count: int
    changed_count: int
    is_reordered: bool
    columns: list[ColumnDiff]
    """The columns that differ, without the last `omitted_column_count`."""
    omitted_column_count: int
    sample_columns: list[str]
    sample_rows: list[RowDiff]


class LineDiff(Struct):
    status: Literal["removed", "added", "unchanged"]
    number: int
    """The line number from 1: in the old file for a removed line, otherwise in the new file."""
    text: str
    starts_hunk: bool = False


class TextDiff(Struct, tag="text", tag_field="type"):
    removed_count: int
    added_count: int
    lines: list[LineDiff]
    """The first removed and added lines, with context."""
