"""Builds the summary entry of one variable: a mandatory header, and details within a length limit."""

import functools
import logging
import types
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...formatting import pluralize, truncate
from ...redaction import is_secret_name
from .. import preview
from ..description import describe_shape
from ..handles import describe_handle
from ..handles.inspection import Catalog, start_inspection
from ..preview import format_dtype, format_type
from ..table_adapters import Table, adapt_table
from ..type_info import get_library
from .definitions import describe_definition

_COLUMNS_PREFIX = "\n  columns: "
_TEXT_DTYPES = ("str", "object", "category", "large_string", "enum")
_MAX_HEADER_LENGTH = 240
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DisclosurePolicy:
    shows_values: bool
    allows_label: Callable[[str, Any], bool] | None

    def format_label(self, variable: str, label: Any) -> str:
        is_allowed = self.allows_label is None or self.allows_label(variable, label)
        return preview.format_label(label) if is_allowed else "<withheld>"


@dataclass
class SummaryEntry:
    header: str
    # Takes a length limit and returns the text after the header. `weight` approximates its full length.
    format_details: Callable[[int], str] | None = None
    weight: int = 0
    detail_text: str = ""

    def render_details(self, limit: int) -> None:
        try:
            text = self.format_details(limit) if self.format_details else ""
        except Exception as error:  # A partially initialized or invalid value keeps its header.
            _logger.debug("Omitting the details of a variable from the summary: %s", type(error).__name__)
            return
        self.detail_text = text if len(text) <= limit else ""


def build_entry(name: str, value: Any, policy: DisclosurePolicy, focused: bool) -> SummaryEntry:
    try:
        entry = _describe_variable(name, value, policy, focused)
    except Exception as error:  # For example, an instance of a subclass whose __init__ never ran.
        _logger.debug("Summarizing a variable by its type only: %s", type(error).__name__)
        entry = SummaryEntry(f"{name}: {format_type(value)}")
    entry.header = truncate(entry.header, _MAX_HEADER_LENGTH * (4 if focused else 1))
    return entry


def _describe_variable(name: str, value: Any, policy: DisclosurePolicy, focused: bool) -> SummaryEntry:
    if issubclass(type(value), types.FunctionType | types.ModuleType | type):
        return SummaryEntry(f"{name}: {describe_definition(name, value, policy.shows_values)}")
    if handle := describe_handle(value):
        details = functools.partial(_describe_catalog, name, start_inspection(value), policy)
        return SummaryEntry(f"{name}: {handle}, reachable only with run_in_kernel", details, weight=50)
    if table := adapt_table(value):
        policy = replace(policy, shows_values=policy.shows_values and not is_secret_name(name))
        details = functools.partial(_describe_table, name, table, policy, focused)
        return SummaryEntry(f"{name}: {describe_shape(value)}", details, weight=table.column_count + 1)
    return SummaryEntry(f"{name}: {_describe_data(name, value, policy, width=300 if focused else 60)}")


def _describe_data(name: str, value: Any, policy: DisclosurePolicy, width: int) -> str:
    cls = type(value)
    if is_secret_name(name) or (cls is str and preview.contains_secret(value)):
        return "a credential, held back"
    if not policy.shows_values:
        # The length of a string discloses information about its value.
        return format_type(value) if issubclass(cls, str | bytes) else describe_shape(value)
    if preview.is_possible_secret(name, value):
        return f"{format_type(value)} = {preview.WITHHELD_TEXT}"
    if (text := preview.format_scalar(value, width)) is not None:
        return f"{describe_shape(value) if text[-1] == '…' else format_type(value)} = {text}"
    if get_library(cls) == "builtins" and cls in (list, tuple, set, frozenset, dict) and value:
        return f"{describe_shape(value)} = {preview.format_preview(value, width // 2, name=name)}"
    return describe_shape(value)


def _describe_table(name: str, table: Table, policy: DisclosurePolicy, focused: bool, limit: int) -> str:
    index = _describe_index(name, table.index, policy)
    if table.is_series:
        (label,) = table.get_labels()
        suffix = "" if label is None or label == "" else f", named {policy.format_label(name, label)}"
        return suffix + _format_example(table, 0, label, focused) * policy.shows_values + index
    index = index if len(index) < limit // 2 else ""
    labels = table.get_labels(limit // 8 + 1)
    pairs = zip(labels, table.dtypes, strict=False)
    columns = (f"{policy.format_label(name, label)} {format_dtype(dtype)}" for label, dtype in pairs)
    limit -= len(index) + len(_COLUMNS_PREFIX)
    items = _select_within_limit(columns, limit)
    if len(items) < table.column_count:
        del items[len(_select_within_limit(items, limit - 70)) :]
        omitted = table.dtypes[len(items) :]
        items.append(f"… {pluralize(len(omitted), 'more column')} not shown{_describe_common_dtype(omitted)}")
    elif policy.shows_values:
        remaining = limit - sum(len(text) + 2 for text in items)
        for position, label in enumerate(labels[:200]):
            example = _format_example(table, position, label, focused) if remaining > 12 else ""
            if len(example) <= remaining:
                items[position] += example
                remaining -= len(example)
    return (_COLUMNS_PREFIX + ", ".join(items) if items else "") + index


def _select_within_limit(texts: Iterable[str], limit: int) -> list[str]:
    taken = []
    for text in texts:
        limit -= len(text) + 2
        if limit < 0:
            break
        taken.append(text)
    return taken


def _describe_common_dtype(dtypes: Any) -> str:
    cls, count = Counter(map(type, dtypes)).most_common(1)[0]
    name = format_dtype(next(dtype for dtype in dtypes if type(dtype) is cls))
    return f" (mostly {name})" if count > len(dtypes) / 2 and len(name) < 24 else ""


def _describe_index(name: str, index: Any, policy: DisclosurePolicy) -> str:
    if index is None or get_library(type(index)) != "pandas":
        return ""
    if format_type(index) == "RangeIndex" and index.name is None:
        return ""
    levels = index.levels if index.nlevels > 1 else [index]
    parts = [
        ("" if label is None else f"{policy.format_label(name, label)} ") + format_dtype(level.dtype)
        for label, level in zip(index.names, levels, strict=True)
    ]
    frequency = getattr(index, "freqstr", None)
    return f"\n  index: {', '.join(parts)}" + (f", freq {frequency}" if frequency else "")


def _format_example(table: Table, index: int, label: Any, focused: bool) -> str:
    """Format the first non-null value of a text column to show its format, or of any column if `focused`."""
    is_text = format_dtype(table.dtypes[index]).lower().startswith(_TEXT_DTYPES)
    if not (is_text or focused):
        return ""
    for cell in table.get_first_cells(index, 10):
        text = preview.format_preview(cell, 30, depth=1, name="" if label is None else label)
        if text == preview.WITHHELD_TEXT:
            break
        if text not in ("None", "nan", "<NA>", "NaT", "''"):
            return f" (e.g. {text})"
    return ""


def _describe_catalog(name: str, wait: Callable[[], Catalog], policy: DisclosurePolicy, limit: int) -> str:
    catalog = wait()
    format_label = functools.partial(policy.format_label, name)
    text = f" ({catalog.note})" if catalog.note else ""
    limit -= len(text)
    if catalog.columns:
        columns = [f"{format_label(label)} {dtype}" for label, dtype in catalog.columns[: limit // 8]]
        listing = _format_listing(columns, len(catalog.columns), "column", limit - len(_COLUMNS_PREFIX))
        return text + _COLUMNS_PREFIX + listing
    if catalog.tables is None:
        return text
    if not catalog.tables:
        return text + "\n  no tables"
    titles = list(map(format_label, catalog.tables))
    # The names of all tables take priority over the columns of any table.
    reserve = min(limit // 2, 40 + sum(len(title) + 2 for title in titles))
    for index, fields in enumerate(catalog.tables.values()):
        prefix, pending_count = f"\n  table {titles[index]}: ", len(titles) - index
        available = limit - len(prefix) - (reserve if pending_count > 1 else 0)
        if available < 60:
            return text + "\n  tables: " + _format_listing(titles[index:], pending_count, "table", limit - 11)
        columns = [f"{format_label(label)} {_format_sql_type(dtype)}".rstrip() for label, dtype in fields]
        share = min(available, max(300, available // pending_count))
        line = prefix + _format_listing(columns, len(columns), "column", share)
        text, limit = text + line, limit - len(line)
    return text


def _format_sql_type(sql_type: str) -> str:
    return "ENUM" if "ENUM(" in sql_type.upper() else sql_type[:40]  # An enum type lists its values.


def _format_listing(texts: list[str], total: int, noun: str, limit: int) -> str:
    items = _select_within_limit(texts, limit + 2)
    if len(items) < total:
        items = _select_within_limit(items, limit - 32)
        items.append(f"… {pluralize(total - len(items), 'more ' + noun)} not shown")
    return ", ".join(items)
