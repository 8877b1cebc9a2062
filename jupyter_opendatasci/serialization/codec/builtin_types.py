"""Encodes standard library types: containers, numbers, strings, dates and paths."""

import datetime as dt
import pathlib
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from typing import Any

from .payload import Node, NotEncodableError, Reader, ReadFunction, WriteFunction, Writer, get_nan, require

_FACTORIES = (None, list, dict, set, tuple, int, float, str, bool, Counter, OrderedDict, deque)
_PATHS = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
_MAPPINGS = (dict, OrderedDict, Counter)


def _write_pairs(writer: Writer, mapping: Any) -> list[Node]:
    if getattr(mapping, "__dict__", None):
        raise NotEncodableError(f"a {type(mapping).__name__} has instance attributes")
    return [writer.write_items(list(mapping)), writer.write_items(list(mapping.values()), share_tuples=True)]


def _read_pairs(reader: Reader, keys: Node, values: Node) -> dict[Any, Any]:
    mapping = dict(zip(reader.read_items(keys), reader.read_items(values, share_tuples=True), strict=True))
    require(len(mapping) == len(keys), "keys")
    return mapping


def _read_mapping(reader: Reader, type_index: int, keys: Node, values: Node) -> Any:
    pairs = _read_pairs(reader, keys, values)
    return _MAPPINGS[type_index](pairs) if type_index else pairs


def _write_defaultdict(writer: Writer, mapping: Any) -> list[Node]:
    if mapping.default_factory not in _FACTORIES:
        raise NotEncodableError("a defaultdict has a custom default_factory")
    return ["py.defaultdict", _FACTORIES.index(mapping.default_factory), *_write_pairs(writer, mapping)]


def _write_time(writer: Writer, time: Any) -> list[Node]:
    zone = writer.write_shared(time.tzinfo)
    return [time.hour, time.minute, time.second, time.microsecond, zone, time.fold]


def _read_time(reader: Reader, h: int, m: int, s: int, micro: int, zone: Node, fold: int) -> dt.time:
    return dt.time(h, m, s, micro, reader.read_shared(zone), fold=fold)


def _read_datetime(reader: Reader, day: int, *time: Any) -> dt.datetime:
    return dt.datetime.combine(dt.date.fromordinal(day), _read_time(reader, *time))


def _write_bounds(writer: Writer, value: Any) -> list[Node]:
    return [writer.write(bound) for bound in (value.start, value.stop, value.step)]


_WRITERS: dict[type, WriteFunction] = {
    list: lambda w, items: ["py.list", w.write_items(items, share_tuples=True)],
    tuple: lambda w, items: ["py.tuple", w.write_items(items)],
    set: lambda w, items: ["py.set", w.write_items(list(items))],
    frozenset: lambda w, items: ["py.frozenset", w.write_items(list(items))],
    deque: lambda w, items: ["py.deque", w.write_items(list(items)), items.maxlen],
    **dict.fromkeys(_MAPPINGS, lambda w, d: ["py.dict", _MAPPINGS.index(type(d)), *_write_pairs(w, d)]),
    defaultdict: _write_defaultdict,
    # These four writers handle only values that msgpack cannot represent or should not copy.
    str: lambda w, text: ["py.str", w.write_buffer(text.encode(errors="surrogatepass"))],
    bytes: lambda w, data: ["py.bytes", w.write_buffer(data)],
    int: lambda _, number: ["py.int", number.to_bytes(number.bit_length() // 8 + 1, signed=True)],
    float: lambda _, __: ["py.nan"],
    bytearray: lambda w, data: ["py.bytearray", w.write_buffer(bytes(data))],
    complex: lambda _, number: ["py.complex", number.real, number.imag],
    Decimal: lambda _, number: ["py.decimal", str(number)],
    Fraction: lambda w, number: ["py.fraction", w.write(number.numerator), w.write(number.denominator)],
    range: lambda w, value: ["py.range", *_write_bounds(w, value)],
    slice: lambda w, value: ["py.slice", *_write_bounds(w, value)],
    dt.date: lambda _, day: ["py.date", day.toordinal()],
    dt.time: lambda w, time: ["py.time", *_write_time(w, time)],
    dt.datetime: lambda w, value: ["py.datetime", value.toordinal(), *_write_time(w, value)],
    dt.timedelta: lambda _, value: ["py.timedelta", value.days, value.seconds, value.microseconds],
    uuid.UUID: lambda _, value: ["py.uuid", value.bytes, value.is_safe.value],
    **dict.fromkeys(_PATHS, lambda w, path: ["py.path", _PATHS.index(type(path)), w.write(str(path))]),
}
get_writer = _WRITERS.get

READERS: dict[str, ReadFunction] = {
    "list": lambda r, items: r.read_items(items, share_tuples=True),
    "tuple": lambda r, items: tuple(r.read_items(items)),
    "set": lambda r, items: set(r.read_items(items)),
    "frozenset": lambda r, items: frozenset(r.read_items(items)),
    "deque": lambda r, items, limit: deque(r.read_items(items), limit),
    "dict": _read_mapping,
    "defaultdict": lambda r, type_index, *pairs: defaultdict(_FACTORIES[type_index], _read_pairs(r, *pairs)),
    "str": lambda r, data: r.read_buffer(data).decode(errors="surrogatepass"),
    "bytes": lambda r, data: bytes(r.read_buffer(data)),
    "int": lambda r, data: int.from_bytes(r.read(data, bytes), signed=True),
    "nan": lambda _: get_nan(),
    "bytearray": lambda r, data: r.read_buffer(data),
    "complex": lambda _, real, imaginary: complex(real, imaginary),
    "decimal": lambda r, text: Decimal(r.read(text, str)),
    "fraction": lambda r, numerator, divisor: Fraction(r.read(numerator, int), r.read(divisor, int)),
    "range": lambda r, *bounds: range(*(r.read(bound, int) for bound in bounds)),
    "slice": lambda r, *bounds: slice(*map(r.read, bounds)),
    "date": lambda _, day: dt.date.fromordinal(day),
    "time": _read_time,
    "datetime": _read_datetime,
    "timedelta": lambda _, days, seconds, micro: dt.timedelta(days, seconds, micro),
    "uuid": lambda _, data, safe: uuid.UUID(bytes=data, is_safe=uuid.SafeUUID(safe)),
    "path": lambda r, type_index, text: _PATHS[type_index](r.read(text, str)),
}
