"""Infers a column's type and conversion from its text values."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .date_formats import DateFormat, infer_date_formats, is_date
from .number_formats import NumberFormat, is_code, is_numeral, mask_digits
from .profile import quote_values
from .read_expression import Conversion, format_literal

# The default `na_values` of pandas.
PANDAS_MISSING = frozenset({"", "NA", "N/A", "n/a", "NULL", "null", "None", "NaN", "nan", "-NaN", "-nan"})
PANDAS_MISSING |= {"<NA>", "#N/A", "#N/A N/A", "#NA", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
_ACCOUNTING_ZERO = r"[$€£] *-|- *[$€£]"
# These denote a missing value only in a number or date column.
_MISSING_MARKER_PATTERN = re.compile(
    rf"{_ACCOUNTING_ZERO}|"
    r"|-{1,3}|[–—…?*:]|\.{1,3}|n[./]?[ad]\.?|nan|nat|null|none|nil|missing|unknown|not available|\\N"
    r"|0000-00-00(?: 00:00:00)?|k\. ?a\.|#(?:N/A|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)",
    re.IGNORECASE,
)
_DATE_NAME_PATTERN = re.compile(r"(?i)(?<![a-z])(?:date|day|datum|dob)(?![a-z])|(?-i:[a-z]Date)")
_CODE_NAME_PATTERN = re.compile(
    r"(?i)code|zip|postal|phone|(?<![a-z])(?:id|plz|fips|sku|isbn)(?![a-z])|(?-i:[a-z]Id)"
)
# Stricter than `_CODE_NAME_PATTERN`, since "phone bill" and "account balance" hold amounts.
_ID_NAME_PATTERN = re.compile(
    r"(?i)(?:code|version|(?<![a-z])(?:id|sku|release|account|acct|konto|section|chapter|wbs))"
    r"[ _.]?(?:no\.?|nr\.?|number|#)? *$"
)
_YEAR_MONTH_PATTERN = re.compile(r"(?:19|20)\d\d\.(?:0[1-9]|1[0-2])")
_BIRTH_NAME_PATTERN = re.compile(r"(?i)birth|geburt|naissance|nacimiento|(?<![a-z])(?:dob|born)(?![a-z])")


def is_missing_marker(text: str) -> bool:
    return text in PANDAS_MISSING or bool(_MISSING_MARKER_PATTERN.fullmatch(text))


def is_code_name(name: Hashable) -> bool:
    return bool(_CODE_NAME_PATTERN.search(str(name)))


@dataclass
class InferredColumn:
    name: Hashable
    kind: Literal["empty", "text", "code", "number", "date"] = "text"
    """A "code" column is text that pandas would parse as numbers."""
    missing: set[str] = field(default_factory=set)
    """The missing-value markers in the column."""
    false_missing: set[str] = field(default_factory=set)
    """Labels that pandas would parse as missing."""
    cleanup: Conversion = field(default_factory=Conversion)
    number_format: NumberFormat | None = None
    decimal: str = "."
    date_formats: dict[str, DateFormat] = field(default_factory=dict)
    alternatives: dict[str, Conversion] = field(default_factory=dict)
    """The conversion for each interpretation of an ambiguous column, among which the user must choose."""
    examples: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)

    @property
    def date_format(self) -> DateFormat:
        return next(iter(self.date_formats.values()))

    def build_conversion(self, is_complete: bool) -> Conversion:
        if self.kind == "number" and self.number_format:
            return self.cleanup.compose(self.number_format.build_conversion(self.decimal, is_complete))
        if self.kind == "date":
            return self.cleanup.compose(self.date_format.build_conversion())
        return self.cleanup

    def warn(self, problem: str, examples: Sequence[str] = ()) -> None:
        detail = f"\nIt has {quote_values(examples[:3])}." if examples else ""
        self.warnings.append(f"Column {quote_values([str(self.name).strip()])} {problem}{detail}")

    def keep_as_text(self, problem: str, examples: Sequence[str]) -> None:
        self.kind = "code"
        self.warn(f"{problem}, so it is left as text.", examples)


def infer_column_types(
    texts: Mapping[Hashable, Collection[str]], default_decimals: Mapping[str, str]
) -> list[InferredColumn]:
    """Infer each column's type from its distinct `texts`, resolving ambiguity with the other columns.

    `default_decimals` maps the mark in 1.234 or 1,234 to the decimal mark that the file type implies.
    """
    columns = [_infer_column(name, values) for name, values in texts.items()]
    decimals = {c.number_format.decimals for c in columns if c.number_format} & {".", ","}
    orders = {next(iter(c.date_formats)) for c in columns if len(c.date_formats) == 1} - {""}
    na_is_missing = any("NA" in c.missing for c in columns if c.kind in ("number", "date", "empty"))
    for column in columns:
        if column.kind == "text" and "NA" in column.missing and not na_is_missing:
            column.warn('has "NA", which is read as missing. If it is a label, such as a region, keep it.')
        if column.kind == "number" and column.number_format:
            _resolve_decimal(column, column.number_format, decimals, default_decimals)
        elif len(column.date_formats) > 1:
            _resolve_date_order(column, orders)
    return columns


def _infer_column(name: Hashable, texts: Collection[str]) -> InferredColumn:
    column = InferredColumn(name)
    column.missing = {text for text in texts if len(text) < 30 and is_missing_marker(text.strip())}
    non_missing = [text for text in texts if text not in column.missing]
    values = [text.strip() for text in non_missing]
    if values != non_missing:
        column.cleanup = Conversion(suffix=".str.strip()")
    column.examples = values[:3]
    masks = set(mask_digits("\0".join(values)).split("\0"))
    if not values and column.missing <= PANDAS_MISSING - {"None"} | {" "}:
        column.kind = "empty"
    elif values and all(map(is_numeral, masks)):
        _infer_numbers(column, values, masks)
    elif values and all(map(is_date, masks)):
        _infer_dates(column, values, masks)
    else:
        _infer_text(column, values)
    return column


def _infer_numbers(column: InferredColumn, values: list[str], masks: set[str]) -> None:
    has_date_name = _DATE_NAME_PATTERN.search(str(column.name))
    if has_date_name and all(re.fullmatch(r"\d{8}", text) for text in masks):
        years = min(values)[:2], max(values)[:2]
        if years[0] >= "19" and years[1] <= "20" and DateFormat("%Y%m%d").parse(values) is not None:
            column.kind, column.date_formats = "date", {"": DateFormat("%Y%m%d")}
            return
    if _are_codes(column.name, values, masks):
        column.kind = "code"
        return
    number_format = NumberFormat.from_numerals(masks)
    units = number_format.units - {""}
    if not number_format.decimals:
        column.keep_as_text("writes numbers in more than one way", _pick_examples(values, r"[\d\s-]"))
    elif len(units) > 1 or ("%" in units and "" in number_format.units):
        column.keep_as_text("mixes units or currencies", _pick_examples(values, r"[\d\s.,()-]"))
    else:
        column.kind, column.number_format = "number", number_format
        _handle_dashes(column)
        if pair := _find_trailing_zero_pair(values, number_format):
            column.warn(
                "has numbers that differ only in a last zero. If they are codes, read them as text.", pair
            )
        if units == {"%"}:
            column.warn("is in percent. The sign is taken off and the number is not divided.")
        elif units:
            column.warn(f"is in {format_literal(*units)}, which is taken off.")
        elif has_date_name and all(re.fullmatch(r"[2-5]\d{4}(\.\d+)?", text) for text in values):
            column.warn(
                "seems to hold a spreadsheet's serial dates. "
                'If so, convert it with pd.to_datetime(column, unit="D", origin="1899-12-30").',
                values,
            )


def _are_codes(name: Hashable, values: list[str], masks: set[str]) -> bool:
    def has_match(pattern: str) -> bool:
        return any(re.search(pattern, text) for text in masks)

    return (
        (any(map(is_code, masks)) and not has_match("[.,]"))
        or (is_code_name(name) and has_match(r"^0\d"))  # 01.10
        or (bool(_ID_NAME_PATTERN.search(str(name))) and has_match(r"^\d+(?:\.\d*[1-9]0+|[eE]\d+)$"))  # 1.10
        or (len(values) > 2 and all(map(_YEAR_MONTH_PATTERN.fullmatch, values)))  # 2024.10
    )


def _handle_dashes(column: InferredColumn) -> None:
    if zeros := {text for text in column.missing if re.fullmatch(_ACCOUNTING_ZERO, text.strip())}:
        column.missing -= zeros
        zero_fill = Conversion(suffix=f".replace({format_literal(dict.fromkeys(sorted(zeros), '0'))})")
        column.cleanup = zero_fill.compose(column.cleanup)
    if any(text.strip() in ("-", "–", "—") for text in column.missing):
        column.warn("has dashes, which are read as missing. In accounts a dash may mean zero.")


def _find_trailing_zero_pair(values: list[str], number_format: NumberFormat) -> Sequence[str]:
    distinct = set(values) if number_format.is_native and number_format.marks == {"."} else set()
    padded = (text for text in values if text[-1] == "0" and "." in text and text[:-1] in distinct)
    return next(((text[:-1], text) for text in padded), ())


def _infer_dates(column: InferredColumn, values: list[str], masks: set[str]) -> None:
    column.date_formats = infer_date_formats(values, masks)
    if not column.date_formats:
        column.keep_as_text("has dates that no one format fits", _pick_examples(values, r"\d"))
        return
    column.kind = "date"
    if column.date_format.utc and not all(text.endswith(("Z", "UTC", "+00:00")) for text in masks):
        column.warn("has time zone offsets. Its times are converted to UTC.")
    if "%y" in column.date_format.format:
        max_year = 2068
        if _BIRTH_NAME_PATTERN.search(str(column.name)):
            max_year = datetime.date.today().year
            column.date_formats = {k: replace(f, max_year=max_year) for k, f in column.date_formats.items()}
        column.warn(f"has years of two digits, which are read as {max_year - 99} to {max_year}.")


def _infer_text(column: InferredColumn, values: list[str]) -> None:
    sample = values[:: 1 + len(values) // 2000]
    for kind, predicate in (("numbers", is_numeral), ("dates", is_date)):
        if sum(map(predicate, sample)) > 0.6 * len(sample) and not any(map(is_code, sample)):
            outliers = [text for text in values if not predicate(text)]
            column.keep_as_text(f"has mostly {kind}, but other text too", outliers)
            return
    # In a text column, "-" or "unknown" can be a label.
    column.missing = {text for text in column.missing if text.strip() in PANDAS_MISSING}
    are_acronyms = bool(values) and all(re.fullmatch(r"[A-Z]{2,5}", text) for text in values)
    if are_acronyms and ("NA" in column.missing or all(len(text) == 2 for text in values)):
        column.false_missing.add("NA")  # Two letters suggest country codes, and NA is Namibia.
    if "None" in column.missing:
        column.false_missing.add("None")
    for label in sorted(column.false_missing & column.missing):
        column.warn(f"has a label that pandas would take for missing. It is kept as text.\nIt is {label!r}.")
    column.missing -= column.false_missing
    if not unicodedata.is_normalized("NFC", "".join(values)):
        column.cleanup = column.cleanup.compose(Conversion(suffix='.str.normalize("NFC")'))


def _resolve_decimal(
    column: InferredColumn, number_format: NumberFormat, known_decimals: set[str], defaults: Mapping[str, str]
) -> None:
    if not number_format.is_ambiguous:
        column.decimal = number_format.decimals[0]
        if column.decimal == "," and "," in defaults and all(map(_could_be_choice_list, column.examples)):
            column.warn(
                "is read with a decimal comma. If it lists choices, read it as text.", column.examples
            )
        return
    mark = "." if "." in number_format.marks else ","
    # A point in a price is ambiguous: $1.200 can be 1200 pesos, and $3.459 a fuel price.
    is_price = mark == "." and number_format.is_currency
    if len(known_decimals) == 1:
        (column.decimal,) = known_decimals
    elif mark in defaults and not is_price:
        column.decimal = defaults[mark]
    elif "£" in number_format.units or ("$" in number_format.units and not is_price):
        column.decimal = "."
    else:
        mark_name = "point" if mark == "." else "comma"
        column.alternatives = {
            f"{mark_name} for {meaning}": number_format.build_conversion(decimal, is_complete=False)
            for meaning, decimal in (("decimals", mark), ("thousands", ",."[mark == ","]))
        }
        column.keep_as_text(f"is ambiguous: its {mark_name} may mark decimals or thousands", column.examples)


def _could_be_choice_list(text: str) -> bool:
    """Return whether `text` could list the options selected in a survey, as 1,3 does."""
    match = re.fullmatch(r"(\d\d?)(?:,([1-9]\d?))?", text)
    return bool(match and (not match[2] or int(match[1]) < int(match[2]) <= 20))


def _resolve_date_order(column: InferredColumn, known_orders: set[str]) -> None:
    if len(known_orders) == 1 and (order := next(iter(known_orders))) in column.date_formats:
        column.date_formats = {order: column.date_formats[order]}
        column.warn(f"is read with the {order}, like the other dates in the file.")
        return
    column.alternatives = {name: f.build_conversion() for name, f in column.date_formats.items()}
    orders = " or the ".join(column.date_formats)
    column.keep_as_text(f"is ambiguous: its dates may have the {orders}", column.examples)


def _pick_examples(values: list[str], ignored_pattern: str) -> list[str]:
    return list({re.sub(ignored_pattern, "", text): text for text in values}.values())
