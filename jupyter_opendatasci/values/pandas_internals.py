"""All access to pandas' private attributes, with slower public fallbacks in case one is missing."""

import logging
from typing import Any

import numpy as np
import pandas as pd

MASKED_ARRAY_TYPES = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)

# Column positions, with a 2-D numpy array (columns × rows) or one extension array.
type Block = tuple[Any, Any]
_logger = logging.getLogger(__name__)


def get_blocks(frame: pd.DataFrame) -> list[Block]:
    """Return the storage blocks of `frame` without copying. The caller must not modify them."""
    internal_blocks = getattr(getattr(frame, "_mgr", None), "blocks", None)
    if internal_blocks is None:
        _logger.debug("DataFrame._mgr.blocks is missing, so columns are read one at a time.")
        columns = (get_values(frame.iloc[:, position]) for position in range(frame.shape[1]))
        return [
            (np.array([position]), column[None] if isinstance(column, np.ndarray) else column)
            for position, column in enumerate(columns)
        ]
    blocks = []
    for block in internal_blocks:
        values, positions = block.values, block.mgr_locs.as_array
        if isinstance(values.dtype, np.dtype):
            blocks.append((positions, np.asarray(values).reshape(len(positions), len(frame))))
        elif values.ndim == 2:
            blocks += [(positions[row : row + 1], values[row]) for row in range(len(positions))]
        else:
            blocks.append((positions, values))
    return blocks


def get_values(vector: Any) -> Any:
    """Return the values of a Series or flat Index: an ndarray for numpy dtypes, else an extension array."""
    return np.asarray(vector.array) if isinstance(vector.dtype, np.dtype) else vector.array


def get_columns(frame: pd.DataFrame) -> list[Any]:
    columns: list[Any] = [None] * frame.shape[1]
    for positions, values in get_blocks(frame):
        rows = values if isinstance(values, np.ndarray) else [values]
        for position, row in zip(positions.tolist(), rows, strict=True):
            columns[position] = row
    return columns


def get_data_and_mask(array: Any) -> tuple[Any, Any]:
    """Return the values and the null mask of a nullable `array`, such as one of dtype Int64."""
    if hasattr(array, "_data") and hasattr(array, "_mask"):
        return array._data, array._mask
    _logger.debug("A nullable array has no _data or _mask, so its values are copied.")
    return array.to_numpy(array.dtype.numpy_dtype, na_value=0), array.isna()


def get_subclass_metadata(table: Any) -> dict[str, Any]:
    """Return the attributes that a DataFrame or Series subclass declares in `_metadata`."""
    return {name: getattr(table, name, None) for name in getattr(table, "_metadata", ())}


def to_base_class(table: Any, base: Any) -> Any:
    """Return an instance of `base` that shares the data of `table`, without running subclass properties."""
    instance = object.__new__(base)
    vars(instance).update(object.__getattribute__(table, "__dict__"))
    return instance
