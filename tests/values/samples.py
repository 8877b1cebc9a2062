"""Sample values of each supported type, and an equality assertion that is independent of fingerprints."""

import datetime as dt
import struct
import tempfile
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
from dateutil import tz
from scipy import sparse

from jupyter_opendatasci.serialization.codec import decode, encode

PARIS = ZoneInfo("Europe/Paris")
DAYS = pd.date_range("2024-03-29", periods=4, tz="Europe/Paris", name="day")
GRID = np.array([[0, 1.5, 0], [2, 0, 0], [0, 0, 3]])


def decode_bytes(payload):
    with tempfile.TemporaryFile() as file:
        file.write(payload)
        file.flush()
        return decode(file.fileno())


def round_trip(value):
    return decode_bytes(b"".join(encode(value)))


def build_object_array(*cells):
    return np.fromiter(cells, object, len(cells))


def build_arrow_array(cells, dtype=None):
    return pd.arrays.ArrowExtensionArray(pa.array(cells, dtype))


COLUMNS = {
    "int8": np.array([1, -2, 3, 4], "i1"),
    "uint64": np.array([0, 2**64 - 1, 3, 4], "u8"),
    "float32": np.array([np.nan, -0.0, np.inf, 1], "f4"),
    "complex": np.array([1j, 2, 3, np.nan]),
    "bool": np.array([True, False, True, True]),
    "seconds": np.array(["2020-01-01", "NaT", "1500-01-01", "2021-01-01"], "M8[s]"),
    "spans": np.array([1, 2, "NaT", 4], "m8[ms]"),
    "zoned": DAYS.array,
    "dateutil zone": DAYS.tz_convert("dateutil/Asia/Tokyo").array,
    "fixed zone": DAYS.tz_convert(dt.timezone(dt.timedelta(hours=-3))).array,
    "periods": pd.period_range("2020Q1", periods=4, freq="Q-MAR").array,
    "intervals": pd.interval_range(0.0, 4.0, closed="left").array,
    "zoned intervals": pd.IntervalIndex.from_arrays(DAYS, DAYS + pd.Timedelta("1h")).array,
    "cut": pd.cut([1, 5, 9, np.nan], 3),
    "category": pd.Categorical(["b", None, "a", "b"], ["z", "b", "a"], ordered=True),
    "Int32": pd.array([1, None, 3, 4], "Int32"),
    "Float64": pd.arrays.FloatingArray(np.array([1, np.nan, 3, 4]), np.array([False, False, True, False])),
    "boolean": pd.array([True, None, False, True]),
    "inferred text": pd.Series(["a", None, "é", ""]).array,
    "python text": pd.array(["a", None, "\ud800", ""], "string[python]"),
    "arrow text": pd.array(["a", None, "é", ""], "string[pyarrow]"),
    "object text": build_object_array("a", "b\0", "\udc80", ""),
    "missing": build_object_array(None, np.nan, pd.NaT, pd.NA),
    "nested": build_object_array([1, [2]], {"a": (1,)}, {1}, np.arange(2)),
    "decimals": build_object_array(Decimal("1.10"), Decimal("-0"), Decimal("1E+30"), None),
    "dates": build_object_array(
        dt.date(2020, 1, 1), dt.datetime(2020, 1, 1), dt.time(3), pd.Timestamp("2020")
    ),
    "sparse": pd.arrays.SparseArray([0, 1, 0, 2], fill_value=0),
    "sparse blocks": pd.arrays.SparseArray([np.nan, 1, 2, np.nan], kind="block"),
    "arrow int": build_arrow_array([1, None, 3, 4], pa.int16()),
    "arrow bool": build_arrow_array([True, None, False, True]),
    "arrow list": build_arrow_array([[1, None], None, [], [2]]),
    "arrow struct": build_arrow_array([{"a": 1, "b": "x"}, None, {"a": None}, {"b": ""}]),
    "arrow map": build_arrow_array([[("a", 1)], None, [], [("b", 2)]], pa.map_(pa.string(), pa.int8())),
    "arrow decimal": build_arrow_array([Decimal("1.10"), None, Decimal("2.00"), Decimal("3.00")]),
    "arrow zoned": build_arrow_array([1, None, 3, 4], pa.timestamp("ms", "Asia/Tokyo")),
    "arrow dictionary": pd.arrays.ArrowExtensionArray(pa.array(["a", None, "b", "a"]).dictionary_encode()),
    "arrow null": build_arrow_array([None] * 4),
}


def build_series(cells, **options):
    if type(cells) is pd.arrays.NumpyExtensionArray:
        cells = np.asarray(cells)
    return pd.Series(cells, dtype=cells.dtype, **options)


def _build_frame_with_metadata():
    frame = pd.DataFrame({"a": [1]}).set_flags(allows_duplicate_labels=False)
    frame.attrs = {"unit": "kg", "since": dt.date(2020, 1, 1)}
    return frame


def _build_polars_frame():
    return pl.DataFrame(
        [
            pl.Series("int", [1, None, 3], pl.Int16),
            pl.Series("float", [float("nan"), None, -0.0]),
            pl.Series("bool", [True, None, False]),
            pl.Series("text", ["a", None, "a text that is too long to be inlined"]),
            pl.Series("binary", [b"\xff", None, b""]),
            pl.Series("category", ["b", None, "a"], pl.Categorical),
            pl.Series("enum", ["b", None, "a"], pl.Enum(["z", "b", "a"])),
            pl.Series("date", [dt.date(2020, 1, 1), None, dt.date.min]),
            pl.Series("zoned", [1, None, 3], pl.Datetime("ms", "Asia/Tokyo")),
            pl.Series("time", [dt.time(1), None, dt.time(2)]),
            pl.Series("span", [dt.timedelta(1), None, dt.timedelta(0)]),
            pl.Series("decimal", [Decimal("1.10"), None, Decimal("2.00")], pl.Decimal(10, 2)),
            pl.Series("list", [["a", None], None, []]),
            pl.Series("array", [[1, 2], None, [3, None]], pl.Array(pl.Int8, 2)),
            pl.Series("struct", [{"a": 1}, None, {"a": None}]),
            pl.Series("null", [None] * 3),
        ]
    )


FRAME = pd.DataFrame({name: build_series(cells) for name, cells in COLUMNS.items()})
RECORD = np.dtype([("a", "i1"), ("b", "f8", (2,)), ("c", [("d", "U2")])], align=True)
SAMPLES = {
    "scalars": [None, True, 1, 1.0, -0.0, float("inf"), float("nan"), "é", b"\xff", 1 + 2j, bytearray(b"a")],
    "big numbers": [2**63, -(2**63) - 1, 10**5000, Fraction(1, 3), Decimal("NaN"), Decimal("1.50")],
    "surrogates": ["\ud800", "\ud83d\ude00", "\U0001f600", {"\udc80": 1}],
    "long list": [*range(40), 2**70, "\ud800", np.nan],
    "long text": ["x" * 20_000, b"y" * 20_000],
    "containers": [(), (1, [2]), {1, "a", (2, 3)}, frozenset({1}), {(1, 2): {None: 3}}, deque([1], 3)],
    "mappings": [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), defaultdict(int)],
    "NaN keys": {float("nan"): 1, float("nan"): 2, np.nan: 3},
    "others": [range(1, 9, 2), slice(None, 3), Path("a/b"), PureWindowsPath("C:/a"), uuid.UUID(int=5)],
    "dates": [
        dt.date.max,
        dt.timedelta(-1, 2, 3),
        dt.time(1, 2, tzinfo=dt.UTC),
        dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
        dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2), "X")),
        *(dt.datetime(2020, 1, 1, tzinfo=zone) for zone in (tz.tzutc(), tz.tzoffset("A", 60))),
    ],
    "numpy scalars": [
        *(np.dtype(code).type(1) for code in "?bhilqBHILQefdgFD"),
        *(np.str_("a"), np.bytes_(b"a"), np.datetime64("2020-01"), np.datetime64("NaT", "s")),
        *(np.timedelta64(3, "D"), np.zeros(1, RECORD)[0], np.ma.masked),
    ],
    "arrays": [np.array(3), np.zeros((0, 3)), np.arange(24).reshape(2, 3, 4)[:, ::2], np.array(["ab", ""])],
    "Fortran order": [np.asfortranarray(GRID), np.asfortranarray(GRID.astype(object))],
    "big-endian": np.arange(3, dtype=">i4"),
    "structured": [np.ones(2, RECORD), np.array([(1, "a")], "i4,O"), FRAME[["int8", "nested"]].to_records()],
    "masked": [
        np.ma.array(GRID, mask=GRID == 0, fill_value=7),
        np.ma.array([1, 2], dtype="i1"),
        np.ma.array(["a", "b"], mask=[0, 1]),
        np.ma.array(np.ones(2, "i4,f4"), mask=[(0, 1), (1, 1)]),
    ],
    "matrix": GRID.view(np.matrix),
    "pandas scalars": [
        *(pd.Timestamp("2020-01-01 00:00:00.000000001"), DAYS[3], pd.Timestamp("1200").as_unit("s")),
        *(pd.Timedelta(1), pd.Period("2020-03", "M"), pd.Interval(1, 2, "both"), pd.NA, pd.NaT),
        *(pd.DateOffset(months=2), pd.offsets.BusinessHour(start="08:00"), pd.offsets.Minute(5)),
    ],
    **{f"series of {name}": build_series(cells, name=("a", 1)) for name, cells in COLUMNS.items()},
    "frame": FRAME,
    "sliced frame": FRAME.iloc[1::2],
    "frame with no rows": FRAME.iloc[:0],
    "frame with no columns": FRAME[[]],
    "dtypes": FRAME.dtypes,
    "transposed": pd.DataFrame(GRID, copy=False),
    "labels": pd.DataFrame([[1, 2.0, 3, "x", 5]], columns=["a", "a", 0, None, (1, 2)]),
    "attrs and flags": _build_frame_with_metadata(),
    "indexes": [
        *(
            pd.Index(build_series(COLUMNS[name]))
            for name in ("cut", "periods", "intervals", "Int32", "spans")
        ),
        pd.RangeIndex(9, 0, -2, name="n"),
        pd.Index(["a", "b"], dtype=object),
        pd.Index(build_object_array((1, 2), (3, 4)), tupleize_cols=False),
    ],
    "frequencies": [
        DAYS,
        DAYS[::-2],
        pd.date_range("2020", periods=3, freq="W-TUE"),
        pd.date_range("2020", periods=3, freq=pd.offsets.QuarterEnd(startingMonth=2)),
        pd.bdate_range("2020", periods=5, freq="C", weekmask="Mon Wed", holidays=["2020-01-06"]),
        pd.timedelta_range("1D", periods=3),
    ],
    "pivot": FRAME.pivot_table("int8", ["category", "zoned"], "bool", ["sum", "max"], observed=True),
    "NaN level": FRAME.groupby(["float32", "bool"], dropna=False)["int8"].sum(),
    "scipy": [
        getattr(sparse, f"{prefix}_{suffix}")(GRID)
        for prefix in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
        for suffix in ("matrix", "array")
    ],
    "polars frame": _build_polars_frame(),
    "polars series": [
        pl.Series([1, 2]),
        _build_polars_frame()["enum"],
        pl.DataFrame(),
        _build_polars_frame().clear(),
    ],
    "pyarrow": [
        pa.table({"a": pa.chunked_array([[1], [None, 3]]), "b": ["x", None, "z"]}, metadata={"k": "v"}),
        pa.RecordBatch.from_pydict({"a": [1.5]}),
        pa.array(["a", "b", None])[1:],
        pa.array([], pa.int8()),
        pa.chunked_array([], pa.int8()),
    ],
}


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame | pd.Series):
        assert (actual.attrs, actual.flags) == (expected.attrs, expected.flags)
        assert_same(actual.index, expected.index)
    if isinstance(expected, pd.DataFrame):
        assert_same(actual.columns, expected.columns)
        for index in range(expected.shape[1]):
            assert_same(actual.iloc[:, index].array, expected.iloc[:, index].array)
    elif isinstance(expected, pd.MultiIndex):
        assert_same(
            [*actual.names, *actual.levels, *actual.codes],
            [*expected.names, *expected.levels, *expected.codes],
        )
    elif isinstance(expected, pd.Series | pd.Index):
        assert_same(actual.name, expected.name)
        assert_same(actual.array, expected.array)
        assert getattr(actual, "freq", None) == getattr(expected, "freq", None)
    elif isinstance(expected, pd.api.extensions.ExtensionArray):
        assert actual.dtype == expected.dtype
        assert repr(actual.dtype) == repr(expected.dtype)
        assert_same(list(actual), list(expected))
    elif isinstance(expected, np.ma.MaskedArray) and expected is not np.ma.masked:
        assert_same(
            [actual.data, actual.mask, actual.fill_value], [expected.data, expected.mask, expected.fill_value]
        )
    elif isinstance(expected, np.ndarray | np.void):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert_same(actual.tolist(), expected.tolist())
    elif isinstance(expected, pl.DataFrame):
        assert actual.schema == expected.schema
        assert_same(actual.rows(), expected.rows())
    elif isinstance(expected, pl.Series):
        pl.testing.assert_series_equal(actual, expected)
    elif isinstance(expected, pa.Table):
        assert actual.equals(expected, check_metadata=True)
    elif sparse.issparse(expected):
        assert_same(actual.toarray(), expected.toarray())
    elif isinstance(expected, dict):
        assert getattr(actual, "default_factory", None) is getattr(expected, "default_factory", None)
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple | deque):
        assert getattr(actual, "maxlen", None) == getattr(expected, "maxlen", None)
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same(actual_item, expected_item)
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected)
    elif isinstance(expected, int | set | frozenset | pa.Array | pa.ChunkedArray | pa.RecordBatch):
        assert actual == expected
    else:
        assert repr(actual) == repr(expected)
