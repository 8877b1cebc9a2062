"""Extracts the top-level statements that define functions and classes or import names, and executes them."""

import ast
import contextlib
import hashlib
import linecache
from collections.abc import Iterable, Iterator, Mapping, Set
from types import CodeType
from typing import Any

from msgspec import Struct

from .name_usage import NameUsage, analyze_bytecode, analyze_source, parse_cell

_FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)


class StepSource(Struct, frozen=True):
    code: str
    names: Set[str] | None = None
    """The only names that `code` has bound, if it did not run to its end in this namespace."""


class Definition(Struct, frozen=True):
    """The statement that binds one name."""

    source: str
    line: int = 1
    is_import: bool = False

    def compile_source(self) -> CodeType:
        """Compile `source` and register it with `linecache`, for tracebacks and `inspect.getsource`."""
        # The line number is kept because it is a constant in the bytecode of a nested class.
        text = "\n" * (self.line - 1) + self.source + "\n"
        filename = f"<agent {hashlib.blake2b(text.encode(), digest_size=6).hexdigest()}>"
        lines = [f"{line}\n" for line in text.split("\n")[:-1]]
        linecache.cache[filename] = (len(text), None, lines, filename)
        return compile(text, filename, "exec", dont_inherit=True)

    def execute(self, namespace: dict[str, Any]) -> None:
        exec(self.compile_source(), namespace)

    def find_usage(self) -> NameUsage:
        """Return the globals that the statement reads, when it is executed or called."""
        if self.is_import:
            return NameUsage()
        usage = analyze_bytecode(self.compile_source())
        usage.reads |= self.find_setup_reads()
        return usage

    def find_setup_reads(self) -> set[str]:
        """Return the names that executing the statement reads: decorators, defaults, bases, class bodies."""
        return _find_loaded_names(_walk_setup(ast.parse(self.source)))

    def find_call_reads(self) -> set[str]:
        """Return the names in the decorators and calls that executing the statement evaluates."""
        nodes = list(_walk_setup(ast.parse(self.source)))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        decorators = [decorator for node in nodes for decorator in getattr(node, "decorator_list", ())]
        return _find_loaded_names(node for root in (*calls, *decorators) for node in _walk_setup(root))


def collect_definitions(
    earlier: Mapping[str, Definition], steps: Iterable[StepSource]
) -> dict[str, Definition]:
    """Return the definition of each name whose last binding, in `steps` or else in `earlier`, is one."""
    definitions = dict(earlier)
    for step in steps:
        code = step.code.lstrip("\n")  # IPython counts lines from the first that is not empty.
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            for statement in parse_cell(code).body:
                for name, definition in _parse_statement(statement, code, definitions):
                    if step.names is not None and name not in step.names:
                        continue
                    if definition:
                        definitions[name] = definition
                    else:
                        definitions.pop(name, None)
    return definitions


def _parse_statement(
    statement: ast.stmt, code: str, definitions: Mapping[str, Definition]
) -> Iterator[tuple[str, Definition | None]]:
    """Yield each name that `statement` binds, with its definition if it has one."""
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, _extract_statement(statement, code)
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda()):
            yield name, _extract_statement(statement, code)
        case ast.Import(names=aliases):
            for alias in aliases:
                name = alias.asname or alias.name.partition(".")[0]
                # `import a.b` and `import a.c` bind the same name, and both are needed.
                earlier = definitions.get(name)
                lines = earlier.source.split("\n") if earlier and earlier.is_import else []
                lines = [line for line in lines if line.startswith(f"import {name}.") and not alias.asname]
                source = "\n".join(dict.fromkeys([*lines, ast.unparse(ast.Import([alias]))]))
                yield name, Definition(source, is_import=True)
        case ast.ImportFrom(module=module, names=aliases, level=0) if aliases[0].name != "*":
            for alias in aliases:
                source = ast.unparse(ast.ImportFrom(module, [alias], 0))
                yield alias.asname or alias.name, Definition(source, is_import=True)
        case _ if definitions:
            yield from ((name, None) for name in analyze_source(ast.unparse(statement)).bindings)


def _extract_statement(statement: ast.stmt, code: str) -> Definition:
    """Return `statement` as written in `code`, or regenerated if its lines contain anything else."""
    line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    source = "\n".join(code.split("\n")[line - 1 : statement.end_lineno])
    with contextlib.suppress(SyntaxError):
        if list(map(ast.dump, ast.parse(source).body)) == [ast.dump(statement)]:
            return Definition(source, line)
    return Definition(ast.unparse(statement), line)


def _walk_setup(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, except the bodies and annotations of functions."""
    yield node
    children: Iterable[ast.AST | None] = ast.iter_child_nodes(node)
    if isinstance(node, (*_FUNCTION_NODES, ast.Lambda)):
        children = [*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults]
    for child in filter(None, children):
        yield from _walk_setup(child)


def _find_loaded_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
