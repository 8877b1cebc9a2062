"""Estimates the memory that a copy of a value requires, by sampling."""

import sys
import types
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

from .handles import describe_handle
from .type_info import get_mro_names

_SAMPLE_SIZE = 100
_MAX_ITEMS = 10_000
_MAX_VISITS = 20_000
_MAX_DEPTH = 12
_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, bytearray})
_CODE_TYPES = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


def estimate_size(value: Any) -> int:
    """Estimate the size of `value` in bytes, in a time that is independent of its row count."""
    return int(_SizeEstimator().measure_value(value, 0))


class _SizeEstimator:
    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}

    def measure_value(self, value: Any, depth: int) -> float:
        cls = type(value)
        if cls in _SCALAR_TYPES:
            return sys.getsizeof(value)
        is_excluded = issubclass(cls, _CODE_TYPES) or describe_handle(value)
        if id(value) in self._seen or depth > _MAX_DEPTH or is_excluded:
            return 0
        self._seen[id(value)] = value
        names = get_mro_names(value)
        if "numpy.ndarray" in names:
            return self._measure_array(value, depth)
        if names[0].startswith("pandas.") or "pandas.NDFrame" in names:
            size = self._measure_pandas(value, names, depth)
            if size is not None:
                return size
        if "polars.DataFrame" in names or "polars.Series" in names:
            # polars excludes the 16-byte view of each string from its estimate.
            dtypes = value.dtypes if "polars.DataFrame" in names else [value.dtype]
            return float(value.estimated_size() + 16 * len(value) * list(map(str, dtypes)).count("String"))
        if names[0].startswith("pyarrow.") and hasattr(value, "nbytes"):
            return float(value.nbytes)
        return self._measure_container(value, depth)

    def _measure_container(self, value: Any, depth: int) -> float:
        cls = type(value)
        if issubclass(cls, dict):
            views = (dict.keys(value), dict.values(value))
            sizes = (self._measure_items(list(islice(view, _MAX_ITEMS)), len(view), depth) for view in views)
            return dict.__sizeof__(value) + sum(sizes)
        base: Any
        for base in (list, tuple, set, frozenset, deque):
            if issubclass(cls, base):
                items = value if cls in (list, tuple) else list(islice(base.__iter__(value), _MAX_ITEMS))
                return float(base.__sizeof__(value) + self._measure_items(items, base.__len__(value), depth))
        if "sklearn.Tree" in get_mro_names(value):  # Its native arrays are most of a forest's size.
            return float(64 * value.node_count + value.value.nbytes)
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return object.__sizeof__(value)
        return object.__sizeof__(value) + self.measure_value(attributes, depth)

    def _measure_items(self, items: Sequence[Any], item_count: int, depth: int) -> float:
        if not len(items):
            return 0
        # One large frame among a few hundred small values must not be missed.
        sample_size = 1 if len(self._seen) > _MAX_VISITS else 10 * _SAMPLE_SIZE if depth < 2 else _SAMPLE_SIZE
        sample = items[:: -(-len(items) // sample_size)]
        # An object that occurs twice in a sample, such as a repeated label, is assumed to be shared.
        distinct = {id(item): item for item in sample}
        sample_bytes = sum(self.measure_value(item, depth + 1) for item in distinct.values())
        return sample_bytes * item_count / len(sample)

    def _measure_array(self, array: Any, depth: int) -> float:
        import numpy as np

        array = np.asarray(array)
        if array.dtype.kind != "O" or not array.size:
            return float(array.nbytes)
        sample = array.flat[:: max(1, array.size // _SAMPLE_SIZE) | 1].tolist()
        return float(array.nbytes + self._measure_items(sample, array.size, depth))

    def _measure_pandas(self, value: Any, names: tuple[str, ...], depth: int) -> float | None:
        import numpy as np

        from .pandas_internals import get_blocks, get_values

        if "pandas.DataFrame" in names:
            children = [value.index, value.columns, *(values for _, values in get_blocks(value))]
        elif "pandas.Series" in names:
            children = [value.index, get_values(value)]
        elif "pandas.MultiIndex" in names:
            children = [*value.levels, *value.codes]
        elif "pandas.RangeIndex" in names:
            return 128
        elif "pandas.Index" in names:
            children = [get_values(value)]
        elif "pandas.Categorical" in names:
            children = [value.codes, value.categories]
        elif "pandas.StringArray" in names:
            children = [np.asarray(value)]
        elif "pandas.ExtensionArray" in names:
            return float(value.nbytes)
        else:
            return None
        return sum(self.measure_value(child, depth) for child in children)
