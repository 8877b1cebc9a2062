"""Locates a table's header and body among titles, notes and totals."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .cell_types import Row, classify_cell, classify_columns, compare_cell_kinds, get_nonblank
from .number_formats import UNITS
from .profile import quote_values
from .summary_rows import count_summary_rows, find_possible_totals

_MARGIN_ROWS = 200  # The number of rows at each end that are searched for titles and notes.
_NOTE_PATTERN = re.compile(
    r"(?i)[*†‡#©¹²³`]|\(\w\) |\[\w\] |\(?\d+ (?:rows?|records?)\b|(?:data )?(?:sources?|notes?|quelle"
    r"|fuente) ?:"
    r"|(?:generated|exported|printed|downloaded|copyright|end of|last updated)\b"
)
_UNIT_PATTERN = re.compile(
    rf"[(\[].*[)\]]|(?:in )?(?:{UNITS}|units?|years?|days?|count|[a-zA-Z]|\S+/\S+|(?i:y{{4}}\S*))"
)


@dataclass
class Layout:
    """The row indices of a table's parts. Blank rows are counted."""

    header: int | None
    start: int
    stop: int
    names: list[str] | None = None
    """The column names, if the header row alone does not provide them."""
    skipped: list[int] = field(default_factory=list)
    """The indices of repeated header rows."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str, values: Sequence[str] = ()) -> None:
        self.warnings.append(f"{message}\n{quote_values(values)}" if values else message)


def find_layout(rows: Sequence[Row], is_complete: bool) -> Layout:
    """Locate the table in `rows`, which must contain a non-blank cell."""
    nonblank = [index for index, row in enumerate(rows) if "".join(row).strip()]
    sample = [rows[index] for index in nonblank[:: 1 + len(nonblank) // _MARGIN_ROWS]]
    width = sorted(len(get_nonblank(row)) for row in sample)[len(sample) * 3 // 4]
    first = next(n for n, index in enumerate(nonblank) if _could_be_header(rows, nonblank, n, width))
    body = [rows[index] for index in nonblank[first + 1 :: 1 + len(nonblank) // _MARGIN_ROWS]]
    kinds = classify_columns([row for row in body if len(get_nonblank(row)) > 1 or width == 1])
    layout = _find_header(rows, nonblank[first:], kinds, width)
    top = layout.start if layout.header is None else layout.header
    if titles := [cell for row in rows[:top] for cell in get_nonblank(row)]:
        warning = f"The table starts at row {top + 1}. What is above is skipped.\n{quote_values(titles)}"
        layout.warnings.insert(0, warning)
    data = [index for index in nonblank if index >= layout.start]
    if layout.header is not None and len(get_nonblank(rows[layout.header])) > 1:
        layout.skipped = [index for index in data if rows[index] == rows[layout.header]]
        if layout.skipped:
            layout.warn("The header is repeated further down. The repeats are skipped.")
            data = sorted(set(data) - set(layout.skipped))
    _find_footer(layout, rows, data, kinds, width, is_complete)
    return layout


def _is_dense(row: Row, width: int) -> bool:
    return len(get_nonblank(row)) > max(1, width / 2)


def _could_be_header(rows: Sequence[Row], nonblank: list[int], n: int, width: int) -> bool:
    row, following = rows[nonblank[n]], rows[nonblank[n + 1]] if n + 1 < len(nonblank) else None
    count = len(get_nonblank(row))
    if following is None or n >= _MARGIN_ROWS:
        return True
    cells = get_nonblank(following)
    has_gap = nonblank[n + 1] > nonblank[n] + 1 and all(classify_cell(cell) == "text" for cell in cells)
    is_data_next = any(classify_cell(c) in ("number", "date") for c in cells) and following[0][:1] != "#"
    if row[0].startswith(("```", "sep=")) or (row[0].startswith("# ") and not is_data_next):
        return False
    if width == 1:
        return count > 1 or len(row) >= len(following) > 1 or not has_gap
    # pandas writes no name above an index.
    unnamed_index = len(row) == len(following) == 2 and not row[0] and classify_cell(row[1]) == "text"
    return (_is_dense(row, width) or unnamed_index) and not (has_gap and count < len(cells))


def _find_header(rows: Sequence[Row], nonblank: list[int], kinds: dict[int, str], width: int) -> Layout:
    def is_label_row(n: int) -> bool:
        cells = compare_cell_kinds(rows[nonblank[n]], kinds)
        return bool(cells) and all(kind == "text" for kind, _ in cells)

    # The header is the last row of labels above the data. Metadata and group names may precede it.
    n = 0
    for later in range(1, min(len(nonblank) - 1, 30)):
        row, count = rows[nonblank[later]], len(get_nonblank(rows[nonblank[later]]))
        header_width = len(set(get_nonblank(rows[nonblank[n]])))
        if is_label_row(later) and count >= header_width and not _is_unit_row(row, kinds):
            if count > header_width or nonblank[later] > nonblank[later - 1] + 1:
                n = later
        elif count >= width > 2 or (count >= width and later > n + 1 and is_label_row(n)):
            break
    index, row = nonblank[n], rows[nonblank[n]]
    layout = Layout(index, index + 1, len(rows))
    cells, labels = compare_cell_kinds(row, kinds), get_nonblank(row)
    if cells and all(kind == expected for kind, expected in cells) and not _is_numeric_header(row, kinds):
        layout.header, layout.start = None, index
        layout.warn(f"Row {index + 1} looks like data, not a header, so the columns are numbered.")
    elif n + 2 < len(nonblank) and _is_unit_row(rows[nonblank[n + 1]], kinds):
        layout.start = nonblank[n + 1] + 1
        units = get_nonblank(rows[nonblank[n + 1]])
        layout.warn("The row of units or dashes under the header is skipped.", units)
    elif n + 2 < len(nonblank) and rows[nonblank[n + 2]][0].startswith('{"ImportId"'):
        layout.start = nonblank[n + 2] + 1
        layout.warn("Qualtrics' two rows of questions and ids under the header are skipped.")
    elif index and len(set(labels)) < len(labels) and len(get_nonblank(rows[index - 1])) > 1:
        # A merged cell has its text in only its first column.
        groups: Iterator[str] = itertools.accumulate(rows[index - 1], lambda last, cell: cell.strip() or last)
        pairs = itertools.zip_longest(groups, row, fillvalue=get_nonblank(rows[index - 1])[-1])
        layout.names = [f"{group} {name.strip()}".strip() for group, name in pairs][: len(row)]
        layout.header = index - 1
        layout.warn("The header has two rows, which are joined into one name for each column.")
    has_neighbors = layout.start == index + 1 and 0 < index < len(rows) - 2
    if has_neighbors and _is_index_name_row(*rows[index - 1 : index + 2]):
        names = get_nonblank(rows[index + 1])
        layout.names, layout.start = names + list(layout.names or row)[len(names) :], index + 2
        layout.warn("The row under the header is taken to name its first columns.", names)
    return layout


def _is_index_name_row(groups: Row, header: Row, row: Row) -> bool:
    """Return whether `row` holds only index names, as pandas writes them under a two-row header."""
    count = len(get_nonblank(row))
    if not count or get_nonblank([*groups[:count], *header[:count], *row[count:]]):
        return False
    return len(get_nonblank(groups)) == len(get_nonblank(header)) == len(header) - count


def _is_unit_row(row: Row, kinds: dict[int, str]) -> bool:
    if all(re.fullmatch(r"[-+=: ]*[-=][-+=: ]*", cell) for cell in get_nonblank(row)):
        return True
    cells = [cell.strip() for n, cell in enumerate(row) if kinds.get(n) == "number" and classify_cell(cell)]
    is_text = all(classify_cell(cell) in ("", "text") for cell in row)
    are_letters = all(len(c) == 1 and c.isalpha() for c in cells) and len(get_nonblank(row)) == len(row)
    return bool(cells) and is_text and not are_letters and all(map(_UNIT_PATTERN.fullmatch, cells))


def _is_numeric_header(row: Row, kinds: dict[int, str]) -> bool:
    """Return whether the numbers in `row` are column names, such as 2021, 2022, 2023 or 0, 1, 2."""
    cells = [cell.strip() for n, cell in enumerate(row) if kinds.get(n) == "number" and cell.strip()]
    if not cells or not all(re.fullmatch("0|[1-9][0-9]{0,3}", cell) for cell in cells):
        return False
    numbers = [int(cell) for cell in cells]
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    if all(1900 <= number <= 2100 for number in numbers):
        return len(numbers) > 1 and (min(steps) > 0 or max(steps) < 0)
    has_label = len(row) > len(cells) and len(numbers) > 3
    return len(steps) == 1 and min(steps) > 0 and (has_label or (numbers[:2] == [0, 1]))


def _get_note_prefix(row: Row) -> str:
    """Return the note marker that `row` starts with, or "". The space distinguishes `# end` from `#1001`."""
    text = get_nonblank(row)[0].strip()
    match = _NOTE_PATTERN.match(text)
    return match[0].lower() + " " * text[match.end() :].startswith(" ") if match else ""


def _is_sentence(row: Row) -> bool:
    return len(get_nonblank(row)[0].split()) > 5


def _find_footer(
    layout: Layout, rows: Sequence[Row], data: list[int], kinds: dict[int, str], width: int, is_complete: bool
) -> None:
    end = len(data)
    min_index = max(1, end - _MARGIN_ROWS)
    # A prefix that also occurs in the table's leading rows does not indicate a note.
    leading = [rows[index] for index in data[: min(_MARGIN_ROWS, (end + 1) // 2)]]
    leading = [row for row in leading if len(row) == len(leading[0]) and _is_dense(row, width)]
    data_prefixes, has_sentences = {"", *map(_get_note_prefix, leading)}, any(map(_is_sentence, leading))
    # Notes start after the last row that is clearly data, at the first row that is clearly a note.
    for n in range(end - 1, min_index - 1, -1):
        row = rows[data[n]]
        cells = compare_cell_kinds(row, kinds)
        has_gap = data[n] > data[n - 1] + 1
        is_marked = _get_note_prefix(row) not in data_prefixes
        is_sparse_note = is_marked and len(get_nonblank(row)) <= width / 2
        if any(kind == expected for kind, expected in cells) and not is_sparse_note:
            break
        if _is_dense(row, width) and not (is_marked and (has_gap or len(row) != len(rows[data[0]]))):
            break
        is_prose = _is_sentence(row) and not (has_sentences and len(row) == len(leading[0]))
        looks_like_note = width > 1 and (is_marked or has_gap or is_prose or cells)
        if looks_like_note or (is_marked and (has_gap or row[0] == "```")):
            end = n
    if notes := [cell for index in data[end:] for cell in get_nonblank(rows[index])]:
        layout.warn("The notes under the table are skipped.", notes)
    body = [rows[index] for index in data[:end]]
    if has_sentences and len(get_nonblank(body[-1])) == 1 and _is_sentence(body[-1]):
        layout.warn("The last row may be a note. It is kept.", get_nonblank(body[-1]))
    if count := count_summary_rows(body, kinds, is_complete):
        end -= count
        subject = "row is a total or an average, and is" if count == 1 else "rows sum up the table, and are"
        skipped = [cell for row in body[end:] for cell in get_nonblank(row)]
        layout.warn(f"The last {subject} skipped.", skipped)
    if end < len(data):
        layout.stop = data[end - 1] + 1
    if totals := find_possible_totals(body[:end], kinds, is_complete):
        layout.warn("Some rows may be totals. They are kept: leave them out of sums.", sorted(totals))
    for previous, index in itertools.pairwise(data[:end]):
        cells = compare_cell_kinds(rows[index], kinds) if index > previous + 1 else []
        if cells and all(kind == "text" for kind, _ in cells):
            layout.warn("Another table seems to start after an empty row. Both are read as one.")
            break
