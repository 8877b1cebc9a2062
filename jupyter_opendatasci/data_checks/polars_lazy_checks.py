"""Checks for polars lazy frames. They have no row counts, so a separate query with a timeout counts rows."""

import logging
import re
import time
from collections.abc import Iterator
from typing import Any

import polars as pl

from .collector import Call, Finding, InstrumentedFunction, WarningCollector
from .rules import MatchCounts, check_empty_result, check_join_counts

_POLL_SECONDS = 0.0005
# Running a plan with a Python function or source again would repeat that code's side effects.
_PYTHON_NODE_PATTERN = re.compile(r"(?i)python[ _]?(?:udf|scan)|opaque_python|map_(?:list|batches)|\.map\(")
_logger = logging.getLogger(__name__)


def _collect_row(query: pl.LazyFrame) -> tuple[Any, ...] | None:
    """Return the only row of `query`, or None if it runs Python code or exceeds the step's time budget."""
    collector = WarningCollector.current
    if collector is None or collector.remaining_query_seconds <= 0:
        return None
    if _PYTHON_NODE_PATTERN.search(query.explain(optimized=False)):
        return None
    started, running = time.monotonic(), query.collect(background=True)
    try:
        while (result := running.fetch()) is None:
            if time.monotonic() - started > collector.remaining_query_seconds:
                _logger.debug("Skipping the check of a lazy query, which exceeded its timeout.")
                return None
            time.sleep(_POLL_SECONDS)
        return result.row(0)
    finally:
        running.cancel()
        collector.remaining_query_seconds -= time.monotonic() - started


def _count_keys(table: pl.LazyFrame, keys: Any, count_name: str) -> pl.LazyFrame:
    """Return the row count of each value of `keys`, in columns that are named by position."""
    selected = table.select(keys)
    names = {name: str(index) for index, name in enumerate(selected.collect_schema().names())}
    return selected.rename(names).group_by(*names.values()).agg(pl.len().cast(pl.Int64).alias(count_name))


def _check_join(call: Call) -> Iterator[Finding]:
    how, on = call.get_argument(3, "how", "inner"), call.get_argument(2, "on")
    if how in ("semi", "anti"):
        yield from _check_filter(call)
    if how not in ("inner", "left", "right", "full") or call.is_repeat:
        return
    left_counts = _count_keys(call.args[0], call.kwargs.get("left_on", on), "left")
    right_counts = _count_keys(call.get_argument(1, "other"), call.kwargs.get("right_on", on), "right")
    keys, nulls_equal = left_counts.collect_schema().names()[:-1], call.kwargs.get("nulls_equal", False)
    left, right = pl.col("left"), pl.col("right")
    query = left_counts.join(right_counts, on=keys, how="full", nulls_equal=nulls_equal).select(
        left_rows=left.sum(),
        right_rows=right.sum(),
        matched=(left * right).sum(),
        left_only=left.filter(right.is_null()).sum(),
        right_only=right.filter(left.is_null()).sum(),
        multiple=left.filter(right > 1).sum(),
    )
    if counts := _collect_row(query):
        left_rows, right_rows, row_count, left_only, right_only, multiple = counts
        row_count += left_only * (how in ("left", "full")) + right_only * (how in ("right", "full"))
        # The rules need only the lengths of the tables.
        tables, call = (range(left_rows), range(right_rows)), call._replace(result=range(row_count))
        how = "outer" if how == "full" else how
        yield from check_join_counts(call, "join", how, tables, lambda: MatchCounts(left_only, multiple))


def _check_filter(call: Call) -> Iterator[Finding]:
    is_empty = not call.is_repeat and _collect_row(call.result.head(1).select(pl.len())) == (0,)
    if is_empty and (counts := _collect_row(call.args[0].select(pl.len()))):
        yield from check_empty_result(counts[0], 0)


LAZY_TARGETS = [
    InstrumentedFunction(pl.LazyFrame, "join", _check_join),
    *(InstrumentedFunction(pl.LazyFrame, name, _check_filter) for name in ("filter", "drop_nulls")),
]
