"""Parses formatted numbers, such as 1.234,50 €, (12), 7 % and 3-."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from .read_expression import Conversion, format_literal

_SPACES = " \u00a0\u202f\u2009"
_GROUP_SEPARATORS = _SPACES + "'’"
_CURRENCY = (
    r"(?:US|[RACS]|NZ|HK)?\$|[€£¥￥₹₩₽₺₪฿₱₫円元원]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|SEK|NOK|DKK|PLN"
)
UNITS = (
    rf"{_CURRENCY}|%|kr\.?|zł|Kč|[mkµ]?g|lbs?|oz|[kcm]?m|m[²³2]|ft|mi|km/h|mph|m[lL]|°[CF]?|ms|min"
    r"|k?Wh?|[KMG]B|pcs"
)
_PADDING = f"[{_SPACES}]{{0,20}}"
_NUMERAL_PATTERN = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−–])?(?P<prefix>{_CURRENCY})?{_PADDING}(?P<inner>[-−(])?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUP_SEPARATORS}]{{0,60}}[0-9])?\.?(?:[eE][-+]?[0-9]{{1,3}})?)"
    rf"{_PADDING}(?P<suffix>{UNITS})?(?P<close>\)|-)?|[-+]?(?i:inf(?:inity)?)"
)
_DIGIT_PATTERNS = {
    decimal: re.compile(
        rf"(?:[0-9]*"
        rf"|[1-9][0-9]{{0,2}}(?P<grouper>[{other}{_GROUP_SEPARATORS}])(?:[0-9]{{2,3}}(?P=grouper))*[0-9]{{3}})"
        rf"(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for decimal, other in (".,", ",.")
}
_DIGIT_MASK = str.maketrans("23456789", "11111111")
_CODE_PATTERN = re.compile(r"0[0-9]+|[0-9]{16,}|\+[0-9]{8,}|[0-9]{2,}[eE][0-9]+")


def mask_digits(text: str) -> str:
    """Replace the digits 2 to 9 in `text` with 1, so that a column has few distinct patterns to check."""
    return text.translate(_DIGIT_MASK)


def is_numeral(text: str) -> bool:
    match = _NUMERAL_PATTERN.fullmatch(text)
    return bool(match and any(digits.fullmatch(match["digits"] or "") for digits in _DIGIT_PATTERNS.values()))


def is_code(text: str) -> bool:
    """Return whether a number would corrupt `text`: leading zeros, a long id, a phone number or 12E3."""
    return bool(_CODE_PATTERN.fullmatch(text))


def parse_numeral(text: str) -> list[float]:
    """Return the value of `text` for each decimal mark with which it is valid."""
    match = _NUMERAL_PATTERN.fullmatch(text)
    if not match or not match["digits"]:
        return []
    sign = -1 if re.search(r"^[-−–]|[(]|-$", text) or match["inner"] else 1
    return [
        sign * float(re.sub(f"[^-+0-9eE{mark}]", "", match["digits"]).replace(",", "."))
        for mark, digits in _DIGIT_PATTERNS.items()
        if digits.fullmatch(match["digits"])
    ]


@dataclass(frozen=True)
class NumberFormat:
    """The format that all numbers of one column share."""

    decimals: str
    """The decimal marks that are valid for every number: both, if the column is ambiguous."""
    marks: frozenset[str]
    """The points, commas and spaces among the digits."""
    units: frozenset[str]
    """The units and currencies, including "" if some numbers have none."""
    minus_signs: frozenset[str]
    padding: frozenset[str]

    @classmethod
    def from_numerals(cls, numerals: Collection[str]) -> NumberFormat:
        matches = [match for match in map(_NUMERAL_PATTERN.fullmatch, numerals) if match and match["digits"]]
        digits = {match["digits"] for match in matches}
        signs = {match[name] for match in matches for name in ("open", "sign", "inner")} - {None, "+", "-"}
        is_balanced = all(("(" in match[0]) == (")" in match[0]) for match in matches)
        decimals = (mark for mark, pattern in _DIGIT_PATTERNS.items() if all(map(pattern.fullmatch, digits)))
        return cls(
            "".join(decimals) if is_balanced else "",
            frozenset("".join(digits)) & frozenset(".," + _GROUP_SEPARATORS),
            frozenset((match["prefix"] or "") + (match["suffix"] or "") for match in matches),
            frozenset(signs | {"after" for match in matches if match["close"] == "-"}),
            frozenset("".join(m[0].replace(m["digits"], "") for m in matches)) & frozenset(_SPACES),
        )

    @property
    def is_ambiguous(self) -> bool:
        return len(self.decimals) == 2 and bool(self.marks & {".", ","})

    @property
    def is_currency(self) -> bool:
        return any(re.fullmatch(_CURRENCY, unit) for unit in self.units)

    @property
    def is_native(self) -> bool:
        """Whether the `decimal` and `thousands` options of pandas are sufficient to parse this format."""
        return not (self.units - {""} or self.minus_signs or self.padding or self.marks - {".", ","})

    def build_conversion(self, decimal: str, is_complete: bool) -> Conversion:
        """Strip only the observed characters, so that any other format raises instead of misparsing."""
        separators = self.marks - {decimal}
        risky_marks = "" if is_complete else "".join(separators & {".", ","})
        signs = {sign for sign in self.units if len(sign) == 1} | self.padding | separators - set(risky_marks)
        steps = [_format_replace(unit, "") for unit in sorted(self.units) if len(unit) > 1]
        if len(signs) > 1:
            steps.append(_format_replace(f"[{''.join(sorted(signs))}]", "", regex=True))
        elif signs:
            steps.append(_format_replace(signs.pop(), ""))
        if risky_marks:
            steps.append(_format_replace(rf"[{risky_marks}](\d{{3}})\b", r"\1", regex=True))
        if decimal == "," and "," in self.marks:
            steps.append(_format_replace(",", "."))
        steps += [_format_replace(sign, "-") for sign in "−–" if sign in self.minus_signs]
        if "(" in self.minus_signs:
            steps.append(_format_replace(r"\((.*)\)", r"-\1", regex=True))
        if "after" in self.minus_signs:
            steps.append(_format_replace(r"(.*)-$", r"-\1", regex=True))
        return Conversion("pd.to_numeric(", "".join(steps) + ")")


def _format_replace(old: str, new: str, regex: bool = False) -> str:
    old, new = (f'r"{text}"' if "\\" in text else format_literal(text) for text in (old, new))
    return f".str.replace({old}, {new}{', regex=True' if regex else ''})"
