"""A cell produces the same variables in the sandbox as when it is executed directly."""

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest

SETUP = """
import datetime, decimal
import polars as pl
import pyarrow as pa
rng = np.random.default_rng(7)
n = 40_000
sales = pd.DataFrame({
    'day': pd.date_range('2024-03-30', periods=n, freq='min', tz='Europe/Paris'),
    'naive': pd.date_range('2024-01-01', periods=n, freq='s'),
    'shop': pd.Categorical(rng.choice(list('abc'), n), categories=list('cba'), ordered=True),
    'price': rng.normal(10, 2, n),
    'units': pd.array(rng.integers(0, 9, n), dtype='Int16'),
    'note': pd.Series(rng.choice(['x', 'yy', None], n), dtype=object),
    'code': pd.Series(rng.integers(0, 99, n).astype(str), dtype=pd.ArrowDtype(pa.string())),
})
sales.attrs['source'] = 'till'
X = rng.normal(size=(200, 3))
y = X @ [1, 2, 3] + rng.normal(size=200)
events = pl.DataFrame({
    'kind': pl.Series(rng.choice(['up', 'down'], 90_000), dtype=pl.Enum(['up', 'down'])),
    'tag': pl.Series(rng.choice(['p', 'q'], 90_000), dtype=pl.Categorical),
    'text': rng.choice(['short', 'a text longer than twelve bytes'], 90_000),
    'size': rng.integers(0, 100, 90_000),
}).with_columns(at=pl.col('size').cast(pl.Datetime('ms', 'UTC')), pair=pl.struct('size', 'text'))[5:]
del rng
"""
CELLS = {
    "pandas": """
copied = sales.copy()
sales['band'] = pd.cut(sales.price, 4)
sales.loc[sales.price > 12, 'units'] = pd.NA
daily = sales.set_index('day').price.resample('D').agg(['mean', 'size'])
wide = sales.pivot_table(index='shop', columns='band', values=['price', 'units'], observed=False)
months = sales.naive.dt.to_period('M').value_counts()
twice = pd.concat([sales.price, sales.price, sales.units.rename(3)], axis=1).head()
sparse = pd.get_dummies(sales.note, sparse=True)
cells = pd.DataFrame({'a': [[1], {'b': 2}], 'b': [decimal.Decimal('1.10'), datetime.date(2024, 2, 29)]})
summary = {'top': sales.price.max(), 'when': sales.day.iloc[-1], 'shops': set(sales.shop), 'pair': (1, None)}
""",
    "numpy": """
X[::2] -= X.mean(axis=0)
masked = np.ma.masked_greater(y, 1)
records = np.rec.fromarrays([y, y > 0], names='y,positive')
fortran, half, dates = np.asfortranarray(X), np.float16(y[0]), np.arange('2024-01', '2024-04', dtype='M8[M]')
values, vectors = np.linalg.eig(X.T @ X + 1j)
""",
    "polars": """
clone = events.clone()
by_kind = events.group_by('kind', maintain_order=True).agg(pl.col('size').mean(), pl.col('text').head(2))
events = events.filter(pl.col('size') > 50)
sizes = events['size'].cast(pl.Float32)
""",
    "scikit-learn": """
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import cross_val_score, train_test_split
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
_forest = RandomForestRegressor(5, random_state=0).fit(X_train, y_train)
predicted, scores = _forest.predict(X_test), cross_val_score(_forest, X, y, cv=2)
""",
    "statsmodels": """
import statsmodels.formula.api as smf
def _center(column): return column - column.mean()
_fit = smf.ols('price ~ shop + _center(np.sqrt(price))', sales.head(300)).fit()
params, intervals, r2 = _fit.params, _fit.conf_int(), _fit.rsquared
""",
}


def assert_values_equal(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame | pd.Series):
        check = pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal
        check(actual, expected, check_exact=True)
        assert actual.attrs == expected.attrs
    elif isinstance(expected, pl.DataFrame | pl.Series):
        polars.testing.assert_frame_equal(pl.DataFrame(actual), pl.DataFrame(expected), check_exact=True)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())
    else:
        assert repr(actual) == repr(expected) or actual == expected


@pytest.mark.parametrize("library", CELLS)
def test_turn_produces_same_variables_as_direct_execution(harness, library):
    direct = {"np": np, "pd": pd}
    exec(SETUP + CELLS[library], direct)
    harness.run_cell(SETUP)
    changes = harness.run_turn(CELLS[library])
    assert changes and not any(change.action == "kept" for change in changes.values())
    data = {n: v for n, v in direct.items() if not (n.startswith("_") or callable(v) or type(v) is type(np))}
    for name, expected in data.items():
        assert_values_equal(harness.variables[name], expected)


def test_fitted_formula_is_retained_and_reading_it_is_not_a_change(harness):
    fit = "smf.ols('a ~ np.log(b)', pd.DataFrame({'a': np.arange(30.) % 7, 'b': np.arange(1., 31)})).fit()"
    harness.run_cell(f"import statsmodels.formula.api as smf\nuser_fit = {fit}")
    assert set(harness.run_turn(f"agent_fit = {fit}", "user_fit.summary(); agent_fit.summary()")) == {
        "agent_fit"
    }
    assert (
        harness.get_output("print((user_fit.params == agent_fit.params).all(), len(user_fit.predict()))")
        == "True 30"
    )


def test_data_check_warning_is_reported_with_its_step(harness):
    harness.run_cell("left = pd.DataFrame({'k': [1, 1]})")
    harness.begin_turn()
    assert "multiplied" in harness.run_step("joined = left.merge(left, on='k')").warnings[0]
    assert harness.run_step("joined.head()").warnings == []
