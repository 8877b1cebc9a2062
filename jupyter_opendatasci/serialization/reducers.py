"""Pickle reducers for arrays and tables whose default reduction copies them or visits each cell.

Each returns NotImplemented if the default reduction is sufficient.
"""

import contextlib
import datetime
import logging
import pickle
from collections.abc import Callable, Container
from typing import Any

import msgspec

from ..values.object_graph import find_base_array
from .blobs import LARGE_BLOB_BYTES

_SCALAR_TYPES = frozenset({str, float, int, bool, bytes, type(None)})
_SAMPLE_SIZE = 4096
_logger = logging.getLogger(__name__)


def reduce_array(array: Any, base_ids: Container[int]) -> Any:
    """Reduce `array`. If the id of its base is in `base_ids`, it is unpickled as a view of that base."""
    import numpy as np

    base = find_base_array(array)
    if base is not None and base is not array and id(base) in base_ids and array.size:
        offset = array.ctypes.data - base.ctypes.data
        return _restore_view, (base, array.shape, array.dtype, offset, array.strides, array.flags.writeable)
    if array.dtype.kind == "O":
        return _reduce_object_array(array)
    if array.dtype.kind in "Mm":
        # numpy pickles datetimes in band. The memoryview keeps the integers from being a view of them.
        return np.ndarray.view, (np.asarray(memoryview(array.view(np.int64))), array.dtype)
    if not array.flags.forc and array.nbytes > LARGE_BLOB_BYTES:
        return array.copy().__reduce_ex__(5)
    return NotImplemented


def reduce_array_subclass(array: Any) -> Any:
    """Add the instance attributes of `array`, which numpy's reduction omits. Return None if it has none."""
    import numpy as np

    cls: Any = type(array)
    attributes = getattr(array, "__dict__", None)
    has_own_reduction = (cls.__reduce__, cls.__reduce_ex__) != (
        np.ndarray.__reduce__,
        np.ndarray.__reduce_ex__,
    )
    if not attributes or has_own_reduction or isinstance(array, np.memmap):
        return None
    create, arguments, state = array.__reduce__()
    return create, arguments, (state, attributes), None, None, _set_array_state


def _set_array_state(array: Any, state: tuple[Any, dict[str, Any]]) -> None:
    array.__setstate__(state[0])
    vars(array).update(state[1])


def _restore_view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    view = type(base)(shape, dtype, base.ravel("K").view("u1"), offset, strides)
    view.flags.writeable = writeable
    return view


def _reduce_object_array(array: Any) -> Any:
    """Serialize scalar cells without the pickler's hooks, which cost more than the pickling itself."""
    cells = array.ravel().tolist()
    types = set(map(type, cells))
    if not types <= _SCALAR_TYPES | {datetime.date}:
        return NotImplemented
    # Pickle's memo saves memory if objects repeat, and is slow if they do not.
    sample = cells[:: len(cells) // _SAMPLE_SIZE + 1]
    if len(cells) > _SAMPLE_SIZE and types <= _SCALAR_TYPES and len(set(map(id, sample))) > 0.8 * len(sample):
        with contextlib.suppress(OverflowError, UnicodeEncodeError):  # Only pickle can represent these.
            return _restore_object_array, (pickle.PickleBuffer(msgspec.msgpack.encode(cells)), array.shape)
    return pickle.loads, (pickle.PickleBuffer(pickle.dumps(array, 5)),)


def _restore_object_array(encoded: Any, shape: tuple[int, ...]) -> Any:
    import numpy as np

    cells = msgspec.msgpack.decode(encoded)
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _reduce_arrow_column(column: Any) -> Any:
    """Avoid the copy that pandas makes, unless `column` is a small slice of a large buffer."""
    chunks = column.__arrow_array__()
    if LARGE_BLOB_BYTES < chunks.get_total_buffer_size() < 1.2 * chunks.nbytes:
        return _restore_arrow_column, (column.dtype, chunks)
    return NotImplemented


def _restore_arrow_column(dtype: Any, chunks: Any) -> Any:
    return dtype.__from_arrow__(chunks)


def _reduce_polars(value: Any) -> Any:
    """Reduce `value` to Arrow, whose buffers are out of band. The pickle of polars copies them twice."""
    import polars as pl

    is_series = isinstance(value, pl.Series)
    frame = value.to_frame() if is_series else value
    if frame.estimated_size() < LARGE_BLOB_BYTES or any(dtype.is_object() for dtype in frame.dtypes):
        return NotImplemented
    try:
        table = frame.to_arrow(compat_level=pl.CompatLevel.newest())
        is_lossless = _restore_polars(table.slice(0, 0), False).schema == frame.schema
    except (ImportError, AttributeError, ValueError, TypeError) as error:  # No pyarrow, or no Arrow type.
        _logger.debug("Using the default pickle of polars: %s", type(error).__name__)
        return NotImplemented
    return (_restore_polars, (table, is_series)) if is_lossless else NotImplemented


def _restore_polars(table: Any, is_series: bool) -> Any:
    import polars as pl

    frame: Any = pl.from_arrow(table, rechunk=False)
    return frame.to_series() if is_series else frame


TABLE_REDUCERS: dict[str, Callable[[Any], Any]] = {
    "pandas.ArrowStringArray": _reduce_arrow_column,
    "pandas.ArrowExtensionArray": _reduce_arrow_column,
    "polars.DataFrame": _reduce_polars,
    "polars.Series": _reduce_polars,
}
