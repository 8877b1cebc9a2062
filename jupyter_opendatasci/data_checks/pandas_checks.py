"""Checks for the pandas calls that can silently lose data."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from .collector import Call, Check, Finding, InstrumentedFunction
from .rules import MatchCounts, check_empty_result, check_join_counts, check_null_count

_TABLES = (pd.DataFrame, pd.Series)
_COLUMNS = (pd.Series, pd.Index, np.ndarray, pd.api.extensions.ExtensionArray, list)
_PARSERS = ("to_numeric", "to_datetime", "to_timedelta")
_logger = logging.getLogger(__name__)


def _build_key_index(table: Any, names: Any) -> Any:
    """Return the columns `names` of `table` as an index, or the index of `table` if `names` is None."""
    if names is None:
        return table.index
    table = table.to_frame() if isinstance(table, pd.Series) else table
    columns = [table[name] for name in (names if isinstance(names, list) else [names])]
    return pd.Index(columns[0]) if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)


def _count_matches(left: Any, right: Any, left_on: Any, right_on: Any) -> MatchCounts | None:
    try:
        lookup = _build_key_index(right, right_on)
        if lookup.is_unique:
            return None  # The row counts are conclusive.
        keys = _build_key_index(left, left_on)
        if keys.nlevels != lookup.nlevels:
            return None
        has_duplicates = keys.isin(lookup[lookup.duplicated()])
        return MatchCounts(int((~keys.isin(lookup)).sum()), int(has_duplicates.sum()))
    except KeyError, TypeError, ValueError:
        _logger.debug("Checking a join by row counts only: its keys are arrays or index levels.")
        return None


def _check_join_rows(call: Call, verb: str, how: str, right: Any, *keys: Any) -> Iterator[Finding]:
    tables = call.get_argument(0, "left"), right
    if how in ("inner", "left", "right", "outer") and isinstance(right, _TABLES):
        yield from check_join_counts(call, verb, how, tables, lambda: _count_matches(*tables, *keys))


def _check_merge(call: Call) -> Iterator[Finding]:
    left, right, on = call.get_argument(0, "left"), call.get_argument(1, "right"), call.get_argument(3, "on")
    keys = call.get_argument(4, "left_on"), call.get_argument(5, "right_on")
    by_index = call.get_argument(6, "left_index") or call.get_argument(7, "right_index")
    if on is None and not by_index and keys[0] is None:
        shared = set(right.columns if right.ndim == 2 else [right.name])
        on = [name for name in (left.columns if left.ndim == 2 else [left.name]) if name in shared]
    how = call.get_argument(2, "how", "inner")
    return _check_join_rows(call, "merge", how, right, *(keys if on is None else (on, on)))


def _check_join(call: Call) -> Iterator[Finding]:
    how, right = call.get_argument(3, "how", "left"), call.get_argument(1, "other")
    return _check_join_rows(call, "join", how, right, call.get_argument(2, "on"), None)


def _check_new_nulls(before: Any, after: Any) -> Iterator[Finding]:
    nulls = np.asarray(pd.isna(after.array if isinstance(after, pd.Series) else after))
    if nulls.ndim == 1 and len(nulls) == len(before) and nulls.any():
        cells = before.array if isinstance(before, pd.Series | pd.Index) else before
        cells = np.array(cells, object) if isinstance(cells, list) else cells
        null_count = int(np.count_nonzero(~np.asarray(pd.isna(cells[nulls]))))
        yield from check_null_count(null_count, len(nulls), getattr(before, "name", None))


def _create_conversion_check(parameter: str) -> Check:
    def check_conversion(call: Call) -> Iterator[Finding]:
        source = call.get_argument(0, parameter)
        result = call.result[0] if type(call.result) is tuple else call.result  # cut(retbins=True)
        if isinstance(source, _COLUMNS) and call.allows_full_check(len(source)):
            yield from _check_new_nulls(source, result)

    return check_conversion


def _check_astype(call: Call) -> Iterator[Finding]:
    source, requested, result = call.args[0], call.get_argument(1, "dtype"), call.result
    dtypes = requested.values() if isinstance(requested, dict) else [requested]
    is_categorical = any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes)
    if not is_categorical or not call.allows_full_check(len(source)):
        return
    if source.ndim == 1:
        yield from _check_new_nulls(source, result)
        return
    for index, dtype in enumerate(result.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            yield from _check_new_nulls(source.iloc[:, index], result.iloc[:, index])


def _is_empty(result: Any) -> bool:
    return isinstance(result, _TABLES) and not len(result)


def _is_mask(key: Any) -> bool:
    if isinstance(key, list):
        return bool(key) and isinstance(key[0], bool | np.bool_)
    return callable(key) or (getattr(key, "ndim", 0) == 1 and pd.api.types.is_bool_dtype(key.dtype))


def _check_getitem(call: Call) -> Iterator[Finding]:
    table, key = call.args
    if _is_mask(key):
        yield from check_empty_result(len(table), 0)


def _check_loc(call: Call) -> Iterator[Finding]:
    indexer, key = call.args
    if _is_mask(key[0] if type(key) is tuple else key):
        yield from check_empty_result(len(indexer.obj), 0)


def _check_filter(call: Call) -> Iterator[Finding]:
    table = call.args[0]
    if call.rows_before is None:
        return check_empty_result(len(table), len(call.result))
    return check_empty_result(call.rows_before, len(table))


TARGETS = [
    InstrumentedFunction(pd, "merge", _check_merge),
    InstrumentedFunction(pd.DataFrame, "merge", _check_merge),
    InstrumentedFunction(pd.DataFrame, "join", _check_join),
    *(InstrumentedFunction(pd, name, _create_conversion_check("arg")) for name in _PARSERS),
    *(InstrumentedFunction(pd, name, _create_conversion_check("x")) for name in ("cut", "qcut")),
    InstrumentedFunction(pd.Series, "map", _create_conversion_check("self")),
    *(InstrumentedFunction(table, "astype", _check_astype) for table in _TABLES),
    *(InstrumentedFunction(table, "__getitem__", _check_getitem, _is_empty) for table in _TABLES),
    InstrumentedFunction(type(pd.Series([0]).loc), "__getitem__", _check_loc, _is_empty),
    *(InstrumentedFunction(table, "dropna", _check_filter) for table in _TABLES),
    InstrumentedFunction(pd.DataFrame, "query", _check_filter),
]
