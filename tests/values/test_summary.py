import functools
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jupyter_opendatasci.values.size import estimate_size
from jupyter_opendatasci.values.summary import summarize_variables
from tests.values.samples import SAMPLES

KEY = "sk-ant-api03-" + "x1" * 20


def build_namespace(code):
    namespace = {"__name__": "__main__", "pd": pd, "np": np, "functools": functools}
    exec(code, namespace)
    return namespace


def test_summary_lists_tables_data_functions_and_imports():
    variables = build_namespace(
        "def clean(frame, /, limit=3, *more, strict, **rest):\n    'Drops bad rows.\\nMore.'\n"
        "sales = pd.DataFrame({'Order Date ': [None, '31/01/2024'], 0: [1.5, 2]}, dtype=object)\n"
        "sales[0] = sales[0].astype(float)\n"
        "rate, regions, grid, _scratch = 0.2, list('abcdef'), np.zeros((2, 3)), 1"
    )
    assert summarize_variables({**variables, "Path": Path}, 2000).splitlines() == [
        "sales: DataFrame, 2 rows × 2 columns",
        "  columns: 'Order Date ' object (e.g. '31/01/2024'), 0 float64",
        "grid: ndarray, shape (2, 3), float64",
        "regions: list, 6 items = ['a', 'b', 'c', 'd', 'e', …]",
        "rate: float = 0.2",
        "clean: function clean(frame, limit=3, *more, strict, **rest)  # Drops bad rows.",
        "Imported: pandas as pd, numpy as np, functools, Path from pathlib",
    ]


@pytest.mark.parametrize("budget", [0, 30, 80, 300, 1500, 6000, 60_000])
def test_summary_fits_budget_and_counts_omitted_names(budget):
    variables = {f"v{n}": value for n, value in enumerate(SAMPLES.values())}
    variables |= {f"n{n}": n for n in range(5000)}
    text = summarize_variables(variables, budget, focus=["v3", "absent"])
    assert len(text) <= budget
    if budget >= 300:
        assert text.startswith("v3: list") and len(text) > 0.8 * budget
        shown = [line for line in text.splitlines()[:-1] if not line.startswith(" ")]
        assert text.splitlines()[-1].startswith(f"Not shown: {len(variables) - len(shown):,} more names")


def test_wide_frame_does_not_displace_other_variables():
    wide = pd.DataFrame(np.zeros((1, 10_000))).add_prefix("gene ")
    text = summarize_variables({"small": pl.DataFrame({"a": [1]}), "wide": wide, "n": 1}, 1000)
    listed_count = text.count("'gene ")
    assert listed_count > 20
    assert f"… {10_000 - listed_count:,} more columns not shown (mostly float64)" in text
    assert "'a' Int64" in text and "n: int = 1" in text


def test_summary_runs_no_user_code():
    variables = build_namespace("""
calls = []
def trap(*arguments): calls.append(1); raise RuntimeError
traps = {f"__{name}__": trap for name in "repr str len iter getattr getitem sizeof bool".split()}
traps |= {name: property(trap) for name in "shape columns dtypes dtype index name __class__ __dict__".split()}
class Meta(type):
    __repr__ = __getattr__ = __eq__ = __hash__ = trap
Opaque = Meta("Opaque", (), traps)
opaque = Opaque()
def subclass(value):
    if type(value).__module__ == "builtins": return type("Sub", (type(value),), traps)(value)
    kind = type("Sub", (type(value),), {name: t for name, t in traps.items() if name != "__dict__"})
    if isinstance(value, np.ndarray): return value.view(kind)
    object.__setattr__(value, "__class__", kind)
    return value
a, b, c, d, e, f = map(subclass, [[1], {1: 2}, "x", np.zeros(2), pd.DataFrame({"k": [1]}), pd.Series([1])])
inside = [opaque, {"k": opaque}]
cells = pd.DataFrame({"k": np.fromiter([opaque], object)}, dtype=object)
def default(x: opaque = opaque): pass
del traps
""")
    variables["calls"].clear()
    text = summarize_variables(variables, 5000)
    assert variables["calls"] == []
    for expected in (
        "opaque: Opaque",
        "a: Sub, 1 item",
        "e: Sub, 1 row × 1 column\n  columns: 'k' int64",
        "(x=...)",
    ):
        assert expected in text


def test_summary_withholds_credentials():
    variables = build_namespace(f"""
api_key, note, url = "hunter22", "use {KEY}", "postgresql://me:hunter22@db/x"
settings = {{"db": {{"Password": "hunter22"}}, "keys": ["{KEY}"]}}
users = pd.DataFrame({{"password": ["hunter22"], "key": ["{KEY}"]}})
def connect(token="hunter22", key="{KEY}"): "Uses {KEY}"
""")
    for focus in ((), list(variables)):
        text = summarize_variables(variables, 5000, focus=focus)
        assert "hunter" not in text and "sk-ant" not in text
        assert all(f"{name}: a credential, held back" in text for name in ("api_key", "note", "url"))


def test_summary_without_values_discloses_no_data():
    variables = build_namespace("""
text, number, keyed, items = "SENTINEL", 987654, {"SENTINEL": 1}, ["SENTINEL"]
df = pd.DataFrame({"city": pd.Categorical(["SENTINEL"]), "n": pd.arrays.SparseArray([1], fill_value=987654)})
df["SENTINEL"] = "SENTINEL"
df.index.name = "SENTINEL"
column, records = df["SENTINEL"], np.zeros(1, [("SENTINEL", int)])
def f(x="SENTINEL"): "SENTINEL"
""")
    variables["kinds"] = pl.DataFrame(
        {"e": pl.Series(["SENTINEL"], dtype=pl.Enum(["SENTINEL"])), "s": [{"SENTINEL": 1}]}
    )
    text = summarize_variables(
        variables, 5000, focus=["df"], values=False, labels=lambda _, label: label != "SENTINEL"
    )
    assert "SENTINEL" not in text and "987" not in text
    assert "'city' category, 'n' Sparse[int64], <withheld>" in text


def test_size_estimate_is_within_ten_percent():
    texts = [f"text number {n}" for n in range(20_000)]
    frame = pd.DataFrame({"a": np.arange(20_000), "b": pd.Series(texts, dtype=object)})
    expected = frame.memory_usage(deep=True).sum()
    model = build_namespace("class Model: pass\nmodel = Model()")["model"]
    model.data, model.self_reference = frame, model
    for value in (frame, [frame, frame], {**dict.fromkeys(range(300), 1), "df": frame}, model):
        assert estimate_size(value) == pytest.approx(expected, rel=0.1)
    assert estimate_size(pl.DataFrame({"a": np.arange(20_000)})) == 160_000
    assert all(estimate_size(value) > 0 for value in SAMPLES.values())
