"""Distinguishes the user's own modules from installed ones."""

import os
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

OWN_PACKAGE = __name__.partition(".")[0]
_EXCLUDED_PACKAGES = (OWN_PACKAGE, "opendatasci", "__main__", "__mp_main__")
_STDLIB_DIRECTORY = os.path.dirname(os.__file__)


def get_package_name(module_name: str) -> str:
    return module_name.partition(".")[0]


def is_installed_path(path: str) -> bool:
    return path.startswith(_STDLIB_DIRECTORY) or "-packages/" in f"{path}/"


def is_user_source(module_name: str, path: object) -> bool:
    is_source = type(path) is str and path.endswith(".py") and not is_installed_path(path)
    return is_source and get_package_name(module_name) not in _EXCLUDED_PACKAGES


def get_file_version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def get_module_file(module: object) -> Any:
    """Return `__file__` without triggering the import of a lazy module."""
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__").get("__file__") if is_module else None


def get_defining_module(value: object) -> str:
    """Return the name of the module that `value` is, or that defines it or its class."""
    if type(value) is types.ModuleType:
        return str(vars(value).get("__name__"))
    is_definition = issubclass(type(value), type | types.FunctionType | types.BuiltinFunctionType)
    name = getattr(value if is_definition else type(value), "__module__", "")
    return str(
        vars(value).get("__module__") if name == "functools" and hasattr(value, "cache_info") else name
    )


def find_reachable_packages(packages: Iterable[str], user_modules: Iterable[str]) -> set[str]:
    """Return `packages`, and those that the globals of the `user_modules` among them use, transitively."""
    reachable, remaining = set(packages), set(user_modules)
    while names := {name for name in remaining if get_package_name(name) in reachable}:
        remaining -= names
        values = [
            value for name in names for value in getattr(sys.modules.get(name), "__dict__", {}).values()
        ]
        reachable.update(get_package_name(get_defining_module(value)) for value in values)
    return reachable


class ModuleIndex:
    """Lists the imported modules, and classifies each module only once."""

    def __init__(self) -> None:
        self._seen: dict[str, Any] = {}
        self.user_modules: Mapping[str, types.ModuleType] = {}
        self.packages: set[str] = set()

    def refresh(self) -> None:
        if sys.modules == self._seen:
            return
        previous, self._seen = self._seen, sys.modules.copy()
        self.packages = {name for name in self._seen if "." not in name}
        self.user_modules = {
            name: module
            for name, module in self._seen.items()
            if name in self.user_modules or previous.get(name) is not module
            if is_user_source(name, get_module_file(module)) and type(module) is types.ModuleType
            if vars(module).get("__name__") == name
        }
