"""Finds the mutable objects that several variables hold and that are not variables themselves."""

import functools
import sys
from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

from .object_graph import find_referents
from .type_info import get_library, get_mro_names

# Only these are listed, because another object may be a cache or a handle that its holder does not pickle.
_SHAREABLE_CLASSES = frozenset(
    {
        *("builtins.dict", "builtins.list", "builtins.set", "collections.deque"),
        *("numpy.ndarray", "numpy.Generator", "numpy.RandomState", "pandas.NDFrame", "polars.DataFrame"),
        *("scipy._spbase", "sklearn.BaseEstimator", "xarray.Variable"),
    }
)
# The references of an object with one holder: that holder, the result of `find_referents`, and the argument.
_UNSHARED_REFERENCE_COUNT = 3


class SharedObjects(list[Any]):
    """The shared objects that a payload contains, which later payloads reference by index."""


def _is_shareable(value: Any) -> bool:
    return get_library(type(value)) == "__main__" or not _SHAREABLE_CLASSES.isdisjoint(get_mro_names(value))


class SharedObjectFinder:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._values = {id(value): value for value in variables.values()}

    def find_shared(self, value: Any, known_ids: Container[int]) -> list[Any]:
        """Return the outermost objects in `value` that are in `known_ids` or that another variable holds."""
        referents = find_referents(value, self._values)
        counts = list(map(sys.getrefcount, referents.values()))
        shared_ids = {
            key
            for key, count in zip(referents, counts, strict=True)
            if count > _UNSHARED_REFERENCE_COUNT and key not in self._values and _is_shareable(referents[key])
            if key in known_ids or self._holder_counts[key] > 1
        }
        outermost = find_referents(value, shared_ids | self._values.keys()) if shared_ids else {}
        return [item for key, item in outermost.items() if key in shared_ids]

    @functools.cached_property
    def _holder_counts(self) -> Counter[int]:
        return Counter(key for value in self._values.values() for key in find_referents(value, self._values))
