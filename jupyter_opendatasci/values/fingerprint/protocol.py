"""The interface between the hasher and the reducers that it calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol


class Hasher(Protocol):
    caches: list[Any]
    """The contents of the caches that were left out of the hash."""

    def hash_value(self, value: Any) -> bytes: ...

    def hash_items(self, items: Sequence[Any]) -> bytes: ...

    def hash_unordered(self, items: Iterable[Any]) -> bytes: ...


type Reducer = Callable[[Hasher, Any], tuple[Any, ...]]
"""Reduces a value to simpler values and digests. Any change to its output invalidates stored fingerprints."""
