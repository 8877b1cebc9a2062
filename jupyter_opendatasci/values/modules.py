"""Resolves lazy imports, and finds the submodules that code reaches through a package."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .type_info import get_mro_names


def is_lazy_import(value: Any) -> bool:
    """Return whether `value` is the proxy that `lazy import` binds until the first use of its name."""
    return get_mro_names(value)[0] == "builtins.lazy_import"


def resolve_lazy_import(value: Any) -> Any:
    """Return the object that a lazy import refers to, importing it. Return any other `value` as it is."""
    return value.resolve() if is_lazy_import(value) else value


def find_submodules(modules: Iterable[str], attributes: set[str]) -> Iterator[str]:
    """Yield the imported submodules that `attributes` name, since `import scipy.stats` binds only `scipy`."""
    for module in modules:
        submodules = [name for attribute in attributes if _is_imported(name := f"{module}.{attribute}")]
        yield from submodules
        yield from find_submodules(submodules, attributes)


def _is_imported(name: str) -> bool:
    lazy_modules = list(getattr(sys, "lazy_modules", ()))  # Python 3.15 has it.
    return name in sys.modules or any(f"{module}.".startswith(f"{name}.") for module in lazy_modules)
