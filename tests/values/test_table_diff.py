"""Tests of the row-level diff: matching, conversions, samples, masking and completeness."""

import random
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jupyter_opendatasci.diffs import CellDiff, ColumnDiff, ColumnStatistics
from jupyter_opendatasci.values.diff import diff_values
from jupyter_opendatasci.values.line_diff import diff_lines
from tests.values.samples import FRAME, SAMPLES

ORDERS = pd.DataFrame({"id": [7, 3, 9, 4], "city": ["Oslo", "Lima", "Oslo", None], "qty": [1, 2, 3, 4]})
DOMAINS = {
    "small": [0, 1, 2],
    "large": [2**53, 2**53 + 1, -5, 7, 8, 9],
    "real": [0.1, 0.1 + 2**-55, 2.5, None],
    "text": ["a", "a ", "A", "", None],
    "flag": [True, False],
}


def test_samples_and_statistics_show_values_before_and_after():
    after = pd.DataFrame({"id": [9, 7, 4, 5], "city": ["Oslo", "Oslo", None, "Rome"], "qty": [30, 1, 4, 5]})
    _, diff = diff_values(ORDERS, after)
    assert (diff.matched_by, diff.key, diff.sample_columns) == ("key", "id", ["id", "qty", "city"])
    assert (diff.removed_count, diff.added_count, diff.changed_count) == (1, 1, 1)
    statistics = [ColumnStatistics("qty", "int64", 0, "1", maximum) for maximum in ("4", "30")]
    assert diff.columns == [ColumnDiff("qty", "changed", 1, *statistics)]
    assert [(row.status, row.cells[1]) for row in diff.sample_rows] == [
        ("changed", CellDiff("3", "30", is_changed=True)),
        ("removed", CellDiff("2", None)),
        ("added", CellDiff(None, "5")),
    ]


@pytest.mark.parametrize(
    ("before", "after", "status", "changed_count"),
    [
        (["1", "2.5", "$1,200"], [1, 2.5, 1200], "converted", 0),
        (["1", "n/a", "3"], [1, None, 3], "converted", 1),
        (["007", "12", "3"], [7, 12, 3], "converted", 1),
        (["9007199254740993", "1", "2"], [9007199254740992.0, 1, 2], "converted", 1),
        ([2**53 + 1, 1, 2], [float(2**53), 1, 2], "converted", 1),
        ([1.5, 2.0, 3.0], [1, 2, 3], "converted", 1),
        (["02/01/2024", "13/01/2024"], pd.to_datetime(["2024-01-02", "2024-01-13"]), "converted", 0),
        (["2024-01-02", "soon"], pd.to_datetime(["2024-01-02", None]), "converted", 1),
        (pd.date_range("2024", periods=2), pd.date_range("2024", periods=2, tz="Asia/Tokyo"), "converted", 0),
        (pd.to_datetime(["1500", "2024"]), pd.to_datetime(["2000", "2024"]).as_unit("ns"), "converted", 1),
        (["true", "False"], [True, False], "converted", 0),
        (["a", "b", "c"], [1, 2, 3], "overwritten", 3),
        ([1, 2], pd.to_datetime(["2020", "2021"]), "overwritten", 2),
    ],
)
def test_conversion_is_distinguished_from_overwrite(before, after, status, changed_count):
    (column,) = diff_values(pd.DataFrame({"x": before}), pd.DataFrame({"x": after}))[1].columns
    assert (column.status, column.changed_count) == (status, changed_count)


def test_polars_nan_differs_from_null():
    before = pl.DataFrame({"x": [1.0, float("nan"), 2.0]})
    assert diff_values(before, before.fill_nan(None))[1].sample_rows[0].cells == [
        CellDiff("NaN", "null", True)
    ]


def test_reversal_changes_no_cell_in_any_dtype():
    frames = [value for value in SAMPLES.values() for value in (value if type(value) is list else [value])]
    polars_frame = max((frame for frame in frames if isinstance(frame, pl.DataFrame)), key=lambda f: f.width)
    for before, after in (
        (FRAME, FRAME[::-1].reset_index(drop=True)),
        (polars_frame, polars_frame.reverse()),
    ):
        _, diff = diff_values(before, after)
        assert (diff.is_reordered, diff.changed_count, diff.removed_count, diff.columns) == (True, 0, 0, [])


@pytest.mark.parametrize("convert", [lambda frame: frame.reset_index(drop=True), pl.from_pandas])
def test_rows_without_a_key_are_matched_by_content(convert):
    before = pd.DataFrame(np.random.default_rng(1).integers(8, size=(3_000, 4)), columns=list("abcd"))

    def summarize(after):
        return diff_values(convert(before), convert(after))[0].replace("; index reset", "")

    assert summarize(before.sort_values("c")) == "rows sorted by c"
    assert summarize(before.tail(2_000)) == "3,000 → 2,000 rows (1,000 removed)"
    assert summarize(before.tail(2_000).assign(d=0)).startswith(
        "3,000 → 2,000 rows (1,000 removed); d overwritten with one value"
    )


def test_regenerated_row_number_is_not_used_as_the_key():
    before = pd.DataFrame({"rank": range(50), "name": [f"n{i}" for i in range(50)], "x": np.arange(50) / 2})
    after = before[::-1].reset_index(drop=True).assign(rank=range(50))
    _, diff = diff_values(before, after)
    assert (diff.key, [column.name for column in diff.columns]) == ("name", ["rank"])


def test_long_text_is_shortened_around_its_difference():
    before, after = (pd.Series(["word " * 50 + end, "x"]) for end in ("old", "new\u202e"))
    cell = diff_values(before, after)[1].sample_rows[0].cells[0]
    assert (cell.before, cell.after) == ("…d word word old'", "…d word word new\\u202e'")


@pytest.mark.parametrize(
    "build_table",
    [
        lambda secret: pd.DataFrame({"user": ["a", "b"], "password": [secret, "other"]}),
        lambda secret: pl.DataFrame({"url": [f"postgresql://me:{secret}@db", "none"]}),
        lambda secret: pd.Series({"host": "db", "api_key": secret}),
        lambda secret: pd.Series([secret, "x"], name="password"),
        lambda secret: pd.DataFrame({"setting": ["host", "password"], "value": ["db", secret]}),
    ],
)
def test_secrets_are_masked_and_their_change_is_reported(build_table):
    summary, diff = diff_values(build_table("hunter22"), build_table("hunter33"))
    assert diff.changed_count == 1
    assert "hunter" not in f"{summary} {diff}"


def mutate_rows(rng, rows, names):
    """Return a random edit of `rows`: changed cells, a wiped column, a filter, an append and a shuffle."""
    rows = [dict(row) for row in rows if rng.random() < 0.8] if rng.random() < 0.5 else list(map(dict, rows))
    for row in rng.sample(rows, min(len(rows), rng.choice([0, 1, 3]))):
        name = rng.choice(names)
        row[name] = rng.choice(DOMAINS[name])
    if rng.random() < 0.2:
        name = rng.choice(names)
        rows = [row | {name: DOMAINS[name][0]} for row in rows]
    rows += [create_row(rng, names, 1_000 + number) for number in range(rng.choice([0, 0, 2]))]
    return rng.sample(rows, len(rows)) if rng.random() < 0.5 else rows


def create_row(rng, names, number):
    return {"id": number} | {name: rng.choice(DOMAINS[name]) for name in names}


@pytest.mark.parametrize("layout", ["polars", "default index", "id index"])
def test_no_changed_value_goes_unreported(layout):
    for seed in range(120):
        rng = random.Random(seed)
        names = rng.sample(sorted(DOMAINS), rng.randint(1, 5))
        old = [create_row(rng, names, number) for number in range(rng.randint(1, 25))]
        new = mutate_rows(rng, old, names)
        labels = names + ["id"] * (layout == "id index" or rng.random() < 0.5)
        tables = [
            pl.DataFrame({label: [row[label] for row in rows] for label in labels}) for rows in (old, new)
        ]
        if layout != "polars":
            tables = [table.to_pandas() for table in tables]
        summary, diff = diff_values(*(t.set_index("id") if layout == "id index" else t for t in tables))

        def project(rows, labels):
            return [tuple(row[label] for label in labels) for row in rows]

        if project(old, labels) == project(new, labels):
            continue
        assert diff is not None, (seed, summary)
        assert len(old) - diff.removed_count == len(new) - diff.added_count, seed
        counts = Counter({column.name: column.changed_count for column in diff.columns})
        # Whatever the match is, each value that appeared or disappeared must be in one of the counts.
        for subset, count in [(names, diff.changed_count), *(([name], counts[name]) for name in names)]:
            before, after = Counter(project(old, subset)), Counter(project(new, subset))
            assert (after - before).total() <= count + diff.added_count, (seed, subset)
            assert (before - after).total() <= count + diff.removed_count, (seed, subset)
        if diff.matched_by == "index" or diff.key == "id":
            pairs = [(old[row["id"]], row) for row in new if row["id"] < len(old)]
            assert counts == Counter(name for a, b in pairs for name in names if a[name] != b[name]), seed


def test_line_diff_reconstructs_the_new_text():
    for seed in range(200):
        rng = random.Random(seed)
        old, new = ([rng.choice("abcdefghij ") for _ in range(rng.randint(0, 12))] for _ in range(2))
        diff = diff_lines(*("".join(f"{line}\n" for line in lines) for lines in (old, new)))
        removed = {line.number for line in diff.lines if line.status == "removed"}
        result = [line for number, line in enumerate(old, 1) if number not in removed]
        for line in (line for line in diff.lines if line.status == "added"):
            result.insert(line.number - 1, line.text)
        assert (result, diff.removed_count) == (new, len(removed)), seed


def test_line_diff_masks_secrets_and_shows_invisible_changes():
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n" * 5
    key += "-----END PRIVATE KEY-----\n"
    diff = diff_lines(f"password: hunter22\n{key}", f"password: hunter33\n{key.replace('C7', 'C8', 1)}")
    assert diff.added_count == 2
    assert "hunter" not in str(diff) and "MIIE" not in str(diff)
    assert [line.text for line in diff_lines("a\n", "a\r\n").lines] == ["a", "a\\r"]
