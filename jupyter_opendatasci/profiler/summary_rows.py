"""Detects total and average rows, which would otherwise be counted twice."""

import math
import re
from collections.abc import Iterator, Sequence

from .cell_types import Row, classify_cell, compare_cell_kinds, get_nonblank
from .number_formats import parse_numeral

_TOTAL_PATTERN = re.compile(
    r"(?i)(?:grand |sub-?|overall )?(?:totals?|totale|totaal|totalt|sum|summe|gesamt(?:summe)?"
    r"|insgesamt|suma|razem|итого|всего|合计|合計|总计)(?:\W.{0,30})?"
)
# These are also ordinary labels, so they count only if the numbers match.
_AGGREGATE_PATTERN = re.compile(
    r"(?i)(?:all|alle|overall|combined|average|avg|mean|durchschnitt|mittelwert|moyenne|promedio|平均)"
    r"(?:\W.{0,30})?"
)
_MAX_SUMMARY_ROWS = 3
_MAX_SUMMED_ROWS = 2_000


def count_summary_rows(rows: Sequence[Row], kinds: dict[int, str], is_complete: bool) -> int:
    """Return how many trailing `rows` are totals or averages of the preceding rows."""
    for count in range(min(_MAX_SUMMARY_ROWS, len(rows) - 2), 0, -1):
        above = rows[:-count]
        if all(_is_summary(row, above, kinds, is_complete) for row in reversed(rows[-count:])):
            return count
    return 0


def find_possible_totals(rows: Sequence[Row], kinds: dict[int, str], is_complete: bool) -> set[str]:
    """Return the labels of `rows` that are named like totals, or are first or last and sum the others."""
    if "number" not in kinds.values():
        return set()
    indices = [index for index, kind in kinds.items() if kind == "text"][:3]
    labels = {cell for row in rows for index in indices for cell in row[index : index + 1]}
    totals = set(filter(_TOTAL_PATTERN.fullmatch, labels))
    if is_complete and 3 < len(rows) <= _MAX_SUMMED_ROWS:
        for row, others in ((rows[0], rows[1:]), (rows[-1], rows[:-1])):
            # Only some columns need to match, since rates and years are not summed.
            matches = list(_compare_with_sums(row, others, tolerance=1e-9))
            if indices and not _get_labels(row) and any(matches):
                totals.add(" ".join(get_nonblank(row)))
            elif any(matches) and 2 * sum(matches) >= len(matches):
                totals.update(_get_labels(row)[:1])
    return totals


def _get_labels(row: Row) -> list[str]:
    return [cell.strip() for cell in row if classify_cell(cell) == "text"]


def _is_summary(row: Row, above: Sequence[Row], kinds: dict[int, str], is_complete: bool) -> bool:
    texts = _get_labels(row)
    is_total, is_aggregate = (any(map(p.fullmatch, texts)) for p in (_TOTAL_PATTERN, _AGGREGATE_PATTERN))
    others = [index for index, kind in kinds.items() if kind != "number"]
    has_blanks = any(not "".join(row[index : index + 1]).strip() for index in others)
    if (is_total or is_aggregate) and any(kind == "text" for kind, _ in compare_cell_kinds(row, kinds)):
        return True
    if is_total and len(texts) == 1 and (has_blanks or (not is_complete and len(texts[0].split()) <= 2)):
        return True
    if not is_complete:
        return False
    if is_total:
        return any(_compare_with_sums(row, above))
    if is_aggregate:
        # "Average" can also be a category, in which case other rows have it too.
        is_unique = len(texts) == 1 and not any(texts[0] in other for other in above)
        return is_unique and _is_nonempty_and_true(_compare_with_sums(row, above, allow_mean=True))
    return not texts and has_blanks and _is_nonempty_and_true(_compare_with_sums(row, above))


def _is_nonempty_and_true(checks: Iterator[bool]) -> bool:
    return next(checks, False) and all(checks)


def _compare_with_sums(
    row: Row, others: Sequence[Row], *, tolerance: float = 0.005, allow_mean: bool = False
) -> Iterator[bool]:
    """Yield whether each number in `row` is the sum of its column in `others`, with either decimal mark."""
    for index, cell in enumerate(row):
        # Row 3 of a numbered list is the sum of rows 1 and 2.
        if index == 0 and ["".join(r[:1]).strip() for r in (*others[:3], row)] == ["1", "2", "3"]:
            continue
        if actual := parse_numeral(cell.strip()):
            cells = (other[index].strip() for other in others if index < len(other))
            column = list(filter(None, map(parse_numeral, cells)))
            divisors = (1, len(column)) if allow_mean else (1,)
            expected = ((i, sum(v[i] for v in column) / divisor) for i in (0, -1) for divisor in divisors)
            matches = (math.isclose(actual[i], value, rel_tol=tolerance) for i, value in expected)
            yield len(column) > 1 and any(matches) and any(actual)
