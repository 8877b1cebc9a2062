"""Recognizes date text and infers its format, including the order of day and month."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from .read_expression import Conversion, format_literal

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE_PATTERN = re.compile(
    r"(?:(?P<iso>\d{4}-\d\d-\d\d)"
    r"|\d{4}(?P<year_first>[-/.年])\d\d?(?:(?P=year_first)\d\d?|月\d\d?日)"
    r"|\d\d?(?P<year_last>[-/]|\. ?)\d\d?(?P=year_last)(?P<century>\d\d)?\d\d"
    rf"|(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}},? )?"
    rf"(?:{_DAY}[-/ ]?{_MONTH}[-/, ]{{0,2}}|{_MONTH}[- ]{_DAY}[-, ]{{1,2}})(?P<named>\d\d|\d{{4}}))"
    r"(?:(?P<gap>T|,? )\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d{1,9})?(?P<meridiem> ?[ap]m)?"
    r"(?P<zone> ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?)?",
    re.IGNORECASE | re.ASCII,
)


def is_date(text: str) -> bool:
    match = _DATE_PATTERN.fullmatch(text)
    # 1.2.10 is a version: a date with points and a short year is written 01.02.10.
    return bool(match and (match["year_last"] != "." or match["century"] or re.match(r"..\...\.", text)))


@dataclass(frozen=True)
class DateFormat:
    format: str
    dayfirst: bool = False
    utc: bool = False
    max_year: int | None = None
    """Years after this one are shifted to the previous century."""

    @property
    def is_native(self) -> bool:
        """Whether the `date_format` option of pandas is sufficient to parse this format."""
        return not (self.dayfirst or self.utc or self.max_year)

    def build_conversion(self) -> Conversion:
        flags = "".join(f", {name}=True" for name in ("dayfirst", "utc") if getattr(self, name))
        century_shift = f".pipe(lambda t: t.mask(t.dt.year > {self.max_year}, t - pd.DateOffset(years=100)))"
        suffix = f", format={format_literal(self.format)}{flags})"
        return Conversion("pd.to_datetime(", suffix + century_shift * bool(self.max_year))

    def parse(self, texts: Sequence[str]) -> pd.DatetimeIndex | None:
        try:
            return pd.to_datetime(list(texts), format=self.format, dayfirst=self.dayfirst, utc=True)
        except ValueError:
            return None


def infer_date_formats(texts: Sequence[str], masks: Collection[str]) -> dict[str, DateFormat]:
    """Return each format that parses all `texts`, keyed by field order, or by "" if it is unambiguous."""
    matches = list(filter(None, map(_DATE_PATTERN.fullmatch, masks)))
    has_zone = {bool(match["zone"]) for match in matches}
    if len(has_zone) > 1:
        return {}
    # Offsets vary with daylight saving time, and a column can have only one.
    utc = has_zone == {True} and not _has_single_offset(texts)
    is_iso = all(match["iso"] and not match["meridiem"] for match in matches)
    if is_iso and DateFormat("ISO8601").parse(texts) is not None:
        return {"": DateFormat("ISO8601", utc=utc)}
    numeric = {(match["year_last"], bool(match["century"])) for match in matches if match["year_last"]}
    times = {_build_time_format(match) for match in matches}
    if not numeric:
        dates = _list_date_formats(matches[0]) if len(times) == 1 else []
        formats = [date + time for time in times for date in dates]
        valid = next((f for f in [*formats, "mixed"] if DateFormat(f).parse(texts) is not None), None)
        return {"": DateFormat(valid, utc=utc)} if valid else {}
    if len(numeric) > 1 or not all(match["year_last"] for match in matches):
        return {}
    ((mark, century),) = numeric
    year = "%Y" if century else "%y"
    orders = {"day first": ("%d", "%m", year), "month first": ("%m", "%d", year)}
    if mark == "-" and not century:
        orders["year first"] = (year, "%m", "%d")
    time = times.pop() if len(times) == 1 else None
    dates = list(texts) if time is not None else [re.split(r",? (?=\d\d?:)|T", text)[0] for text in texts]
    valid_orders = {}
    for name, order in orders.items():
        date_format = DateFormat(mark.join(order) + (time or ""), utc=utc)
        if date_format.parse(dates) is not None:
            # Spreadsheets omit the time at midnight.
            mixed = DateFormat("mixed", dayfirst=name == "day first", utc=utc)
            if time is not None or (name != "year first" and mixed.parse(texts) is not None):
                valid_orders[name] = date_format if time is not None else mixed
    return valid_orders


def _has_single_offset(texts: Sequence[str]) -> bool:
    offset = re.search(r"[-+]\d\d(?::?\d\d)?$", texts[0])
    return offset is not None and all(text.endswith(offset[0]) for text in texts)


def _list_date_formats(match: re.Match[str]) -> list[str]:
    if match["named"] is None:
        mark = match["year_first"] or "-"
        return ["%Y年%m月%d日" if mark == "年" else mark.join(("%Y", "%m", "%d"))]
    year = "%Y" if len(match["named"]) == 4 else "%y"
    templates = ("%d {} ", "%d-{}-", "%d/{}/", "%d{}", "{} %d, ", "{} %d ", "%a, %d {} ", "%A, {} %d, ")
    return [template.format(month) + year for template in templates for month in ("%b", "%B")]


def _build_time_format(match: re.Match[str]) -> str:
    if not match["gap"]:
        return ""
    time = "%I:%M" if match["meridiem"] else "%H:%M"
    time += ":%S" * bool(match["seconds"]) + ".%f" * bool(match["fraction"])
    meridiem, zone = match["meridiem"] or "", match["zone"] or ""
    zone_code = "%Z" if zone.strip().upper() in ("UTC", "GMT") else "%z"
    return match["gap"] + time + re.sub(r"\S+", "%p", meridiem) + re.sub(r"\S+", zone_code, zone)
