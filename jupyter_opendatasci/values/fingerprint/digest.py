"""Hashes a value recursively, by reducing each object to a tuple of simpler values and digests."""

import datetime
import decimal
import functools
import importlib
import itertools
import marshal
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from xxhash import xxh3_128, xxh3_128_digest

from ..type_info import get_mro_names
from . import objects
from .protocol import Reducer

_SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})
# msgpack encodes dates and decimals as strings, so a window with one is hashed with its type codes.
_CELL_TYPES = [*sorted(_SCALAR_TYPES, key=str), datetime.date, decimal.Decimal]
_TYPE_CODES = {cls: code for code, cls in enumerate(_CELL_TYPES)}
_WINDOW_SIZE = 2048
_MODULES_BY_LIBRARY = {
    "numpy": "arrays",
    "scipy": "arrays",
    "pandas": "frames",
    "pyarrow": "arrow",
    "polars": "polars",
}
_encode_msgpack = msgspec.msgpack.Encoder().encode


class RecursiveHasher:
    def __init__(self) -> None:
        # Each entry references its value, so that the id of a temporary object is not reused.
        self._cache: dict[int, tuple[Any, bytes]] = {}
        self._active_depths: dict[int, int] = {}
        self.caches: list[Any] = []

    def hash_value(self, value: Any) -> bytes:
        cls = type(value)
        if cls in _SCALAR_TYPES:
            # Version 2 is the last that ignores interning and shared references.
            return xxh3_128_digest(value, 1) if cls is bytes else xxh3_128_digest(marshal.dumps(value, 2))
        key = id(value)
        if key in self._cache:
            return self._cache[key][1]
        if key in self._active_depths:
            return xxh3_128_digest(b"cycle %d" % (len(self._active_depths) - self._active_depths[key]))
        self._active_depths[key] = len(self._active_depths)
        try:
            if cls is list or cls is tuple:
                content = cls.__name__.encode() + self.hash_items(value)
            elif cls is dict:
                content = b"dict" + self.hash_items(list(value)) + self.hash_items(list(value.values()))
            else:
                content = b"state" + self.hash_items(_find_reducer(get_mro_names(value))(self, value))
        finally:
            del self._active_depths[key]
        digest = xxh3_128_digest(content)
        self._cache[key] = (value, digest)
        return digest

    def hash_items(self, items: Sequence[Any]) -> bytes:
        """Hash `items`, which is a list, a tuple or a 1-D numpy array of objects."""
        checksum = xxh3_128()
        for start in range(0, len(items), _WINDOW_SIZE):
            window: Any = items[start : start + _WINDOW_SIZE]
            if not isinstance(window, list | tuple):
                window = window.tolist()
            types = set(map(type, window))
            encoded = _encode_scalars(window, types) or _encode_records(window, types)
            checksum.update(encoded or self._encode_mixed(window))
        return checksum.digest()

    def hash_unordered(self, items: Iterable[Any]) -> bytes:
        members = list(items)
        if set(map(type, members)) in ({str}, {int}):
            return self.hash_items(sorted(members))
        return xxh3_128_digest(b"".join(sorted(map(self.hash_value, members))))

    def _encode_mixed(self, window: Sequence[Any]) -> bytes:
        parts = [item if type(item) in _SCALAR_TYPES else (self.hash_value(item),) for item in window]
        return b"mixed" + marshal.dumps(parts, 2)


@functools.lru_cache(maxsize=1024)
def _find_reducer(mro_names: tuple[str, ...]) -> Reducer:
    for name in mro_names:
        module = _MODULES_BY_LIBRARY.get(name.partition(".")[0], "objects")
        reducers: dict[str, Reducer] = importlib.import_module(f"{__package__}.{module}").REDUCERS
        if name in reducers:
            return reducers[name]
    return objects.reduce_object


def _encode_scalars(window: Sequence[Any], types: set[type]) -> bytes | None:
    """Encode `window` in one native call, or return None unless all its items are supported scalars."""
    if not types <= _TYPE_CODES.keys():
        return None
    try:
        encoded = _encode_msgpack(window)
    except OverflowError, UnicodeEncodeError:
        return None
    type_codes = b"" if types <= _SCALAR_TYPES else bytes(map(_TYPE_CODES.__getitem__, map(type, window)))
    return encoded + type_codes


def _encode_records(window: Sequence[Any], types: set[type]) -> bytes | None:
    """Encode a `window` of small containers of scalars, such as parsed JSON rows, or return None."""
    if types not in ({dict}, {list}, {tuple}):
        return None
    lengths = list(map(len, window))
    if sum(lengths) > 256 * _WINDOW_SIZE:
        return None
    cells = list(itertools.chain.from_iterable(window))
    if dict in types:
        cells += itertools.chain.from_iterable(map(dict.values, window))
    encoded = _encode_scalars(cells, set(map(type, cells)))
    return encoded and type(window[0]).__name__.encode() + _encode_msgpack(lengths) + encoded
