"""Current Python's constructs and library objects enter the sandbox, and compute what the kernel computes."""

import contextlib
import io
import itertools
import linecache
import sys

import pytest

needs_315 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
_cell_counter = itertools.count()


def run_cell(harness, code):
    """Execute `code` as IPython does, with its source in `linecache`. Return what it prints."""
    filename = f"/tmp/ipykernel_1/{next(_cell_counter)}.py"
    linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, filename, "exec"), harness.variables)
    return output.getvalue().strip()


DATACLASS = """
import annotationlib, dataclasses, inspect, typing
@dataclasses.dataclass
class Node:
    parent: Node | None
    later: list[Undefined] = dataclasses.field(default_factory=list)
    def walk(self, other: Node) -> Node: return self.parent
leaf = Node(Node(None))
"""
PATSY = """
import patsy
df = pd.DataFrame({'y': [1., 2, 4, 3], 'x': [1., 2, 3, 5], 'g': list('abab')})
y, X = patsy.dmatrices('y ~ center(x) + C(g) + np.log(x)', df)
frame = patsy.dmatrix('standardize(x) + g', df, return_type='dataframe')
"""
CASES = {
    "dataclass": (DATACLASS, "leaf.walk(0), Node(None) == leaf.parent, dataclasses.asdict(leaf)"),
    "dataclass fields": (
        DATACLASS,
        "[f.default is dataclasses.MISSING for f in dataclasses.fields(Node)], "
        "annotationlib.get_annotations(Node, format=annotationlib.Format.STRING), "
        "inspect.signature(Node.walk)",
    ),
    "dataclass subclass": (
        DATACLASS,
        "dataclasses.make_dataclass('Child', [('size', int, 1)], bases=(Node,))(None)",
    ),
    "slots": (
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass P:\n"
        "  x: int\n  next: P = None\np = P(1)",
        "p, hasattr(p, '__dict__'), P.__annotations__",
    ),
    "class scope in annotations": (
        "class A:\n  class Unit: pass\n  size: Unit\n  def f(self, unit: Unit): pass",
        "A.__annotations__['size'] is A.Unit, A.f.__annotations__['unit'] is A.Unit",
    ),
    "named tuple and typed dict": (
        "import typing\nclass T(typing.NamedTuple):\n  a: T | None\n  b: int = 2\n"
        "class D(typing.TypedDict):\n  a: D\nt = T(None)",
        "t._replace(b=3), list(T.__annotations__), D(a=1), D.__required_keys__",
    ),
    "pydantic": (
        "import pydantic\nclass M(pydantic.BaseModel):\n  size: int\n  next: M | None = None\nm = M(size=1)",
        "M(size='2', next=m).model_dump()",
    ),
    "undefined annotation": (
        "import functools\n@functools.cache\ndef f(x: Undefined) -> Missing: return x + 1\n"
        "import contextlib\n@contextlib.contextmanager\ndef g(x: Undefined): yield x",
        "f(1), g(2).__enter__()",
    ),
    "aliases": (
        "type Json = dict[str, Json] | int\ntype Later = Undefined\n"
        "type Pair[T: (int, str), U: Json = list[T], *Ts = *tuple[int], **P = ...] = tuple[T, U]",
        "Json.__value__, Later, Pair[int], Pair.__value__, Pair.__type_params__[0].__constraints__, "
        "Pair.__type_params__[1].__default__, Pair.__value__.__args__[0] is Pair.__type_params__[0]",
    ),
    "type parameters": (
        "class Box[T: Undefined, *Ts]:\n  def get[U = int](self, item: U) -> T: return item\n"
        "def call[**P, R](f: P) -> R: return f()\nbox = Box[int]()",
        "box.get(1), Box.__type_params__, Box[str], call(int), call.__annotations__, box.__orig_class__",
    ),
    "typing constructors": (
        "import typing\nId = typing.NewType('Id', int)\nT = typing.TypeVar('T')\nP = typing.ParamSpec('P')",
        "Id(1), Id, T, P.__name__",
    ),
    "template": ("size = 2\nquery = t'a {size!r:>3}'", "query, query.values"),
    "object as a default": (
        "UNSET = object()\ndef f(x=UNSET): return x is UNSET\nclass A:\n  value = UNSET",
        "f(), A.value is UNSET",
    ),
    "shared default": ("seen = []\ndef add(x, log=seen): log.append(x)", "add(1), seen"),
    "shared inner object": (
        "first = {'rows': [1], 'own': []}\nsecond = [0, (first['rows'],)]",
        "first['rows'] is second[1][0]",
    ),
    "formula with a user's function": (
        "import statsmodels.formula.api as smf\ndef halve(x): return x / 2\n"
        "df = pd.DataFrame({'y': [1., 2, 4, 3], 'x': [1., 2, 3, 5]})\n"
        "fit = smf.ols('y ~ halve(x) + I(center(x) ** 2)', df).fit()\ndf.loc[0, 'x'] = 90",
        "fit.predict(pd.DataFrame({'x': [4.]})).round(6).tolist()",
    ),
    "frozen distribution": (
        "import scipy.stats\nprior = scipy.stats.norm()",
        "prior.random_state is np.random.mtrand._rand",
    ),
    "column expression": (
        "df = pd.DataFrame({'a': [1, 2], 's': ['x', 'y']})\n"
        "double, upper = np.sqrt(pd.col('a') * 4), pd.col('s').str.upper()",
        "df.assign(b=double, u=upper).values.tolist(), double",
    ),
    "excel file": (
        "pd.DataFrame({'a': [1, 2]}).to_excel(root / 'b.xlsx', sheet_name='S')\n"
        "book = pd.ExcelFile(root / 'b.xlsx')\n(root / 'b.xlsx').unlink()",
        "book.sheet_names, pd.read_excel(book, 'S').a.tolist()",
    ),
    "npz file": (
        "np.savez(root / 'a.npz', a=[1, 2])\narchive = np.load(root / 'a.npz')",
        "archive['a'], archive",
    ),
    "design matrices": (
        PATSY,
        "X.design_info.column_names, y.sum(), frame.design_info.term_names, "
        "patsy.build_design_matrices([X.design_info], df.head(2))[0].tolist()",
    ),
    "source": (
        "import inspect\n\ndef f(x):\n    # Adds.\n    return (x +\n  1)\ny = 1",
        "inspect.getsource(f)",
    ),
}
CASES_315 = {
    "lazy imports": (
        "lazy import statistics, xml.dom.pulldom\nlazy from math import tau\nlazy import not_installed\n"
        "def middle(values): return statistics.median(values)",
        "middle([1, 2, 9]), tau, xml.dom.pulldom.START_ELEMENT",
    ),
    "sentinel": (
        "UNSET = sentinel('UNSET')\ndef f(x: int | UNSET = UNSET): return x is UNSET\nrow = {'a': UNSET}",
        "f(), row['a'] is UNSET, UNSET, UNSET.__module__",
    ),
    "frozendict": ("rates = frozendict(a=1, b=(2,))\nindex = {rates: 3}", "index[rates], rates | {'c': 1}"),
}


@pytest.mark.parametrize(
    ("cell", "expression"),
    [
        *(pytest.param(*case, id=name) for name, case in CASES.items()),
        *(pytest.param(*case, id=name, marks=needs_315) for name, case in CASES_315.items()),
    ],
)
def test_step_prints_what_the_kernel_prints(harness, cell, expression):
    harness.variables["root"] = harness.root
    run_cell(harness, cell)
    harness.describe_workspace()
    output = harness.get_output(f"print({expression})")
    assert {change.name for change in harness.propose_changes().changes} <= {"seen", "add"}
    assert output == run_cell(harness, f"print({expression})")


def test_shared_object_is_linked_across_steps_and_keeps_its_credential(harness):
    run_cell(harness, "a = {'db': {'token': 'abc123xyz', 'hosts': []}}\nb = {'copy': a['db']}")
    for _ in range(2):  # The second turn reuses the payloads.
        harness.begin_turn()
        harness.run_step("a['db']['hosts'].append(1)")
        assert harness.run_step("b").text == "{'copy': {'token': [redacted], 'hosts': [1]}}"


def test_sending_does_not_evaluate_annotations(harness):
    run_cell(
        harness,
        "calls = []\nclass A[T: calls.append(1)]:\n  x: calls.append(2)\n"
        "  def f(self, y: calls.append(3)): pass\n"
        "def g(y: calls.append(4)): return 1\ntype B = calls.append(5)",
    )
    assert harness.get_output("A().f(0), g(0), B, calls") == "(None, 1, B, [])"
    assert harness.variables["calls"] == []


def test_redefinition_with_other_annotations_is_sent(harness):
    for name in ("int", "str"):
        run_cell(harness, f"class A:\n  x: {name}\ntype B = {name}")
        assert harness.get_output("A.__annotations__['x'], B.__value__") == f"({name}, {name})"


@needs_315
def test_failing_lazy_import_names_its_cause(harness):
    run_cell(harness, "lazy import not_installed")
    assert "a lazy import that raises" in harness.get_output("not_installed.run()", ok=False)


def test_traceback_shows_the_source_of_each_user_function(harness):
    run_cell(harness, "x = 1\ndef inner(rows):\n    return [1 / n for n in rows]\n")
    run_cell(harness, "class A:\n    def outer(self):\n        return inner([0])\n")
    lines = harness.get_output("A().outer()", ok=False).splitlines()
    assert [line.strip() for line in lines if line.startswith("    ")] == [
        "A().outer()",
        "return inner([0])",
        "return [1 / n for n in rows]",
    ]


@pytest.mark.parametrize(
    "definition",
    [
        "def f():\n  password = 'pw1'\n  return password",
        "def f(password='pw1'): pass",
        "def f():\n  return lambda: dict(password='pw1')",
        "api_key = 'pw1pw1pw1'\ndef f():\n  # Was pw1pw1pw1.\n  pass",
    ],
)
def test_source_with_a_credential_is_not_sent(harness, definition):
    run_cell(harness, definition)
    assert "pw1" not in harness.get_output("import linecache; linecache.getlines(f.__code__.co_filename)")


def test_process_pools_run_functions_of_the_user_and_of_the_step(harness):
    run_cell(
        harness,
        "import dataclasses, os.path\nRATE, offset = 5, None\n"
        "@dataclasses.dataclass\nclass Row:\n  size: int\n"
        "def start(value):\n  global offset\n  offset = value\n"
        "def scale(n):\n  password = 'hunter2hunter2'\n  return n * RATE",
    )
    harness.begin_turn()
    code = (
        "import multiprocessing, concurrent.futures, joblib\n"
        "def convert(row): return Row(scale(row.size) + offset)\n"
        "pool = multiprocessing.Pool(1, start, (1,))\nprint(pool.map(convert, [Row(1), Row(2)]))\n"
        "with concurrent.futures.ProcessPoolExecutor(1) as executor: print(*executor.map(scale, [3]))\n"
        "print(joblib.Parallel(2)(joblib.delayed(scale)(n) for n in [4]))"
    )
    assert harness.run_step(code).text == "[Row(size=6), Row(size=11)]\n15\n[20]"
    error = harness.run_step("def late(n): pass\nwith pool: pool.map(late, [1])", ok=False)
    assert "The worker process does not have late" in error.text
