import os
import pickle
import sqlite3
import subprocess
import sys
import textwrap
import threading
import tracemalloc

import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from scipy import sparse

from jupyter_opendatasci.values.fingerprint import try_fingerprint
from tests.values import strategies
from tests.values.samples import COLUMNS, FRAME, SAMPLES, build_object_array, build_series
from tests.values.strategies import rechunk_array


def copy_by_pickle(value):
    return pickle.loads(cloudpickle.dumps(value, protocol=5))


def assert_same_fingerprint(*values):
    (fingerprint,) = set(map(try_fingerprint, values))
    assert fingerprint


@pytest.mark.parametrize("name", SAMPLES)
def test_pickling_preserves_fingerprint_of_samples(name):
    assert_same_fingerprint(SAMPLES[name], copy_by_pickle(SAMPLES[name]))


@strategies.seed_examples(60)
@given(strategies.builtin_values | strategies.frames() | strategies.polars_frames())
def test_pickling_preserves_fingerprint_of_generated_values(value):
    assert_same_fingerprint(value, copy_by_pickle(value))


def test_fingerprint_distinguishes_values_that_compare_equal():
    day = SAMPLES["dates"][0]
    values = [1, 1.0, True, "1", b"1", np.int64(1), 0.0, -0.0, None, np.nan, pd.NA, pd.NaT, day, str(day)]
    values += [
        [1],
        (1,),
        {1},
        {1: 1},
        [[1], [2]],
        [[1, 2], []],
        [(1,), (2,)],
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
    ]
    for wrap in (
        lambda value: value,
        lambda value: [value],
        lambda value: build_series(build_object_array(value, "a")),
    ):
        assert len({try_fingerprint(wrap(value)) for value in values}) == len(values)
    assert len(set(map(try_fingerprint, SAMPLES.values()))) == len(SAMPLES)


@pytest.mark.parametrize("name", [name for name in COLUMNS if name != "arrow null"])
def test_fingerprint_detects_one_changed_cell_in_long_column(name):
    rows = np.zeros(2100 if COLUMNS[name].dtype.kind == "O" else 70_000, int)
    before = try_fingerprint(build_series(COLUMNS[name][rows]))
    rows[-1] = 1
    assert try_fingerprint(build_series(COLUMNS[name][rows])) != before


@pytest.mark.parametrize("length", [5, 2000])
def test_polars_fingerprint_detects_changes_and_ignores_chunking(length):
    for column in SAMPLES["polars frame"].drop("null"):
        long = column.gather([0] * length + [1, 2])
        assert_same_fingerprint(long, pl.concat([long[:3], long[3:]], rechunk=False), copy_by_pickle(long))
        others = (column.gather([0] * length + end) for end in ([2, 1], [1, 0]))
        assert len({try_fingerprint(long), *map(try_fingerprint, others)}) == 3


@pytest.mark.parametrize(
    "change",
    [
        "df.columns.name = 'x'",
        "df.index.name = 'x'",
        "df.attrs['x'] = 1",
        "df.rename(columns={'int8': 'x'}, inplace=True)",
        "df['int8'] = df['int8'].astype('uint8')",
        "df['category'] = df['category'].cat.as_unordered()",
        "df['zoned'] = df['zoned'].dt.tz_convert('UTC')",
        "df['nested'].iloc[0][1].append(3)",
    ],
)
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_fingerprint_detects_frame_mutation(change):
    df = copy_by_pickle(FRAME)
    before = try_fingerprint(df)
    exec(change)
    assert try_fingerprint(df) != before


def test_fingerprint_ignores_memory_layout():
    grid = np.random.default_rng(0).random((3000, 40))
    by_column = pd.concat([pd.Series(column) for column in grid.T], axis=1).set_axis(
        pd.RangeIndex(40), axis=1
    )
    assert_same_fingerprint(
        pd.DataFrame(grid, copy=False), pd.DataFrame(np.asfortranarray(grid), copy=False), by_column
    )
    assert_same_fingerprint(grid, np.asfortranarray(grid), np.repeat(grid, 2, axis=1)[:, ::2])
    for cells in ([1, None, 3] * 9, ["a", None, "bc"] * 9, [True, None, False] * 9, [[1], None, []] * 9):
        array = pa.array(cells)
        assert_same_fingerprint(
            rechunk_array(array),
            rechunk_array(array, 1, 1, 11),
            rechunk_array(pa.array(cells[:5] + cells)[5:]),
        )
    shared = ["ab"]
    assert_same_fingerprint([shared, shared], [["ab"], ["".join("ab")]])


def test_fingerprint_ignores_masked_values():
    mask, valid = np.array([False, True]), pa.py_buffer(b"\1")
    pairs = [np.array([1, hidden]) for hidden in (0, 9)]
    assert_same_fingerprint(*(pd.arrays.IntegerArray(pair, mask) for pair in pairs))
    assert_same_fingerprint(*(np.ma.array(pair, mask=mask) for pair in pairs))
    assert_same_fingerprint(*(pa.array(pair, mask=mask) for pair in pairs))
    masked_strings = pa.Array.from_buffers(pa.string(), 2, [valid, *pa.array(["a", "hidden"]).buffers()[1:]])
    assert_same_fingerprint(masked_strings, pa.array(["a", None]))


def test_read_operations_preserve_fingerprint():
    frame = FRAME.set_index("zoned")
    matrix = sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2]))
    before = try_fingerprint([frame, matrix])
    repr(frame), frame.index.is_unique, frame.index.inferred_freq, frame["cut"].value_counts(), frame.iloc[0]
    frame.groupby("category", observed=True)["int8"].sum(), matrix.max()
    assert try_fingerprint([frame, matrix]) == before


def test_fingerprint_does_not_copy_data():
    numbers = np.zeros((500_000, 8))
    texts = build_object_array("some text")[np.zeros(200_000, int)]
    values = [pd.DataFrame(numbers, copy=False), numbers.T, texts]
    try_fingerprint(values)
    tracemalloc.start()
    try_fingerprint(values)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < numbers.nbytes / 5


def test_model_fingerprint_changes_on_fit_but_not_on_predict():
    import statsmodels.formula.api as smf
    from sklearn.ensemble import RandomForestRegressor

    data = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["x", "y"])
    forest = RandomForestRegressor(2, random_state=0)
    unfitted = try_fingerprint(forest)
    fitted = try_fingerprint(forest.fit(data[["x"]], data.y))
    forest.predict(data[["x"]])
    assert unfitted != fitted == try_fingerprint(forest) == try_fingerprint(copy_by_pickle(forest))
    result = smf.ols("y ~ x", data).fit()
    before = try_fingerprint(result)
    result.summary(), result.predict(data)
    assert try_fingerprint(result) == before != ""


def test_handles_have_no_fingerprint_and_iterators_are_not_consumed():
    numbers, iterator = (n for n in range(3)), iter([1, 2])
    connection = sqlite3.connect(":memory:")
    for value in (numbers, [numbers], map(str, numbers), connection, {"lock": threading.Lock()}, sys.stdout):
        assert try_fingerprint(value) == ""
    connection.close()
    assert try_fingerprint(iterator)
    assert (list(numbers), list(iterator)) == ([0, 1, 2], [1, 2])


def test_fingerprint_terminates_on_cycles_and_shared_references():
    cycle, graph = [], [1]
    cycle.append({"again": cycle})
    for _ in range(60):
        graph = [graph, graph]
    assert_same_fingerprint([cycle, graph], copy_by_pickle([cycle, graph]))


NOTEBOOK_SOURCE = """
    import abc, collections, dataclasses, enum, functools, json, re, typing
    def clean(text, drop={"a", "b", "c"}):
        return [word for word in text if word not in {"x", "y", "z"} and word != LIMIT]
    @functools.lru_cache
    def cached(n): return n + 1
    @dataclasses.dataclass
    class Row:
        name: str
        tags: set = dataclasses.field(default_factory=set)
        @property
        def size(self): return LIMIT
    class Base(abc.ABC):
        __slots__ = ("x",)
        @classmethod
        def make(cls): return super().__new__(cls)
    class Colour(enum.Enum):
        RED = LIMIT
    Point = collections.namedtuple("Point", "x y")
    scale = (lambda factor: lambda x: x * factor)(LIMIT)
    values = [clean, Row, Row("a", {"p", "q", "r"}), Colour.RED, scale]
    values += [cached, Base, Point(1, 2), json, json.loads, re.compile("a")]
    values += [functools.partial(max, 1), {"s", 1, None}]
"""


def test_code_and_object_fingerprints_are_stable_across_processes():
    report = """
    import cloudpickle, pickle
    from jupyter_opendatasci.values.fingerprint import try_fingerprint
    print(*map(try_fingerprint, values))
    for _ in range(50): clean("ab"), cached(1)
    print(*map(try_fingerprint, values))
    print(cloudpickle.dumps(values[:5] + values[6:]).hex())
    """

    def run_program(program, seed):
        command, env = (
            [sys.executable, "-c", textwrap.dedent(program)],
            {**os.environ, "PYTHONHASHSEED": seed},
        )
        return subprocess.run(
            command, env=env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout.splitlines()

    first, after_use, copy = run_program(NOTEBOOK_SOURCE.replace("LIMIT", "1") + report, "1")
    fingerprints = first.split()
    assert len(set(fingerprints)) == 13
    assert first == after_use == run_program("\n\n" + NOTEBOOK_SOURCE.replace("LIMIT", "1") + report, "2")[0]
    edited = run_program(NOTEBOOK_SOURCE.replace("LIMIT", "2") + report, "3")[0].split()
    assert [a != b for a, b in zip(fingerprints, edited, strict=True)] == [True] * 5 + [False] * 8
    load = f"""
        import pickle
        from jupyter_opendatasci.values.fingerprint import try_fingerprint
        print(*map(try_fingerprint, pickle.loads(bytes.fromhex({copy!r}))))
    """
    assert run_program(load, "4")[0].split() == fingerprints[:5] + fingerprints[6:]
