"""Parses the numbers that an answer asserts, each with the interval of values that would support it."""

import re
from dataclasses import dataclass, replace

from .conventions import is_conventional
from .markdown_text import extract_prose, get_list_lengths
from .notation import DATE_PATTERN, DIGITS, SCALES, extract_stems, parse_date_parts

_NUMBER_PATTERN = re.compile(
    rf"(?:(?<![\w.,#])|(?<=[^\d\s],))(?P<sign>(?<![\d%)])[-−–])?[$€£¥]?(?P<written>(?P<digits>{DIGITS})"
    r"(?:[eE](?P<power>[-+−]?\d{1,3})| ?[×x*·] ?10\^?[{(]?(?P<raised>[-−]\d{1,3}|(?<=[\^{(])\d{1,3}"
    r"|[⁻⁰¹²³⁴-⁹]{1,4})[})]?)?)"
    r"(?P<unit> ?(?:%|percent(?:age points?)?\b|per cent\b|pp\b|points?\b)|[- ](?:thousand|[mb]illion"
    r"|trillion|bn|mn)\b"
    r"| ?[kKMGT]i?B\b|(?:[kKMmBT]|bn|mn|MM|tn)\b| [kKM]\b|(?:x|ms|s|h|min|kg|g|km|cm|mm"
    r"|bps)\b)?(?![\w]|[.,]\d)"
)
_SUPERSCRIPT_TABLE = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹−", "-0123456789-")
_RANGE_PATTERN = re.compile(r" ?(?:[-–—]|to|and) ?")
_PREFIX_END = r"[ $€£]*$"
_APPROXIMATION_PATTERN = re.compile(
    rf"(?:about|around|roughly|approx\w*\.?|nearly|almost|close to|some|circa|[~≈]){_PREFIX_END}"
)
_LOWER_BOUND_PATTERN = re.compile(
    rf"(?:over|above|more than|greater than|at least|exceed\w*|upwards of|[>≥]=?){_PREFIX_END}"
)
_UPPER_BOUND_PATTERN = re.compile(
    rf"(?:under|below|(?:less|fewer|smaller) than|at most|up to|within|[<≤]=?){_PREFIX_END}"
)
_P_VALUE_PATTERN = re.compile(r"\bp(?:[- ]?val\w*)?\b[^\d]{0,30}$")
DECREASE_PATTERN = re.compile(
    r"(?i)f[ae]ll|drop|decreas|declin|reduc|low|less|fewer|down|los[est]|negativ|minus|shr[aui]nk|short|small"
    r"|cheap|young|slow|earl|deficit|cut|worse|behind|under|differ|gap|absolut|magnitude|refund|remov"
    r"|cost|dip"
)
_SENTENCE_END_PATTERN = re.compile(r"[.!?;]\s|\n")
_CONTEXT_CHARACTERS = 200


@dataclass(frozen=True)
class Claim:
    text: str
    value: float = 0
    low: float = 0
    high: float = 0
    """`low` and `high` bound the values that round to `text`, before any factor is applied."""
    factors: tuple[float, ...] = (1,)
    """Possible multipliers from a printed value to `value`, such as 0.001 for "12k"."""
    is_percent: bool = False
    is_scaled: bool = False
    ignores_sign: bool = False
    is_p_value_bound: bool = False
    date: tuple[int, ...] = ()
    sentence_stems: frozenset[str] = frozenset()


def find_claims(answer: str) -> list[Claim]:
    prose = extract_prose(answer)
    dates = DATE_PATTERN.finditer(prose)
    claims = {date.start(): Claim(date[0], date=parse_date_parts(date[0])) for date in dates}
    undated = DATE_PATTERN.sub(lambda date: "_" * len(date[0]), prose)
    numbers = list(_NUMBER_PATTERN.finditer(undated))
    list_lengths = get_list_lengths(answer)
    for number, following in zip(numbers, [*numbers[1:], None], strict=False):
        start, end = number.span()
        before = _SENTENCE_END_PATTERN.split(prose[max(0, start - _CONTEXT_CHARACTERS) : start])[-1]
        after = _SENTENCE_END_PATTERN.split(prose[end : end + _CONTEXT_CHARACTERS])[0]
        unit = number["unit"] or ""
        if not unit and following and _RANGE_PATTERN.fullmatch(undated, end, following.start()):
            unit = following["unit"] or ""  # 10 to 20%
        unit = unit.strip(" -")
        if not is_conventional(before.lower(), number[0], after.lower(), list_lengths):
            claims[start] = _build_claim(number, unit, before, after)
    return [claims[start] for start in sorted(claims)]


def _build_claim(number: re.Match[str], unit: str, before: str, after: str) -> Claim:
    digits = number["digits"].replace(",", "")
    exponent = (number["power"] or number["raised"] or "0").translate(_SUPERSCRIPT_TABLE)
    power = max(-300, min(250, int(exponent)))
    value = float(f"{digits}e{power}")
    step = 10.0 ** (power - len(digits.partition(".")[2]))
    prefix = before[-40:].lower()
    low, high = _compute_interval(value, step, digits, prefix, after)
    if number["sign"]:
        value, low, high = -value, -high, -low
    is_percent = unit.startswith(("%", "p"))
    factors: tuple[float, ...] = (1, 100) if is_percent else (1, 1e4) if unit == "bps" else (1,)
    if unit in SCALES:
        factors = (1 / SCALES[unit], 1) if unit == "m" else (1 / SCALES[unit],)
    elif unit.endswith("B"):
        thousands = "KMGT".index(unit[0].upper()) + 1
        factors = (1, 1000.0**-thousands, 1024.0**-thousands)
    is_unit_attached = (number["unit"] or " ")[0] not in " -"
    end = (
        number.end("digits")
        if number["raised"]
        else number.end()
        if is_unit_attached
        else number.end("written")
    )
    is_magnitude = bool(DECREASE_PATTERN.search(before + after)) or before.endswith("±")
    claim = Claim(
        number.string[number.start("written") : end],
        value,
        low,
        high,
        factors,
        is_percent,
        is_scaled=unit in SCALES,
        ignores_sign=not number["sign"] and is_magnitude,
        sentence_stems=extract_stems(f"{before} {after}"),
    )
    if _UPPER_BOUND_PATTERN.search(prefix) and _P_VALUE_PATTERN.search(prefix):
        return replace(claim, low=0, high=value, is_p_value_bound=True)
    return claim


def _compute_interval(value: float, step: float, digits: str, prefix: str, after: str) -> tuple[float, float]:
    zero_count = 0 if "." in digits or not value else len(digits) - len(digits.rstrip("0"))
    round_step = step * 10**zero_count
    tolerance = step / 2 * (1 + 1e-9)
    bound = min(round_step, value / 2)
    if _LOWER_BOUND_PATTERN.search(prefix) or after.startswith("+"):
        return value - 1e-9 * step, value + max(bound, value / 20)
    if _UPPER_BOUND_PATTERN.search(prefix):
        width = value if digits in ("1", "0.1", "0.01") else max(bound, value / 20)
        return value - width, value + 1e-9 * step
    if _APPROXIMATION_PATTERN.search(prefix):
        tolerance = max(tolerance, min(round_step / 2, value / 10), min(step, value / 50))
    elif zero_count > 1 and (len(digits) - zero_count > 1 or zero_count > 4):
        tolerance = min(round_step / 2, value / 50)  # 12,300 matches 12,345; 1,000 does not match 1,012.
    return value - tolerance, value + tolerance
