"""Pickles by value the language constructs that pickle can only reference by name.

Each reducer returns NotImplemented if the reference is sufficient.
"""

import builtins
import dataclasses
import functools
import re
import sys
import types
import typing
import uuid
from annotationlib import Format
from collections.abc import Callable
from typing import Any, NamedTuple

from ..values.reductions import update_attributes

_PREFIXES = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}
# A sentinel does not support weak references, so these hold it for the life of the process.
_sentinels_by_token: dict[str, Any] = {}
_tokens_by_id: dict[int, str] = {}


def _is_importable(value: Any) -> bool:
    module = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    return getattr(module, value.__name__, None) is value


def _track_sentinel(value: Any, token: str) -> Any:
    value = _sentinels_by_token.setdefault(token, value)
    _tokens_by_id[id(value)] = token
    return value


def _get_token(value: Any) -> str:
    """Return an identifier under which every pickle of `value` loads as one object."""
    if id(value) not in _tokens_by_id:
        _track_sentinel(value, uuid.uuid4().hex)
    return _tokens_by_id[id(value)]


def _reduce_sentinel(value: Any) -> Any:
    if _is_importable(value):
        return NotImplemented
    return _restore_sentinel, (value.__name__, repr(value), value.__module__, _get_token(value))


def _restore_sentinel(name: str, text: str, module: str, token: str) -> Any:
    # A sentinel takes its module from the calling frame.
    scope = {"__name__": module, "create": vars(builtins)["sentinel"], "name": name, "text": text}
    return _track_sentinel(eval("create(name, repr=text)", scope), token)


def _reduce_bare_object(value: Any) -> Any:
    return _restore_bare_object, (_get_token(value),)


def _restore_bare_object(token: str) -> Any:
    return _track_sentinel(object(), token)


class _Parameter(NamedTuple):
    """A type parameter, with the functions that evaluate its bound, constraints and default."""

    name: str
    prefix: str
    bound: Any
    constraints: Any
    default: Any


def _get_evaluator(value: Any, attribute: str) -> Any:
    """Return the function that evaluates `attribute` lazily, or a 1-tuple of its eager value, or None."""
    evaluator = getattr(value, f"evaluate_{attribute}", None)
    if evaluator is None or isinstance(evaluator, types.FunctionType):
        return evaluator
    result = evaluator(Format.VALUE)
    return None if result is typing.NoDefault else (result,)


def _describe_parameter(parameter: Any) -> _Parameter:
    evaluators = (_get_evaluator(parameter, name) for name in ("bound", "constraints", "default"))
    return _Parameter(parameter.__name__, _PREFIXES[type(parameter).__name__], *evaluators)


def _evaluate(evaluator: Any, /, **parameters: Any) -> Any:
    """Call the result of `_get_evaluator`, with its references to type parameters bound to `parameters`."""
    if type(evaluator) is tuple:
        return evaluator[0]
    cells = zip(evaluator.__code__.co_freevars, evaluator.__closure__ or (), strict=True)
    closure = tuple(types.CellType(parameters[name]) if name in parameters else cell for name, cell in cells)
    return types.FunctionType(evaluator.__code__, evaluator.__globals__, closure=closure)(Format.VALUE)


def _restore_alias(name: str, module: str, parameters: list[_Parameter], evaluator: Any) -> Any:
    """Execute a `type` statement, which is the only way to create an alias that evaluates lazily."""
    if not all(text.isidentifier() for text in (name, *(parameter.name for parameter in parameters))):
        raise ValueError(f"The type alias {name!r} or one of its parameters is not named by an identifier.")
    thunks: list[Callable[..., Any]] = []
    keywords = ", ".join(f"{parameter.name}={parameter.name}" for parameter in parameters)

    def format_call(function: Any) -> str:
        thunks.append(functools.partial(_evaluate, function))
        return f"_thunks[{len(thunks) - 1}]({keywords})"

    declarations = []
    for parameter in parameters:
        declaration = parameter.prefix + parameter.name
        if parameter.constraints:
            declaration += f": (*{format_call(parameter.constraints)},)"
        elif parameter.bound:
            declaration += f": {format_call(parameter.bound)}"
        declarations.append(
            declaration + (f" = {format_call(parameter.default)}" if parameter.default else "")
        )
    brackets = f"[{', '.join(declarations)}]" if declarations else ""
    scope: dict[str, Any] = {"__name__": module, "_thunks": thunks}
    exec(f"type {name}{brackets} = {format_call(evaluator)}", scope)
    return scope[name]


def _reduce_alias(alias: Any) -> Any:
    if _is_importable(alias):
        return NotImplemented
    parameters = list(map(_describe_parameter, alias.__type_params__))
    return _restore_alias, (alias.__name__, alias.__module__, parameters, _get_evaluator(alias, "value"))


def _reduce_parameter(parameter: Any) -> Any:
    # cloudpickle handles the result of a `TypeVar()` call, whose bound is already evaluated.
    if _is_importable(parameter) or (type(parameter) is typing.TypeVar and parameter.__module__ != "typing"):
        return NotImplemented
    return _restore_parameter, (_describe_parameter(parameter),)


def _restore_parameter(parameter: _Parameter) -> Any:
    return _restore_alias("_", "typing", [parameter], (None,)).__type_params__[0]


def _reduce_new_type(new_type: Any) -> Any:
    if _is_importable(new_type):
        return NotImplemented
    arguments = (new_type.__name__, new_type.__supertype__)
    return typing.NewType, arguments, vars(new_type), None, None, update_attributes


def _reduce_dataclass_marker(marker: Any) -> Any:
    """Reduce a marker such as `dataclasses.MISSING`, which the module compares by identity."""
    return getattr, (dataclasses, next(name for name, value in vars(dataclasses).items() if value is marker))


def _reduce_lazy_import(proxy: Any) -> Any:
    return _evaluate, ((proxy.resolve(),),)


def _reduce_match(match: re.Match[Any]) -> Any:
    """Reduce `match` to a call that yields the same groups."""
    for method in (match.re.search, match.re.fullmatch):
        if (copy := method(match.string, match.pos, match.endpos)) and copy.regs == match.regs:
            return method, (match.string, match.pos, match.endpos)
    # A later result of `finditer` keeps the `pos` of the first, so the copy has its own start as `pos`.
    arguments = (match.string, match.start(), match.endpos)
    is_repeatable = (copy := match.re.match(*arguments)) and copy.regs == match.regs
    return (match.re.match, arguments) if is_repeatable else NotImplemented


def _reduce_bunch(bunch: Any) -> Any:
    """Keep the attributes of a scikit-learn `Bunch`, which its `__setstate__` discards."""
    return type(bunch), (), vars(bunch), None, iter(bunch.items()), update_attributes


CONSTRUCT_REDUCERS: dict[str, Callable[[Any], Any]] = {
    "builtins.lazy_import": _reduce_lazy_import,
    "builtins.object": _reduce_bare_object,
    "builtins.sentinel": _reduce_sentinel,
    "dataclasses._HAS_DEFAULT_FACTORY_CLASS": _reduce_dataclass_marker,
    "dataclasses._KW_ONLY_TYPE": _reduce_dataclass_marker,
    "dataclasses._MISSING_TYPE": _reduce_dataclass_marker,
    "re.Match": _reduce_match,
    "sklearn.Bunch": _reduce_bunch,
    "typing.NewType": _reduce_new_type,
    "typing.ParamSpec": _reduce_parameter,
    "typing.TypeAliasType": _reduce_alias,
    "typing.TypeVar": _reduce_parameter,
    "typing.TypeVarTuple": _reduce_parameter,
}
