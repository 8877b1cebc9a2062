"""Reducers for numpy arrays and scipy sparse matrices, which are hashed in cache-sized chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from .protocol import Hasher, Reducer

_CHUNK_BYTES = 1 << 18


def _has_raw_layout(dtype: Any) -> bool:
    """Return whether the elements of `dtype` contain neither pointers nor padding."""
    return dtype.kind in "biufcmMSUV" and dtype.names is None and dtype.char not in "gG"


def hash_array(hasher: Hasher, array: Any, missing: Any = None) -> bytes:
    """Hash `array` in C order, whatever its layout, ignoring the elements where `missing` is true."""
    dtype = array.dtype
    if dtype.names is not None:
        by_field = missing is not None and missing.dtype.names is not None
        fields = [hash_array(hasher, array[n], missing[n] if by_field else missing) for n in dtype.names]
        return hasher.hash_value(fields)
    if dtype.char in "gG":  # A long double has padding bytes, so it is hashed as the sum of two doubles.
        high = array.astype(complex)
        low = (array - high).astype(complex)
        return hasher.hash_value([hash_array(hasher, high, missing), hash_array(hasher, low, missing)])
    if not _has_raw_layout(dtype):
        return hasher.hash_items(array.reshape(-1) if missing is None else array[~missing])
    checksum = xxhash.xxh3_128()
    if missing is None and array.flags.c_contiguous:
        checksum.update(_to_bytes(array))
    elif array.size:
        for index in _iter_chunk_indices(array.shape, dtype.itemsize):
            chunk = array[index] if missing is None else _zero_missing(array[index], missing[index])
            checksum.update(_to_bytes(chunk))
    return checksum.digest()


def hash_rows(hasher: Hasher, block: Any) -> list[bytes]:
    """Return `hash_array` of each row of the 2-D `block`, in one pass even if the rows are interleaved."""
    if not _has_raw_layout(block.dtype) or block.strides[1] == block.itemsize or len(block) == 1:
        return [hash_array(hasher, row) for row in block]
    checksums = [xxhash.xxh3_128() for _ in block]
    height = min(len(block), 32)
    width = max(1, _CHUNK_BYTES // (height * block.itemsize))
    for start in range(0, block.shape[1], width):
        for top in range(0, len(block), height):
            tile = np.ascontiguousarray(block[top : top + height, start : start + width]).view(np.uint8)
            for checksum, row in zip(checksums[top : top + height], tile, strict=True):
                checksum.update(row)
    return [checksum.digest() for checksum in checksums]


def _to_bytes(array: Any) -> Any:
    if array.ndim > 1 and not array.flags.c_contiguous:
        array = array.copy("K")  # Copy in memory order first, so that the transpose runs in the cache.
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8) if array.nbytes else b""


def _iter_chunk_indices(shape: tuple[int, ...], itemsize: int) -> Iterator[tuple[Any, ...]]:
    if not shape:
        yield (None,)
        return
    row_bytes = max(1, itemsize * int(np.prod(shape[1:])))
    if row_bytes > 2 * _CHUNK_BYTES and len(shape) > 1:
        for row in range(shape[0]):
            yield from ((row, *rest) for rest in _iter_chunk_indices(shape[1:], itemsize))
        return
    step = max(8, _CHUNK_BYTES // row_bytes)
    yield from ((slice(start, start + step),) for start in range(0, shape[0], step))


def _zero_missing(chunk: Any, missing: Any) -> Any:
    if not missing.any():
        return chunk
    if chunk.itemsize in (1, 2, 4, 8):
        return chunk.view(f"u{chunk.itemsize}") * ~missing  # Several times faster than a masked write.
    chunk = chunk.copy()
    chunk[missing] = np.zeros((), chunk.dtype)
    return chunk


def _reduce_dtype(_: Hasher, dtype: Any) -> tuple[Any, ...]:
    if dtype.kind == "T":
        return "dtype", repr(dtype)
    fields = [(name, *dtype.fields[name]) for name in dtype.names or ()]
    return "dtype", dtype.str, fields, dtype.subdtype, dtype.metadata or None


def _reduce_array(hasher: Hasher, array: Any) -> tuple[Any, ...]:
    if isinstance(array, np.memmap):
        array = np.asarray(array)
    extra = getattr(array, "__dict__", None) if type(array) is not np.matrix else None
    return type(array), array.dtype, array.shape, hash_array(hasher, np.asarray(array)), extra


def _reduce_masked(hasher: Hasher, array: Any) -> tuple[Any, ...]:
    if array is np.ma.masked:
        return ("masked",)
    mask = np.ma.getmaskarray(array)
    values = hash_array(hasher, np.asarray(array.data), mask)
    # Reading the default fill value stores it, so read it from a view. Pickling casts it to the dtype.
    fill = np.asarray(array.view().fill_value).astype(array.dtype)
    return type(array), array.dtype, array.shape, values, mask, fill


def _reduce_scalar(hasher: Hasher, scalar: Any) -> tuple[Any, ...]:
    if _has_raw_layout(scalar.dtype):
        return "scalar", scalar.dtype.str, scalar.tobytes()
    return "scalar", np.asarray(scalar)


def _hash_indices(array: Any) -> bytes:
    """Hash `array` as int64, because scipy switches between 32-bit and 64-bit indices."""
    checksum = xxhash.xxh3_128()
    for index in _iter_chunk_indices(array.shape, 8):
        checksum.update(_to_bytes(array[index].astype(np.int64, copy=False)))
    return checksum.digest()


def _reduce_sparse(_: Hasher, matrix: Any) -> tuple[Any, ...]:
    header = (type(matrix), tuple(map(int, matrix.shape)))
    if matrix.format == "dia":
        return *header, matrix.data, _hash_indices(matrix.offsets)
    if matrix.format in ("lil", "dok"):
        matrix = matrix.tocoo()
    # Many read operations sort a matrix in place, so only the canonical form is stable.
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.format == "coo":
        return *header, matrix.data, [_hash_indices(axis) for axis in matrix.coords]
    data, indices = matrix.data[: matrix.indptr[-1]], matrix.indices[: matrix.indptr[-1]]
    return *header, data, _hash_indices(indices), _hash_indices(matrix.indptr)


REDUCERS: dict[str, Reducer] = {
    "numpy.ndarray": _reduce_array,
    "numpy.MaskedArray": _reduce_masked,
    "numpy.generic": _reduce_scalar,
    "numpy.dtype": _reduce_dtype,
    "numpy.busdaycalendar": lambda _, calendar: ("calendar", calendar.weekmask, calendar.holidays),
    "scipy._spbase": _reduce_sparse,
}
