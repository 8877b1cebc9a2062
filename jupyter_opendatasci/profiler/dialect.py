"""Detects the delimiter and quoting of delimited text, and splits it into rows."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import clevercsv

from ..errors import WorkspaceError
from .cell_types import Row, get_nonblank
from .number_formats import is_numeral


def split_text(path: str, text: str) -> tuple[list[list[str]], dict[str, Any], list[str]]:
    """Return the rows of `text`, the `csv.reader` options that produced them, and warnings."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    dialect, warnings = _detect_dialect(text), []
    if dialect["delimiter"] == "\t" and _has_stray_quotes(text, dialect):
        dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
        warnings.append("The file's quotes do not enclose cells, so they are read as ordinary characters.")
    rows = _parse_rows(path, text, dialect)
    if '"' in text and _has_merged_rows(rows, dialect["delimiter"]):
        warnings.append(
            "Cells that span lines look like whole rows. If stray quotes have joined them, add quoting=3."
        )
    return rows, dialect, warnings


def _has_stray_quotes(text: str, dialect: dict[str, Any]) -> bool:
    """Return whether quotes in tab-separated `text` are literal, as in unquoted database exports."""
    if '"' not in text or text.startswith('"'):
        return False
    try:
        return _has_merged_rows(list(csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)), "\t")
    except csv.Error:
        return True


def _has_merged_rows(rows: Sequence[Row], separator: str) -> bool:
    """Return whether each multi-line cell contains exactly one row's separators per line break."""
    spans = [(cell, len(row) - 1) for row in rows for cell in row if "\n" in cell]
    return bool(spans) and all(0 < cell.count(separator) == cell.count("\n") * gaps for cell, gaps in spans)


def _detect_dialect(text: str) -> dict[str, Any]:
    lines = text[:1_000_000].splitlines(keepends=True)
    head = "".join(lines[:200])[:30_000].replace("\0", "")
    declared = re.match(r'"?sep=(.)"?\s', head)
    sniffed = clevercsv.Sniffer().sniff(head, delimiters=[declared[1]] if declared else list(",;\t|"))
    separator = (sniffed and sniffed.delimiter) or max(",;\t|", key=lines[0].count)
    nonblank = [line.strip() for line in lines[:200] if line.strip()]
    is_single_column = "," not in nonblank[0] and all(map(is_numeral, nonblank[1:]))
    if separator == "," and is_single_column and any("," in line for line in nonblank):
        separator = ";"  # The commas belong to numbers and are not delimiters.
    dialect: dict[str, Any] = {"delimiter": separator}
    if separator not in head and _is_space_delimited(nonblank):
        dialect = {"delimiter": " ", "skipinitialspace": True}
    if sniffed and sniffed.quotechar == "'":
        dialect["quotechar"] = "'"
    if sniffed and sniffed.escapechar == "\\":
        dialect["escapechar"] = "\\"
    if head.count(f"{separator} ") > 0.8 * head.count(separator):
        dialect["skipinitialspace"] = True
    return dialect


def _is_space_delimited(lines: list[str]) -> bool:
    """Return whether `lines` split on spaces into rows of equal width, with numbers after the first cell."""
    header, *rows = csv.reader(lines, delimiter=" ", skipinitialspace=True)
    widths = set(map(len, rows))
    if re.fullmatch(r'"[^"]*"(?: "[^"]*")+', lines[0]):  # R's format, with no header for the row names.
        return widths in ({len(header)}, {len(header) + 1})
    return widths == {len(header)} and len(header) > 1 and all(map(is_numeral, rows[0][1:]))


def _parse_rows(path: str, text: str, dialect: dict[str, Any]) -> list[list[str]]:
    # An unclosed quote consumes this sentinel line.
    text += "\n" * (text[-1] not in "\r\n") + "end"
    rows = list(csv.reader(io.StringIO(text, newline=""), **dialect))
    if rows.pop() != ["end"]:
        raise WorkspaceError(
            f"{path} ends inside a quoted cell that starts in row {len(rows) + 1}. "
            "It was cut short or has a stray quote: repair it, or export it again."
        )
    if not any(map(get_nonblank, rows)):
        raise WorkspaceError(f"{path} has separators but no values. Export it again.")
    return rows
