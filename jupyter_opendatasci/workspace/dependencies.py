"""Finds the variables that code can reach when it runs in the user's kernel, without running it.

The result is an over-approximation: a false match only applies pending changes earlier than necessary.
"""

import ast
import contextlib
import gc
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

from ..code_analysis import name_usage
from ..values.object_graph import CONTAINER_TYPES, find_referents, has_identity

_NAMESPACE_ACCESSORS = frozenset({"__main__", "get_ipython", "f_globals", "f_locals", "__globals__"})
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_MAX_CONTAINER_LENGTH = 5_000


@dataclass
class Dependencies:
    usage: name_usage.NameUsage
    """The names that the code reads, directly or through the user's functions and classes."""
    names: set[str]
    """`usage.reads`, plus every name that the code may bind, look up by string or hold a reference to."""

    def includes_any(self, names: Set[str]) -> bool:
        return bool(names) and (self.usage.uses_dynamic_lookup or not self.names.isdisjoint(names))


def find_dependencies(code: str, namespace: Mapping[str, Any], variables: Mapping[str, Any]) -> Dependencies:
    """Trace `code` through `variables`, the visible part of `namespace`. Call it on the caller thread."""
    usage = name_usage.analyze_source(code)
    names = usage.literals | usage.reads
    visited_names: set[str] = set()
    visited_objects: dict[int, Any] = {}
    while unvisited := (names & variables.keys()) - visited_names:
        visited_names |= unvisited
        for value in _walk_objects([variables[name] for name in unvisited], namespace, visited_objects):
            if type(value) is str:
                names.update([value] if value.isidentifier() else name_usage.find_query_names(value))
            elif type(value) is types.FunctionType and value.__globals__ is namespace:
                usage.add_reads(name_usage.analyze_bytecode(value.__code__))
        names |= usage.reads
    names.update(n for n, value in variables.items() if has_identity(value) and id(value) in visited_objects)
    usage.uses_dynamic_lookup |= id(namespace) in visited_objects
    usage.uses_dynamic_lookup |= not _NAMESPACE_ACCESSORS.isdisjoint(names | usage.attributes)
    return Dependencies(usage, names)


def _walk_objects(roots: list[Any], namespace: Mapping[str, Any], visited: dict[int, Any]) -> Iterator[Any]:
    """Yield `roots` and their referents, including closures and the methods of the user's classes."""
    while roots:
        root = roots.pop()
        if id(root) in visited:
            continue
        for value in (root, *find_referents(root).values()):
            if id(value) in visited:
                continue
            visited[id(value)] = value
            yield value
            cls = type(value)
            if cls in CONTAINER_TYPES and len(value) <= _MAX_CONTAINER_LENGTH:
                items = value.values() if cls is dict else value
                yield from (item for item in list(items) if type(item) is str)
            elif cls is types.FunctionType:
                # A library's decorator holds the user's function in its closure.
                roots += gc.get_referents(*value.__closure__ or ())
                roots += (value.__defaults__ or ()) if value.__globals__ is namespace else ()
            elif issubclass(cls, type) and vars(value).get("__module__") == namespace.get("__name__"):
                roots += [*value.__bases__, *(v for n, v in vars(value).items() if n != "__module__")]


def add_definition_globals(
    names: Set[str], sources: Iterable[str], retained_usage: Mapping[str, name_usage.NameUsage]
) -> set[str]:
    """Return `names` plus the globals that the sandbox's functions and classes among them read.

    `sources` contains the definitions of this turn, and `retained_usage` describes those of earlier turns.
    """
    globals_by_name = {name: usage.reads for name, usage in retained_usage.items()}
    for source in sources:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            for statement in name_usage.parse_cell(source).body:
                if any(isinstance(node, _DEFINITIONS) for node in ast.walk(statement)):
                    usage = name_usage.analyze_source(ast.unparse(statement))
                    globals_by_name |= dict.fromkeys(usage.bindings, usage.reads)
    closure = set(names)
    while added := {read for name in closure for read in globals_by_name.get(name, ())} - closure:
        closure |= added
    return closure
