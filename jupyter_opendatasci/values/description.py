"""Describes the type and the dimensions of a value without running any of the user's code."""

from collections import deque
from typing import Any

from ..formatting import pluralize
from .handles import describe_handle
from .preview import format_dtype, format_type
from .table_adapters import adapt_table
from .type_info import get_library, get_mro_names

_LENGTH_UNITS: dict[Any, str] = {
    **dict.fromkeys((list, tuple, set, frozenset, deque), "item"),
    dict: "key",
    str: "character",
    bytes: "byte",
    bytearray: "byte",
}


def describe_shape(value: Any) -> str:
    """Return a text without values or labels, such as "DataFrame, 10 rows × 2 columns"."""
    cls, names, name = type(value), get_mro_names(value), format_type(value)
    if handle := describe_handle(value):
        return handle
    if table := adapt_table(value):
        rows = f"{name}, {pluralize(table.row_count, 'row')}"
        if table.is_series:
            return f"{rows}, {format_dtype(table.dtypes[0])}"
        return f"{rows} × {pluralize(table.column_count, 'column')}"
    if "numpy.ndarray" in names:
        import numpy as np

        array = np.ndarray.view(value, np.ndarray)
        return f"{name}, shape {array.shape}, {format_dtype(array.dtype)}"
    if get_library(cls) == "scipy" and "scipy._spbase" in names:
        return f"{name}, shape {tuple(map(int, value.shape))}, {value.dtype}"
    if get_library(cls) == "pandas" and {"pandas.Index", "pandas.ExtensionArray"} & set(names):
        return f"{name}, {pluralize(len(value), 'item')}, {format_dtype(value.dtype)}"
    if get_library(cls) == "pyarrow" and {"pyarrow.Array", "pyarrow.ChunkedArray"} & set(names):
        return f"{name}, {pluralize(len(value), 'item')}, {format_dtype(value.type)}"
    for base, unit in _LENGTH_UNITS.items():
        if issubclass(cls, base):
            return f"{name}, {pluralize(base.__len__(value), unit)}"
    return "class" if issubclass(cls, type) else name
