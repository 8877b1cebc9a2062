import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jupyter_opendatasci.values.diff import describe_value, diff_values
from tests.values.samples import COLUMNS, SAMPLES, build_series, round_trip

SALES_COLUMNS = {
    "date": ["2024-01-01"] * 3 + ["2024-01-02"],
    "price": [4.0, None, 2.0, 1.0],
    "n": [1, 2, 3, 4],
}
SALES = pd.DataFrame(SALES_COLUMNS).astype({"date": "string"})


def describe_diff(before, after):
    return diff_values(before, after)[0]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "df.dropna().assign(date=lambda d: pd.to_datetime(d.date), price=lambda d: d.price * 2)",
            "4 → 3 rows (1 removed); price changed in 3 rows; date converted (string → datetime); "
            "missing 1 → 0",
        ),
        ("df.fillna({'price': 0})", "price changed in 1 row; missing 1 → 0"),
        ("df.assign(total=1).drop(columns='n')", "added total; removed n"),
        ("df.rename(columns={'n': 'units sold'})", "renamed n → 'units sold'"),
        ("df[['n', 'date', 'price']]", "columns reordered"),
        ("df.sort_values('price')", "rows sorted by price"),
        ("df.sort_values('price', ignore_index=True)", "rows sorted by price; index reset"),
        ("df.iloc[[1, 3, 2, 0]].iloc[[2, 1, 3, 0]]", "rows reordered"),
        (
            "df.sort_values('price', ignore_index=True).rename(columns=str.upper)",
            "rows sorted by PRICE; index reset; renamed date → DATE, price → PRICE, n → N",
        ),
        ("df.astype({'n': float})", "n converted (int64 → float64)"),
        ("df.astype({'n': str})", "n converted (int64 → str)"),
        ("df.assign(n='oops')", "n overwritten with one value in 4 rows (int64 → str)"),
        ("df.assign(price=np.nan)", "price overwritten with missing values in 3 rows; missing 1 → 4"),
        ("df.assign(n=df.n.clip(upper=2.5))", "n converted (int64 → float64) and changed in 2 rows"),
        ("df.assign(n=df.n + 1)", "n changed in 4 rows"),
        ("df.assign(n=df.n.to_numpy()[::-1])", "n changed in 4 rows"),
        ("df.astype({'date': 'category'})", "date converted (string → category)"),
        ("df.head(2)", "4 → 2 rows (2 removed)"),
        ("df.head(0)", "4 → 0 rows (4 removed); missing 1 → 0"),
        ("pd.concat([df, df.head(1)], ignore_index=True)", "4 → 5 rows (1 added)"),
        ("df.dropna().reset_index(drop=True)", "4 → 3 rows (1 removed); index reset; missing 1 → 0"),
        (
            "df.dropna().reset_index(drop=True).assign(price=0.0)",
            "4 → 3 rows (1 removed); index reset; price overwritten with one value in 3 rows; missing 1 → 0",
        ),
        ("df.set_index('date')", "moved date to the index"),
        ("df.reset_index()", "moved the index to column index"),
        ("df.set_axis(list('abcd'))", "index changed"),
        ("df.set_axis(range(1, 5))", "index changed"),
        ("pd.concat([df, df.n], axis=1)", "added n"),
        ("df.n", "DataFrame, 4 rows × 3 columns, 1 missing → Series, 4 rows, int64"),
    ],
)
def test_diff_describes_pandas_frame_changes(code, expected):
    assert describe_diff(SALES, eval(code, {"df": SALES, "pd": pd, "np": np})) == expected


def test_diff_describes_polars_and_arrow_changes():
    before = pl.DataFrame(SALES_COLUMNS)
    after = before.with_columns(pl.col("date").str.to_date(), pl.col("price").fill_null(0)).rename({"n": "m"})
    expected = "renamed n → m; price changed in 1 row; date converted (String → Date); missing 1 → 0"
    assert describe_diff(before, before.sort("n", descending=True)) == "rows sorted by n, descending"
    assert describe_diff(before, after) == expected
    assert describe_diff(pa.table({"a": [1, 2]}), pa.table({"a": [1, 3]})) == "a changed in 1 row"


@pytest.mark.parametrize("name", [name for name in COLUMNS if name not in ("arrow null", "missing")])
def test_changed_cells_are_counted_in_every_dtype(name):
    before, after = (build_series(COLUMNS[name][np.array(rows)]) for rows in ([0, 0, 1, 2], [1, 0, 1, 1]))
    assert describe_diff(before, after).partition("; missing")[0] == "values changed in 2 rows"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (5, 6, "5 → 6"),
        (5, "five", "int, 5 → str, 'five'"),
        ("a" * 99, "a" * 98 + "b", "str changed"),
        ([1, 2], [1, 2, 3], "2 → 3 items"),
        ([1, 2], [1, 2.0], "1 of 2 items changed"),
        ({1, 2}, {2, 3, 4}, "2 items added; 1 item removed"),
        ({"a": 1, "b": 2}, {"b": 3, "c": 1}, "added 'c'; removed 'a'; changed 'b'"),
        (np.eye(2), np.ones((2, 2), int), "float64 → int64; 2 of 4 values changed"),
        ("", "postgresql://me:hunter22@db", "'' → <held back>"),
    ],
)
def test_diff_describes_scalar_and_container_changes(before, after, expected):
    assert describe_diff(before, after) == expected


def test_diff_truncates_list_of_changed_columns():
    wide = pd.DataFrame(np.ones((2, 1000)))
    assert describe_diff(wide, wide * 2).endswith("4 changed in 2 rows; 995 more columns changed")


def test_samples_have_descriptions_and_equal_their_copies():
    for value in SAMPLES.values():
        for item in value if type(value) is list else [value]:
            assert describe_value(item)
            assert describe_diff(item, round_trip(item)) == "unchanged"
