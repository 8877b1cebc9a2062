"""Encodes pandas frames, series and indexes."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from ...values.pandas_internals import Block, get_blocks, get_values
from .arrays import read_vector, write_stacked
from .extension_arrays import read_column, validate_storage
from .payload import Node, Reader, ReadFunction, WriteFunction, Writer, require

_FREQUENCY_INDEXES = (pd.DatetimeIndex, pd.TimedeltaIndex)
_FLAT_INDEXES = (pd.Index, pd.CategoricalIndex, pd.IntervalIndex, pd.PeriodIndex, *_FREQUENCY_INDEXES)


def _write_metadata(writer: Writer, table: Any) -> list[Node]:
    return [writer.write(table.attrs), table.flags.allows_duplicate_labels]


def _restore_metadata(reader: Reader, table: Any, attrs: Node, allows_duplicates: bool) -> Any:
    table.attrs = reader.read(attrs, dict)
    table.flags.allows_duplicate_labels = reader.read(allows_duplicates, bool)
    return table


def _write_frame(writer: Writer, frame: pd.DataFrame) -> list[Node]:
    # Columns of one numpy dtype are consolidated into one block, even if the frame is fragmented.
    groups: dict[Any, list[Block]] = {}
    nodes = []
    for positions, values in get_blocks(frame):
        if isinstance(values, np.ndarray):
            groups.setdefault((values.dtype.char, values.dtype.str), []).append((positions, values))
        else:
            nodes.append([positions.tolist(), writer.write(values)])
    for group in groups.values():
        group.sort(key=lambda block: block[0][:1].tolist())
        indices = [position for positions, _ in group for position in positions.tolist()]
        nodes.append([indices, write_stacked(writer, [values for _, values in group])])
    axes = [writer.write_shared(frame.index), writer.write_shared(frame.columns)]
    return ["dataframes.frame", nodes, *axes, *_write_metadata(writer, frame)]


def _read_frame(reader: Reader, nodes: Node, rows: Node, labels: Node, *metadata: Any) -> Any:
    blocks = [(indices, validate_storage(reader.read(values))) for indices, values in nodes]
    index, columns = _read_axis(reader, rows), _read_axis(reader, labels)
    ordered = sorted(position for indices, _ in blocks for position in indices)
    require(len(ordered) == len(columns) and set(map(type, ordered)) <= {int}, "columns")
    require(ordered == list(range(len(columns))), "columns")
    for indices, values in blocks:
        if isinstance(values, np.ndarray):
            require(values.shape == (len(indices), len(index)), "block")
        else:
            require(len(indices) == 1 and values.shape == (len(index),), "block")
    blocks = [(values, np.array(indices, np.intp)) for indices, values in blocks if indices]
    return _restore_metadata(reader, create_dataframe_from_blocks(blocks, index, columns), *metadata)


def _write_series(writer: Writer, series: Any) -> list[Node]:
    nodes = [writer.write(get_values(series)), writer.write_shared(series.index), writer.write(series.name)]
    return ["dataframes.series", *nodes, *_write_metadata(writer, series)]


def _read_series(reader: Reader, values: Node, rows: Node, name: Node, *metadata: Any) -> Any:
    column, index = read_column(reader, values), _read_axis(reader, rows)
    require(len(column) == len(index), "series")
    series = pd.Series(column, index=index, dtype=column.dtype, name=reader.read(name), copy=False)
    return _restore_metadata(reader, series, *metadata)


def _read_axis(reader: Reader, node: Node) -> Any:
    index = reader.read_shared(node)
    require(isinstance(index, pd.Index), "index")
    return index


def _write_index(writer: Writer, index: Any) -> list[Node]:
    freq = index.freq if type(index) in _FREQUENCY_INDEXES else None
    if freq is not None:
        writer.verify_later(index)  # pandas can keep a stale frequency, which its constructor rejects.
    return ["dataframes.index", writer.write(get_values(index)), writer.write(index.name), writer.write(freq)]


def _read_index(reader: Reader, values: Node, name: Node, freq: Node) -> Any:
    column = read_column(reader, values)
    index = pd.Index(column, dtype=column.dtype, name=reader.read(name), copy=False, tupleize_cols=False)
    if freq is None:
        return index
    require(type(index) in _FREQUENCY_INDEXES, "frequency")
    cls: Any = type(index)
    return cls(index, freq=reader.read(freq, pd.offsets.BaseOffset))


def _write_range(writer: Writer, index: Any) -> list[Node]:
    bounds = range(index.start, index.stop, index.step)
    return ["dataframes.range", writer.write(bounds), writer.write(index.name)]


def _read_range(reader: Reader, bounds: Node, name: Node) -> Any:
    index = pd.RangeIndex.from_range(reader.read(bounds, range), name=reader.read(name))
    len(index)  # Raises if the length overflows ssize_t.
    return index


def _write_multi_index(writer: Writer, index: Any) -> list[Node]:
    levels = [writer.write(level) for level in index.levels]
    codes = [writer.write(np.asarray(level)) for level in index.codes]
    return ["dataframes.levels", levels, codes, writer.write_items(list(index.names))]


def _read_multi_index(reader: Reader, level_nodes: Node, code_nodes: Node, names: Node) -> Any:
    levels = [reader.read(node, pd.Index) for node in level_nodes]
    codes = [read_vector(reader, node, "i") for node in code_nodes]
    # `verify_integrity` would rewrite the codes of a NaN level, which groupby(dropna=False) creates.
    for level, level_codes in zip(levels, codes, strict=True):
        require(len(level_codes) == len(codes[0]) and level.is_unique, "level")
        require(isinstance(level, _FLAT_INDEXES) or len(level) <= max(1 << 26, reader.size), "level")
        require(not len(level_codes) or -1 <= level_codes.min() <= level_codes.max() < len(level), "codes")
    return pd.MultiIndex(levels, codes, names=reader.read_items(names), verify_integrity=False)


_WRITERS: dict[type, WriteFunction] = {
    pd.DataFrame: _write_frame,
    pd.Series: _write_series,
    pd.RangeIndex: _write_range,
    pd.MultiIndex: _write_multi_index,
    **dict.fromkeys(_FLAT_INDEXES, _write_index),
}
get_writer = _WRITERS.get

READERS: dict[str, ReadFunction] = {
    "frame": _read_frame,
    "series": _read_series,
    "index": _read_index,
    "range": _read_range,
    "levels": _read_multi_index,
}
