"""The library-independent rules of the data checks, and their messages."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..formatting import pluralize
from .collector import Call, Finding

# Above these row counts, comparing the keys would cost a large fraction of the join itself.
_MAX_RIGHT_ROWS = 200_000
_MAX_LEFT_ROWS = 2_000_000
_MANY_ON_RIGHT = ("1:m", "one_to_many", "m:m", "many_to_many")
_MANY_ON_LEFT = ("m:1", "many_to_one", "m:m", "many_to_many")


class MatchCounts(NamedTuple):
    """The numbers of left rows with no match and with multiple matches."""

    unmatched: int
    multiple: int


def check_join_counts(
    call: Call, verb: str, how: str, tables: tuple[Any, Any], count_matches: Callable[[], MatchCounts | None]
) -> Iterator[Finding]:
    """Report rows that a join of `tables` dropped, or duplicated although `validate` does not allow it."""
    left_rows, right_rows, row_count = *map(len, tables), len(call.result)
    side, other, base_rows = ("right", "left", right_rows) if how == "right" else ("left", "right", left_rows)
    # Row counts are inconclusive: an inner join can drop as many rows as it adds, and an outer join grows.
    needs_keys = how == "inner" or (how == "outer" and row_count > left_rows)
    is_small = right_rows <= _MAX_RIGHT_ROWS and left_rows <= _MAX_LEFT_ROWS
    matches = count_matches() if needs_keys and is_small and call.allows_full_check(left_rows) else None
    if matches:
        multiplied, lost = matches.multiple > 0, matches.unmatched if how == "inner" else 0
    else:
        multiplied = row_count > (left_rows + right_rows if how == "outer" else base_rows)
        lost = max(0, left_rows - row_count) if how == "inner" else 0
    expects_many = call.kwargs.get("validate") in (_MANY_ON_LEFT if how == "right" else _MANY_ON_RIGHT)
    problems = []
    if multiplied and not expects_many:
        problems.append(f"multiplied rows, because keys repeat in the {other} table")
    if lost:
        problems.append(f"lost {pluralize(lost, 'row')} with no match in the right table")
    if problems:
        sizes = f"{pluralize(base_rows, f'{side} row')} became {row_count:,}"
        yield Finding(f"the {verb} {', and '.join(problems)} ({sizes})")


def check_null_count(null_count: int, row_count: int, column: Any) -> Iterator[Finding]:
    if null_count > 0:
        total = pluralize(row_count, "value")
        yield Finding(f"the conversion turned {null_count:,} of {total} into missing values", column)


def check_empty_result(rows_before: int, rows_after: int) -> Iterator[Finding]:
    if rows_before and not rows_after:
        yield Finding(f"the filter left none of {pluralize(rows_before, 'row')}")
