"""Encodes polars frames and series through pyarrow, which validates data that polars would trust."""

import importlib.util
from typing import Any

import polars as pl

from .payload import Node, NotEncodableError, Reader, ReadFunction, WriteFunction, Writer


def _write_frame(writer: Writer, frame: pl.DataFrame) -> list[Node]:
    if importlib.util.find_spec("pyarrow") is None:
        raise NotEncodableError("encoding polars data requires pyarrow")
    if "Object" in {str(dtype) for dtype in frame.dtypes}:
        raise NotEncodableError("a polars column has the Object dtype")
    from .arrow import write_stream

    writer.verify_later(frame.clear())
    try:
        # The default string layout copies, but a slice of string views would include its parent's buffers.
        return ["polars.frame", write_stream(writer, frame.to_arrow())]
    except pl.exceptions.PanicException as error:
        raise NotEncodableError("a polars column cannot be converted to Arrow") from error


def _read_frame(reader: Reader, node: Node) -> Any:
    from .arrow import read_stream

    table = read_stream(reader, node)
    try:
        frame: Any = pl.from_arrow(table, rechunk=False)
        # polars renames an unnamed column to "column_0".
        frame.columns = table.column_names
    except pl.exceptions.PanicException as error:  # It derives from BaseException.
        raise ValueError("invalid polars frame") from error
    return frame


_WRITERS: dict[type, WriteFunction] = {
    pl.DataFrame: _write_frame,
    pl.Series: lambda w, series: ["polars.series", w.write(series.to_frame())],
}
get_writer = _WRITERS.get

READERS: dict[str, ReadFunction] = {
    "frame": _read_frame,
    "series": lambda r, frame: r.read(frame, pl.DataFrame).to_series(),
}
