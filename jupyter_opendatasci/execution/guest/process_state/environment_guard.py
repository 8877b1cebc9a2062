"""Makes reading a withheld environment variable an error, where it would otherwise yield a default."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from ....redaction import MASK
from ....serialization.withheld import CREDENTIAL, Withheld
from ...process_state.user_modules import is_user_source

_FORWARDING_MODULES = frozenset(
    {__name__, "os", "collections.abc", "_collections_abc", "posixpath", "string"}
)
LISTING = "*"
"""Stands for all withheld variables in `missed_names`."""


class EnvironmentGuard:
    """The user's code gets an error. A library finds the variable unset, because many probe for keys."""

    def __init__(self) -> None:
        self.withheld_names: set[str] = set()
        self.missed_names: set[str] = set()
        """The withheld variables that a library looked up, or `LISTING` if the user's code listed them."""
        self.importing: list[bool] = []
        """For each of the user's modules that is being imported, whether the kernel has its state."""

    def install(self) -> None:
        guard = self

        class GuardedCopy(dict[str, str]):
            def __missing__(self, key: str) -> Any:
                return guard.read_missing(key)

            def get(self, key: str, default: Any = None) -> Any:
                try:
                    return self[key]
                except KeyError:
                    return default

            def __reduce__(self) -> Any:
                return dict, (dict(self),)

        class GuardedEnviron(os._Environ):  # type: ignore[type-arg]
            def __getitem__(self, key: Any) -> Any:
                try:
                    return super().__getitem__(key)
                except KeyError:
                    pass
                return guard.read_missing(key)

            def __contains__(self, key: Any) -> bool:
                is_withheld = os.fsdecode(key) in guard.withheld_names and _is_user_code_calling()
                return is_withheld or super().__contains__(key)

            def __iter__(self) -> Iterator[Any]:
                if guard.withheld_names and _is_user_code_calling():
                    guard.missed_names.add(LISTING)
                return super().__iter__()

            def copy(self) -> dict[Any, Any]:
                return GuardedCopy({key: self[key] for key in super().__iter__()})

        os.environ.__class__ = os.environb.__class__ = GuardedEnviron

    def read_missing(self, key: Any) -> Any:
        name = os.fsdecode(key) if isinstance(key, bytes) else key
        if name not in self.withheld_names:
            raise KeyError(key)
        if not _is_user_code_calling():
            self.missed_names.add(name)
            raise KeyError(key)
        if self.importing:
            # The module stays usable. What it computes from the mask differs from the kernel's value, and
            # is replaced before any step uses it.
            return MASK if self.importing[-1] else Withheld(CREDENTIAL)
        raise RuntimeError(
            f"The environment variable {name} is a credential, which stays in the user's kernel. "
            "Use run_in_kernel."
        )


def _is_user_code_calling() -> bool:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _FORWARDING_MODULES:
        frame = frame.f_back
    name = str(frame.f_globals.get("__name__", "__main__"))
    return name == "__main__" or is_user_source(name, frame.f_globals.get("__file__"))
