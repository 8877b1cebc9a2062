"""Identifies the type of a value without importing its library or running any of the type's code."""

from typing import Any

_MAX_CACHE_SIZE = 4096
# Keyed by id, since a metaclass may define __hash__. Each entry references its class, so no id is reused.
_mro_cache: dict[int, tuple[type, tuple[str, ...]]] = {}


def _get_type_slot(cls: type, name: str) -> Any:
    return type.__dict__[name].__get__(cls)


def get_class_name(cls: type) -> str:
    return str(_get_type_slot(cls, "__name__"))


def get_library(cls: type) -> str:
    """Return the name of the top-level package that defines `cls`."""
    try:
        module = _get_type_slot(cls, "__module__")
    except AttributeError:
        return ""
    return module.partition(".")[0] if type(module) is str else ""


def get_mro_names(value: Any) -> tuple[str, ...]:
    """Return the MRO of the type of `value`, such as `("pandas.DataFrame", ..., "builtins.object")`."""
    cls = type(value)
    cached = _mro_cache.get(id(cls))
    if cached is None:
        if len(_mro_cache) >= _MAX_CACHE_SIZE:
            _mro_cache.clear()
        mro = _get_type_slot(cls, "__mro__")
        names = tuple(f"{get_library(base)}.{get_class_name(base)}" for base in mro)
        cached = _mro_cache[id(cls)] = (cls, names)
    return cached[1]


def lookup_by_mro[T](value: Any, entries: dict[str, T]) -> T | None:
    """Return the item of `entries` for the first matching class in the MRO of `value`, or None."""
    for name in get_mro_names(value):
        if name in entries:
            return entries[name]
    return None
