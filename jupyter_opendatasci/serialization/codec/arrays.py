"""Encodes numpy dtypes, scalars and arrays."""

import math
import re
import sys
from typing import Any

import numpy as np

from .payload import Node, NotEncodableError, Reader, ReadFunction, WriteFunction, Writer, require

_DTYPE_PATTERN = re.compile(
    r"[qQ]|\|O|[<>|](?:[biufcSUV]\d{1,9}|[mM]8(?:\[(?:[1-9]\d{0,8})?[A-Za-z]{1,2}\])?)"
)
_VIEW_TYPES = (np.matrix, np.recarray)
_SAMPLE_SIZE = 4096


def _write_dtype(writer: Writer, dtype: Any) -> list[Node]:
    if dtype.metadata or dtype.isbuiltin == 2:
        raise NotEncodableError("a numpy dtype is custom or has metadata")
    if dtype.kind == "T":
        missing = [writer.write(dtype.na_object)] if hasattr(dtype, "na_object") else []
        return ["arrays.text_dtype", dtype.coerce, *missing]
    if dtype.subdtype:
        return ["arrays.block_dtype", writer.write(dtype.base), list(dtype.shape)]
    if dtype.names is None:
        # long and long long have the same `dtype.str`, but different scalar types.
        return ["arrays.dtype", dtype.char if dtype.char in "qQ" and dtype.isnative else dtype.str]
    writer.verify_later(dtype)
    fields = [[name, writer.write(dtype[name]), *dtype.fields[name][1:]] for name in dtype.names]
    return ["arrays.record_dtype", fields, dtype.itemsize, dtype.isalignedstruct, dtype.type is np.record]


def _read_dtype(_: Reader, code: str) -> Any:
    require(_DTYPE_PATTERN.fullmatch(code), "dtype")
    return np.dtype(code)


def _read_string_dtype(reader: Reader, coerce: bool, *missing: Node) -> Any:
    options = {"na_object": reader.read(*missing)} if missing else {}
    return np.dtypes.StringDType(coerce=reader.read(coerce, bool), **options)


def _read_subarray_dtype(reader: Reader, base: Node, shape: Node) -> Any:
    return np.dtype((reader.read(base, np.dtype), _read_shape(shape)))


def _read_record_dtype(reader: Reader, fields: Node, itemsize: int, aligned: bool, record: bool) -> Any:
    layout: Any = {
        "names": [reader.read(name, str) for name, *_ in fields],
        "formats": [reader.read(dtype, np.dtype) for _, dtype, *_ in fields],
        "offsets": [reader.read(offset, int) for _, _, offset, *_ in fields],
        "titles": [reader.read(field[3], str) if field[3:] else None for field in fields],
        "itemsize": reader.read(itemsize, int),
    }
    dtype = np.dtype(layout, align=bool(aligned))
    return np.dtype((np.record, dtype)) if record else dtype


def _read_shape(node: Node) -> tuple[int, ...]:
    require(type(node) is list and len(node) <= 64 and all(type(n) is int and n >= 0 for n in node), "shape")
    return tuple(node)


def _get_byte_view(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8) if array.nbytes else b""


def _write_array(writer: Writer, array: Any) -> list[Node]:
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    ordered = array.T if fortran else array
    header = [writer.write(array.dtype), list(ordered.shape), fortran]
    if not array.dtype.hasobject:
        return ["arrays.raw", *header, writer.write_buffer(_get_byte_view(ordered))]
    if array.dtype.names:
        return ["arrays.fields", *header, [writer.write(ordered[name]) for name in array.dtype.names]]
    return ["arrays.objects", *header, *_write_objects(writer, ordered.ravel())]


def write_stacked(writer: Writer, blocks: list[Any]) -> Node:
    """Write 2-D `blocks` of equal dtype and width as one array, without copying contiguous ones."""
    first = blocks[0]
    if len(blocks) == 1 or first.dtype.hasobject:
        return writer.write(first if len(blocks) == 1 else np.concatenate(blocks))
    header = [writer.write(first.dtype), [sum(map(len, blocks)), first.shape[1]], False]
    return ["arrays.raw", *header, writer.write_buffer(*map(_get_byte_view, blocks))]


def _write_objects(writer: Writer, cells: Any) -> list[Node]:
    """Write `cells`, dictionary-encoded if objects repeat, so that the decoded array also shares them."""
    pandas = sys.modules.get("pandas")
    if pandas and len(cells) >= _SAMPLE_SIZE and cells.dtype.kind == "O":
        addresses = np.frombuffer(cells.tobytes(), np.intp)
        sample = addresses[:: len(cells) // _SAMPLE_SIZE]
        if len(np.unique(sample)) < 0.8 * len(sample):
            codes, distinct = pandas.factorize(addresses)
            indices = np.empty(len(distinct), np.intp)
            indices[codes] = np.arange(len(cells))
            codes = codes.astype(np.min_scalar_type(len(distinct)))
            return [writer.write_items(cells[indices]), writer.write(codes)]
    return [writer.write_items(cells), None]


def _validate_raw_values(array: Any) -> None:
    """Validate booleans and code points, the only element types that have invalid bit patterns."""
    dtype = array.dtype
    for name in dtype.names or ():
        _validate_raw_values(array[name])
    if dtype.kind == "b" and array.size:
        require(array.view(np.uint8).max() <= 1, "boolean")
    if dtype.kind == "U" and array.nbytes:
        require(_get_byte_view(array).view(dtype.byteorder + "u4").max() <= sys.maxunicode, "text")


def _read_raw(reader: Reader, node: Node, shape: Node, fortran: bool, data: Node) -> Any:
    dtype, dims = reader.read(node, np.dtype), _read_shape(shape)
    require(not dtype.hasobject and not dtype.subdtype, "dtype")
    require(math.prod(dims) * dtype.itemsize == data[1], "array")
    require(dtype.itemsize or math.prod(dims) <= 1 << 20, "array")
    # The array is allocated in its final layout, so that it owns its memory.
    allocated: list[Any] = []

    def allocate(_: int) -> Any:
        allocated.append(np.ndarray(dims[::-1], dtype, order="F") if fortran else np.ndarray(dims, dtype))
        return _get_byte_view(allocated[0].T if fortran else allocated[0])

    reader.read_buffer(data, allocate)
    _validate_raw_values(allocated[0])
    return allocated[0]


def _read_fields(reader: Reader, node: Node, shape: Node, fortran: bool, fields: Node) -> Any:
    dtype, dims = reader.read(node, np.dtype), _read_shape(shape)
    columns = dict(zip(dtype.names, (read_ndarray(reader, field) for field in fields), strict=True))
    require(math.prod(dims) * dtype.itemsize <= 16 * sum(c.nbytes for c in columns.values()), "record")
    array = np.zeros(dims, dtype)
    for name, column in columns.items():
        require(column.shape == array[name].shape and column.dtype == array[name].dtype, "field")
        array[name] = column
    return array.T if fortran else array


def _read_objects(reader: Reader, node: Node, shape: Node, fortran: bool, items: Node, codes: Node) -> Any:
    dtype = reader.read(node, np.dtype)
    require(dtype.kind == "O" or (dtype.kind == "T" and codes is None), "dtype")
    cells = np.fromiter(reader.read_items(items), object, len(items))
    if codes is not None:
        cells = cells[read_vector(reader, codes, "u")]
    if dtype.kind == "T":
        require(all(type(cell) is str or cell is dtype.na_object or cell != cell for cell in cells), "text")
    array = cells.astype(dtype, copy=False).reshape(_read_shape(shape))
    return array.T if fortran else array


def read_ndarray(reader: Reader, node: Node) -> Any:
    array = reader.read(node)
    require(type(array) is np.ndarray, "array")
    return array


def read_vector(reader: Reader, node: Node, kinds: str) -> Any:
    """Read a 1-D array in native byte order whose `dtype.kind` is in `kinds`."""
    array = read_ndarray(reader, node)
    require(array.ndim == 1 and array.dtype.kind in kinds and array.dtype.isnative, "array")
    return array


def _write_masked(writer: Writer, array: Any) -> list[Node]:
    mask = None if array.mask is np.ma.nomask else writer.write(np.asarray(array.mask))
    fill = writer.write(np.asarray(array.fill_value))
    writer.verify_later(array.reshape(-1)[:1])
    return ["arrays.masked", writer.write(array.data), mask, fill, bool(array.hardmask)]


def _read_masked(reader: Reader, data: Node, mask_node: Node, fill: Node, hard: bool) -> Any:
    values = reader.read(data, np.ndarray)
    mask = np.ma.nomask if mask_node is None else read_ndarray(reader, mask_node)
    is_valid = mask.shape == values.shape and mask.dtype == np.ma.make_mask_descr(values.dtype)
    require(mask_node is None or is_valid, "mask")
    array: Any = np.ma.MaskedArray(values, mask, hard_mask=bool(hard), shrink=False)
    fill_value = read_ndarray(reader, fill)
    require(fill_value.ndim == 0, "fill value")
    # The default fill value of an int8 array is 999999, which can be read but not assigned.
    if fill_value.tobytes() != np.asarray(array.view().fill_value).tobytes():
        array.fill_value = fill_value
    return array


def _write_view(writer: Writer, array: Any) -> list[Node]:
    return ["arrays.view", _VIEW_TYPES.index(type(array)), writer.write(array.view(np.ndarray))]


def _write_scalar(writer: Writer, scalar: Any) -> list[Node]:
    if scalar.dtype.kind in "SU":
        base: Any = str if scalar.dtype.kind == "U" else bytes
        return ["arrays.text", writer.write(base.__getitem__(scalar, slice(None)))]
    if scalar.dtype.hasobject:
        return ["arrays.record", writer.write(np.asarray(scalar))]
    return ["arrays.scalar", writer.write_shared(scalar.dtype), scalar.tobytes()]


def _read_scalar(reader: Reader, node: Node, data: bytes) -> Any:
    dtype = reader.read_shared(node)
    require(isinstance(dtype, np.dtype) and not dtype.hasobject and not dtype.subdtype, "dtype")
    require(len(reader.read(data, bytes)) == dtype.itemsize, "scalar")
    array = np.ndarray((), dtype, bytearray(data))
    _validate_raw_values(array)
    return array[()]


def _read_record(reader: Reader, node: Node) -> Any:
    array = read_ndarray(reader, node)
    require(array.ndim == 0 and array.dtype.names, "record")
    return array[()]


def _read_string_scalar(reader: Reader, node: Node) -> Any:
    text = reader.read(node, str | bytes)
    return np.str_(text) if isinstance(text, str) else np.bytes_(text)


_WRITERS: dict[type, WriteFunction] = {
    np.ndarray: _write_array,
    np.ma.MaskedArray: _write_masked,
    type(np.ma.masked): lambda _, __: ["arrays.masked_constant"],
    **dict.fromkeys(_VIEW_TYPES, _write_view),
    **dict.fromkeys([np.record, *(np.dtype(code).type for code in np.typecodes["All"])], _write_scalar),
}


def get_writer(cls: type) -> WriteFunction | None:
    return _write_dtype if issubclass(cls, np.dtype) else _WRITERS.get(cls)


READERS: dict[str, ReadFunction] = {
    "dtype": _read_dtype,
    "text_dtype": _read_string_dtype,
    "block_dtype": _read_subarray_dtype,
    "record_dtype": _read_record_dtype,
    "raw": _read_raw,
    "fields": _read_fields,
    "objects": _read_objects,
    "masked": _read_masked,
    "masked_constant": lambda _: np.ma.masked,
    "view": lambda r, type_index, array: read_ndarray(r, array).view(_VIEW_TYPES[type_index]),
    "scalar": _read_scalar,
    "record": _read_record,
    "text": _read_string_scalar,
}
