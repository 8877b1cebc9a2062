"""Functions and classes come back as source, with the helpers and imports that they need."""

import inspect
import io
import pickle
import sys
import types

import joblib
import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.execution import object_transfer

COUNT_LARGE = '''def count_large():
    """Select the rows and count them."""  # A comment is part of the source.
    return int(is_large(df.a).sum())'''
HELPERS = (
    "import math\nTHRESHOLD = 1.5\n_SCALE = 1\ndef is_large(x): return x * _SCALE > math.floor(THRESHOLD)"
)


def pull(harness, name, select=None):
    changes = harness.run_sync(harness.working_copy.pull_object(name, f"pull-{name}", select))
    return {change.name: change for change in changes}


def evaluate(harness, expression):
    return eval(expression, harness.variables)


@pytest.fixture
def main_module(harness, monkeypatch):
    """Make `__main__` read the user's variables, as it does in a kernel."""
    module = types.ModuleType("__main__")

    def get_variable(name):
        if name not in harness.variables:
            raise AttributeError(name)
        return harness.variables[name]

    module.__getattr__ = get_variable
    monkeypatch.setitem(sys.modules, "__main__", module)


def test_pulled_function_has_live_globals_and_its_source(harness, monkeypatch):
    harness.run_cell("df = pd.DataFrame({'a': [1, 2, 3]})")
    harness.run_turn(HELPERS)
    harness.run_turn(f"def rows(): pass\n{COUNT_LARGE}")
    monkeypatch.delattr(object_transfer, "deserialize")  # Source needs no pickle from the sandbox.
    changes = pull(harness, "count_large")
    assert set(changes) == {"count_large", "is_large", "math", "_SCALE"}
    assert "needed by count_large" in changes["is_large"].summary
    assert inspect.getsource(harness.variables["count_large"]) == COUNT_LARGE + "\n"
    assert evaluate(harness, "count_large()") == 2
    harness.run_cell("THRESHOLD = 2")
    assert evaluate(harness, "count_large()") == 1
    assert pull(harness, "count_large") == {}
    harness.undo_turn("pull-count_large")
    assert changes.keys().isdisjoint(harness.variables)
    assert pull(harness, "count_large").keys() == changes.keys()


@pytest.mark.parametrize("is_pulled_first", [False, True])
def test_transformer_with_agent_function_is_saved_by_name(harness, main_module, is_pulled_first):
    harness.run_turn(
        "from sklearn.preprocessing import FunctionTransformer\n"
        "def scale(x):\n    return x * FACTOR\nFACTOR = 2\nstep = FunctionTransformer(scale)"
    )
    if is_pulled_first:
        pull(harness, "scale")
        harness.run_turn("print(1)")
    pull(harness, "step")
    step, file = harness.variables["step"], io.BytesIO()
    assert step.func is harness.variables["scale"]
    joblib.dump(step, file)
    harness.run_cell("FACTOR = 5")
    assert joblib.load(io.BytesIO(file.getvalue())).transform(3) == 15


def test_instance_comes_with_its_classes_and_decorators(harness, main_module):
    code = """
import functools
from dataclasses import dataclass
from decimal import Decimal
def doubled(method):
    @functools.wraps(method)
    def wrapper(self): return 2 * method(self)
    return wrapper
class Shape:
    def grow(self): return Square(self.side + 1)
@dataclass
class Square(Shape):
    side: Decimal = 1
    @doubled
    def area(self): return self.side ** 2
square = Square(3)
"""
    changes = harness.run_turn(code, out=["square"])
    assert not any("not built from its source" in change.summary for change in changes.values())
    square = harness.variables["square"]
    assert type(square) is harness.variables["Square"]
    assert pickle.loads(pickle.dumps(square)).grow().area() == 32
    assert "self.side ** 2" in inspect.getsource(square.area)


@pytest.mark.parametrize(
    ("code", "expected", "is_source"),
    [
        ("def f(): return 1\ndef f(): return 2", 2, True),
        ("_n = 1; f = lambda: _n; _n = 2", 2, True),
        (
            "%time pass\nimport os.path, xml.dom\nimport xml.sax\ndef f(): return xml.dom.Node.TEXT_NODE",
            3,
            True,
        ),
        ("from functools import cache\n@cache\ndef f(n=3): return n and n + f(n - 1)", 6, True),
        ("_n = 1\ndef f(n=_n): return n\n_n = 2", 1, False),
        ("def f(): return f.n\nf.n = 7", 7, False),
        ("_seen = []\ndef add(g): _seen.append(1); return g\n@add\ndef f(): return len(_seen)", 1, False),
        ("def make(n): return lambda: n * _m\n_m = 2\nf = make(4)", 8, None),
        ("if True:\n    def f(): return _m\n_m = 9", 9, None),
    ],
)
def test_pulled_function_computes_what_it_did_in_the_sandbox(harness, code, expected, is_source):
    harness.run_turn(code)
    reported = []

    async def select(changes, diverged):
        reported.extend(diverged)
        return changes

    pull(harness, "f", select)
    assert evaluate(harness, "f()") == expected
    assert ("f" in reported) == (is_source is False)
    assert inspect.unwrap(harness.variables["f"]).__globals__ is harness.variables


def test_definition_after_the_failing_line_is_not_used(harness):
    harness.begin_turn()
    harness.run_step("def f(): return 1")
    harness.run_step("1 / 0\ndef f(): return 2", ok=False)
    harness.apply_proposal(harness.propose_changes("f"))
    assert inspect.getsource(harness.variables["f"]) == "def f(): return 1\n"


def test_helper_replaces_user_variable_only_with_approval(harness):
    harness.run_cell("stats = 'mine'")
    code = "import statistics as stats\ndef center(x): return stats.mean(x)"
    changes = {change.name: change for change in harness.propose_turn(code, out=["center"]).changes}
    assert (changes["stats"].action, changes["stats"].needs_approval) == ("replaced", True)
    harness.run_turn(code)
    assert set(pull(harness, "center")) == {"center"} and harness.variables["stats"] == "mine"


def test_function_that_needs_an_unpicklable_value_stays(harness):
    code = "_rows = (n for n in range(3))\ndef take(): return next(_rows)"
    with pytest.raises(WorkspaceError, match="take cannot leave the sandbox: it needs _rows"):
        harness.propose_turn(code, out=["take"])
    proposal = harness.run_sync(harness.working_copy.propose_changes((), ["take", "absent"]))
    assert [(change.name, change.action) for change in proposal.changes] == [("take", "kept")]


def test_requested_lazy_frame_of_an_earlier_turn_needs_approval(harness):
    harness.run_turn("import polars as pl\nquery = pl.LazyFrame({'a': [1, 2]}).filter(pl.col('a') > 1)")
    harness.begin_turn()
    proposal = harness.run_sync(harness.working_copy.propose_changes((), ["query"]))
    assert [(c.name, c.action, c.needs_approval) for c in proposal.changes] == [("query", "created", True)]
    harness.apply_proposal(proposal)
    assert evaluate(harness, "query.collect()['a'].to_list()") == [2]


def test_failed_load_leaves_the_namespace_unchanged(harness):
    harness.run_cell("def f(): return 'mine'")
    before = dict(harness.variables)
    code = "def f(): return _bad\nclass _Bad:\n    def __reduce__(self): return int, ('x',)"
    code += "\n_bad = _Bad()\nn = 1"
    with pytest.raises(WorkspaceError, match="Nothing was applied"):
        harness.run_turn(code)
    assert harness.variables == before


def test_undo_restores_retained_object_that_data_replaced(harness):
    harness.run_turn("def score(): return 1")
    harness.run_turn("score = 0.5")
    replacing_turn = harness.turn_id
    harness.run_turn("print(score)")
    harness.undo_turn(replacing_turn)
    assert set(pull(harness, "score")) == {"score"}
    assert evaluate(harness, "score()") == 1
