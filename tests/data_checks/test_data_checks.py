import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jupyter_opendatasci import data_checks

TABLES = {
    "orders": {
        "id": [1, 2, 3, 3],
        "price": ["1", "SENTINEL", None, "4"],
        "day": ["2020-01-01", "?", None, None],
    },
    "lookup": {"id": [1, 2, 3], "city": ["a", "b", "c"]},
    "duplicated": {"id": [1, 1, 2, 3], "city": ["a", "b", "c", "d"]},
    "partial": {"id": [1, 3], "city": ["a", "c"]},
    "mixed": {"id": [1, 1, 3], "city": ["a", "b", "c"]},
}


def collect_warnings(code, library=pd):
    namespace = {"pd": pd, "pl": pl, "np": np, **{name: library.DataFrame(t) for name, t in TABLES.items()}}
    data_checks.start_checks(code)
    try:
        exec(compile(code, "<step>", "exec"), namespace)
    finally:
        warnings = data_checks.stop_checks()
    assert "SENTINEL" not in str(warnings)
    return warnings


NULLS_WARNING = "turned 1 of 4 values into missing values"
EMPTY_WARNING = "the filter left none of 4 rows"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "orders.merge(duplicated, on='id')",
            "multiplied rows, because keys repeat in the right table (4 left rows became 5)",
        ),
        ("pd.merge(orders, duplicated, 'left')", "multiplied rows"),
        ("orders.pipe(pd.merge, duplicated)", "multiplied rows"),
        ("orders.merge(duplicated, how='outer')", "multiplied rows"),
        ("duplicated.merge(orders, how='right')", "keys repeat in the left table (4 right rows became 5)"),
        ("orders.join(duplicated.set_index('id'), on='id')", "the join multiplied rows"),
        ("orders.merge(partial)", "lost 1 row with no match"),
        ("orders.merge(mixed, left_on='id', right_on='id')", "right table, and lost 1 row"),
        ("pd.to_numeric(orders['price'], errors='coerce')", f"{NULLS_WARNING} in 'price'"),
        ("orders[['price']].apply(pd.to_numeric, errors='coerce')", NULLS_WARNING),
        ("pd.to_datetime(orders.day, errors='coerce')", NULLS_WARNING),
        ("orders.id.map({1: 'a', 3: 'c'})", NULLS_WARNING),
        ("orders.id.astype(pd.CategoricalDtype([1, 3]))", NULLS_WARNING),
        ("orders.astype({'id': pd.CategoricalDtype([1, 3])})", f"{NULLS_WARNING} in 'id'"),
        ("pd.cut(orders.id, [1, 2, 3], retbins=True)", NULLS_WARNING),
        ("orders[orders.id > 9]", EMPTY_WARNING),
        ("orders.id[orders.id > 9]", EMPTY_WARNING),
        ("orders.loc[orders.id > 9, 'price']", EMPTY_WARNING),
        ("def f(limit): return orders.query('id > @limit')\nf(9)", EMPTY_WARNING),
        ("orders.assign(x=np.nan).dropna(inplace=True)", EMPTY_WARNING),
    ],
)
@pytest.mark.filterwarnings("ignore:Constructing a Categorical")
def test_pandas_data_loss_is_reported_once(code, expected):
    (warning,) = collect_warnings(code)
    assert expected in warning
    assert warning.startswith(("Line 1, `", "In f()"))


@pytest.mark.parametrize(
    "code",
    [
        "orders.merge(lookup, on='id')",
        "orders.merge(partial, how='left')",
        "partial.merge(lookup, how='outer')",
        "orders.merge(lookup, how='cross')",
        "lookup.merge(orders, validate='one_to_many')",
        "pd.to_numeric(pd.Series(['1', None]), errors='coerce')",
        "orders.price.astype('category'); orders.price.map(str)",
        "orders[:0]; orders[[]]; orders.iloc[:0].dropna(); orders[orders.id > 1]",
        "orders.groupby('id').filter(lambda group: False); orders.describe(include='all')",
        "pd.crosstab(orders.id, orders.price); orders.apply(lambda column: column.iloc[0])",
    ],
)
def test_lossless_and_internal_pandas_calls_produce_no_warning(code):
    assert collect_warnings(code) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("orders.join(duplicated, on='id')", "multiplied rows"),
        ("orders.join(mixed, on='id')", "right table, and lost 1 row"),
        ("orders.join(partial, on='id')", "lost 1 row"),
        ("orders.with_columns(pl.col('price').cast(pl.Int64, strict=False))", f"{NULLS_WARNING} in 'price'"),
        ("orders.select(x=pl.col('day').str.to_date(strict=False))", f"{NULLS_WARNING} in 'day'"),
        (
            "orders.with_columns([pl.col('id', 'price').cast(pl.Int64, strict=False)])",
            f"{NULLS_WARNING} in 'price'",
        ),
        ("orders['price'].cast(pl.Int64, strict=False)", NULLS_WARNING),
        ("orders['day'].str.to_date(strict=False)", NULLS_WARNING),
        ("orders.cast({'price': pl.Int64}, strict=False)", NULLS_WARNING),
        ("orders.filter(pl.col('id') > 9)", EMPTY_WARNING),
        ("orders.join(lookup, on='id')", None),
        ("orders.with_columns(pl.col('id').shift().cast(pl.Float64, strict=False))", None),
    ],
)
def test_polars_data_loss_is_reported_once(code, expected):
    assert [expected in warning for warning in collect_warnings(code, pl)] == ([True] if expected else [])


def test_warning_omits_label_derived_from_data():
    (warning,) = collect_warnings("pd.to_numeric(orders.price.rename(orders.price[1]), errors='coerce')")
    assert warning.endswith(f"{NULLS_WARNING}.")


def test_warnings_are_deduplicated_and_limited():
    (warning,) = collect_warnings("for n in range(100):\n    orders[orders.id > 9]")
    assert "Line 2" in warning
    assert "99 more times" in warning
    warnings = collect_warnings("orders[orders.id > 9]\n" * 30)
    assert len(warnings) == 9
    assert "22 more locations" in warnings[-1]


def test_instrumented_function_is_picklable():
    collect_warnings("")
    assert pickle.loads(pickle.dumps(pd.to_numeric)) is pd.to_numeric


def test_instrumentation_on_import_preserves_results_warnings_and_tracebacks():
    step = """
        import traceback, warnings
        import pandas as pd
        warnings.simplefilter("always")
        df = pd.DataFrame({"a": [1, 2], "b": ["1 May", "x"]})
        limit = 1
        print(df.query("a > @limit"), pd.to_datetime(df.b, errors="coerce"))
        df[df.a.iloc[::-1] > 0]
        df.merge(pd.DataFrame({"a": [1.5, 1, 2]}))
        df[df.a > 0]["a"] = 3
        df.apply(pd.to_datetime, errors="coerce")
        df.copy().dropna(inplace=True)
        df.b.astype(pd.CategoricalDtype(["x", "1 May", "y"][:2]))
        df.set_index(df.a).loc[lambda rows: rows.a > 0]
        for failing in (lambda: df["z"], lambda: df.loc[9], lambda: pd.merge(df, 1), lambda: df.a.map(len)):
            try:
                failing()
            except Exception:
                traceback.print_exc()
    """
    program = """
        import sys
        from jupyter_opendatasci import data_checks
        assert "pandas" not in sys.modules
        if sys.argv[2] == "instrumented":
            data_checks.start_checks(sys.argv[1])
        exec(compile(sys.argv[1], "<step>", "exec"), {})
        sys.exit(len(data_checks.stop_checks()))
    """
    command = [sys.executable, "-c", textwrap.dedent(program), textwrap.dedent(step)]
    baseline, instrumented = (
        subprocess.run([*command, m], capture_output=True, text=True) for m in ("baseline", "instrumented")
    )
    assert baseline.stderr.count("UserWarning") >= 3
    assert (instrumented.stdout, instrumented.stderr) == (baseline.stdout, baseline.stderr)
    assert (baseline.returncode, instrumented.returncode) == (0, 2)


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
@pytest.mark.parametrize("right", ["lookup", "duplicated", "partial", "mixed"])
def test_lazy_join_has_the_warnings_of_an_eager_join(how, right):
    eager = collect_warnings(f"orders.join({right}, 'id', {how!r})", pl)
    lazy = collect_warnings(f"orders.lazy().join({right}.lazy(), on='id', how={how!r}).collect()", pl)
    assert [warning.split("`: ")[1] for warning in lazy] == [warning.split("`: ")[1] for warning in eager]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "orders.lazy().join(duplicated.lazy(), left_on=[pl.col('id') * 1], right_on='id')",
            "4 left rows became 5",
        ),
        ("orders.lazy().filter(pl.col('id') > 9)", EMPTY_WARNING),
    ],
)
def test_lazy_query_is_checked_before_it_is_collected(code, expected):
    assert [expected in warning for warning in collect_warnings(code, pl)] == [True]


@pytest.mark.parametrize(
    "call",
    [
        "map_batches(print)",
        "with_columns(pl.col('id').map_elements(lambda x: print(x) or x, pl.Int64))",
        "with_columns(pl.col('id').map_batches(lambda x: print(x) or x, pl.Int64))",
    ],
)
def test_lazy_check_does_not_run_python_functions(call, capfd):
    collect_warnings(f"orders.lazy().{call}.join(duplicated.lazy(), on='id')", pl)
    assert capfd.readouterr().out == ""
