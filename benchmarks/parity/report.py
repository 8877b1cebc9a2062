"""Formats the results of the differential test."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from .comparison import CellResult, Verdict

_MAX_DIFFERENCES_SHOWN = 4


def format_cell(result: CellResult) -> Iterator[str]:
    """Yield the lines that explain why `result` is not equal."""
    handle = ", needs a handle" if result.needs_handle else ""
    yield f"{result.verdict}{handle}: {result.notebook}, cell {result.index}: {result.code.strip()[:70]!r}"
    reasons = dict.fromkeys([result.skip_reason, *(difference.reason for difference in result.differences)])
    yield from (f"    {' '.join(reason.split())[:300]}" for reason in reasons if reason)
    silent = [difference for difference in result.differences if difference.is_silent]
    unstable = [difference for difference in result.differences if not difference.reason]
    yield from (f"    {d.format_values()}" for d in (silent or unstable)[:_MAX_DIFFERENCES_SHOWN])


def format_summary(results: Sequence[CellResult]) -> Iterator[str]:
    counts = Counter((result.verdict, result.needs_handle) for result in results)
    yield "| Verdict | Cells | Cells that need an open connection, file or generator |"
    yield "|---|---|---|"
    for verdict in get_args(Verdict):
        yield f"| {verdict} | {counts[verdict, False]} | {counts[verdict, True]} |"
    equal = counts["equal", False]
    if total := equal + counts["refused", False] + counts["different", False]:
        yield f"\nEqual / (equal + refused + different), first column: {equal}/{total} = {equal / total:.1%}"
    if timed := [result for result in results if result.verdict == "equal"]:
        median = statistics.median(result.step_seconds / result.kernel_seconds for result in timed)
        step, kernel = sum(r.step_seconds for r in timed), sum(r.kernel_seconds for r in timed)
        yield f"Step time / kernel time, equal cells: median {median:.2f}, total {step / kernel:.2f}"
    if opaque := sorted({name for result in results for name in result.opaque_types}):
        yield f"Compared by type only: {', '.join(opaque)}."
