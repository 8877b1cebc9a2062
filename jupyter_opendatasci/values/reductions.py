"""Pickle reductions for library objects that have no working one. Fingerprints use them too."""

import annotationlib
import functools
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .type_info import get_mro_names

type Reduction = tuple[Any, ...]


def find_reduction(value: Any) -> Reduction | None:
    """Return the reduction of `value`, or None if its own `__reduce_ex__` applies."""
    class_name = get_mro_names(value)[0]
    if reduce := _REDUCERS.get(class_name):
        return reduce(value)
    # patsy refuses to pickle because its format is unstable across versions. Both ends have one version.
    if class_name.startswith("patsy.") and "__getstate__" in vars(type(value)):
        return reduce_attributes(value)
    return None


def reduce_attributes(value: Any) -> Reduction:
    """Reduce `value` to its class and its `__dict__`, bypassing `__getstate__` and `__getattr__`."""
    return _create_instance, (type(value),), vars(value), None, None, update_attributes


def _create_instance(cls: type) -> Any:
    return object.__new__(cls)


def update_attributes(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


def _reduce_design_matrix(matrix: Any) -> Reduction:
    import numpy as np

    return np.ndarray.view, (np.asarray(matrix), type(matrix)), vars(matrix), None, None, update_attributes


def _reduce_design_frame(frame: Any) -> Reduction | None:
    """Preserve the attribute that `patsy.dmatrix(..., return_type="dataframe")` sets."""
    if "design_info" not in vars(frame):
        return None
    constructor, arguments, state, *_ = frame.__reduce_ex__(5)
    return constructor, arguments, state | {"design_info": frame.design_info}


def _reduce_forward_reference(reference: Any) -> Reduction:
    """Omit the copy of the whole namespace that an unresolved annotation holds."""
    create = functools.partial(
        annotationlib.ForwardRef,
        module=reference.__forward_module__,
        owner=reference.__owner__,
        is_argument=reference.__forward_is_argument__,
        is_class=reference.__forward_is_class__,
    )
    return create, (reference.__forward_arg__,), (None, {"__extra_names__": reference.__extra_names__})


def _read_content(file: Any) -> bytes | None:
    """Return all the bytes of `file` and preserve its position. Return None unless it is an open file."""
    if not isinstance(file, io.IOBase) or file.closed or not file.seekable():
        return None
    position = file.tell()
    try:
        file.seek(0)
        return bytes(file.read())
    finally:
        file.seek(position)


def _reduce_excel_file(excel_file: Any) -> Reduction | None:
    # The open file is read, because its path may name another file by now.
    if (content := _read_content(excel_file._reader.handles.handle)) is None:
        return None
    names = ("data_only", "read_only") if excel_file.engine == "openpyxl" else ()
    options = {name: getattr(excel_file.book, name) for name in names}
    path = {"_io": excel_file._io} if type(excel_file._io) is str else {}
    return _open_excel_file, (content, excel_file.engine, options), path, None, None, update_attributes


def _open_excel_file(content: bytes, engine: Any, options: dict[str, Any]) -> Any:
    import pandas as pd

    return pd.ExcelFile(io.BytesIO(content), engine, engine_kwargs=options)


def _reduce_npz_file(archive: Any) -> Reduction | None:
    if archive.zip is None or (content := _read_content(archive.zip.fp)) is None:
        return None
    options = {name: getattr(archive, name) for name in ("allow_pickle", "pickle_kwargs", "max_header_size")}
    return _open_npz_file, (type(archive), content, archive.zip.filename, options)


def _open_npz_file(cls: Any, content: bytes, filename: str | None, options: dict[str, Any]) -> Any:
    archive = cls(io.BytesIO(content), **options)
    archive.zip.filename = filename
    if filename:  # The repr shows `fid.name`.
        archive.fid = archive.zip.fp
        archive.fid.name = filename
    return archive


def _reduce_dmatrix(matrix: Any) -> Reduction:
    with tempfile.TemporaryDirectory() as directory:
        matrix.save_binary(path := Path(directory, "matrix"))
        content = path.read_bytes()
    options = {name: getattr(matrix, name) for name in ("missing", "nthread", "silent")}
    return _load_dmatrix, (type(matrix), content), options


def _load_dmatrix(cls: Any, content: bytes) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "matrix")).write_bytes(content)
        return cls(path, silent=True)


_REDUCERS: dict[str, Callable[[Any], Reduction | None]] = {
    "annotationlib.ForwardRef": _reduce_forward_reference,
    "numpy.NpzFile": _reduce_npz_file,
    "pandas.DataFrame": _reduce_design_frame,
    "pandas.ExcelFile": _reduce_excel_file,
    # The `__getattr__` of a `pd.col` expression answers every name, including `__setstate__`.
    "pandas.Expression": reduce_attributes,
    "patsy.DesignMatrix": _reduce_design_matrix,
    "xgboost.DMatrix": _reduce_dmatrix,
}
