"""Tests that pickling to the sandbox preserves values."""

import datetime
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jupyter_opendatasci.errors import SandboxError
from jupyter_opendatasci.serialization.blobs import Blob, create_readonly_file, export_blobs, import_blobs
from jupyter_opendatasci.serialization.pickler import NamespacePickler, deserialize
from jupyter_opendatasci.values.fingerprint import try_fingerprint

seeded_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)
ROW_COUNT = 150_000


def transfer_value(value, base=None):
    pickler = NamespacePickler({})
    pickler.base_arrays = {id(base): base}
    (blob,) = import_blobs(*export_blobs([Blob.from_chunks(pickler.serialize(value))]))
    return deserialize(blob, {})


@seeded_settings
@given(st.data())
def test_arrays_round_trip_and_views_share_memory(data):
    base = data.draw(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(max_dims=3))).copy(
        data.draw(st.sampled_from("CF"))
    )
    view = base[data.draw(arrays.basic_indices(base.shape))]
    view = np.asarray(view).T
    base_copy, view_copy = transfer_value([base, view], base)
    assert (try_fingerprint(base_copy), try_fingerprint(view_copy)) == (
        try_fingerprint(base),
        try_fingerprint(view),
    )
    assert np.shares_memory(base_copy, view_copy) == np.shares_memory(base, view)
    assert base_copy.flags.writeable


@seeded_settings
@given(
    st.lists(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats()
        | st.text(st.characters())
        | st.binary()
        | st.dates()
    )
)
def test_object_array_preserves_cell_types(mixed_cells):
    cells = np.array([*mixed_cells, *map(str, range(5000))], dtype=object)
    assert list(map(repr, transfer_value(cells))) == list(map(repr, cells))


def build_strings():
    return np.arange(ROW_COUNT).astype(str)


@pytest.mark.parametrize(
    "build_table",
    [
        lambda: pd.Series(build_strings(), dtype="string[pyarrow]").where(np.arange(ROW_COUNT) % 7 > 0),
        lambda: pd.concat([pd.Series(build_strings())] * 2).iloc[3:],
        lambda: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(build_strings()).dictionary_encode())),
        lambda: pd.DataFrame({"a": build_strings(), "b": datetime.date(2024, 1, 1)}, dtype=object),
        lambda: pd.DataFrame(np.arange(ROW_COUNT * 4).reshape(-1, 4))[::2],
        lambda: pl.Series("big", np.arange(ROW_COUNT), dtype=pl.Int128),
        lambda: pl.DataFrame({"a": build_strings(), "b": np.arange(ROW_COUNT)}).with_columns(
            c=pl.col("b").cast(pl.Decimal(20, 2)),
            d=pl.concat_list("a", "a"),
            e=None,
            f=pl.col("b").cast(pl.Time),
        ),
    ],
)
def test_large_tables_round_trip(build_table):
    table = build_table()
    copy = transfer_value(table)
    assert type(copy) is type(table) and try_fingerprint(copy) == try_fingerprint(table) != ""


@pytest.mark.parametrize(
    "locations", [[(0, 0, 99)], [(3, 0, 1)], [(0, -1, 1)], [(0, 0, -1)], [(1, 0, 1)] * 2]
)
def test_import_blobs_rejects_invalid_locations(locations):
    with pytest.raises(SandboxError):
        import_blobs(locations, [create_readonly_file([b"abc"]), create_readonly_file([b"d"])])


def test_array_subclass_keeps_its_attributes():
    class Measurement(np.ndarray):
        def __array_finalize__(self, source):
            self.unit = getattr(source, "unit", "unknown")

    lengths = np.arange(3).view(Measurement)
    lengths.unit = "m"
    copy = transfer_value(lengths)
    assert (copy.tolist(), copy.unit, copy[1:].unit) == ([0, 1, 2], "m", "m")


def test_regular_expression_matches_round_trip():
    matches = [*re.finditer(r"(?P<digit>\d)\w", "1a 2b"), re.fullmatch("a|ab", "ab")]
    copies = transfer_value(matches)
    assert [(m.regs, m.groupdict()) for m in copies] == [(m.regs, m.groupdict()) for m in matches]


def test_bunch_keeps_its_items_and_attributes():
    from sklearn.utils import Bunch

    bunch = Bunch(data=[1])
    copy = transfer_value(bunch)
    assert (copy, vars(copy)) == (bunch, vars(bunch))
