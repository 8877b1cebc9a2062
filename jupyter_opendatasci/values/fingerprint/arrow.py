"""Reducers for Arrow data. Digests are independent of the chunk layout and of the bytes in null slots."""

from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from .arrays import hash_array
from .protocol import Hasher, Reducer

_WINDOW_SIZE = 1 << 16
_OFFSET_DTYPES = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
}


def hash_column(hasher: Hasher, column: Any) -> bytes:
    checksum = xxhash.xxh3_128(b"%d" % len(column))
    for start in range(0, len(column), _WINDOW_SIZE):
        window = column.slice(start, _WINDOW_SIZE) if len(column) > _WINDOW_SIZE else column
        if isinstance(window, pa.ChunkedArray):
            chunks = [chunk for chunk in window.chunks if len(chunk)]
            window = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        checksum.update(_hash_window(hasher, window))
    return checksum.digest()


def _hash_window(hasher: Hasher, array: Any) -> bytes:
    dtype = array.type
    if isinstance(array, pa.ExtensionArray):
        return hash_column(hasher, array.storage)
    if pa.types.is_dictionary(dtype):
        order = hash_column(hasher, array.dictionary) if dtype.ordered else b""
        return order + hash_column(hasher, array.dictionary_decode())
    if array.null_count == len(array):
        return b"null"
    if str(dtype) in ("string_view", "binary_view"):
        return _hash_window(hasher, array.cast(pa.large_binary()))
    if not array.null_count:
        return _hash_values(hasher, array, None)
    missing = _unpack_bits(array, 0) == 0
    return np.packbits(missing).tobytes() + _hash_values(hasher, array, missing)


def _hash_values(hasher: Hasher, array: Any, missing: Any) -> bytes:
    dtype = array.type
    if dtype.id in _OFFSET_DTYPES:
        _, offset_buffer, data = array.buffers()
        count = array.offset + len(array) + 1
        offsets = np.frombuffer(offset_buffer, _OFFSET_DTYPES[dtype.id], count)[array.offset :]
        lengths = offsets[1:] - offsets[:-1]
        if missing is not None and (lengths * missing).any():
            return _hash_values(hasher, array.fill_null(pa.scalar("", dtype)), None)
        content = memoryview(data)[offsets[0] : offsets[-1]] if data else b""
        return xxhash.xxh3_128_digest(lengths) + xxhash.xxh3_128_digest(content)
    if pa.types.is_boolean(dtype):
        return hash_array(hasher, _unpack_bits(array, 1), missing)
    if pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype) or pa.types.is_fixed_size_binary(dtype):
        cells = np.frombuffer(array.buffers()[1], f"V{dtype.bit_width // 8}", array.offset + len(array))
        return hash_array(hasher, cells[array.offset :], missing)
    if pa.types.is_struct(dtype):
        return b"".join(hash_column(hasher, field) for field in array.flatten())
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype):
        return hash_column(hasher, array.value_lengths()) + hash_column(hasher, array.flatten())
    return hasher.hash_value(array.to_pylist())


def _unpack_bits(array: Any, buffer_index: int) -> Any:
    first_byte, bit_offset = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer_index], np.uint8)[first_byte:]
    return np.unpackbits(packed, count=bit_offset + len(array), bitorder="little")[bit_offset:]


def _reduce_schema(_: Hasher, schema: Any) -> tuple[Any, ...]:
    fields = [(field.name, str(field.type), field.nullable, field.metadata or None) for field in schema]
    return "schema", fields, schema.metadata or None


def _reduce_table(hasher: Hasher, table: Any) -> tuple[Any, ...]:
    return type(table), table.schema, len(table), [hash_column(hasher, column) for column in table.columns]


def _reduce_column(hasher: Hasher, column: Any) -> tuple[Any, ...]:
    return isinstance(column, pa.ChunkedArray), str(column.type), hash_column(hasher, column)


REDUCERS: dict[str, Reducer] = {
    "pyarrow.Table": _reduce_table,
    "pyarrow.RecordBatch": _reduce_table,
    "pyarrow.ChunkedArray": _reduce_column,
    "pyarrow.Array": _reduce_column,
    "pyarrow.Schema": _reduce_schema,
}
