"""Encodes scipy sparse matrices and arrays. Indices are validated, because native code trusts them."""

from typing import Any

from scipy import sparse

from .arrays import read_ndarray, read_vector
from .payload import Node, Reader, ReadFunction, Writer, require

_FORMATS = ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")
_NAMES = [f"{prefix}_{suffix}" for prefix in _FORMATS for suffix in ("matrix", "array")]
_CLASSES = {name: getattr(sparse, name) for name in _NAMES}


def _write_matrix(writer: Writer, matrix: Any) -> list[Node]:
    if matrix.format in ("lil", "dok"):
        writer.verify_later(matrix)
        tag, fields = "sparse.converted", [matrix.tocsr() if matrix.format == "lil" else matrix.tocoo()]
    elif matrix.format == "dia":
        tag, fields = "sparse.diagonals", [matrix.data, matrix.offsets]
    elif matrix.format == "coo":
        tag, fields = "sparse.points", [matrix.data, *matrix.coords]
    else:
        count = matrix.indptr[-1]
        tag, fields = "sparse.compressed", [matrix.data[:count], matrix.indices[:count], matrix.indptr]
    return [tag, type(matrix).__name__, list(map(int, matrix.shape)), *map(writer.write, fields)]


def _get_class(name: str, *formats: str) -> Any:
    require(name[:3] in formats, "sparse format")
    return _CLASSES[name]


def _read_data(reader: Reader, node: Node) -> Any:
    data = read_ndarray(reader, node)
    require(data.dtype.kind in "biufc" and data.dtype.isnative, "sparse data")
    return data


def _read_compressed(reader: Reader, name: str, shape: Node, data: Node, *nodes: Node) -> Any:
    indices, indptr = (read_vector(reader, node, "i") for node in nodes)
    require(indptr[0] == 0 and indptr[-1] == len(indices) and (indptr[1:] >= indptr[:-1]).all(), "indptr")
    cls = _get_class(name, "csr", "csc", "bsr")
    matrix = cls((_read_data(reader, data), indices, indptr), shape=tuple(shape))
    matrix.check_format(full_check=True)
    if indices.dtype == indptr.dtype == "int64":  # The constructor downcasts them if it can.
        matrix.indices, matrix.indptr = indices, indptr
    return matrix


def _read_coo(reader: Reader, name: str, shape: Node, data: Node, *nodes: Node) -> Any:
    values, axes = _read_data(reader, data), tuple(read_vector(reader, node, "i") for node in nodes)
    for axis, length in zip(axes, shape, strict=True):
        require(not len(axis) or 0 <= axis.min() <= axis.max() < length, "sparse position")
    return _get_class(name, "coo")((values, axes), shape=tuple(shape))


def _read_dia(reader: Reader, name: str, shape: Node, data: Node, node: Node) -> Any:
    values, offsets = _read_data(reader, data), read_vector(reader, node, "i")
    require(not len(offsets) or -max(shape) <= offsets.min() <= offsets.max() <= max(shape), "offsets")
    return _get_class(name, "dia")((values, offsets), shape=tuple(shape))


def _read_converted(reader: Reader, name: str, shape: Node, node: Node) -> Any:
    source = reader.read(node)
    require(sparse.issparse(source) and source.format == ("csr" if name[:3] == "lil" else "coo"), "sparse")
    require(list(source.shape) == shape, "shape")
    return _get_class(name, "lil", "dok")(source)


get_writer = dict.fromkeys(_CLASSES.values(), _write_matrix).get

READERS: dict[str, ReadFunction] = {
    "compressed": _read_compressed,
    "points": _read_coo,
    "diagonals": _read_dia,
    "converted": _read_converted,
}
