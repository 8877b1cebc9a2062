"""Patterns for the numbers and dates in both answers and outputs."""

import re

DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,40})(?:\.\d{1,40})?|\.\d{1,40}"

SCALES = {
    **dict.fromkeys(("k", "K", "thousand"), 1e3),
    **dict.fromkeys(("M", "m", "mn", "MM", "million"), 1e6),
    **dict.fromkeys(("B", "bn", "billion"), 1e9),
    **dict.fromkeys(("T", "tn", "trillion"), 1e12),
}

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
DATE_PATTERN = re.compile(
    rf"(?<![\w.])(?:\d{{4}}([-/])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{{4}}|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
    rf"|{_DAY} {_MONTH}(?:,? \d{{4}})?|{_MONTH} {_DAY}(?:,? \d{{4}})?)(?![\d%]|[.,]\d)"
)
_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}|\b[A-Z]\b|\d+(?:\.\d+)?")


def parse_date_parts(text: str) -> tuple[int, ...]:
    """Return the year, month and day in `text` in ascending order, which is the same for all formats."""
    parts = [int(part) for part in re.findall(r"\d+", text)]
    if name := re.search(_MONTH, text):
        parts.append(_MONTHS.index(name[0][:3].lower()) + 1)
    return tuple(sorted(parts))


def extract_stems(text: str) -> frozenset[str]:
    """Return the possible row labels in `text`, truncated to 3 letters so that "Mondays" matches "Mon"."""
    stems = {word.lower()[:3] if word[0].isalpha() else word for word in _WORD_PATTERN.findall(text)}
    return frozenset(stems - {"the", "and", "of", "in", "is", "at", "to", "nan"})
