"""Describes modules, functions and classes for the summary."""

import inspect
import types
from typing import Any

from ..preview import format_scalar, is_possible_secret
from ..type_info import get_class_name, get_library


def describe_definition(name: str, value: Any, shows_values: bool) -> str:
    """Describe the module, class or function `value`. Defaults and docstrings require `shows_values`."""
    if issubclass(type(value), types.ModuleType):
        return f"module {format_import(name, value)}"
    if issubclass(type(value), type):
        init = type.__dict__["__dict__"].__get__(value).get("__init__")
        signature = _format_signature(init, shows_values) if type(init) is types.FunctionType else ""
        return f"class {name}{signature.replace('(self, ', '(').replace('(self)', '()')}"
    is_documented = shows_values and type(value.__doc__) is str and not is_possible_secret("", value.__doc__)
    summary = value.__doc__.strip().partition("\n")[0][:80] if is_documented else ""
    return f"function {name}{_format_signature(value, shows_values)}" + (f"  # {summary}" if summary else "")


def format_import(name: str, value: Any) -> str | None:
    """Return a text such as "pandas as pd" or "Path from pathlib", or None for a notebook definition."""
    cls = type(value)
    if issubclass(cls, types.ModuleType):
        module = object.__getattribute__(value, "__dict__").get("__name__")
        return name if type(module) is not str or module == name else f"{module} as {name}"
    if issubclass(cls, type):
        library, original = get_library(value), get_class_name(value)
    else:
        module = getattr(value, "__module__", None) or get_library(cls)
        library, original = module.partition(".")[0], getattr(value, "__name__", name)
    is_builtins_function = cls is types.FunctionType and library == "builtins"
    if library in ("__main__", "") or original == "<lambda>" or is_builtins_function:
        return None
    return f"{original} from {library}" + ("" if original == name else f" as {name}")


def _format_signature(function: types.FunctionType, shows_values: bool) -> str:
    """Format the parameters of `function`. `inspect.signature` would call the repr of each default."""
    for _ in range(10):
        if type(inner := vars(function).get("__wrapped__")) is types.FunctionType:
            function = inner
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    variadic = iter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount :])
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}

    def format_parameter(name: str) -> str:
        if name not in defaults:
            return name
        is_shown = shows_values and not is_possible_secret(name, defaults[name])
        return f"{name}={(is_shown and format_scalar(defaults[name], 20)) or '...'}"

    parts = list(map(format_parameter, positional))
    if code.co_flags & inspect.CO_VARARGS or keywords:
        parts.append("*" + (next(variadic) if code.co_flags & inspect.CO_VARARGS else ""))
    parts += map(format_parameter, keywords)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        parts.append("**" + next(variadic))
    return f"({', '.join(parts)})"
