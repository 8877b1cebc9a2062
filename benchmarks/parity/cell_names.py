"""Finds the names that a cell reads, and those that docs/variables.md defines as scratch names."""

import ast
import builtins
import re
import warnings
from collections.abc import Mapping

from IPython.core.inputtransformer2 import TransformerManager

from .observations import Variable


def _parse_cell(code: str) -> ast.Module:
    body = re.sub(r"\A\s*%%(?:time|capture)\b.*\n", "", code)
    body = re.sub(r"(?m)^(\s*)%time(?:it)? +(?:-\w ?\d* +)*", r"\1", body)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(TransformerManager().transform_cell(body))
    except SyntaxError:
        return ast.Module([], [])


def _find_names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def find_inputs(code: str, variables: Mapping[str, Variable]) -> set[str]:
    """Return the `variables` that `code` may read before it assigns them, directly or through functions."""
    pending, assigned = set[str](), set[str]()
    for statement in _parse_cell(code).body:
        reads = _find_names(statement, ast.Load)
        for node in ast.walk(statement):
            if isinstance(node, ast.AugAssign):
                reads |= _find_names(node.target, ast.Store)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                reads.update(re.findall(r"(?i)(?:@|\b(?:from|join)\s+)(\w+)", node.value))
        pending |= reads - assigned
        if isinstance(statement, ast.Assign):
            assigned |= _find_names(statement, ast.Store)
    inputs: set[str] = set()
    while pending := (pending & variables.keys()) - inputs:
        inputs |= pending
        pending = {name for each in pending for name in variables[each].global_names}
    return inputs


def find_scratch_names(code: str, variables: Mapping[str, Variable]) -> set[str]:
    """Return the `variables` that would stay in the sandbox if a step ran `code`."""
    names = {n for n, v in variables.items() if n.startswith("_") or hasattr(builtins, n) or v.has_figure}
    names |= {name for name, value in variables.items() if value.description.startswith("builtins.module(")}
    tree = _parse_cell(code)
    for node in ast.walk(tree):
        match node:
            case ast.For(target=target) | ast.withitem(optional_vars=ast.expr() as target):
                names |= _find_names(target, ast.Store)
            case ast.ExceptHandler(name=str() as name):
                names.add(name)
            case ast.alias(name="*"):
                names |= variables.keys() - _find_names(tree, ast.Store)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names
