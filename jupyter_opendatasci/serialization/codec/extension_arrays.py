"""Encodes pandas extension arrays and their dtypes."""

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from ...values.pandas_internals import MASKED_ARRAY_TYPES, get_data_and_mask, get_values
from .arrays import read_vector
from .payload import Node, NotEncodableError, Reader, ReadFunction, WriteFunction, Writer, require

_arrays: Any = pd.arrays
_TIME_UNITS = [(unit, 1) for unit in ("s", "ms", "us", "ns")]


def validate_storage(values: Any) -> Any:
    """Return `values` if pandas supports it as the storage of a column, else raise ValueError."""
    if type(values) is np.ndarray:
        dtype = values.dtype
        require(dtype.kind in "biufcmMOS", "column")
        if dtype.kind in "mM":
            require(dtype.isnative and np.datetime_data(dtype) in _TIME_UNITS, "time unit")
    else:
        require(isinstance(values, ExtensionArray), "column")
    return values


def read_column(reader: Reader, node: Node) -> Any:
    values = validate_storage(reader.read(node))
    require(values.ndim == 1, "column")
    return values


def _write_masked(writer: Writer, array: Any) -> list[Node]:
    return ["ext.masked", MASKED_ARRAY_TYPES.index(type(array)), *map(writer.write, get_data_and_mask(array))]


def _read_masked(reader: Reader, type_index: int, data: Node, mask: Node) -> Any:
    return MASKED_ARRAY_TYPES[type_index](read_vector(reader, data, "biuf"), read_vector(reader, mask, "b"))


def _write_category_dtype(writer: Writer, dtype: Any) -> list[Node]:
    return ["ext.category_dtype", writer.write_shared(dtype.categories), bool(dtype.ordered)]


def _read_category_dtype(reader: Reader, node: Node, ordered: bool) -> Any:
    categories = reader.read_shared(node)
    if categories is not None:
        require(isinstance(categories, pd.Index), "categories")
        require(len(categories) <= max(1 << 26, reader.size), "categories")
    return pd.CategoricalDtype(categories, ordered)


def _read_categorical(reader: Reader, code_node: Node, node: Node) -> Any:
    dtype = reader.read_shared(node)
    require(isinstance(dtype, pd.CategoricalDtype), "dtype")
    codes = read_vector(reader, code_node, "i")
    require(not len(codes) or -1 <= codes.min() <= codes.max() < len(dtype.categories), "codes")
    return pd.Categorical.from_codes(codes, dtype=dtype)


def _write_times(writer: Writer, array: Any) -> list[Node]:
    kind = "m" if isinstance(array, _arrays.TimedeltaArray) else "M"
    ticks = writer.write(array.asi8.view(f"{kind}8[{array.unit}]"))
    return ["ext.times", ticks, writer.write_shared(getattr(array, "tz", None))]


def _read_times(reader: Reader, ticks: Node, node: Node) -> Any:
    values, zone = validate_storage(read_vector(reader, ticks, "mM")), reader.read_shared(node)
    array: Any = pd.array(values, dtype=values.dtype, copy=False)
    if zone is None:
        return array
    require(isinstance(zone, dt.tzinfo), "time zone")  # A string could name a file.
    return array.tz_localize(dt.UTC).tz_convert(zone)


def _read_periods(reader: Reader, ordinals: Node, freq: Node) -> Any:
    dtype = pd.PeriodDtype(reader.read(freq, pd.offsets.BaseOffset))
    return _arrays.PeriodArray(read_vector(reader, ordinals, "i"), dtype=dtype)


def _write_intervals(writer: Writer, array: Any) -> list[Node]:
    bounds = [writer.write(get_values(bound)) for bound in (array.left, array.right)]
    return ["ext.intervals", *bounds, array.closed]


def _read_intervals(reader: Reader, left: Node, right: Node, closed: str) -> Any:
    bounds = read_column(reader, left), read_column(reader, right)
    return _arrays.IntervalArray.from_arrays(*bounds, closed=reader.read(closed, str))


def _write_sparse(writer: Writer, array: Any) -> list[Node]:
    writer.verify_later(array[:1])
    fields = (array.sp_values, array.sp_index.to_int_index().indices, array.fill_value)
    return ["ext.sparse", *map(writer.write, fields), len(array), array.kind == "block"]


def _read_sparse(reader: Reader, data: Node, index: Node, fill: Node, length: int, is_block: bool) -> Any:
    values, indices = read_vector(reader, data, "biufcmMO"), read_vector(reader, index, "i")
    require(len(values) == len(indices) and indices.dtype == np.int32, "sparse indices")
    require(0 <= reader.read(length, int) < 2**31, "sparse length")
    require(not len(indices) or (indices[0] >= 0 and indices[-1] < length), "sparse indices")
    require((indices[1:] > indices[:-1]).all(), "sparse indices")
    kind = "block" if is_block else "integer"
    return _arrays.SparseArray.from_indices(values, indices, length, reader.read(fill), kind, values.dtype)


def _build_string_dtype(storage: str, uses_na: bool) -> Any:
    cls: Any = pd.StringDtype
    return cls(storage, na_value=pd.NA if uses_na else np.nan)


def _write_strings(writer: Writer, array: Any) -> list[Node]:
    return ["ext.strings", writer.write(np.asarray(array)), array.dtype.na_value is pd.NA]


def _read_strings(reader: Reader, cells: Node, uses_na: bool) -> Any:
    strings = read_vector(reader, cells, "O")
    require(set(map(type, strings)) <= {str, np.str_, float, type(None), type(pd.NA)}, "text")
    return pd.array(strings, dtype=_build_string_dtype("python", uses_na), copy=False)


def _write_arrow_strings(writer: Writer, array: Any) -> list[Node]:
    return ["ext.arrow_strings", writer.write(array.__arrow_array__()), array.dtype.na_value is pd.NA]


def _read_chunks(reader: Reader, node: Node) -> Any:
    import pyarrow as pa

    return reader.read(node, pa.ChunkedArray)


def _read_arrow_strings(reader: Reader, node: Node, uses_na: bool) -> Any:
    chunks = _read_chunks(reader, node)
    require(str(chunks.type) in ("string", "large_string"), "text")
    return _arrays.ArrowStringArray(chunks, dtype=_build_string_dtype("pyarrow", uses_na))


def _write_dtype(writer: Writer, dtype: Any) -> list[Node]:
    """Write `dtype` as an empty array of that dtype."""
    writer.verify_later(dtype, key=repr(dtype))
    return ["ext.dtype", writer.write(pd.array([], dtype=dtype))]


def _require_1d(write: WriteFunction) -> WriteFunction:
    def write_1d_array(writer: Writer, array: Any) -> list[Node]:
        if array.ndim != 1:
            raise NotEncodableError("a pandas array has more than one dimension")
        return write(writer, array)

    return write_1d_array


_WRITERS: dict[type, WriteFunction] = {
    **dict.fromkeys(MASKED_ARRAY_TYPES, _write_masked),
    pd.Categorical: lambda w, array: ["ext.categorical", w.write(array.codes), w.write_shared(array.dtype)],
    _arrays.DatetimeArray: _write_times,
    _arrays.TimedeltaArray: _write_times,
    _arrays.PeriodArray: lambda w, array: ["ext.periods", w.write(array.asi8), w.write(array.freq)],
    _arrays.IntervalArray: _write_intervals,
    _arrays.SparseArray: _write_sparse,
    _arrays.StringArray: _write_strings,
    _arrays.ArrowStringArray: _write_arrow_strings,
    _arrays.ArrowExtensionArray: lambda w, array: ["ext.arrow", w.write(array.__arrow_array__())],
    _arrays.NumpyExtensionArray: lambda w, array: ["ext.wrapped", w.write(np.asarray(array))],
}


def get_writer(cls: type) -> WriteFunction | None:
    if issubclass(cls, ExtensionDtype):
        return _write_category_dtype if cls is pd.CategoricalDtype else _write_dtype
    return _require_1d(_WRITERS[cls]) if cls in _WRITERS else None


READERS: dict[str, ReadFunction] = {
    "masked": _read_masked,
    "categorical": _read_categorical,
    "category_dtype": _read_category_dtype,
    "times": _read_times,
    "periods": _read_periods,
    "intervals": _read_intervals,
    "sparse": _read_sparse,
    "strings": _read_strings,
    "arrow_strings": _read_arrow_strings,
    "arrow": lambda r, chunks: _arrays.ArrowExtensionArray(_read_chunks(r, chunks)),
    "wrapped": lambda r, values: _arrays.NumpyExtensionArray(read_vector(r, values, "biufcOSU")),
    "dtype": lambda r, array: r.read(array, ExtensionArray).dtype,
}
