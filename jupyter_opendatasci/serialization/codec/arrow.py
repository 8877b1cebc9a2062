"""Encodes pyarrow tables and arrays as Arrow IPC streams, which are validated before pyarrow reads them."""

import re
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from .payload import Node, NotEncodableError, Reader, ReadFunction, WriteFunction, Writer, require
from .timezones import is_zone_name

# A null column takes no bytes in the stream, but allocates memory when it is used.
_MAX_BUFFERLESS_CELLS = 1 << 28
_UTC_OFFSET = re.compile(r"[+-]\d\d:?\d\d")
# A field with this key would invoke a registered extension deserializer, which may unpickle.
_EXTENSION_KEY = b"ARROW:extension:name"


class _BufferSink(list[Any]):
    """A file-like object that collects the buffers written to it without copying them."""

    closed = False
    write = list.append


def _is_supported_type(dtype: Any) -> bool:
    if isinstance(dtype, pa.BaseExtensionType):
        return False
    if pa.types.is_timestamp(dtype):
        return dtype.tz is None or is_zone_name(dtype.tz) or bool(_UTC_OFFSET.fullmatch(dtype.tz))
    if pa.types.is_dictionary(dtype):
        return _is_supported_type(dtype.value_type)
    return all(_is_supported_type(dtype.field(index).type) for index in range(dtype.num_fields))


def write_stream(writer: Writer, table: Any) -> Node:
    if not all(map(_is_supported_type, table.schema.types)):
        raise NotEncodableError("an Arrow column has an extension type or an unnamed time zone")
    table.validate()  # If the reader would reject it, fail here, where it can stay a sandbox object.
    sink = _BufferSink()
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, allow_64bit=True)
    with pa.ipc.new_stream(pa.PythonFile(sink, "w"), table.schema, options=options) as stream:
        stream.write(table)
    if _EXTENSION_KEY in table.schema.serialize().to_pybytes():
        raise NotEncodableError("an Arrow column has an extension type")
    return writer.write_buffer(*sink)


def read_stream(reader: Reader, node: Node) -> Any:
    data = pa.py_buffer(reader.read_buffer(node, lambda length: np.empty(length, np.uint8)))
    cell_count = 0
    for message in pa.ipc.MessageReader.open_stream(data):
        header = message.metadata.to_pybytes()
        require(message.metadata_version == pa.ipc.MetadataVersion.V5, "Arrow version")
        if message.type == "schema":
            require(_EXTENSION_KEY not in header, "Arrow type")
        else:
            cell_count += _count_cells(header, message.type, message.body.size)
    require(cell_count <= _MAX_BUFFERLESS_CELLS + 8 * data.size, "Arrow length")
    table = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    require(all(map(_is_supported_type, table.schema.types)), "Arrow type")
    table.validate(full=True)
    table.schema.names  # noqa: B018 - Raises if a name is not UTF-8.
    return table


def _count_cells(header: bytes, message_type: str, body_size: int) -> int:
    """Count the cells of a message and reject one that expands. pyarrow hides these Message.fbs fields."""
    require(message_type in ("record batch", "dictionary"), "Arrow message")
    batch = _follow_offset(header, _find_field(header, _follow_offset(header, 0), 2))
    if message_type == "dictionary":
        batch = _follow_offset(header, _find_field(header, batch, 1))
    require(not _find_field(header, batch, 3), "Arrow compression")
    lengths = _read_int64_pairs(header, _find_field(header, batch, 1))[::2]
    sizes = _read_int64_pairs(header, _find_field(header, batch, 2))[1::2]
    require(min((*lengths, *sizes), default=0) >= 0 and sum(sizes) <= body_size, "Arrow buffers")
    return sum(lengths)


def _find_field(data: bytes, table: int, number: int) -> int:
    """Return the offset of field `number` of the FlatBuffers `table`, or 0 if the field is absent."""
    vtable = table - struct.unpack_from("<i", data, table)[0]
    (vtable_size,) = struct.unpack_from("<H", data, vtable)
    slot = 4 + 2 * number
    offset = struct.unpack_from("<H", data, vtable + slot)[0] if slot < vtable_size else 0
    return table + offset if offset else 0


def _follow_offset(data: bytes, position: int) -> int:
    return position + int(struct.unpack_from("<I", data, position)[0])


def _read_int64_pairs(data: bytes, field: int) -> tuple[int, ...]:
    if not field:
        return ()
    start = _follow_offset(data, field)
    return struct.unpack_from(f"<{2 * struct.unpack_from('<I', data, start)[0]}q", data, start + 4)


def _write_table(writer: Writer, table: Any) -> list[Node]:
    writer.verify_later(table.schema.empty_table())
    return ["arrow.table", write_stream(writer, table)]


def _write_column(writer: Writer, column: Any) -> list[Node]:
    tag = "arrow.chunks" if isinstance(column, pa.ChunkedArray) else "arrow.array"
    build = pa.Table.from_arrays if tag == "arrow.chunks" else pa.RecordBatch.from_arrays
    return [tag, write_stream(writer, build([column], [""]))]


def _read_batch(reader: Reader, node: Node) -> Any:
    table = read_stream(reader, node)
    return pa.RecordBatch.from_arrays([column.chunk(0) for column in table.columns], schema=table.schema)


_WRITERS: dict[type, WriteFunction] = {
    pa.Table: _write_table,
    pa.RecordBatch: lambda w, batch: ["arrow.batch", write_stream(w, batch)],
    pa.ChunkedArray: _write_column,
}


def get_writer(cls: type) -> WriteFunction | None:
    return _write_column if issubclass(cls, pa.Array) else _WRITERS.get(cls)


READERS: dict[str, ReadFunction] = {
    "table": read_stream,
    "batch": _read_batch,
    "chunks": lambda r, node: read_stream(r, node).column(0),
    "array": lambda r, node: read_stream(r, node).column(0).chunk(0),
}
