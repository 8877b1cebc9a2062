"""Loads a pandas, polars or Arrow column into one representation, in which columns are compared."""

import logging
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..pandas_internals import MASKED_ARRAY_TYPES, get_data_and_mask, get_values
from ..type_info import get_library

PRESENT, MISSING, NAN, UNCONVERTED = range(4)
"""The states of a cell. `NAN` is a NaN where the dtype also has nulls. `UNCONVERTED` equals no value."""
_SCALAR_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "bytes", "time", "empty")
_logger = logging.getLogger(__name__)

type Kind = Literal["number", "datetime", "timedelta", "text", "scalar", "object"]
type Rows = Any
"""A slice, or an array of row positions."""


@dataclass(frozen=True)
class Vector:
    kind: Kind
    """`scalar` holds hashable Python objects, and `object` holds any others."""
    data: Any
    """A numpy array, or for `text` also a pandas `str` array. A cell that is not `PRESENT` is arbitrary."""
    states: Any
    zone: Any = None
    """The time zone of a `datetime` vector, whose `data` is then in UTC."""

    def take_rows(self, rows: Rows) -> Vector:
        return replace(self, data=self.data[rows], states=self.states[rows])

    def get_present(self) -> Any:
        return self.data[self.states == PRESENT] if self.states.any() else self.data

    def to_objects(self) -> Vector:
        data = self.data
        if self.kind in ("datetime", "timedelta"):
            data = pd.Index(data).tz_localize("UTC") if self.zone else pd.Index(data)
        objects = np.where(self.states == PRESENT, np.asarray(data.astype(object)), np.array(None))
        return Vector(self.kind if self.kind in ("text", "object") else "scalar", objects, self.states)


def load_vector(array: Any) -> Vector:
    library = get_library(type(array))
    if library == "polars":
        is_object = str(array.dtype) in ("Object", "Int128", "UInt128") or not find_spec("pyarrow")
        return _load_list(array.to_list()) if is_object else _load_arrow(array.to_arrow())
    if library == "pyarrow":
        return _load_arrow(array)
    dtype = array.dtype
    if isinstance(array, np.ndarray | pd.arrays.SparseArray):
        return _load_numpy(np.asarray(array))
    if isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow":
        return Vector("text", array.astype("str", copy=False), _to_states(array.isna()))
    if isinstance(dtype, pd.ArrowDtype):
        return _load_arrow(array.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return replace(_load_numpy(np.asarray(array.tz_convert(None))), zone=dtype.tz)
    if isinstance(array, MASKED_ARRAY_TYPES):
        data, mask = get_data_and_mask(array)
        return Vector("number", data, _to_states(mask, data))
    if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories):
        vector = load_vector(get_values(dtype.categories)).take_rows(np.maximum(array.codes, 0))
        return replace(vector, states=_to_states(array.codes < 0))
    return _load_numpy(np.asarray(array, object))


def _to_states(is_missing: Any, numbers: Any = None) -> Any:
    states = np.asarray(is_missing).astype(np.int8)
    if numbers is not None and numbers.dtype.kind == "f":
        states[np.isnan(numbers) & (states == PRESENT)] = NAN
    return states


def _load_list(cells: list[Any]) -> Vector:
    return _load_numpy(np.fromiter(cells, object, len(cells)))


def _load_numpy(array: Any) -> Vector:
    code = array.dtype.kind
    if code == "V":
        return _load_list(array.tolist())
    if code in "biufcMm":
        kind: Kind = "datetime" if code == "M" else "timedelta" if code == "m" else "number"
        return Vector(kind, array, _to_states(pd.isna(array)))
    array = array.astype(object, copy=False)
    is_missing = pd.isna(array)
    array = np.where(is_missing, np.array(None), array) if is_missing.any() else array
    inferred = pd.api.types.infer_dtype(array)
    if inferred in ("date", "datetime") and len(set(map(type, array[~is_missing]))) == 1:
        try:
            return load_vector(get_values(pd.to_datetime(array)))
        except ValueError, TypeError:
            _logger.debug("A column of dates has mixed time zones, so it is compared as objects.")
    kind = "text" if inferred == "string" else "scalar" if inferred in _SCALAR_TYPES else "object"
    return Vector(kind, array, _to_states(is_missing))


def _load_arrow(array: Any) -> Vector:
    import pyarrow as pa
    from pyarrow import types

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    dtype, is_missing = array.type, array.is_null().to_numpy(zero_copy_only=False)
    if types.is_dictionary(dtype) and len(array.dictionary):
        vector = _load_arrow(array.dictionary).take_rows(array.indices.fill_null(0).to_numpy())
        return replace(vector, states=np.where(is_missing, np.int8(MISSING), vector.states))
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return Vector("text", pd.array(array.cast(pa.large_string()), "str"), _to_states(is_missing))
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype):
        filled = array.fill_null(pa.scalar(0).cast(dtype)) if array.null_count else array
        data = filled.to_numpy(zero_copy_only=False)
        return Vector("number", data, _to_states(is_missing, data))
    if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_duration(dtype):
        array = array.cast(pa.timestamp("ms")) if types.is_date(dtype) else array
        return replace(_load_numpy(array.to_numpy(zero_copy_only=False)), zone=getattr(dtype, "tz", None))
    return _load_list(array.to_pylist())
