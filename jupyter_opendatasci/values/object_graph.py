"""Finds the objects that a value references without running any of the user's code."""

import gc
import types
from collections.abc import Container
from typing import Any

from .type_info import get_library, get_mro_names

CONTAINER_TYPES = (dict, list, tuple, set, frozenset)
_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_CODE_TYPES = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.FrameType)
_TABLE_CLASSES = frozenset(
    {"numpy.ndarray", "pandas.NDFrame", "pandas.Index", "polars.DataFrame", "polars.Series", "pyarrow.Table"}
)
_MAX_DEPTH = 5
_MAX_OBJECTS = 5000


def has_identity(value: Any) -> bool:
    """Return whether aliasing `value` is significant, which is false for scalars and modules."""
    return type(value) not in _SCALAR_TYPES and not issubclass(type(value), types.ModuleType)


def is_table(value: Any) -> bool:
    return not _TABLE_CLASSES.isdisjoint(get_mro_names(value))


def find_referents(value: Any, leaf_ids: Container[int] = ()) -> dict[int, Any]:
    """Return the objects reachable from `value`, by id. The bounded search stops at tables and `leaf_ids`."""
    referents: dict[int, Any] = {}
    level = [value]
    for _ in range(_MAX_DEPTH):
        children = gc.get_referents(*filter(_is_traversable, level))[:_MAX_OBJECTS]
        children += (member for item in level for member in _list_definition_members(item))
        unseen = {id(item): item for item in children if has_identity(item) and id(item) not in referents}
        unseen.pop(id(value), None)
        referents |= unseen
        level = [item for key, item in unseen.items() if key not in leaf_ids]
        if not level or len(referents) > _MAX_OBJECTS:
            break
    return referents


def _list_definition_members(value: Any) -> list[Any]:
    """Return the attributes of a user's class, or the defaults and closure of a user's function."""
    if type(value) is types.FunctionType and value.__module__ == "__main__":
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [*defaults, *gc.get_referents(*(value.__closure__ or ()))]
    if issubclass(type(value), type) and get_library(value) == "__main__":
        return list(type.__dict__["__dict__"].__get__(value).values())
    return []


def _is_traversable(value: Any) -> bool:
    if type(value) in CONTAINER_TYPES:
        return len(value) <= _MAX_OBJECTS
    return has_identity(value) and not issubclass(type(value), _CODE_TYPES) and not is_table(value)


def find_base_array(value: Any) -> Any:
    """Return the numpy array that owns the memory of `value`, which may be `value` itself, or None."""
    if get_mro_names(value)[0] != "numpy.ndarray" or value.dtype.hasobject:
        return None
    while type(value.base) is type(value):
        value = value.base
    return value if value.flags.forc and value.size and not value.dtype.hasobject else None
