"""Parses the numbers in one output, and decides whether they support a claim by more than chance."""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from .claims import DECREASE_PATTERN, Claim
from .notation import DATE_PATTERN, DIGITS, SCALES, extract_stems, parse_date_parts

_NUMBER_PATTERN = re.compile(
    rf"(?<![\w.])(?P<sign>(?<![\d%])[-−])?[$€£]?(?P<digits>(?:{DIGITS})(?:[eE][-+]?\d{{1,3}})?)"
    r"(?P<unit> ?%|[kKMB]\b| (?:thousand|[mb]illion)\b)?"
)
_SCALE_PATTERN = re.compile(r"(?i)illion|thousand|000s|(?<![a-z])(?:k|m|mn|mm|bn|musd)(?![a-z'])")
_P_VALUE_PATTERN = re.compile(r"(?i)(?<![a-z])(?:p|pr|prob|pval|pvalues?)(?![a-z])")
_EMPTY_RESULT_PATTERN = re.compile(r"Empty DataFrame|Series\(\[\]|^\[\]$|^False$", re.MULTILINE)
_LIST_PATTERN = re.compile(r"\[([^\[\]]{1,5000})\]")
_MAX_SHORT_LENGTH = 12
"""In a table or list with more rows or items than this, a match may be coincidental."""
_NEIGHBOURHOOD_WIDTHS = 10
_MAX_CANDIDATES = 200
_get_value = itemgetter(0)


class PrintedNumber(NamedTuple):
    value: float
    line: int
    is_percent: bool
    is_decimal: bool
    table_start: int
    """The index of the first line of the long table or list that contains the number, or -1."""


class Evidence:
    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = text.splitlines()
        self._row_words: dict[int, frozenset[str]] = {}
        self._common_words: dict[int, frozenset[str]] = {}
        self._table_ends: dict[int, int] = {}
        self._numbers = sorted(self._parse_numbers())

    def contains_claim(self, claim: Claim) -> bool:
        """Return whether the text contains the exact value of `claim`."""
        if claim.date:
            return claim.date in self._dates
        values = (sign * claim.value / factor for factor in (*claim.factors, 1) for sign in (1, -1))
        # Small integers are common in code, so they do not match a percentage such as 1% or 100%.
        return any(
            not claim.is_percent or number.is_percent or number.is_decimal or abs(number.value) > 10
            for value in values
            for number in self._find_in_range(value - abs(value) * 1e-12, value + abs(value) * 1e-12)
        )

    def supports_claim(self, claim: Claim) -> bool:
        if claim.date:
            return claim.date in self._dates
        if claim.is_p_value_bound:
            decimals = (number for number in self._find_in_range(0, claim.high) if number.is_decimal)
            return any((n.value > 0 and n.table_start < 0) or self._mentions_p_value for n in decimals)
        factors = claim.factors
        if claim.is_scaled and self._mentions_scale:
            factors += (1,)
        for factor, sign in itertools.product(factors, (1, -1)):
            low, high = sorted((sign * claim.low / factor, sign * claim.high / factor))
            for number in self._find_in_range(low, high):
                if factor == 100 and (number.is_percent or not number.is_decimal):
                    continue
                is_decrease = claim.value < 0 and DECREASE_PATTERN.search(self._lines[number.line][:200])
                if sign < 0 and not (claim.ignores_sign or is_decrease):
                    continue
                if number.table_start < 0 or self._is_distinctive(number, claim, high - low):
                    return True
        return not claim.is_percent and claim.factors == (1,) and claim.value in self._counts

    def _find_in_range(self, low: float, high: float) -> list[PrintedNumber]:
        start = bisect_left(self._numbers, low, key=_get_value)
        stop = bisect_right(self._numbers, high, key=_get_value)
        return self._numbers[start : min(stop, start + _MAX_CANDIDATES)]

    def _is_distinctive(self, number: PrintedNumber, claim: Claim, width: float) -> bool:
        """Return whether `claim` names the row of `number`, or its table has few similar values."""
        table = number.table_start
        if table not in self._common_words:
            rows = range(table, self._table_ends[table])
            counts = Counter(word for row in rows for word in self._get_row_words(row))
            self._common_words[table] = frozenset(w for w, n in counts.items() if n > max(1, len(rows) / 4))
        number_stems = extract_stems(claim.text) | {f"{abs(number.value):g}"}
        row_labels = self._get_row_words(number.line) - self._common_words[table] - number_stems
        if row_labels & claim.sentence_stems:
            return True
        radius = _NEIGHBOURHOOD_WIDTHS * width
        neighbours = self._find_in_range(number.value - radius, number.value - width / 2)
        neighbours += self._find_in_range(number.value + width / 2, number.value + radius)
        return sum(other.table_start == table for other in neighbours) < 2

    def _get_row_words(self, line: int) -> frozenset[str]:
        if line not in self._row_words:
            self._row_words[line] = extract_stems(self._lines[line][:1000])
        return self._row_words[line]

    def _parse_numbers(self) -> Iterator[PrintedNumber]:
        matches = [list(_NUMBER_PATTERN.finditer(line)) for line in self._lines]
        self._lengths = set()
        for has_numbers, group in itertools.groupby(
            range(len(matches)), key=lambda line: bool(matches[line])
        ):
            lines = list(group)
            if not has_numbers:
                continue
            self._lengths.add(len(lines))
            for line in lines:
                # A labelled line such as "mean: 3.2" is never treated as a row of a long table.
                labelled = len(matches[line]) <= 4 and re.search(r"[^\W\d][)'\"]? ?[:=] ", self._lines[line])
                is_wide = len(matches[line]) > 2 * _MAX_SHORT_LENGTH
                is_long = is_wide or (len(lines) > _MAX_SHORT_LENGTH and not labelled)
                self._table_ends[lines[0]] = lines[-1] + 1
                for match in matches[line]:
                    yield from _parse_number(match, line, lines[0] if is_long else -1)

    @cached_property
    def _counts(self) -> set[int]:
        """The row counts of short tables, the lengths of short lists, and 0 for an empty result."""
        lists = {len(re.findall(r"'[^']*'|[^\s,']+", items)) for items in _LIST_PATTERN.findall(self._text)}
        counts = {count for count in lists | self._lengths if 1 < count <= _MAX_SHORT_LENGTH}
        return counts | {0} if _EMPTY_RESULT_PATTERN.search(self._text) else counts

    @cached_property
    def _dates(self) -> set[tuple[int, ...]]:
        """The parts of each date in the text, and each pair of those parts."""
        dates = {parse_date_parts(text) for text in {date[0] for date in DATE_PATTERN.finditer(self._text)}}
        return dates | {pair for date in dates for pair in itertools.combinations(date, 2)}

    @cached_property
    def _mentions_p_value(self) -> bool:
        return bool(_P_VALUE_PATTERN.search(self._text))

    @cached_property
    def _mentions_scale(self) -> bool:
        return bool(_SCALE_PATTERN.search(self._text))


def _parse_number(match: re.Match[str], line: int, table: int) -> Iterator[PrintedNumber]:
    digits, unit = match["digits"], (match["unit"] or "").strip()
    value = float(digits.replace(",", "")) * (-1 if match["sign"] else 1)
    yield PrintedNumber(value, line, unit == "%", "." in digits or "e" in digits, table)
    if unit:
        yield PrintedNumber(value * SCALES.get(unit, 0.01), line, unit == "%", True, table)
    elif "," in digits and match.string[match.start() - 1 : match.start()] in (",", "[", "("):
        # In a list without spaces, 100,200 is two numbers.
        yield from (PrintedNumber(float(part), line, False, "." in part, table) for part in digits.split(","))
