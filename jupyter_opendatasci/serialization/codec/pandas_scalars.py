"""Encodes pandas scalars and date offsets."""

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd

from .payload import Node, Reader, ReadFunction, WriteFunction, Writer, require

_OFFSETS = {
    cls.__name__: cls
    for cls in vars(pd.offsets).values()
    if isinstance(cls, type) and pd.offsets.BaseOffset in cls.__mro__[1:] and cls is not pd.offsets.Tick
}


def _write_offset(writer: Writer, offset: Any) -> list[Node]:
    writer.verify_later(offset, key=repr(offset) if "calendar" not in offset.kwds else None)
    # The calendar is rebuilt from the weekmask and the holidays.
    options = {name: option for name, option in offset.kwds.items() if name != "calendar"}
    return ["pd.offset", type(offset).__name__, offset.n, offset.normalize, writer.write(options)]


def _read_offset(reader: Reader, name: str, count: int, normalize: bool, node: Node) -> Any:
    options = reader.read(node, dict)
    require(isinstance(options.get("holidays") or (), tuple | list), "holidays")
    require(not any(isinstance(option, range | pd.Index) for option in options.values()), "frequency")
    return _OFFSETS[name](n=reader.read(count, int), normalize=reader.read(normalize, bool), **options)


def _write_ticks(value: Any) -> list[Node]:
    return [int(value.asm8.view("i8")), value.unit]


def _read_ticks(cls: Any, count: int, unit: str) -> Any:
    require(type(count) is int and unit in ("s", "ms", "us", "ns"), "time")
    return cls(count, unit)


def _read_timestamp(reader: Reader, count: int, unit: str, node: Node) -> Any:
    timestamp, zone = pd.Timestamp(_read_ticks(np.datetime64, count, unit)), reader.read_shared(node)
    if zone is None:
        return timestamp
    require(isinstance(zone, dt.tzinfo), "time zone")  # A string could name a file.
    return timestamp.tz_localize(dt.UTC).tz_convert(zone)


def _read_period(reader: Reader, ordinal: int, freq: Node) -> Any:
    return pd.Period(ordinal=reader.read(ordinal, int), freq=reader.read(freq, pd.offsets.BaseOffset))


_WRITERS: dict[type, WriteFunction] = {
    type(pd.NA): lambda _, __: ["pd.na"],
    type(pd.NaT): lambda _, __: ["pd.nat"],
    pd.Timestamp: lambda w, value: [
        "pd.timestamp",
        *_write_ticks(value),
        w.write_shared(value.tzinfo),
    ],
    pd.Timedelta: lambda _, value: ["pd.timedelta", *_write_ticks(value)],
    pd.Period: lambda w, period: ["pd.period", period.ordinal, w.write(period.freq)],
    pd.Interval: lambda w, value: ["pd.interval", w.write(value.left), w.write(value.right), value.closed],
    **dict.fromkeys(_OFFSETS.values(), _write_offset),
}
get_writer = _WRITERS.get

READERS: dict[str, ReadFunction] = {
    "na": lambda _: pd.NA,
    "nat": lambda _: pd.NaT,
    "timestamp": _read_timestamp,
    "timedelta": lambda _, count, unit: pd.Timedelta(_read_ticks(np.timedelta64, count, unit)),
    "period": _read_period,
    "interval": lambda r, left, right, closed: pd.Interval(r.read(left), r.read(right), closed),
    "offset": _read_offset,
}
