"""Finds the statements of a cell that change the global state of an imported module."""

import ast
import builtins
import re
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .name_usage import parse_cell

_SETTER_PATTERN = re.compile(
    r"set(?!diff|xor|p$|up|_trace|.*seed)\w*|(?:un)?register\w*|(?:en|dis)able(?:_\w+)?|configure|add_\w+"
)
_CONTAINER_METHODS = frozenset({"update", "append", "extend", "insert", "add", "discard", "remove", "clear"})
_LITERAL_NODES = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.UnaryOp, ast.BinOp, ast.keyword),
    *(ast.Attribute, ast.Name, ast.operator, ast.unaryop, ast.Load),
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class LibraryMutation:
    path: str
    """The dotted name of the assigned attribute or of the called function, starting with its package."""
    target: str = ""
    """For an assignment, the expression that reads the assigned attribute or item, starting with `path`."""
    call: str = ""
    """For an unconditional call that reads no variable, its source."""
    imports: tuple[tuple[str, str], ...] = ()
    """The dotted name of each imported name in `call`."""

    @property
    def package(self) -> str:
        return self.path.partition(".")[0]


class MutationFinder:
    """Analyzes cells in execution order, and remembers what their `import` statements bind."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        self._imports: dict[str, str] = {}

    def find_mutations(self, code: str) -> list[LibraryMutation]:
        try:
            statements = parse_cell(code).body
        except SyntaxError, ValueError, RecursionError:
            return []
        return [mutation for statement in statements for mutation in self._visit(statement, True)]

    def _visit(self, node: ast.AST, is_unconditional: bool) -> Iterator[LibraryMutation]:
        match node:
            case ast.Import(names=names):
                for alias in names:
                    package = alias.name.partition(".")[0]
                    self._imports[alias.asname or package] = alias.name if alias.asname else package
            case ast.ImportFrom(module=str(module), names=names, level=0):
                self._imports |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in names}
            case ast.Assign(targets=targets):
                for target in targets:
                    yield from self._visit_target(target)
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
                yield from self._visit_target(target)
            case ast.Expr(value=ast.Call() as call):
                yield from self._visit_call(call, is_unconditional)
            case _ if isinstance(node, _DEFINITIONS):
                for decorator in node.decorator_list:
                    path = self._resolve_path(
                        decorator.func if isinstance(decorator, ast.Call) else decorator
                    )
                    if "register" in path.rpartition(".")[2]:
                        yield LibraryMutation(path)
                self._imports.pop(node.name, None)
            case _:
                for child in ast.iter_child_nodes(node):
                    if not isinstance(child, ast.expr):
                        yield from self._visit(child, False)

    def _visit_target(self, target: ast.expr) -> Iterator[LibraryMutation]:
        if isinstance(target, ast.Name):
            self._imports.pop(target.id, None)
        elif isinstance(target, ast.Tuple | ast.List):
            for element in target.elts:
                yield from self._visit_target(element)
        else:
            keys: list[ast.expr] = []
            while isinstance(target, ast.Subscript):
                keys.insert(0, target.slice)
                target = target.value
            if "." in (path := self._resolve_path(target)):
                # With a computed key, the whole container is the target.
                is_literal = all(isinstance(key, ast.Constant) for key in keys)
                items = "".join(f"[{ast.unparse(key)}]" for key in keys if is_literal)
                yield LibraryMutation(path, path + items)

    def _visit_call(self, call: ast.Call, is_unconditional: bool) -> Iterator[LibraryMutation]:
        match call:
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, attribute, _]):
                if isinstance(attribute, ast.Constant) and str(attribute.value).isidentifier():
                    yield from self._visit_target(ast.Attribute(owner, str(attribute.value)))
                elif path := self._resolve_path(owner):
                    yield LibraryMutation(path)
                return
        path = self._resolve_path(call.func)
        owner_path, _, name = path.rpartition(".")
        if not (_SETTER_PATTERN.fullmatch(name) or (name in _CONTAINER_METHODS and "." in owner_path)):
            return
        if name.startswith("set") and len(call.args) > 1 and isinstance(call.args[0], ast.Name):
            return  # As in `set_node_attributes(graph, values)`, which changes its argument.
        if name.startswith("add") and call.args and isinstance(call.args[0], ast.Name):
            return  # As in `add_constant(values)`, which is a function of its argument.
        nodes = [node for child in ast.iter_child_nodes(call) for node in ast.walk(child)]
        imports = {node.id: self._resolve_path(node) for node in nodes if isinstance(node, ast.Name)}
        variables = (
            n for n, p in imports.items() if not p and (n in self._namespace or n not in vars(builtins))
        )
        if is_unconditional and not any(variables) and all(isinstance(n, _LITERAL_NODES) for n in nodes):
            yield LibraryMutation(path, "", ast.unparse(call), tuple(i for i in imports.items() if i[1]))
        else:
            yield LibraryMutation(path)

    def _resolve_path(self, node: ast.expr) -> str:
        """Return the dotted name of `node`, or "" unless it is an imported name or one of its attributes."""
        if isinstance(node, ast.Attribute):
            return (owner := self._resolve_path(node.value)) and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        value = self._namespace.get(node.id)
        return self._imports.get(node.id) or (value.__name__ if type(value) is types.ModuleType else "")
