"""Compares the cells of two versions of a column."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from ..fingerprint import try_fingerprint
from .conversions import align_vectors
from .vectors import PRESENT, UNCONVERTED, Rows, Vector, load_vector

ALL_ROWS = slice(None)
_MAX_CONFIRMED_CELLS = 10_000
_WINDOW_SIZE = 1 << 20
_logger = logging.getLogger(__name__)


class VectorPair:
    def __init__(self, before: Vector, after: Vector) -> None:
        self.before, self.after = align_vectors(before, after)
        self.kind = self.before.kind

    def find_changes(self, old_rows: Rows = ALL_ROWS, new_rows: Rows = ALL_ROWS) -> Any:
        """Return a mask of the pairs of `old_rows` and `new_rows` whose values differ."""
        old, new = self.before.take_rows(old_rows), self.after.take_rows(new_rows)
        compare = _compare_objects if self.kind == "object" else _compare_values
        return (old.states != new.states) | (compare(old.data, new.data) & (old.states == PRESENT))

    def encode_values(self, old_rows: Rows, new_rows: Rows) -> tuple[Any, int]:
        """Return a code for each of `old_rows`, then of `new_rows`, and an upper bound of the codes."""
        old, new = self.before.take_rows(old_rows), self.after.take_rows(new_rows)
        if isinstance(old.data, np.ndarray):
            data = np.concatenate([old.data, new.data])
        else:
            data = pd.concat([pd.Series(old.data), pd.Series(new.data)], ignore_index=True).array
        codes, bound = factorize_values(data)
        if (states := np.concatenate([old.states, new.states])).any():
            return np.where(
                states == PRESENT, codes, states.astype(np.int64) + bound
            ), bound + UNCONVERTED + 1
        return codes, bound


def factorize_values(data: Any) -> tuple[Any, int]:
    """Return equal integer codes for the equal values in `data`, and an upper bound of the codes."""
    if data.dtype.kind in "bi" and len(data):
        minimum = int(data.min())
        if (bound := int(data.max()) - minimum + 1) <= 2 * len(data):  # This avoids a hash table.
            return data.astype(np.int64) - minimum, bound
    codes, uniques = pd.factorize(data)
    return codes, len(uniques)


def count_array_changes(before: Any, after: Any) -> int:
    """Count the elements that differ between two numpy arrays of one shape."""
    windows = (slice(start, start + _WINDOW_SIZE) for start in range(0, before.size, _WINDOW_SIZE))
    before, after = before.reshape(-1), after.reshape(-1)
    pairs = (VectorPair(load_vector(before[window]), load_vector(after[window])) for window in windows)
    return sum(int(pair.find_changes().sum()) for pair in pairs)


def _compare_values(before: Any, after: Any) -> Any:
    return np.asarray(before != after, bool)


def _compare_objects(before: Any, after: Any) -> Any:
    try:
        is_changed = _compare_values(before, after)
        # Equal containers that hold a NaN compare as unequal.
        suspects = np.flatnonzero(is_changed)[:_MAX_CONFIRMED_CELLS]
    except TypeError, ValueError:
        _logger.debug("Some cells are arrays, so all are compared by fingerprint.")
        is_changed, suspects = np.ones(len(before), bool), np.arange(len(before))
    for row in suspects.tolist():
        fingerprint = try_fingerprint(before[row])
        is_changed[row] = not fingerprint or fingerprint != try_fingerprint(after[row])
    return is_changed
