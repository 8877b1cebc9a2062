"""Encodes time zones by name. The reader loads their rules from its own time zone database."""

import datetime as dt
import re
import zoneinfo
from typing import Any

from ...values.type_info import get_class_name, get_library
from .payload import Node, NotEncodableError, Reader, ReadFunction, WriteFunction, Writer, require

# Without dots or a leading slash, a name cannot resolve to a path outside the database.
_ZONE_NAME_PATTERN = re.compile(r"[A-Za-z][\w+-]{0,31}(/[A-Za-z][\w+-]{0,31}){0,3}", re.ASCII)


def is_zone_name(name: Any) -> bool:
    return type(name) is str and _ZONE_NAME_PATTERN.fullmatch(name) is not None


def _validate_zone_name(name: Any) -> str:
    require(is_zone_name(name), "time zone")
    return str(name)


def _write_pytz(writer: Writer, zone: Any) -> list[Node]:
    if zone.zone is None:
        return ["timezones.pytz_fixed", zone.utcoffset(None) // dt.timedelta(minutes=1)]
    # A pytz zone has a separate object for each of its historical offsets.
    return ["timezones.pytz", zone.zone, *zone.__reduce__()[1][1:]]


def _read_pytz(_: Reader, name: str, *variant: Any) -> Any:
    import pytz

    zone = pytz.timezone(_validate_zone_name(name))
    variants = getattr(zone, "_tzinfos", {}).values()
    return {other.__reduce__()[1][1:]: other for other in variants}[variant] if variant else zone


def _read_pytz_fixed(reader: Reader, minutes: int) -> Any:
    import pytz

    return pytz.FixedOffset(reader.read(minutes, int))


def _write_dateutil(writer: Writer, zone: Any) -> list[Node]:
    class_name = get_class_name(type(zone))
    if class_name == "tzutc":
        return ["timezones.dateutil", "utc"]
    if class_name == "tzoffset":
        return ["timezones.dateutil", "offset", zone.tzname(None), writer.write(zone.utcoffset(None))]
    name = re.search(r"'(?:.*/zoneinfo/)?([^']*)'", repr(zone))
    if class_name != "tzfile" or not name:
        raise NotEncodableError("a time zone has no name")
    return ["timezones.dateutil", "named", name[1]]


def _read_dateutil(reader: Reader, variant: str, name: Any = None, offset: Node = None) -> Any:
    from dateutil import tz

    if variant == "utc":
        return tz.tzutc()
    if variant == "offset":
        return tz.tzoffset(reader.read(name, str | None), reader.read(offset, dt.timedelta))
    zone = tz.gettz(_validate_zone_name(name))
    require(zone, "time zone")
    return zone


def _write_zone(writer: Writer, zone: Any) -> list[Node]:
    if type(zone) is dt.timezone:
        return ["timezones.fixed", *map(writer.write, zone.__getinitargs__())]  # type: ignore[attr-defined]
    writer.verify_later(zone)
    if type(zone) is zoneinfo.ZoneInfo:
        return ["timezones.named", zone.key]
    return _write_pytz(writer, zone) if get_library(type(zone)) == "pytz" else _write_dateutil(writer, zone)


def get_writer(cls: type) -> WriteFunction | None:
    is_supported = cls in (dt.timezone, zoneinfo.ZoneInfo) or get_library(cls) in ("pytz", "dateutil")
    return _write_zone if is_supported and issubclass(cls, dt.tzinfo) else None


READERS: dict[str, ReadFunction] = {
    "fixed": lambda r, *fields: dt.timezone(*map(r.read, fields)),
    "named": lambda _, name: zoneinfo.ZoneInfo(_validate_zone_name(name)),
    "pytz": _read_pytz,
    "pytz_fixed": _read_pytz_fixed,
    "dateutil": _read_dateutil,
}
