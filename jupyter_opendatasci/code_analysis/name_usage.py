"""Finds the variables that source code or bytecode reads and binds, without executing it."""

import ast
import dis
import re
import types
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..formatting import find_identifiers

# SQL, a model formula or a pandas query: a string whose identifiers a library resolves as variables.
_QUERY_PATTERN = re.compile(r"(?i)\b(?:select|describe|summarize|pivot|unpivot)\b|^\s*from\s|~|@\w")
_EVALUATOR_NAMES = frozenset(
    {"eval", "exec", "evaluate", "sql", "execute", "table", "timeit", "run_line_magic", "run_cell_magic"}
)
_DYNAMIC_LOOKUP_NAMES = frozenset({"globals", "eval", "exec"})
_READ_NAME_PATTERN = re.compile(r"(?<![\w.])([^\W\d]\w*)(?![\w'\"])(?!\s*=[^=])(?=\s*\S)")
_TARGETS_PATTERN = re.compile(r"(?m)(?:^|\b(?:for|as|def|import)\s)\s*([\w, ]+?)\s*(?:=(?!=)|\bin\b|:)")
_NON_CODE_PATTERN = re.compile(r"#.*|(\"\"\"|'''|\"|')((?:\\.|(?!\1)[\s\S])*)\1?")


@dataclass
class NameUsage:
    reads: set[str] = field(default_factory=set)
    """The names that may be read before the code assigns them."""
    uses_dynamic_lookup: bool = False
    """Whether the code accesses variables by computed names."""
    attributes: set[str] = field(default_factory=set)
    bindings: dict[str, bool] = field(default_factory=dict)
    """For each bound name, whether its last binding is temporary: a loop, a `with` or an import."""
    mutations: set[str] = field(default_factory=set)
    """The names that the code visibly mutates in place."""
    literals: set[str] = field(default_factory=set)
    """Every identifier, number and string in the source."""

    def add_reads(self, other: NameUsage) -> None:
        self.reads |= other.reads
        self.attributes |= other.attributes
        self.uses_dynamic_lookup |= other.uses_dynamic_lookup


def find_query_names(text: str) -> list[str]:
    """Return the names that a library may resolve if `text` is a query or a formula."""
    return find_identifiers(text) if len(text) < 100_000 and _QUERY_PATTERN.search(text) else []


def analyze_source(code: str) -> NameUsage:
    visitor = _UsageVisitor()
    visitor.usage.literals.update(re.findall(r"\w+", code))
    try:
        visitor.visit(parse_cell(code))
    except SyntaxError, ValueError:
        pass  # Invalid code does not run, so it reads nothing.
    except RecursionError:
        visitor.usage.reads.update(find_identifiers(code))
    return visitor.usage


def find_partial_reads(partial_code: str) -> set[str]:
    """Return the names that the incomplete `partial_code` will certainly read."""
    code = _NON_CODE_PATTERN.sub(
        lambda match: f" {' '.join(find_query_names(match[2] or ''))} ", partial_code
    )
    rebound = {name for targets in _TARGETS_PATTERN.findall(code) for name in find_identifiers(targets)}
    names = _READ_NAME_PATTERN.findall(code)
    # `df = df.dropna()` reads df, but `df = load()` and `for df in frames` do not.
    return {n for n in set(names) if n not in rebound or re.search(rf"(?m)^\s*{n}\s*=.*\b{n}\b\s*\S", code)}


def analyze_bytecode(code: types.CodeType) -> NameUsage:
    """Return the globals that `code` and its nested code objects read."""
    usage = NameUsage(attributes=set(code.co_names))
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"):
            usage.reads.add(instruction.argval)
    usage.uses_dynamic_lookup = bool(usage.reads & _DYNAMIC_LOOKUP_NAMES)
    has_evaluator = bool(usage.attributes & _EVALUATOR_NAMES)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            usage.add_reads(analyze_bytecode(constant))
        elif isinstance(constant, str):
            usage.reads.update(find_identifiers(constant) if has_evaluator else find_query_names(constant))
    return usage


def parse_cell(code: str) -> ast.Module:
    try:
        return ast.parse(code)
    except SyntaxError:
        from IPython.core.inputtransformer2 import TransformerManager

        return ast.parse(TransformerManager().transform_cell(code))


def get_call_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def is_inplace_call(call: ast.Call) -> bool:
    return any(keyword.arg == "inplace" for keyword in call.keywords)


def get_root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


class _UsageVisitor(ast.NodeVisitor):
    """Visits nodes in execution order."""

    def __init__(self) -> None:
        self.usage = NameUsage()
        self._assigned: set[str] = set()
        self._targets: set[str] = set()
        self._is_nested = False

    def _bind_name(self, name: str, *, is_temporary: bool = False) -> None:
        self._assigned.add(name)
        if not self._is_nested:
            self.usage.bindings[name] = is_temporary or name in self._targets

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def _visit_conditional(self, nodes: Sequence[ast.AST], targets: Sequence[ast.AST] = ()) -> None:
        """Visit a block that may not run, so that its assignments do not hide later reads."""
        assigned, outer = set(self._assigned), self._targets
        names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
        self._targets = outer | {name.id for name in names if isinstance(name.ctx, ast.Store)}
        self._visit_all([*targets, *nodes])
        self._assigned, self._targets = assigned, outer

    def _visit_scope(self, nodes: Sequence[ast.AST], local_names: Iterable[str] = ()) -> None:
        assigned, was_nested = self._assigned, self._is_nested
        self._assigned, self._is_nested = assigned | set(local_names), True
        self._visit_all(nodes)
        self._assigned, self._is_nested = assigned, was_nested

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._bind_name(node.id)
        # `x = 0; del x` also deletes the user's `x`, which is detected only if `x` was sent.
        elif node.id not in self._assigned or (isinstance(node.ctx, ast.Del) and not self._is_nested):
            self.usage.reads.add(node.id)
            self.usage.uses_dynamic_lookup |= node.id in _DYNAMIC_LOOKUP_NAMES

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            self.usage.reads.update(set(find_query_names(node.value)) - self._assigned)
        if isinstance(node.value, str | float):
            self.usage.literals.add(str(node.value))

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if isinstance(node, ast.Attribute):
            self.usage.attributes.add(node.attr)
            self.usage.uses_dynamic_lookup |= node.attr == "user_ns"
        if not isinstance(node.ctx, ast.Load):
            self.usage.mutations.add(get_root_name(node))
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> None:
        name = get_call_name(node)
        texts = [str(n.value) for n in node.args if isinstance(n, ast.Constant)]
        if name in ("dir", "vars", "locals") and not node.args and not self._is_nested:
            self.usage.uses_dynamic_lookup = True
        elif name == "run_cell_magic" and texts[:1] in (["time"], ["capture"]):
            self.visit(parse_cell(texts[-1]))
        elif name in _EVALUATOR_NAMES:
            self.usage.uses_dynamic_lookup |= texts[:1] in (["who"], ["whos"])
            self.usage.reads |= {name for text in texts for name in find_identifiers(text)} - self._assigned
        if name in ("fit", "partial_fit") or is_inplace_call(node):
            self.usage.mutations.add(get_root_name(node.func))
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self._visit_all([node.value, *node.targets])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._visit_all([node.annotation, node.value, node.value and node.target])

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.usage.mutations.add(get_root_name(node.target))
        target = ast.Name(node.target.id, ast.Load()) if isinstance(node.target, ast.Name) else node.target
        self._visit_all([target, node.value])

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self._visit_conditional([node.value, node.target])

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            self._bind_name(alias.asname or alias.name.partition(".")[0], is_temporary=True)

    visit_ImportFrom = visit_Import

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._visit_conditional(node.body)
        self._visit_conditional(node.orelse)

    visit_While = visit_If

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit(node.iter)
        self._visit_conditional(node.body, [node.target])
        self._visit_conditional(node.orelse)

    visit_AsyncFor = visit_For

    def visit_With(self, node: ast.With | ast.AsyncWith) -> None:
        self._visit_all(item.context_expr for item in node.items)
        self._visit_conditional(node.body, [item.optional_vars for item in node.items if item.optional_vars])

    visit_AsyncWith = visit_With

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        self._visit_conditional([*node.body, *node.orelse])
        for handler in node.handlers:
            self._visit_conditional([handler], [ast.Name(handler.name, ast.Store())] if handler.name else [])
        self._visit_all(node.finalbody)

    visit_TryStar = visit_Try

    def visit_match_case(self, node: ast.match_case) -> None:
        self._visit_conditional([node.pattern, *filter(None, [node.guard]), *node.body])

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        self._visit_all([node.args, *getattr(node, "decorator_list", ()), getattr(node, "returns", None)])
        parameters = [n.arg for n in ast.walk(node.args) if isinstance(n, ast.arg)]
        if isinstance(node, ast.Lambda):
            self._visit_scope([node.body], parameters)
        else:
            self._bind_name(node.name)
            self._visit_scope(node.body, parameters)

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._visit_all([*node.decorator_list, *node.bases, *node.keywords])
        self._bind_name(node.name)
        self._visit_scope(node.body)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        loops = [part for loop in node.generators for part in (loop.iter, loop.target, *loop.ifs)]
        elements = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self._visit_scope([*loops, *elements])

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp
