"""Reducers for pandas values. Frames are hashed by column, so digests do not depend on the block layout."""

from typing import Any

import numpy as np
import pandas as pd

from ..pandas_internals import get_blocks, get_data_and_mask, get_subclass_metadata, get_values
from . import objects
from .arrays import hash_array, hash_rows
from .protocol import Hasher, Reducer


def hash_columns(hasher: Hasher, frame: pd.DataFrame) -> list[bytes]:
    """Return a digest of the dtype and the values of each column of `frame`."""
    digests = [b""] * frame.shape[1]
    for positions, values in get_blocks(frame):
        if isinstance(values, np.ndarray):
            dtype = hasher.hash_value(values.dtype)
            for position, digest in zip(positions.tolist(), hash_rows(hasher, values), strict=True):
                digests[position] = dtype + digest
        else:
            digests[positions[0]] = hasher.hash_value(values)
    return digests


def _get_metadata(table: Any) -> tuple[Any, ...]:
    extra = None if type(table) in (pd.DataFrame, pd.Series) else get_subclass_metadata(table)
    return type(table), table.index, table.attrs, table.flags.allows_duplicate_labels, extra


def _reduce_frame(hasher: Hasher, frame: pd.DataFrame) -> tuple[Any, ...]:
    return *_get_metadata(frame), frame.columns, b"".join(hash_columns(hasher, frame))


def _reduce_multi_index(_: Hasher, index: Any) -> tuple[Any, ...]:
    return type(index), list(index.names), list(index.levels), list(index.codes)


def _reduce_masked(hasher: Hasher, array: Any) -> tuple[Any, ...]:
    data, mask = get_data_and_mask(array)
    return "masked", array.dtype.name, hash_array(hasher, data, mask), hash_array(hasher, mask)


def _reduce_arrow(hasher: Hasher, array: Any) -> tuple[Any, ...]:
    from .arrow import hash_column

    return array.dtype, hash_column(hasher, array.__arrow_array__())


def _reduce_sparse(_: Hasher, array: Any) -> tuple[Any, ...]:
    return array.dtype, len(array), array.kind, array.sp_values, array.sp_index.to_int_index().indices


REDUCERS: dict[str, Reducer] = {
    "pandas.DataFrame": _reduce_frame,
    "pandas.Series": lambda _, series: (*_get_metadata(series), series.name, get_values(series)),
    "pandas.Index": lambda _, axis: (type(axis), axis.name, getattr(axis, "freq", None), get_values(axis)),
    "pandas.RangeIndex": lambda _, index: ("range", index.name, index.start, index.stop, index.step),
    "pandas.MultiIndex": _reduce_multi_index,
    "pandas.BaseMaskedArray": _reduce_masked,
    "pandas.ArrowExtensionArray": _reduce_arrow,
    "pandas.NumpyExtensionArray": lambda hasher, array: (array.dtype, hash_array(hasher, np.asarray(array))),
    "pandas.DatetimeLikeArrayMixin": lambda hasher, array: (array.dtype, hash_array(hasher, array.asi8)),
    "pandas.Categorical": lambda _, array: (array.dtype, array.codes),
    "pandas.IntervalArray": lambda _, array: (array.closed, get_values(array.left), get_values(array.right)),
    "pandas.SparseArray": _reduce_sparse,
    "pandas.CategoricalDtype": lambda _, dtype: ("category", dtype.categories, bool(dtype.ordered)),
    "pandas.DatetimeTZDtype": lambda _, dtype: ("datetime", dtype.unit, dtype.tz),
    "pandas.PeriodDtype": lambda _, dtype: ("period", dtype.name),
    "pandas.IntervalDtype": lambda _, dtype: ("interval", dtype.subtype, dtype.closed),
    "pandas.StringDtype": lambda _, dtype: ("string", dtype.storage, dtype.na_value is pd.NA),
    "pandas.ArrowDtype": lambda _, dtype: ("arrow", str(dtype.pyarrow_dtype)),
    "pandas.SparseDtype": lambda _, dtype: ("sparse", dtype.subtype, dtype.fill_value),
    "pandas.BaseMaskedDtype": lambda _, dtype: ("masked", dtype.name),
    "pandas.ExtensionDtype": objects.reduce_object,
    "pandas.BaseOffset": lambda _, freq: (type(freq), freq.n, freq.normalize, sorted(freq.kwds.items())),
    "pandas.Timestamp": lambda _, value: ("timestamp", value.unit, value.asm8.tobytes(), value.tzinfo),
    "pandas.NaTType": lambda _, __: ("NaT",),
    "pandas.NAType": lambda _, __: ("NA",),
}
