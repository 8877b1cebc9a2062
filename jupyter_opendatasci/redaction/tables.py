"""Secret columns of printed tables: aligned text, delimited text, HTML and series."""

import itertools
import re
from collections.abc import Iterator

from .names import NAME_KEYWORDS, NameClass, classify_name, is_secret_value, is_type_name, is_words
from .spans import Span, strip_span

type Cell = tuple[str, Span]
"""A column's label, and the span of one of its values."""

_KEYWORD = re.compile(NAME_KEYWORDS, re.I)
_LINE = re.compile(r"^.*", re.M)
_WORD = re.compile(r"\S+")
_LABEL = re.compile(r"[\w .%#/:()…-]{0,100}")
_FIELDS = {
    delimiter: re.compile(rf'(?:^|(?<=[{delimiter}]))(?:"(?:[^"]|"")*+"(?=[{delimiter}]|$)|[^{delimiter}]*+)')
    for delimiter in (",", "\t", ";", "|", "│┆┃")
}
_RULE = re.compile(r"[-=+:| ─━═┄╌├┤┼╞╡╪┡┩╇]{3,}")
_HTML_TAG = re.compile(r"<(/?)(table|tr|td|th)\b[^<>]{0,500}+>")
_PANDAS_SERIES_FOOTER = re.compile(r"Name: ([^,]{1,80}), (?:Length: \d+, )?dtype: ")
_POLARS_SERIES_HEADER = re.compile(r"Series: '([^']{1,80})' \[")
_POLARS_GLIMPSE = re.compile(r"\$ (\S{1,80}) +<\w+> (.+)")


def find_column_secrets(text: str) -> Iterator[Span]:
    """Yield the spans of the values in the columns of `text` that have a secret's name."""
    if "<t" not in text and "\n" not in text:
        return
    for label, span in itertools.chain(_find_html_cells(text), _find_text_cells(text)):
        start, end = strip_span(text, *span)
        if is_secret_value(label, text[start:end].removeprefix("&quot;").removesuffix("&quot;")):
            yield start, end


def _find_html_cells(text: str) -> Iterator[Cell]:
    # Columns are counted from the right, because the index cells of a row can span several rows.
    labels: dict[int, str] = {}
    row: list[tuple[str, Span]] = []
    content_start, is_first_row = 0, True
    for tag in _HTML_TAG.finditer(text):
        is_closing, element = tag.groups()
        if element == "table":
            labels, is_first_row = {}, True
        elif element != "tr":
            row += [(element, (content_start, tag.start()))] if is_closing else []
        elif is_closing and row:
            is_header = is_first_row or all(kind == "th" for kind, _ in row)
            first = text[slice(*row[0][1])]
            for index, (_, span) in enumerate(reversed(row)):
                if is_header and classify_name(label := text[slice(*span)]):
                    labels[index] = label
                elif not is_header and index in labels:
                    yield labels[index], span
                elif not is_header and row[0][0] == "th" and index < len(row) - 1:
                    yield first, span  # A transposed frame has the label in its index.
            row, is_first_row = [], False
        content_start = tag.end()


def _find_text_cells(text: str) -> Iterator[Cell]:
    lines = [(match.start(), match[0].rstrip("\r")) for match in _LINE.finditer(text)]
    index = consumed = 0
    while index < len(lines):
        offset, line = lines[index]
        index += 1
        if not _KEYWORD.search(line):
            continue
        following = (lines[row] for row in range(index, len(lines)))
        rows: Iterator[list[Cell]]
        if footer := _PANDAS_SERIES_FOOTER.match(line):
            yield from _find_series_cells(footer[1], lines[consumed : index - 1])
            consumed = index
            continue
        if glimpse := _POLARS_GLIMPSE.match(line):
            yield glimpse[1], (offset + glimpse.start(2), offset + len(line))
            continue
        if series := _POLARS_SERIES_HEADER.match(line):
            rows = _read_polars_series(series[1], following)
        elif len(line.split()) == 1 and _LABEL.fullmatch(line):
            rows = _read_single_column(line.strip(), line[0] == " ", following)
        elif delimiter := next((key for key in _FIELDS if any(mark in line for mark in key)), None):
            rows = _read_delimited(line, _FIELDS[delimiter], following)
        else:
            rows = _read_aligned(line, following)
        for cells in rows:
            index += 1
            yield from cells


def _find_series_cells(label: str, preceding: list[tuple[int, str]]) -> Iterator[Cell]:
    for offset, line in reversed(preceding):
        if "   " not in line:
            return
        yield label, (offset + line.rstrip().rfind("   "), offset + len(line))


def _read_polars_series(label: str, lines: Iterator[tuple[int, str]]) -> Iterator[list[Cell]]:
    for offset, line in itertools.takewhile(lambda pair: pair[1].startswith(("[", "\t")), lines):
        yield [(label, (offset, offset + len(line)))]


def _read_single_column(
    label: str, is_indented: bool, lines: Iterator[tuple[int, str]]
) -> Iterator[list[Cell]]:
    """Read a frame of one column, or the index of `value_counts`. Words may be a list of column names."""
    if classify_name(label) is not NameClass.CERTAIN:
        return
    for offset, line in lines:
        if is_indented and " " in line.strip():
            yield [(label, (offset + line.index(" ", len(line) - len(line.lstrip())), offset + len(line)))]
        elif (value := line.strip().partition("  ")[0]) and " " not in value:
            start = offset + line.index(value)
            is_value = is_indented or "  " in line or not is_words(value)
            yield [(label, (start, start + len(value)))] if is_value else []
        else:
            return


def _read_delimited(
    header: str, field: re.Pattern[str], lines: Iterator[tuple[int, str]]
) -> Iterator[list[Cell]]:
    labels = [label.strip().strip('"') for label in field.findall(header)]
    columns = [(index, label) for index, label in enumerate(labels) if classify_name(label)]
    # A comma followed by a space is prose or code.
    if not columns or ", " in header or not all(map(_LABEL.fullmatch, labels)):
        return
    for offset, line in lines:
        spans = [match.span() for match in field.finditer(line)]
        if _RULE.fullmatch(line):
            yield []
        elif len(spans) == len(labels):
            yield [(label, (offset + spans[index][0], offset + spans[index][1])) for index, label in columns]
        else:
            return


def _read_aligned(header: str, lines: Iterator[tuple[int, str]]) -> Iterator[list[Cell]]:
    """Read columns that are right-aligned as pandas prints them, or that follow a rule of dashes."""
    header = header.removesuffix("\\").rstrip()
    words = list(_WORD.finditer(header))
    labels = [word[0] for word in words]
    columns = [index for index, label in enumerate(labels) if classify_name(label)]
    # The lines of `dtypes`, `info()` and `isna().sum()` name a column but are no header.
    is_listing = labels[0].isdigit() or all(is_type_name(label) or label[0].isdigit() for label in labels[1:])
    if not columns or is_listing or labels[0].endswith(":") or not all(map(_LABEL.fullmatch, labels)):
        return
    has_rule = False
    for number, (offset, line) in enumerate(lines):
        content = line.removesuffix("\\").rstrip()
        if number == 0 and _RULE.fullmatch(line):
            has_rule = True
        elif not has_rule and not (number == 0 and len(content) < len(header) <= len(line)):
            is_aligned = "  " in header or all(content[w.end() : w.end() + 1] in ("", " ") for w in words)
            if len(content) != len(header) or not is_aligned:
                return
        if len(content) <= words[columns[0]].start():
            if not content:
                return
            yield []
            continue
        spans = (_locate_cell(content, words, index) for index in columns)
        yield [
            (labels[index], (offset + start, offset + end))
            for index, (start, end) in zip(columns, spans, strict=True)
        ]


def _locate_cell(row: str, header_words: list[re.Match[str]], index: int) -> Span:
    """Return the span of the text of `row` under a header word, extended to the column's boundaries."""
    start, end = header_words[index].span()
    left = header_words[index - 1].end() if index else 0
    right = header_words[index + 1].start() if index + 1 < len(header_words) else len(row)
    if row[start : start + 2].strip():
        gap = row.rfind("  ", left, start + 1)
        start = gap if gap >= 0 else left
    if row[end : end + 1].strip() or (row[end + 1 : end + 2].strip() and end + 1 < right == len(row)):
        gap = row.find("  ", end, right)
        end = gap if gap >= 0 else right
    return min(start, len(row)), min(end, len(row))
