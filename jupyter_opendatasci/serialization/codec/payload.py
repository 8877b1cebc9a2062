"""The payload framing, the `Writer` that turns a value into a tree, and the `Reader` that validates it."""

import importlib
import math
import struct
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

import msgspec

from ...values.type_info import get_class_name, get_library

type Buffer = bytes | bytearray | memoryview
type Node = Any
type WriteFunction = Callable[[Writer, Any], list[Node]]
type ReadFunction = Callable[..., Any]

MAX_DEPTH = 100
SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})

_HEADER = struct.Struct("<8sQ")
_MAGIC = b"odsdata1"
_SMALL_BUFFER_BYTES = 1 << 14
_MIN_BULK_ITEMS = 32
_WINDOW_SIZE = 1 << 14
# The modules that encode each library's types. They are imported on first use.
_MODULES_BY_LIBRARY = {
    "numpy": ("arrays",),
    "pandas": ("dataframes", "extension_arrays", "pandas_scalars"),
    "pyarrow": ("arrow",),
    "polars": ("polars",),
    "scipy": ("sparse",),
    "datetime": ("builtin_types", "timezones"),
    "zoneinfo": ("timezones",),
    "pytz": ("timezones",),
    "dateutil": ("timezones",),
}
# A tag is "<prefix>.<name>". It is repeated in each node, so long module names have a short prefix.
_MODULES_BY_PREFIX = {"py": "builtin_types", "ext": "extension_arrays", "pd": "pandas_scalars"}
_MODULES_BY_PREFIX |= {name: name for names in _MODULES_BY_LIBRARY.values() for name in names}
_encode_msgpack = msgspec.msgpack.Encoder().encode


class NotEncodableError(Exception):
    """A value cannot be encoded without loss. The message names types, never values."""


def describe_type(value: Any) -> str:
    return f"a value of type {get_class_name(type(value))}"


def require(condition: Any, subject: str) -> None:
    if not condition:
        raise ValueError(f"invalid {subject}")


def _import_codec_module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


def get_nan() -> float:
    """Return the `np.nan` object, whose identity determines `is np.nan`, and `in` and `==` on lists."""
    nan: float = getattr(sys.modules.get("numpy"), "nan", math.nan)
    return nan


class Writer:
    def __init__(self) -> None:
        self.size = 0
        # Small values, such as time zones, whose encoding only a round trip can verify.
        self.verification_samples: dict[Any, Any] = {}
        self._buffers: list[Buffer] = []
        self._shared: list[Node] = []
        self._seen: dict[int, tuple[Any, list[Node]]] = {}
        self._active_ids: set[int] = set()
        self._writers: dict[type, WriteFunction] = {}
        self._nan = get_nan()

    def write_payload(self, value: Any) -> list[Buffer]:
        tree = _encode_msgpack([self.write_shared(value), self._shared])
        self.size += len(tree)
        return [_HEADER.pack(_MAGIC, len(tree)), tree, *self._buffers]

    def write_shared(self, value: Any, *, share_tuples: bool = False) -> Node:
        """Write `value` so that repeated references to it decode to one object.

        Pass `share_tuples` only where tuples are not hashed: nested shared ones hash in exponential time.
        """
        cls = type(value)
        if cls in SCALAR_TYPES or (not share_tuples and cls in (tuple, frozenset)):
            return self.write(value)
        if id(value) not in self._seen:
            node = self.write(value)
            self._seen[id(value)] = (value, node)
            return node
        node = self._seen[id(value)][1]
        if node[0] != "shared":
            self._shared.append(node[:])
            node[:] = ["shared", len(self._shared) - 1]
        return node

    def write(self, value: Any) -> Node:
        """Write `value` without preserving its identity."""
        cls = type(value)
        if cls in SCALAR_TYPES and self._is_inline(value):
            return value
        write = self._writers.get(cls) or self._find_writer(value)
        if id(value) in self._active_ids:
            raise NotEncodableError(f"{describe_type(value)} contains itself")
        if len(self._active_ids) >= MAX_DEPTH:
            raise NotEncodableError(f"the value is nested more than {MAX_DEPTH} levels deep")
        self._active_ids.add(id(value))
        node = write(self, value)
        self._active_ids.remove(id(value))
        return node

    def write_items(self, items: Sequence[Any], *, share_tuples: bool = False) -> Node:
        if len(items) < _MIN_BULK_ITEMS:
            return self._write_each_item(items, share_tuples)
        # Encoding by windows keeps the data in the CPU cache. 0xdd starts a msgpack array32.
        chunks = [b"\xdd" + len(items).to_bytes(4)]
        for start in range(0, len(items), _WINDOW_SIZE):
            encoded = self._encode_scalars(items[start : start + _WINDOW_SIZE])
            if encoded is None:
                return self._write_each_item(items, share_tuples)
            chunks.append(encoded)
        return msgspec.Raw(b"".join(chunks))

    def write_buffer(self, *chunks: Any) -> Node:
        """Append `chunks` after the tree and return their offset and length. Large ones are not copied."""
        start = self.size
        for chunk in chunks:
            view = memoryview(chunk)
            if not view.nbytes:
                continue
            self.size += view.nbytes
            last = self._buffers[-1] if self._buffers else None
            if view.nbytes >= _SMALL_BUFFER_BYTES:
                self._buffers.append(view.cast("B"))
            elif isinstance(last, bytearray):
                last += view
            else:
                self._buffers.append(bytearray(view))
        return [start, self.size - start]

    def verify_later(self, sample: Any, key: Any = None) -> None:
        self.verification_samples.setdefault(id(sample) if key is None else key, sample)

    def _write_each_item(self, items: Sequence[Any], share_tuples: bool) -> list[Node]:
        is_inline, write = self._is_inline, self.write_shared
        return [
            item if type(item) in SCALAR_TYPES and is_inline(item) else write(item, share_tuples=share_tuples)
            for item in items
        ]

    def _is_inline(self, value: Any) -> bool:
        cls = type(value)
        if cls is str:
            return len(value) < _SMALL_BUFFER_BYTES and (value.isascii() or _has_no_surrogates(value))
        if cls is int:
            return bool(-(2**63) <= value < 2**63)
        return len(value) < _SMALL_BUFFER_BYTES if cls is bytes else value is not self._nan

    def _encode_scalars(self, window: Any) -> bytes | None:
        window = window.tolist() if not isinstance(window, list | tuple) else window
        types = set(map(type, window))
        if not types <= SCALAR_TYPES:
            return None
        if float in types:
            nan, nan_node = self._nan, ["py.nan"]
            window = [nan_node if item is nan else item for item in window]
        try:
            encoded = _encode_msgpack(window)
        except OverflowError, UnicodeEncodeError:
            return None
        return encoded[1 if len(window) < 16 else 3 :]  # Strip the window's array header.

    def _find_writer(self, value: Any) -> WriteFunction:
        cls = type(value)
        for name in _MODULES_BY_LIBRARY.get(get_library(cls), ("builtin_types",)):
            write: WriteFunction | None = _import_codec_module(name).get_writer(cls)
            if write:
                self._writers[cls] = write
                return write
        raise NotEncodableError(f"{describe_type(value)} has no data encoding")


def _has_no_surrogates(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


class Reader:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self.size = size
        self._file = file
        self._start = 0
        # Each byte can be read once, so a payload cannot allocate much more than its own size.
        self._remaining_bytes = size
        self._shared: list[Node] = []
        self._shared_values: dict[int, Any] = {}
        self._readers: dict[str, ReadFunction] = {}
        self._depth = 0

    def read_payload(self) -> Any:
        magic, length = _HEADER.unpack(self.read_buffer([0, _HEADER.size]))
        require(magic == _MAGIC, "header")
        tree = self.read_buffer([_HEADER.size, length])
        self._start = _HEADER.size + length
        # This pass allocates nothing and validates the declared length of each list.
        msgspec.msgpack.decode(tree, type=msgspec.Raw)
        root, self._shared = msgspec.msgpack.decode(tree, type=tuple[Any, list[Any]])
        del tree
        value = self.read_shared(root)
        require(self._remaining_bytes == 0, "length")
        return value

    def read_shared(self, node: Node, *, share_tuples: bool = False) -> Any:
        if type(node) is not list or node[0] != "shared":
            return self.read(node)
        _, index = node
        if index not in self._shared_values:
            # The node is removed first, so that a self-reference fails validation.
            shared_node, self._shared[index] = self._shared[index], []
            self._shared_values[index] = self.read(shared_node)
        value = self._shared_values[index]
        require(share_tuples or type(value) not in (tuple, frozenset), "shared tuple")
        return value

    def read(self, node: Node, expected: Any = object) -> Any:
        if type(node) is list:
            read = self._readers.get(node[0]) or self._find_reader(node[0])
            self._depth += 1
            require(self._depth <= MAX_DEPTH, "nesting")
            value = read(self, *node[1:])
            self._depth -= 1
        else:
            require(type(node) in SCALAR_TYPES, "scalar")
            value = node
        require(isinstance(value, expected), "field type")
        return value

    def read_items(self, nodes: Node, *, share_tuples: bool = False) -> list[Any]:
        require(type(nodes) is list, "list")
        if set(map(type, nodes)) <= SCALAR_TYPES:
            return nodes  # type: ignore[no-any-return]
        return [
            node if type(node) in SCALAR_TYPES else self.read_shared(node, share_tuples=share_tuples)
            for node in nodes
        ]

    def read_buffer(self, node: Node, allocate: Callable[[int], Any] = bytearray) -> Any:
        offset, length = node
        require(type(offset) is type(length) is int and offset >= 0, "buffer")
        require(0 <= length <= self._remaining_bytes, "buffer")
        self._remaining_bytes -= length
        target = allocate(length)
        unfilled = memoryview(target).cast("B") if length else memoryview(b"")
        self._file.seek(self._start + offset)
        while unfilled.nbytes:
            count = self._file.readinto(unfilled)  # type: ignore[attr-defined]
            require(count, "length")
            unfilled = unfilled[count:]
        return target

    def _find_reader(self, tag: str) -> ReadFunction:
        prefix, _, name = tag.partition(".")
        require(prefix in _MODULES_BY_PREFIX, "tag")
        self._readers[tag] = _import_codec_module(_MODULES_BY_PREFIX[prefix]).READERS[name]
        return self._readers[tag]
