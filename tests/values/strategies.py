"""Seeded hypothesis strategies for built-in values, arrays and frames."""

import datetime as dt
import itertools
from collections import Counter, OrderedDict
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.values.samples import COLUMNS, SAMPLES, build_object_array, build_series


def seed_examples(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


text = st.text(st.sampled_from("a é\0\ud800\udc00\U0001f600"), max_size=4)
zones = st.sampled_from([None, dt.UTC, ZoneInfo("America/New_York"), dt.timezone(dt.timedelta(minutes=-90))])
keys = st.one_of(st.none(), st.booleans(), st.integers(), text, st.binary(max_size=3), st.dates())
scalars = st.one_of(
    keys,
    st.floats(),
    st.complex_numbers(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    st.sampled_from([pd.NA, pd.NaT, np.nan, np.float32(1.5), np.int8(-3)]),
)
_nested_values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=3).map(lambda items: items + [None] * 40),
        st.lists(inner, max_size=4).map(tuple),
        st.frozensets(keys, max_size=4),
        st.dictionaries(keys | st.tuples(keys, keys), inner, max_size=4),
        st.dictionaries(keys, inner, max_size=3).map(OrderedDict),
        st.lists(keys, max_size=4).map(Counter),
    ),
    max_leaves=6,
)


@st.composite
def _draw_builtin_value(draw):
    """Wrap the recursive strategy, so that hypothesis does not print its full repr."""
    return draw(_nested_values)


builtin_values = _draw_builtin_value()
ndarrays = st.builds(
    lambda array, transform: transform(array),
    arrays.arrays(
        arrays.scalar_dtypes() | arrays.unicode_string_dtypes(max_len=3) | arrays.array_dtypes(max_size=2),
        arrays.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=3),
    ),
    st.sampled_from([np.asarray, np.transpose, lambda array: array[::-2]]),
)


@st.composite
def frames(draw):
    rows = np.array(draw(st.lists(st.integers(0, 3), max_size=6)), int)
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), max_size=6))
    columns = [build_series(COLUMNS[name][rows]) for name in names]
    columns.append(
        build_series(
            build_object_array(*draw(st.lists(builtin_values, min_size=len(rows), max_size=len(rows))))
        )
    )
    frame = pd.DataFrame(dict(enumerate(columns)))
    labels = draw(st.lists(keys, min_size=len(columns), max_size=len(columns)))
    frame.columns = pd.Index(build_object_array(*labels), dtype=object)
    index_names = ["int8", "zoned", "periods", "cut", "Int32", "inferred text", "intervals"]
    levels = [
        build_series(COLUMNS[name][rows], name=name)
        for name in draw(st.lists(st.sampled_from(index_names), max_size=2))
    ]
    if levels:
        frame.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    return frame.iloc[draw(st.slices(len(rows)))]


@st.composite
def polars_frames(draw):
    frame = SAMPLES["polars frame"]
    names = draw(st.lists(st.sampled_from(frame.columns), min_size=1, max_size=5, unique=True))
    slices = draw(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=3))
    return pl.concat([frame.select(names).slice(*bounds) for bounds in slices], rechunk=False)


def rechunk_array(array, *cuts):
    bounds = [0, *cuts, len(array)]
    return pa.chunked_array([array[a:b] for a, b in itertools.pairwise(bounds)], array.type)
