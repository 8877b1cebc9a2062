"""Decides which row of the new table is which row of the old one.

The match is a heuristic, but it cannot hide a change: all cells of matched rows are compared exactly, and
all other rows are reported as removed or added.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...diffs import MatchMethod
from .comparison import ALL_ROWS, VectorPair, factorize_values
from .vectors import Rows

_SAMPLE_SIZE = 1_000
_MAX_GROUPING_COLUMNS = 16
_MIN_RETAINED_SHARE = 0.5
"""A column that leaves a smaller share of the rows matchable has been rewritten, and cannot match rows."""
_UNMATCHED_ROW_COST = 0.4
"""The cost of a removed or added row. A matched row costs the share of its cells that changed."""
_ACCEPTABLE_COST = 0.3


@dataclass(eq=False)
class RowMatch:
    method: MatchMethod
    sources: Any
    """For each new row, the position of its old row, or -1."""
    key: VectorPair | None = None
    """The first column that the match used."""

    @functools.cached_property
    def new_rows(self) -> Any:
        return np.flatnonzero(self.sources >= 0)

    @functools.cached_property
    def old_rows(self) -> Any:
        return self.sources[self.new_rows]

    @functools.cached_property
    def is_reordered(self) -> bool:
        return bool((self.old_rows[1:] < self.old_rows[:-1]).any())

    @functools.cached_property
    def selectors(self) -> tuple[Rows, Rows]:
        """`old_rows` and `new_rows`, as slices where that avoids a copy."""
        count = len(self.new_rows)
        is_prefix = [count and rows[-1] == count - 1 for rows in (self.old_rows, self.new_rows)]
        old = slice(count) if is_prefix[0] and not self.is_reordered else self.old_rows
        return old, slice(count) if is_prefix[1] else self.new_rows


def sample_rows(row_count: int) -> Any:
    """Return up to `_SAMPLE_SIZE` ascending positions. They are random, since data can be periodic."""
    if row_count <= _SAMPLE_SIZE:
        return np.arange(row_count)
    return np.unique(np.random.default_rng(0).integers(row_count, size=_SAMPLE_SIZE))


class RowMatcher:
    def __init__(self, columns: Sequence[VectorPair], old_count: int, new_count: int) -> None:
        self._columns, self._old_count, self._new_count = columns, old_count, new_count
        self._max_matches = min(old_count, new_count)

    def match_rows(self, index: Sequence[VectorPair], *, is_index_stable: bool) -> RowMatch:
        """Return the match that explains the new table with the fewest changes.

        `index` has the index levels, if the labels may identify rows. With `is_index_stable`, they do.
        """
        unmatched = RowMatch("none", np.full(self._new_count, -1))
        if not self._max_matches:
            return unmatched
        positions = np.arange(self._new_count)
        candidates = [RowMatch("position", np.where(positions < self._old_count, positions, -1))]
        if index:
            sources = self._pair_rows(index, ALL_ROWS, ALL_ROWS, 0)[0]
            candidates.insert(0, RowMatch("index", sources))
            if is_index_stable and len(candidates[0].new_rows) == self._max_matches:
                return candidates[0]
        costs = {} if self._old_count == self._new_count else {unmatched: self._estimate_cost(unmatched)}
        for match in self._iter_candidates(candidates, costs):
            if self._is_conclusive(match):
                return match
            costs[match] = self._estimate_cost(match)
        return min(costs, key=costs.__getitem__)

    def _iter_candidates(self, first: list[RowMatch], costs: dict[RowMatch, float]) -> Iterator[RowMatch]:
        yield from first
        columns = list(self._distinct_shares)[:_MAX_GROUPING_COLUMNS]
        yield (match := self._match_content(columns, _MIN_RETAINED_SHARE))
        # The best column may be a regenerated row number, or most rows may have been replaced.
        others = [column for column in columns if column is not match.key]
        for subset, share in ((others, _MIN_RETAINED_SHARE), (columns, 0)):
            if min(costs.values()) > _ACCEPTABLE_COST * self._max_matches + self._get_minimum_cost():
                yield self._match_content(subset, share)

    def _get_minimum_cost(self) -> float:
        return _UNMATCHED_ROW_COST * abs(self._old_count - self._new_count)

    @functools.cached_property
    def _distinct_shares(self) -> dict[VectorPair, float]:
        """The estimated share of distinct values in each hashable column, best key first."""
        old, new, shares = sample_rows(self._old_count), sample_rows(self._new_count), {}
        for column in (column for column in self._columns if column.kind != "object"):
            parts = np.split(column.encode_values(old, new)[0], [len(old)])
            shares[column] = min(len(np.unique(codes)) / len(codes) for codes in parts)

        def get_rank(column: VectorPair) -> tuple[float, bool, bool]:
            code = column.before.data.dtype.kind
            return -round(shares[column], 2), code not in "iu", code == "f"

        return {column: shares[column] for column in sorted(shares, key=get_rank)}

    def _sample_changes(self, match: RowMatch) -> dict[VectorPair, float]:
        """Return the estimated share of matched rows that changed, for each column."""
        if not len(rows := sample_rows(len(match.new_rows))):
            return {}
        old, new = match.old_rows[rows], match.new_rows[rows]
        return {column: float(column.find_changes(old, new).mean()) for column in self._columns}

    def _is_conclusive(self, match: RowMatch) -> bool:
        if len(match.new_rows) < self._max_matches:
            return False
        unchanged = [column for column, share in self._sample_changes(match).items() if not share]
        if len(unchanged) == len(self._columns):
            return True
        is_majority = 2 * len(unchanged) > len(self._columns)
        return is_majority and any(self._distinct_shares.get(column) == 1 for column in unchanged)

    def _estimate_cost(self, match: RowMatch) -> float:
        matched_count, column_count = len(match.new_rows), max(1, len(self._columns))
        unmatched_count = self._old_count + self._new_count - 2 * matched_count
        # With equal row counts, an edit in place is far more likely than as many removals as additions.
        row_cost = 1.0 if self._old_count == self._new_count else _UNMATCHED_ROW_COST
        if unmatched_count and self._old_count == self._new_count and column_count == 1:
            return np.inf  # `series + 1` changes every value. It does not remove one row and add another.
        changed_columns = sum(self._sample_changes(match).values()) + 0.5 * match.is_reordered
        return matched_count * changed_columns / column_count + row_cost * unmatched_count

    def _match_content(self, columns: Sequence[VectorPair], min_share: float) -> RowMatch:
        if not columns:
            return RowMatch("none", np.full(self._new_count, -1))
        sources, used, is_unique = self._pair_rows(columns, ALL_ROWS, ALL_ROWS, min_share)
        is_key = is_unique and len(used) == 1 and used[0].before.data.dtype.kind != "f"
        is_key &= not self._match_edited_rows(columns, sources)
        method: MatchMethod = "key" if is_key else "content" if used else "none"
        return RowMatch(method, sources, used[0] if used else None)

    def _match_edited_rows(self, columns: Sequence[VectorPair], sources: Any) -> bool:
        """Add to `sources` the unmatched rows that agree in most columns. Return whether there are any."""
        is_unmatched = np.ones(self._old_count, bool)
        is_unmatched[sources[sources >= 0]] = False
        old, new = np.flatnonzero(is_unmatched), np.flatnonzero(sources < 0)
        if not (len(old) and len(new)):
            return False
        match = RowMatch("content", self._pair_rows(columns, old, new, _MIN_RETAINED_SHARE)[0])
        old, new = old[match.old_rows], new[match.new_rows]
        change_counts = np.sum([column.find_changes(old, new) for column in self._columns], axis=0)
        is_similar = 2 * change_counts < len(self._columns)
        sources[new[is_similar]] = old[is_similar]
        return bool(is_similar.any())

    def _pair_rows(
        self, columns: Sequence[VectorPair], old_rows: Rows, new_rows: Rows, min_share: float
    ) -> tuple[Any, list[VectorPair], bool]:
        """Group rows by `columns` until each is unique, and pair the rows of each group in order.

        Returns the source of each of `new_rows`, the columns that were used, and whether rows are unique.
        """
        old_count = self._old_count if old_rows is ALL_ROWS else len(old_rows)
        new_count = self._new_count if new_rows is ALL_ROWS else len(new_rows)
        groups, bound = np.zeros(old_count + new_count, np.int64), 1
        match_count, used, is_unique = min(old_count, new_count), list[VectorPair](), False
        for column in columns:
            refined, refined_bound = column.encode_values(old_rows, new_rows)
            if used:
                refined, refined_bound = groups * refined_bound + refined, bound * refined_bound
                if refined_bound > 2 * len(groups):
                    refined, refined_bound = factorize_values(refined)
            counts = [np.bincount(part, minlength=refined_bound) for part in np.split(refined, [old_count])]
            refined_count = int(np.minimum(*counts).sum())
            if refined_count > min_share * match_count or not min_share:
                groups, bound, match_count = refined, refined_bound, refined_count
                used.append(column)
                if is_unique := max(counts[0].max(), counts[1].max()) == 1:
                    break
        if not used:
            return np.full(new_count, -1), used, False
        pair_groups = _pair_unique if is_unique else _pair_duplicates
        return pair_groups(groups[:old_count], groups[old_count:], bound), used, bool(is_unique)


def _pair_unique(old: Any, new: Any, bound: int) -> Any:
    positions = np.full(bound, -1)
    positions[old] = np.arange(len(old))
    return positions[new]


def _pair_duplicates(old: Any, new: Any, bound: int) -> Any:
    """Pair the Nth row of each group in `new` with the Nth in `old`, unless `new` is a subsequence."""
    if len(new) < len(old) and (subsequence := _find_subsequence(old, new)) is not None:
        return subsequence
    old_counts, new_counts = np.bincount(old, minlength=bound), np.bincount(new, minlength=bound)
    # Sorting combined integers is several times faster than a stable argsort.
    old_order = np.sort(old * len(old) + np.arange(len(old))) % len(old)
    groups, new_order = np.divmod(np.sort(new * len(new) + np.arange(len(new))), len(new))
    occurrences = np.arange(len(new)) - (np.cumsum(new_counts) - new_counts)[groups]
    has_source = occurrences < old_counts[groups]
    offsets = (np.cumsum(old_counts) - old_counts)[groups] + occurrences
    sources = np.full(len(new), -1)
    sources[new_order[has_source]] = old_order[offsets[has_source]]
    return sources


def _find_subsequence(old: Any, new: Any) -> Any:
    """Return ascending positions at which `old` has the values of `new`, or None if there are none."""
    find_index, position = old.tolist().index, -1
    try:
        return np.array([position := find_index(code, position + 1) for code in new.tolist()])
    except ValueError:
        return None
