"""Reads and fills the cache of a `functools.lru_cache` wrapper, which has no public interface for that."""

import contextlib
import functools
import gc
import types
import warnings
from typing import Any

type CacheEntry = tuple[tuple[Any, ...], dict[str, Any], Any]
"""The positional arguments, the keyword arguments and the result of a cached call."""

CACHE_WRAPPER_TYPE: Any = type(functools.cache(len))


def read_cache_entries(wrapper: Any) -> list[CacheEntry]:
    """Return the entries of `wrapper`, least recently used first."""
    # CPython visits the type, then the key, result and type of each link of a bounded cache, then the
    # dict, the function and the marker that separates positional from keyword arguments in a key.
    info, referents = wrapper.cache_info(), gc.get_referents(wrapper)
    end = 1 + (3 * info.currsize if info.maxsize else 0)
    cache, _, keyword_marker = referents[end : end + 3]
    pairs = zip(referents[1:end:3], referents[2:end:3], strict=True) if info.maxsize else list(cache.items())
    is_typed = hasattr(wrapper, "cache_parameters") and wrapper.cache_parameters()["typed"]
    return [(*_parse_key(key, keyword_marker, is_typed), result) for key, result in pairs]


def _parse_key(key: Any, keyword_marker: object, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if type(key) is not tuple:
        return (key,), {}
    count = next((index for index, item in enumerate(key) if item is keyword_marker), None)
    if count is None:
        return key[: len(key) // 2] if is_typed else key, {}
    end = count + 1 + 2 * (len(key) - 2 * count - 1) // 3 if is_typed else len(key)
    return key[:count], dict(zip(key[count + 1 : end : 2], key[count + 2 : end : 2], strict=True))


def write_cache_entries(wrapper: Any, entries: list[CacheEntry]) -> None:
    """Replace the entries of `wrapper`, by calling it while its function only returns each result."""
    wrapper.cache_clear()
    function = wrapper.__wrapped__
    if not entries or type(function) is not types.FunctionType:
        return
    results: list[Any] = []
    code, stub = function.__code__, (lambda *_, **__: "results".pop()).__code__  # type: ignore[attr-defined]
    constants = tuple(results if constant == "results" else constant for constant in stub.co_consts)
    # Python warns if one code object is a generator's and the other is not.
    with warnings.catch_warnings(action="ignore"):
        function.__code__ = stub.replace(co_consts=constants, co_freevars=code.co_freevars)
        try:
            for args, kwargs, result in entries:
                results[:] = [result]
                with contextlib.suppress(AttributeError):  # An argument in a cycle is not hashable yet.
                    wrapper(*args, **kwargs)
        finally:
            function.__code__ = code
