"""Lists and assigns the slots of a module: the locations that hold its state.

A slot is a global, or a member of a class or function that the module defines. Its name is a dotted path,
such as `RATE`, `Plan.discount` or `load.__defaults__`. Equal values have one fingerprint in all processes.
"""

import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

from ...values.caches import CACHE_WRAPPER_TYPE, read_cache_entries, write_cache_entries
from ...values.fingerprint import fingerprint_with_caches, try_fingerprint
from ...values.handles import describe_handle
from ...values.modules import is_lazy_import
from ...values.type_info import get_class_name, get_library
from .snapshot import UNSET
from .user_modules import get_module_file, is_user_source

OPAQUE = "opaque"
"""The fingerprint of a value that has no readable state, such as a connection."""
CACHE_MEMBER = "<cache>"
_LAZY_IMPORT = "lazy import"
_CELL_PREFIX = "<cell>"
_MAX_DEPTH = 5
_MAX_REPR_LENGTH = 32
_MAX_CACHED_CODE_OBJECTS = 100_000
_FUNCTION_BY_DESCRIPTOR: dict[type, str] = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
}
# Each entry references its code object, so that no id is reused.
_code_fingerprints: dict[int, tuple[types.CodeType, str]] = {}


class ModuleSlots:
    """The slots of `module` at one time. A slot precedes its members."""

    def __init__(self, module: types.ModuleType) -> None:
        self.module = module
        self._name = module.__name__
        self.values: dict[str, Any] = {}
        self.fingerprints: dict[str, str] = {}
        for name, value in list(vars(module).items()):
            is_submodule = type(value) is types.ModuleType and value.__name__ == f"{self._name}.{name}"
            if type(name) is str and name.isidentifier() and name[:2] != "__" and not is_submodule:
                self._add_slot(name, value, _MAX_DEPTH)

    def assign(self, slot: str, value: Any) -> None:
        """Set `slot` to `value`, or delete it if that is `UNSET`."""
        parent, _, name = slot.rpartition(".")
        owner = self.values[parent] if parent else self.module
        if name == CACHE_MEMBER:
            write_cache_entries(owner, [] if value is UNSET else value)
        elif name.startswith(_CELL_PREFIX):
            cell = owner.__closure__[int(name.removeprefix(_CELL_PREFIX))]
            _assign_attribute(cell, "cell_contents", value)
        elif type(owner) is not dict:
            _assign_attribute(owner, name, value)
        elif value is UNSET:
            del owner[name]
        else:
            owner[name] = value

    def list_differences(self, fingerprints: dict[str, str]) -> list[str]:
        """Return the slots that differ from `fingerprints`, without the members of slots that differ."""
        if fingerprints == self.fingerprints:
            return []
        own = self.fingerprints
        slots = {slot: None for slot in own | fingerprints if _differs(own.get(slot), fingerprints.get(slot))}
        return [slot for slot in slots if not any(parent in slots for parent in _list_parents(slot))]

    def _add_slot(self, slot: str, value: Any, depth: int) -> None:
        self.values[slot] = value
        self.fingerprints[slot], members = self._inspect_value(value)
        for name, member in members if depth else ():
            self._add_slot(f"{slot}.{name}", member, depth - 1)

    def _inspect_value(self, value: Any) -> tuple[str, Iterable[tuple[str, Any]]]:
        """Return the fingerprint of `value`, and its members that are slots themselves."""
        cls = type(value)
        if _is_short_scalar(value) or (cls is tuple and len(value) < 8 and all(map(_is_short_scalar, value))):
            return repr(value), ()
        if cls is types.CodeType:
            return _fingerprint_code(value), ()
        if cls is types.ModuleType:
            return f"module {value.__name__}", ()
        if cls is types.FunctionType and value.__globals__.get("__name__") == "__main__":
            return f"notebook function {try_fingerprint(value)}", ()
        if cls is types.FunctionType or cls is CACHE_WRAPPER_TYPE or issubclass(cls, type):
            module, name = value.__module__, getattr(value, "__qualname__", "")
            if module == self._name:
                return f"definition {name}", _list_members(value)
            if module != "__main__" and "<" not in name:
                return f"import {module}.{name}", ()
        elif member := _FUNCTION_BY_DESCRIPTOR.get(cls):
            function = getattr(value, member)
            return f"{cls.__name__} {self._inspect_value(function)[0]}", [(member, function)]
        elif is_lazy_import(value):
            return _LAZY_IMPORT, ()
        elif cls not in (dict, list, tuple, set) and (name := _describe_library_object(value)):
            return name, ()
        fingerprint, cache_fingerprint = fingerprint_with_caches(value)
        if fingerprint:
            return fingerprint + cache_fingerprint, ()
        # An object that holds a lock or a connection is compared by its members.
        members = value if cls is dict else getattr(value, "__dict__", None) if _is_user_class(cls) else None
        if members and all(type(name) is str and "." not in name for name in members):
            return f"members of {get_class_name(cls)}", list(members.items())
        return "lock" if describe_handle(value) == "a lock" else OPAQUE, ()


def _differs(own: str | None, other: str | None) -> bool:
    if other == _LAZY_IMPORT and own:
        return own != other and not own.startswith(("module ", "import "))
    return own not in (other, _LAZY_IMPORT)


def _list_parents(slot: str) -> Iterable[str]:
    while slot := slot.rpartition(".")[0]:
        yield slot


def _is_short_scalar(value: Any) -> bool:
    cls = type(value)
    if cls is str:
        return len(value) < _MAX_REPR_LENGTH
    return cls is float or cls is bool or value is None or (cls is int and value.bit_length() < 64)


def _fingerprint_code(code: types.CodeType) -> str:
    if id(code) not in _code_fingerprints:
        if len(_code_fingerprints) >= _MAX_CACHED_CODE_OBJECTS:
            _code_fingerprints.clear()
        _code_fingerprints[id(code)] = code, try_fingerprint(code)
    return _code_fingerprints[id(code)][1]


def _list_members(definition: Any) -> list[tuple[str, Any]]:
    if type(definition) is CACHE_WRAPPER_TYPE:
        return [(CACHE_MEMBER, read_cache_entries(definition)), ("__wrapped__", definition.__wrapped__)]
    if type(definition) is not types.FunctionType:
        return [(name, value) for name, value in vars(definition).items() if _is_class_slot(name, value)]
    members: list[tuple[str, Any]] = [("__code__", definition.__code__)]
    if definition.__defaults__:
        members.append(("__defaults__", definition.__defaults__))
    if definition.__kwdefaults__:
        members.append(("__kwdefaults__", definition.__kwdefaults__))
    if definition.__dict__:
        members += [(name, value) for name, value in vars(definition).items() if name[:2] != "__"]
    for index, cell in enumerate(definition.__closure__ or ()):
        if cell != types.CellType() and definition.__code__.co_freevars[index][:2] != "__":
            members.append((f"{_CELL_PREFIX}{index}", cell.cell_contents))
    return members


def _is_class_slot(name: str, value: Any) -> bool:
    """Return False for the members that Python, `abc`, `enum` or a library's metaclass generates."""
    cls = type(value)
    if cls is types.FunctionType:
        is_from_dataclass = name[:2] == "__" and value.__code__.co_filename == "<string>"
        return not (is_from_dataclass or name == "__annotate_func__")
    if cls in _FUNCTION_BY_DESCRIPTOR or cls is CACHE_WRAPPER_TYPE:
        return True
    is_generated = (name[0] == "_" and name[-1] == "_") or name.startswith(("_abc_", "_sa_"))
    return not is_generated and not hasattr(cls, "__get__")


def _is_user_class(cls: type) -> bool:
    name = cls.__module__
    return name == "__main__" or is_user_source(name, get_module_file(sys.modules.get(name)))


def _describe_library_object(value: Any) -> str:
    """Return a name for a library's global object, such as `os.environ`, or for its method. Else ""."""
    if value is sys.stdout or value is sys.stderr:
        return "standard stream"
    method = ""
    if get_class_name(type(value)) in ("method", "builtin_function_or_method"):
        value, method = value.__self__, getattr(value, "__name__", "")
    if _is_user_class(type(value)):
        return ""
    for cls in type(value).__mro__[:-1]:
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        if name := next((name for name, item in list(namespace.items()) if item is value), ""):
            return f"global {get_library(cls)}.{name} {method}"
    return ""


def _assign_attribute(owner: Any, name: str, value: Any) -> None:
    """Assign without calling the `__setattr__` of a frozen class or of a metaclass."""
    base: Any = type if issubclass(type(owner), type) else object
    if value is UNSET:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)
