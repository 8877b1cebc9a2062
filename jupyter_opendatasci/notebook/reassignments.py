"""Distinguishes `df = pd.read_csv(...)` from `df = df.dropna()` in the cells that ran after a turn."""

import ast
from collections.abc import Iterable, Set

from ..code_analysis.effects import analyze_effects
from ..code_analysis.name_usage import parse_cell


def find_reassigned(sources: Iterable[str], results: Set[str]) -> set[str]:
    """Return the names in `results` that `sources` assign from values which do not depend on `results`."""
    dependent = set(results)
    for source in sources:
        try:
            statements = [ast.unparse(statement) for statement in parse_cell(source).body]
        except SyntaxError, ValueError, RecursionError:
            continue  # The kernel could not run this cell either.
        for effects in map(analyze_effects, statements):
            if (effects.reads | effects.query_names) & dependent:
                dependent |= effects.bindings | effects.mutations
            else:
                dependent -= effects.definite_bindings
    return set(results) - dependent
