import datetime as dt
import enum
import subprocess
import sys
import textwrap
import warnings
from collections import Counter, defaultdict, namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pytz
from dateutil import relativedelta, tz
from hypothesis import given

from jupyter_opendatasci.serialization.codec import NotEncodableError, encode
from jupyter_opendatasci.serialization.codec.payload import MAX_DEPTH
from jupyter_opendatasci.values.fingerprint import try_fingerprint
from tests.values import strategies
from tests.values.samples import FRAME, SAMPLES, assert_same, build_object_array, round_trip

# `encode` does not verify a payload of this size by a round trip, so only the writers are tested.
PADDING = bytes(200_000)


def assert_round_trips(value):
    copy, _ = round_trip([value, PADDING])
    assert_same(copy, value)
    assert try_fingerprint(copy) == try_fingerprint(value) != ""


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_round_trip(name):
    assert_round_trips(SAMPLES[name])
    assert_same(round_trip(SAMPLES[name]), SAMPLES[name])


@strategies.seed_examples(100)
@given(strategies.builtin_values | strategies.ndarrays)
def test_builtin_values_and_arrays_round_trip(value):
    assert_round_trips(value)


@strategies.seed_examples(80)
@given(strategies.frames() | strategies.polars_frames())
def test_frames_round_trip(frame):
    assert_round_trips(frame)


def test_round_trip_preserves_pytz_offsets():
    paris = pytz.timezone("Europe/Paris")
    datetimes = [zone.localize(dt.datetime(2020, 7, 1)) for zone in (paris, pytz.utc, pytz.FixedOffset(90))]
    assert_round_trips([*datetimes, pytz.timezone("Etc/GMT+3"), pd.date_range("2020", periods=2, tz=paris)])


def test_round_trip_preserves_aliasing():
    frame, items, pair = FRAME.copy(), [1], (1, [2])
    decoded = round_trip({"a": frame, "b": frame, "c": [items, (items,)], "d": pair, "e": pair, "f": [1]})
    assert decoded["a"] is decoded["b"]
    assert decoded["c"][0] is decoded["c"][1][0] is not decoded["f"]
    assert decoded["d"] is decoded["e"]


@pytest.mark.parametrize("length", [2, 16_400])
def test_round_trip_preserves_identity_of_numpy_nan(length):
    decoded = round_trip([np.nan, float("nan")] * length)
    assert [item is np.nan for item in decoded] == [True, False] * length


def test_decoded_array_shares_repeated_objects():
    labels = build_object_array("north", "south", None)[np.arange(30_000) % 3]
    decoded = round_trip(labels)
    assert decoded.tolist() == labels.tolist()
    assert len(set(map(id, decoded))) == 3


def test_decoded_array_is_writable_and_keeps_memory_order():
    array = round_trip(np.asfortranarray(np.ones((300, 200))))
    assert array.flags.f_contiguous and array.flags.writeable and array.flags.owndata


def test_decoded_frame_is_writable_and_consolidated():
    frame = round_trip(FRAME.drop(columns=["sparse", "sparse blocks", "nested"]).iloc[:, :25])
    for index in range(frame.shape[1]):
        frame.iloc[0, index] = frame.iloc[3, index]
    assert frame.iloc[0, 0] == 4
    fragmented = round_trip(pd.concat([pd.Series([n], name=n) for n in range(200)], axis=1))
    with warnings.catch_warnings(action="error"):
        fragmented["new"] = 1


def test_large_buffers_are_not_copied():
    frame = pd.DataFrame({"a": np.arange(100_000.0)})
    assert any(
        np.shares_memory(np.frombuffer(buffer, "u1"), frame["a"].to_numpy()) for buffer in encode(frame)
    )


def test_encoded_slice_excludes_parent_buffer():
    strings = [f"a text of some length, {n}" for n in range(20_000)]
    for parent in (pd.Series(strings, dtype="string[pyarrow]"), pl.Series(strings)):
        assert sum(map(len, encode(parent[5:10]))) < 2000


class FrameSubclass(pd.DataFrame):
    pass


def build_nested_list(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_value_at_max_depth_round_trips():
    assert round_trip([build_nested_list(MAX_DEPTH - 1), PADDING])[0] == build_nested_list(MAX_DEPTH - 1)


def build_unencodable_values():
    cycle, counter = [], Counter()
    cycle.append(cycle)
    counter.source = "survey"
    calendar = np.busdaycalendar("Mon Tue")
    return {
        "object": object(),
        "function": len,
        "frame subclass": FrameSubclass({"a": [1]}),
        "str subclass": ["a"] * 40 + [type("Name", (str,), {})("a")],
        "enum": enum.IntEnum("Level", "low")(1),
        "named tuple": namedtuple("Point", "x")(1),
        "object in a cell": pd.Series([1, object()]),
        "object in attrs": FRAME.pipe(lambda frame: (copy := frame.copy()).attrs.update(f=len) or copy),
        "cycle": cycle,
        "too deep": build_nested_list(MAX_DEPTH + 1),
        "instance attributes": counter,
        "custom default factory": defaultdict(lambda: 1),
        "dtype metadata": np.zeros(1, np.dtype(int, metadata={"a": 1})),
        "local zone": dt.datetime(2020, 1, 1, tzinfo=tz.tzlocal()),
        "custom calendar": pd.offsets.CustomBusinessDay(calendar=calendar),
        "relative weekday": pd.DateOffset(weekday=relativedelta.MO(2)),
        "Arrow extension": pa.table(FRAME[["periods"]]),
        "polars objects": pl.Series([object()], dtype=pl.Object),
        "lazy frame": pl.LazyFrame({"a": [1]}),
    }


@pytest.mark.parametrize("name", build_unencodable_values())
def test_encode_rejects_lossy_values(name):
    with pytest.raises(NotEncodableError) as raised:
        encode([build_unencodable_values()[name], PADDING])
    assert str(raised.value)


def test_packages_work_without_pyarrow_and_import_libraries_lazily():
    program = """
        import sys, tempfile
        sys.modules["pyarrow"] = None
        from jupyter_opendatasci import data_checks
        from jupyter_opendatasci.serialization import codec
        from jupyter_opendatasci.values import diff, size, summary
        from jupyter_opendatasci.values.fingerprint import try_fingerprint

        def check_value(value):
            assert summary.summarize_variables({"x": value}, 500)
            assert size.estimate_size(value) and try_fingerprint(value)
            assert diff.diff_values(value, value)[0] == "unchanged"
            with tempfile.TemporaryFile(buffering=0) as file:
                file.writelines(codec.encode(value))
                assert try_fingerprint(codec.decode(file.fileno())) == try_fingerprint(value)

        check_value({"a": [1, "b", 2.5]})
        assert not {"numpy", "pandas", "polars", "scipy", "sqlalchemy"} & set(sys.modules)
        import pandas as pd
        check_value(pd.DataFrame({"a": ["x", None], "b": pd.Categorical(["x", "y"])}))
        import polars as pl
        try:
            check_value(pl.DataFrame({"a": ["x", None]}))
        except codec.NotEncodableError as error:
            print(error)
    """
    process = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert "encoding polars data requires pyarrow" in process.stdout, process.stderr
