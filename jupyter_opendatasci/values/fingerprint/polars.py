"""Reducers for polars frames and series. They do not require pyarrow."""

from typing import Any

import polars as pl
import xxhash

from .arrays import hash_array
from .protocol import Hasher, Reducer

_WINDOW_SIZE = 1 << 18
# Short columns are hashed as lists: most polars calls plan a query, which is slow over 10,000 columns.
_MAX_LIST_LENGTH = 1024
_LIST_DTYPES = (pl.String, pl.Categorical, pl.Boolean, pl.Float64, pl.Int64)
_INTEGER_DTYPES = (pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8)
_RAW_DTYPES = (pl.Float64, pl.Float32, *_INTEGER_DTYPES)


def hash_column(hasher: Hasher, column: pl.Series) -> bytes:
    if len(column) <= _MAX_LIST_LENGTH and type(column.dtype) in _LIST_DTYPES:
        return hasher.hash_items(column.to_list())
    checksum = xxhash.xxh3_128(b"%d" % len(column))
    for start in range(0, len(column), _WINDOW_SIZE):
        window = column.slice(start, _WINDOW_SIZE)
        if window.null_count():
            checksum.update(hash_array(hasher, window.is_null().to_numpy()))
            window = window.drop_nulls()
        if len(window):
            checksum.update(_hash_non_null(hasher, window))
    return checksum.digest()


def _hash_non_null(hasher: Hasher, column: pl.Series) -> bytes:
    dtype = column.dtype
    if type(dtype) in _RAW_DTYPES:
        return hash_array(hasher, column.to_numpy())
    if dtype == pl.Object:
        return hasher.hash_value(column.to_list())
    if dtype == pl.Struct:
        return b"".join(hash_column(hasher, field) for field in column.struct.unnest().get_columns())
    if dtype == pl.Array:
        return _hash_non_null(hasher, column.arr.to_list())
    if dtype == pl.List:
        lengths = column.list.len()
        return hash_column(hasher, lengths) + hash_column(hasher, column.filter(lengths > 0).explode())
    if dtype == pl.Categorical:
        column = column.cast(pl.String)  # The codes depend on the other categoricals in this process.
    column = column.to_physical()
    return hash_array(hasher, (column if type(column.dtype) in _RAW_DTYPES else column.hash(0)).to_numpy())


def _reduce_dtype(_: Hasher, dtype: Any) -> tuple[Any, ...]:
    # The repr of a long Enum is truncated, so nested dtypes are reduced recursively.
    if isinstance(dtype, pl.Enum):
        return "enum", dtype.categories.to_list()
    if isinstance(dtype, pl.Struct):
        return "struct", [(field.name, field.dtype) for field in dtype.fields]
    if isinstance(dtype, pl.List | pl.Array):
        return "list", getattr(dtype, "size", None), dtype.inner
    return "dtype", repr(dtype)


def _reduce_series(hasher: Hasher, column: pl.Series) -> tuple[Any, ...]:
    return type(column), column.name, column.dtype, hash_column(hasher, column)


REDUCERS: dict[str, Reducer] = {
    "polars.DataFrame": lambda _, frame: (type(frame), frame.height, frame.get_columns()),
    "polars.Series": _reduce_series,
    "polars.DataType": _reduce_dtype,
}
