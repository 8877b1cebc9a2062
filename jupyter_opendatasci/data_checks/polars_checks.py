"""Checks for the eager polars calls that can silently lose data."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from .collector import Call, Finding, InstrumentedFunction
from .polars_lazy_checks import LAZY_TARGETS
from .rules import MatchCounts, check_empty_result, check_join_counts, check_null_count

_TABLES = (pl.DataFrame, pl.Series)
_PARSERS = ("to_date", "to_datetime", "to_time", "strptime", "to_integer")
# These match `str(expression)`. A strict conversion raises, so a new null comes from a non-strict one.
_CONVERSION_PATTERN = re.compile(r"\.(cast|str\.strptime|str\.to_integer)\(")
_NULL_SOURCE_PATTERN = re.compile(
    r"\.(shift|diff|pct_change|rolling\w*|when|over|replace\w*|get|sort\w*|reverse)\(|null"
)


def _check_join(call: Call) -> Iterator[Finding]:
    left, right, how = call.args[0], call.get_argument(1, "other"), call.get_argument(3, "how", "inner")
    on = call.get_argument(2, "on")

    def count_matches() -> MatchCounts | None:
        lookup = right.select(call.kwargs.get("right_on", on))
        duplicates = lookup.is_duplicated()
        if not duplicates.any():
            return None  # The row counts are conclusive.
        keys = left.select(call.kwargs.get("left_on", on))
        lookup.columns = keys.columns
        options = {name: call.kwargs[name] for name in ("nulls_equal", "join_nulls") if name in call.kwargs}
        unmatched = keys.join(lookup, on=keys.columns, how="anti", **options)
        multiple = keys.join(lookup.filter(duplicates), on=keys.columns, how="semi", **options)
        return MatchCounts(len(unmatched), len(multiple))

    if how in ("semi", "anti"):
        yield from check_empty_result(len(left), len(call.result))
    elif how != "cross":
        how = "outer" if how == "full" else how
        yield from check_join_counts(call, "join", how, (left, right), count_matches)


def _check_new_nulls(before: pl.Series, after: pl.Series) -> Iterator[Finding]:
    if len(before) == len(after):
        yield from check_null_count(after.null_count() - before.null_count(), len(after), before.name)


def _check_cast(call: Call) -> Iterator[Finding]:
    source, result = call.args[0], call.result
    if call.kwargs.get("strict", True):
        return
    if isinstance(source, pl.Series):
        yield from _check_new_nulls(source, result)
        return
    for before, after in zip(source.get_columns(), result.get_columns(), strict=True):
        yield from _check_new_nulls(before, after)


def _check_parse(call: Call) -> Iterator[Finding]:
    if not call.kwargs.get("strict", True):
        # `series.str` does not expose its series, but the lengths have the same null positions.
        yield from _check_new_nulls(call.args[0].len_bytes(), call.result)


def _check_expressions(call: Call) -> Iterator[Finding]:
    source, result = call.args[0], call.result
    if not call.allows_full_check(len(source)):
        return
    positional = [item for arg in call.args[1:] for item in (arg if isinstance(arg, list | tuple) else [arg])]
    aliased: list[tuple[Any, Any]] = [*((None, item) for item in positional), *call.kwargs.items()]
    for alias, expression in aliased:
        text = str(expression) if isinstance(expression, pl.Expr) else ""
        if not _CONVERSION_PATTERN.search(text) or _NULL_SOURCE_PATTERN.search(text):
            continue
        if expression.meta.has_multiple_outputs():
            outputs = source.lazy().select(expression).collect_schema().names()
            pairs = [(name, name) for name in outputs if name in source.columns]
        else:
            roots = set(expression.meta.root_names())
            pairs = [(roots.pop(), alias or expression.meta.output_name())] if len(roots) == 1 else []
        for before, after in pairs:
            yield from _check_new_nulls(source[before], result[after])


def _check_filter(call: Call) -> Iterator[Finding]:
    return check_empty_result(len(call.args[0]), 0)


def _is_empty(result: Any) -> bool:
    return not len(result)


TARGETS = [
    InstrumentedFunction(pl.DataFrame, "join", _check_join),
    *(InstrumentedFunction(table, "cast", _check_cast) for table in _TABLES),
    *(InstrumentedFunction(type(pl.Series([""]).str), name, _check_parse) for name in _PARSERS),
    *(InstrumentedFunction(pl.DataFrame, name, _check_expressions) for name in ("with_columns", "select")),
    *(InstrumentedFunction(table, "filter", _check_filter, _is_empty) for table in _TABLES),
    *(InstrumentedFunction(table, "drop_nulls", _check_filter, _is_empty) for table in _TABLES),
    *LAZY_TARGETS,
]
