"""Approximates the names that a cell reads, binds and may mutate, for dependencies between cells."""

import ast
import re
from dataclasses import dataclass, field

from .name_usage import get_call_name, get_root_name, is_inplace_call, parse_cell

# As expression statements, these calls only display a value.
_DISPLAY_CALL_PATTERN = re.compile(
    r"print|display|len|type|head|tail|sample|info|describe|value_counts|unique|nunique|isna|isnull|sum|mean|"
    r"median|min|max|std|count|size|corr|agg|groupby|round|sort_values|tolist|to_dict|to_string|summary|show"
)
_MUTATING_CALL_PATTERN = re.compile(
    r"(?:partial_)?fit.*|pop.*|set.*|seed|shuffle|append|extend|update|insert|execute|next"
)
_QUERY_NAME_PATTERN = re.compile(r"(?:@|\b(?:from|join)\s+)(\w+)", re.I)


@dataclass
class Effects:
    reads: set[str] = field(default_factory=set)
    """The names that are read before the code binds them."""
    query_names: set[str] = field(default_factory=set)
    """The identifiers in string literals that may be variables, as in a query."""
    bindings: set[str] = field(default_factory=set)
    definite_bindings: set[str] = field(default_factory=set)
    mutations: set[str] = field(default_factory=set)


def _parse_statements(code: str) -> list[ast.stmt]:
    try:
        return parse_cell(code).body
    except SyntaxError, ValueError, RecursionError:
        return []


def get_executed_prefix(code: str, error_line: int) -> str:
    """Return the complete statements of `code` above `error_line`."""
    code = code.lstrip("\n")  # IPython counts lines from the first that is not empty.
    ends = [end for statement in _parse_statements(code) if (end := statement.end_lineno or 0) < error_line]
    return "\n".join(code.splitlines()[: max(ends, default=0)])


def analyze_effects(code: str) -> Effects:
    effects = Effects()
    for statement in _parse_statements(code):
        nodes = list(ast.walk(statement))
        loads = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        bound = {name for node in nodes for name in _get_bound_names(node)}
        mutated = {name for node in nodes for name in _get_mutated_names(node) if name}
        local = {name for node in nodes for name in _get_local_names(node)}
        is_simple = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Delete)
        # A loop or function that binds a name before it reads it does not read the outer value.
        internal = local if is_simple else local | _find_bound_before_read(nodes)
        effects.reads |= (loads | mutated) - internal - effects.bindings
        effects.mutations |= mutated
        effects.bindings |= bound - local
        if is_simple or isinstance(statement, ast.Import | ast.ImportFrom):
            effects.definite_bindings |= bound - local
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            effects.definite_bindings.add(statement.name)
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                effects.query_names.update(_QUERY_NAME_PATTERN.findall(node.value))
    return effects


def _get_bound_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return [node.id]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler() if node.name:
            return [node.name]
    return []


def _get_local_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.comprehension):
        return [name for part in ast.walk(node.target) for name in _get_bound_names(part)]
    if isinstance(node, ast.ExceptHandler):
        return _get_bound_names(node)
    return [node.arg] if isinstance(node, ast.arg) else []


def _find_bound_before_read(nodes: list[ast.AST]) -> set[str]:
    first_read: dict[str, int] = {}
    for node in nodes:
        target = node.target if isinstance(node, ast.AugAssign) else None
        if isinstance(read := target or node, ast.Name) and (target or isinstance(read.ctx, ast.Load)):
            first_read[read.id] = min(read.lineno, first_read.get(read.id, read.lineno))
    clauses = [node.target for node in nodes if isinstance(node, ast.For)]
    clauses += [node.optional_vars for node in nodes if isinstance(node, ast.withitem) and node.optional_vars]
    targets = [part for clause in clauses for part in ast.walk(clause)]
    return {
        name
        for node in nodes
        for name in _get_bound_names(node)
        if node in targets or getattr(node, "lineno", 0) < first_read.get(name, 0)
    }


def _get_mutated_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return [get_root_name(node)]
        case ast.AugAssign(target=target):
            return [get_root_name(target)]
        case ast.Name(ctx=ast.Del()):
            return [node.id]
        case ast.Expr(value=ast.Call() as call) if not _DISPLAY_CALL_PATTERN.fullmatch(get_call_name(call)):
            return [get_root_name(part) for part in (call.func, *call.args)]
        case ast.Call() if _MUTATING_CALL_PATTERN.fullmatch(get_call_name(node)) or is_inplace_call(node):
            return [get_root_name(node.func)]
    return []
