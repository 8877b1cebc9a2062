"""Reducers for standard library values, functions, classes and arbitrary objects."""

import annotationlib
import copyreg
import dis
import functools
import inspect
import itertools
import sys
import types
from typing import Any

from ..caches import CACHE_WRAPPER_TYPE, read_cache_entries
from ..handles import describe_handle
from ..reductions import find_reduction
from ..type_info import get_library
from .protocol import Hasher, Reducer

# The attributes that statsmodels sets in `summary()` and `predict()`, in addition to `_*_cache`.
_STATSMODELS_CACHES = frozenset({"diagn", "_nobs_int", "predict_start", "predict_end", "predict_dates"})
_METHOD_TYPES = (types.FunctionType, classmethod, staticmethod, property)


class NoStateError(Exception):
    """The value has no state that can be read reproducibly."""


def reduce_object(hasher: Hasher, value: Any) -> tuple[Any, ...]:
    """Return the pickle reduction of `value`, excluding cached attributes."""
    if describe_handle(value):
        raise NoStateError
    reducer = copyreg.dispatch_table.get(type(value))
    reduction: Any = find_reduction(value) or (reducer(value) if reducer else value.__reduce_ex__(4))
    if type(value) is CACHE_WRAPPER_TYPE and not _is_importable_cache(value):
        hasher.caches += read_cache_entries(value)
    if isinstance(reduction, str):
        return "global", type(value), reduction, getattr(value, "__dict__", {}).get("__wrapped__")
    constructor, arguments, state, items, pairs = (*reduction, None, None, None)[:5]
    if type(state) is dict:
        state = _flatten_attributes(hasher, type(value), state)
    if type(state) is list and not state:
        state = None
    return constructor, arguments, state, list(items or ()), list(pairs or ())


def _is_importable_cache(wrapper: Any) -> bool:
    return hasattr(wrapper, "__qualname__") and _is_importable(wrapper)


def _flatten_attributes(hasher: Hasher, cls: type, state: dict[Any, Any]) -> list[Any]:
    cached = {
        name
        for base in cls.__mro__
        for name in vars(base).keys() & state.keys()
        if type(vars(base)[name]) is functools.cached_property
    }
    cached |= {name for name in state if str(name).startswith("_") and str(name).endswith("_cache")}
    if get_library(cls) == "statsmodels":
        cached |= _STATSMODELS_CACHES
    if "_stop_words_id" in state:  # A memory address, which scikit-learn's vectorizers set on each use.
        cached.add("_stop_words_id")
    hasher.caches += [(name, state[name]) for name in sorted(cached & state.keys(), key=str)]
    names = sorted(state.keys() - cached, key=str)
    return [*names, *(state[name] for name in names)]


def _is_importable(value: Any) -> bool:
    if value.__module__ == "__main__":
        return False
    target: Any = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        target = getattr(target, part, None)
    return target is value


def _hash_or_get_type(hasher: Hasher, value: Any) -> Any:
    """Hash `value` or return its type name, so that code that references a lock has a fingerprint."""
    try:
        return hasher.hash_value(value)
    except NoStateError, TypeError:
        return type(value).__name__


def _unwrap_function(function: types.FunctionType) -> types.FunctionType:
    """Remove wrappers from `function`, such as those that the data checks add to pandas functions."""
    inner = inspect.unwrap(function)
    return inner if isinstance(inner, types.FunctionType) else function


def _reduce_function(hasher: Hasher, function: types.FunctionType) -> tuple[Any, ...]:
    if _is_importable(function):
        return "function", function.__module__, function.__qualname__, _unwrap_function(function).__code__
    state = [function.__defaults__, function.__kwdefaults__, vars(function), *(function.__closure__ or ())]
    digests = [_hash_or_get_type(hasher, item) for item in state]
    return "function", function.__name__, function.__code__, digests


def _reduce_code(_: Hasher, code: types.CodeType) -> tuple[Any, ...]:
    # File names and line numbers are excluded, because those of a cell differ between kernels.
    arguments = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return "code", code.co_code, code.co_exceptiontable, code.co_consts, arguments, names


def _reduce_cell(_: Hasher, cell: types.CellType) -> tuple[Any, ...]:
    try:
        return "cell", cell.cell_contents
    except ValueError:
        return ("empty cell",)


def _reduce_class(hasher: Hasher, cls: type) -> tuple[Any, ...]:
    is_native = not cls.__flags__ & (1 << 9)  # Py_TPFLAGS_HEAPTYPE
    if is_native or _is_importable(cls):
        return "class", cls.__module__, cls.__qualname__
    members = [
        (name, _hash_or_get_type(hasher, member))
        for name, member in sorted(vars(cls).items())
        if _is_declared_member(cls, name, member)
    ]
    return "class", cls.__name__, cls.__bases__, _list_annotated_names(cls), members


def _list_annotated_names(cls: type) -> list[str]:
    """Return the names that `cls` annotates. Each format of `annotationlib` would run the annotations."""
    if not (annotate := vars(cls).get("__annotate_func__") or vars(cls).get("__annotate__")):
        return list(vars(cls).get("__annotations__") or vars(cls).get("__annotations_cache__", ()))
    code = getattr(annotate, "__code__", None)
    if code is None or "__classdict__" not in code.co_freevars:  # The compiler did not generate it.
        return list(annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF))
    pairs = itertools.pairwise(dis.get_instructions(code))
    return [key.argval for key, store in pairs if store.opname == "STORE_SUBSCR"]


def _is_declared_member(cls: type, name: str, member: Any) -> bool:
    """Return False for members that Python, abc, enum and copyreg add to `cls`, in some cases lazily."""
    if name in ("_abc_impl", "__annotate_func__") or isinstance(member, types.MemberDescriptorType):
        return False
    if any(vars(base).get(name, cls) is member for base in cls.__mro__[1:]):
        return False
    return isinstance(member, _METHOD_TYPES) or not (name.startswith("_") and name.endswith("_"))


def _get_alias_definition(alias: Any) -> Any:
    return alias.evaluate_value if isinstance(alias.evaluate_value, types.FunctionType) else alias.__value__


def _reject_value(_: Hasher, value: Any) -> tuple[Any, ...]:
    raise NoStateError


def _reduce_set(hasher: Hasher, value: Any) -> tuple[Any, ...]:
    return type(value), hasher.hash_unordered(value), getattr(value, "__dict__", None)


REDUCERS: dict[str, Reducer] = {
    "builtins.set": _reduce_set,
    "builtins.frozenset": _reduce_set,
    "builtins.function": _reduce_function,
    "builtins.code": _reduce_code,
    "builtins.cell": _reduce_cell,
    "builtins.type": _reduce_class,
    "builtins.module": lambda _, module: ("module", module.__name__),
    "builtins.method": lambda _, method: ("method", method.__func__, method.__self__),
    "builtins.classmethod": lambda _, method: ("classmethod", method.__func__),
    "builtins.staticmethod": lambda _, method: ("staticmethod", method.__func__),
    "builtins.property": lambda _, field: ("property", field.fget, field.fset, field.fdel),
    "builtins.mappingproxy": lambda _, proxy: ("mappingproxy", dict(proxy)),
    "builtins.dict_keys": lambda _, view: ("keys", list(view)),
    "builtins.dict_values": lambda _, view: ("values", list(view)),
    "builtins.dict_items": lambda _, view: ("items", list(view)),
    "builtins.memoryview": lambda _, view: ("memoryview", view.format, view.shape, view.tobytes()),
    "builtins.ellipsis": lambda _, __: ("...",),
    "functools.cached_property": lambda _, field: ("cached_property", field.func),
    "typing.TypeAliasType": lambda _, alias: ("alias", alias.__name__, _get_alias_definition(alias)),
    "zoneinfo.ZoneInfo": lambda _, zone: ("zone", zone.key),
    # A path's pickle depends on the segments that were passed to its constructor.
    "pathlib.PurePath": lambda _, path: (type(path), str(path)),
    # A member's pickle has only its value, so a rename would not change it.
    "enum.Enum": lambda _, member: (type(member), member.name, member.value),
    # Both pickling and drawing mutate a figure.
    "matplotlib.Artist": _reject_value,
}
