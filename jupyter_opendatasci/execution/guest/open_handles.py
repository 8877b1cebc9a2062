"""Flushes and closes the handles that generated code left open on workspace files.

Staged copies are removed when a turn ends. A handle that outlived one would read old data and lose writes.
The heap is searched only while such a descriptor is open, so handles are found in any container or library.
"""

import contextlib
import functools
import gc
import logging
import os
import re
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from ...sandbox.read_policy import is_within
from ...values.type_info import get_mro_names
from ...workspace.descriptors import get_descriptor_path, is_writable, iterate_descriptors
from ..protocol import ClosedHandles
from . import open_connections
from .namespace import GuestNamespace

# Objects that write through a Python file object, and whose `close` flushes a buffer or writes a trailer.
_WRAPPERS = frozenset(
    {"_io._IOBase", "zipfile.ZipFile", "tarfile.TarFile", "pandas.ExcelWriter", "wave.Wave_write"}
    | {"matplotlib.PdfPages", "logging.FileHandler", "codecs.StreamWriter", "tempfile._TemporaryFileWrapper"}
)
# Objects that do not expose their descriptor, outermost first.
_NATIVE_WRITERS = (
    *("shelve.Shelf", "pyarrow.ParquetWriter", "pyarrow.ORCWriter", "pyarrow._CRecordBatchWriter"),
    *("pyarrow.CompressedOutputStream", "pyarrow.BufferedOutputStream"),
    *("pandas.HDFStore", "tables.File", "h5py.File", "netCDF4.Dataset"),
)
_RAW_FILES = frozenset({"_io.FileIO", "pyarrow.NativeFile"})
# Objects with nothing to flush, which are unusable once the handle that they refer to is closed.
_DEPENDENTS = frozenset(
    {"_io._IOBase", "sqlite3.Cursor", "_csv.writer", "_csv.reader", "csv.DictWriter", "csv.DictReader"}
)
_HANDLE_CLASSES = _WRAPPERS | _RAW_FILES | open_connections.CLASS_NAMES | {*_NATIVE_WRITERS, "numpy.memmap"}
_STAGED_PATH_PATTERN = re.compile(r"/staging(?:\.old)?/written/(.+)", re.DOTALL)
_MAX_WRAPPER_DEPTH = 8
_MAX_WRAPPER_REFERENTS = 200
# matplotlib caches open font files for the life of the process.
_FONT_SUFFIXES = (".ttf", ".otf", ".ttc")


def close_handles(guest: GuestNamespace) -> ClosedHandles:
    result = ClosedHandles()
    if descriptors := _get_workspace_descriptors(guest.root):
        closer = _HandleCloser(guest.root, set(descriptors.values()), result)
        closer.close_all(descriptors, guest.get_variables())
        if has_open_writers(guest.root):
            gc.collect()  # Some native writers release their descriptor only when they are deallocated.
        remaining = _get_workspace_descriptors(guest.root)
        still_written = {name for fd, name in remaining.items() if is_writable(fd)}
        result.has_open_writers = bool(still_written - closer.mapped_paths)
        still_read = {name for fd, name in remaining.items() if not is_writable(fd)}
        result.paths = sorted({*descriptors.values()} - still_read)
    return result


def close_connections(root: str, database_paths: list[str]) -> ClosedHandles:
    result = ClosedHandles()
    if paths := set(_get_workspace_descriptors(root).values()) & set(database_paths):
        _HandleCloser(root, paths, result).close_connections(_find_handles())
        result.paths = sorted(paths)
    return result


def close_stale_readers(root: str) -> None:
    """Close file objects whose file was replaced or deleted, so that they raise and return no old data."""
    if stale := _get_workspace_descriptors(root, is_unlinked=True):
        for handle in _find_handles():
            if _get_raw_descriptor(handle) in stale:
                with contextlib.suppress(OSError):
                    handle.close()


def has_open_writers(root: str) -> bool:
    return any(map(is_writable, _get_workspace_descriptors(root)))


class _HandleCloser:
    def __init__(self, root: str, paths: set[str], result: ClosedHandles) -> None:
        self._paths = paths
        self._root = root
        self._result = result
        self._closed_ids: set[int] = set()
        self.mapped_paths: set[str] = set()

    def close_all(self, descriptors: dict[int, str], variables: dict[str, Any]) -> None:
        writable = set(filter(is_writable, descriptors))
        handles = _find_handles()
        raw_files = {id(h): fd for h in handles if (fd := _get_raw_descriptor(h)) in descriptors}
        targets = {key for key, fd in raw_files.items() if fd in writable}
        for value in variables.values():
            if _is_instance(value, _DEPENDENTS):
                targets |= _find_referent_ids(value) & raw_files.keys()
        # Computed first, because closing a wrapper drops its reference to the file.
        referents = {
            id(value): _find_referent_ids(value)
            for value in (*handles, *variables.values())
            if _is_instance(value, _WRAPPERS | _DEPENDENTS | _RAW_FILES)
        }
        for class_name in _NATIVE_WRITERS if writable else ():
            for handle in handles:
                if class_name in get_mro_names(handle):
                    self._close_handle(handle, handle.close)
        self.close_connections(handles)
        wrappers = [handle for handle in handles if referents.get(id(handle), set()) & targets]
        wrapper_ids = set(map(id, wrappers))
        # An outer wrapper refers to more of the others than an inner one, and must be flushed before it.
        for handle in sorted(wrappers, key=lambda handle: -len(referents[id(handle)] & wrapper_ids)):
            self._close_handle(handle, functools.partial(_close_wrapper, handle))
        for handle in handles:
            if "numpy.memmap" in get_mro_names(handle):
                self._freeze_memmap(handle, {descriptors[fd] for fd in writable})
        self._result.names = [
            name
            for name, value in variables.items()
            if not _is_instance(value, open_connections.RECONNECTING_CLASS_NAMES)
            if referents.get(id(value), {id(value)}) & self._closed_ids
            or open_connections.is_orphaned_relation(value)
        ]

    def close_connections(self, handles: Sequence[Any]) -> None:
        paths = {os.path.join(self._root, path) for path in self._paths}
        uncommitted = open_connections.find_uncommitted(handles, paths)
        self._result.rolled_back = sorted(os.path.relpath(path, self._root) for path in uncommitted)
        for handle, close in open_connections.iterate_closers(handles, paths):
            self._close_handle(handle, close)

    def _close_handle(self, handle: Any, close: Callable[[], object]) -> None:
        try:
            close()
        except Exception:
            self._result.errors = sorted(self._paths)
        self._closed_ids.add(id(handle))

    def _freeze_memmap(self, array: Any, writable_paths: set[str]) -> None:
        """Make `array` read-only. Unmapping it would crash the process at the next access."""
        if array.filename and array.mode in ("r+", "w+"):
            name = os.path.relpath(os.path.realpath(array.filename), self._root)
            if name in writable_paths:
                self._close_handle(array, array.flush)
                array.setflags(write=False)
                self.mapped_paths.add(name)


def _close_wrapper(handle: Any) -> None:
    if isinstance(handle, logging.Handler):
        for logger in (logging.root, *logging.root.manager.loggerDict.values()):
            if isinstance(logger, logging.Logger):
                logger.removeHandler(handle)
    handle.close()


def _get_workspace_descriptors(root: str, *, is_unlinked: bool = False) -> dict[int, str]:
    """Return the descriptors of workspace files and their staged copies, with paths relative to `root`."""
    descriptors = {}
    for fd, status in iterate_descriptors():
        if is_unlinked != (status.st_nlink == 0):
            continue
        path = get_descriptor_path(fd).removesuffix(" (deleted)")
        if match := _STAGED_PATH_PATTERN.search(path):
            name = match[1]
        else:
            is_library = is_within(path, sys.prefix) and not is_within(root, sys.prefix)
            # A writable descriptor that is not staged belongs to a temporary file.
            if not is_within(path, root) or is_library or is_writable(fd):
                continue
            name = os.path.relpath(path, root)
        if not name.lower().endswith(_FONT_SUFFIXES):
            descriptors[fd] = name
    return descriptors


def _find_handles() -> list[Any]:
    """Return all instances of `_HANDLE_CLASSES`, even those that the garbage collector does not track."""
    handles: dict[int, Any] = {}
    is_searched: dict[int, bool] = {}
    pending = gc.get_objects()
    while pending:
        batch = pending[-10_000:]
        del pending[-10_000:]
        untracked = [value for value in gc.get_referents(*batch) if not gc.is_tracked(value)]
        pending += [value for value in untracked if type(value) is tuple]
        for value in (*batch, *untracked):
            if (matches := is_searched.get(id(type(value)))) is None:
                matches = is_searched[id(type(value))] = _is_instance(value, _HANDLE_CLASSES)
            if matches:
                handles[id(value)] = value
    return list(handles.values())


def _find_referent_ids(handle: Any) -> set[int]:
    """Return the ids of `handle` and of the objects that it wraps."""
    ids, level = {id(handle)}, [handle]
    for _ in range(_MAX_WRAPPER_DEPTH):
        level = [
            referent
            for value in level
            for referent in gc.get_referents(value)[:_MAX_WRAPPER_REFERENTS]
            if id(referent) not in ids
            and not issubclass(type(referent), (type, types.ModuleType, types.FunctionType))
        ][:_MAX_WRAPPER_REFERENTS]
        ids.update(map(id, level))
    return ids


def _get_raw_descriptor(handle: Any) -> int | None:
    if _is_instance(handle, _RAW_FILES):
        with contextlib.suppress(OSError, ValueError):
            return int(handle.fileno())
    return None


def _is_instance(value: Any, class_names: frozenset[str]) -> bool:
    return not class_names.isdisjoint(get_mro_names(value))
