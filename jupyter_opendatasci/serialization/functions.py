"""Pickles a function by value, with its source and without evaluating its annotations."""

import contextlib
import linecache
import types
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_hexdigest

FUNCTION_ATTRIBUTES = (
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__type_params__",
)


def reduce_function(function: types.FunctionType, scope: Any, source: str | None) -> tuple[Any, ...]:
    """Reduce `function`. `scope` is its globals or their module. With no `source`, its file name is kept."""
    code = function.__code__
    attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES} | get_annotation_state(
        function
    )
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            cells[name] = cell.cell_contents
    if "__classdict__" in cells:
        cells["__classdict__"] = _select_class_members(cells["__classdict__"], code)
    # The cells are filled afterwards, because a function may be in its own closure.
    arguments = (code, scope, function.__name__, code.co_filename if source is None else "", source)
    return _create_function, arguments, (attributes | vars(function), cells), None, None, _set_function_state


def get_annotation_state(function: types.FunctionType) -> dict[str, Any]:
    """Return the attribute that restores the annotations of `function` without evaluating them."""
    name = "__annotate__" if function.__annotate__ else "__annotations__"
    return {name: getattr(function, name)}


def read_source(code: types.CodeType) -> str:
    """Return the source lines of `code`, or "" if they are unavailable."""
    if code.co_name == "__annotate__":  # That of a class spans the values of its attributes.
        return ""
    last_line = max((end for _, end, _, _ in code.co_positions() if end), default=0)
    return "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last_line])


def _select_class_members(members: Mapping[str, Any], code: types.CodeType) -> dict[str, Any]:
    """Return the `members` that an annotation's `code` looks up. A class's whole dict is not picklable."""
    return {name: members[name] for name in code.co_names if name in members}


def _create_function(
    code: types.CodeType, scope: Any, name: str, filename: str, source: object
) -> types.FunctionType:
    if not filename:
        # `source` is a placeholder if it contains a credential.
        filename = _register_source(source if type(source) is str else "", code.co_firstlineno)
    namespace = vars(scope) if isinstance(scope, types.ModuleType) else scope
    closure = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(_replace_filename(code, filename), namespace, name, None, closure)


def _register_source(source: str, first_line: int) -> str:
    """Add `source` to `linecache` and return its file name, which is the same in every process."""
    filename = f"<cell {xxh3_64_hexdigest(source.encode(errors='replace'), first_line)[:10]}>"
    lines = ["\n"] * (first_line - 1) + [f"{line}\n" for line in source.removesuffix("\n").split("\n")]
    if source:
        linecache.cache[filename] = (len(source), None, lines, filename)
    return filename


def _replace_filename(code: types.CodeType, filename: str) -> types.CodeType:
    constants = (_replace_filename(c, filename) if type(c) is types.CodeType else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def _set_function_state(function: types.FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, cells = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in cells:
            cell.cell_contents = cells[name]
