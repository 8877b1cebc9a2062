"""Tests sampling, with limits lowered so that small files take the code path for large files."""

import gzip

import pandas as pd
import pytest

from jupyter_opendatasci.profiler import parquet, text_sample
from jupyter_opendatasci.profiler.dispatch import profile_path
from tests.profiler.helpers import profile_and_read

ROW_COUNT = 6000


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    for name, value in {"MAX_FULL_READ_BYTES": 10_000, "_BLOCK_BYTES": 4096, "_SAMPLE_BYTES": 2000}.items():
        monkeypatch.setattr(text_sample, name, value)
    monkeypatch.setattr(parquet, "MAX_FULL_READ_CELLS", 1000)


def build_csv(common, outlier=None):
    rows = [f"row {n};{common}\n" for n in range(ROW_COUNT)]
    rows[3333] = f"row;{outlier or common}\n"
    return "name;value\n" + "".join(rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_row_count_is_exact_and_footer_is_skipped(tmp_path, encoding, compress):
    text = "Title\n" + build_csv("1,5") + "Total;9000"
    profile, frame = profile_and_read(tmp_path / "a.csv", compress(text.encode(encoding)))
    assert (profile.rows, profile.rows_estimated, frame["value"].sum()) == (ROW_COUNT, False, 9000)
    assert "all through the file" in profile.describe()


@pytest.mark.parametrize(("common", "outlier"), [("12345", "01234"), ("Oslo", "Besançon"), ("DE", "NA")])
def test_single_outlier_in_middle_of_file_is_preserved(tmp_path, common, outlier):
    assert (
        profile_and_read(tmp_path / "a.csv", build_csv(common, outlier), "cp1252")[1]["value"][3333]
        == outlier
    )


@pytest.mark.parametrize(
    ("common", "outlier"), [("1.234,5", "1.5"), ("$5", "€5"), ("31/01/2024", "01/31/2024")]
)
def test_unsampled_format_is_never_misparsed(tmp_path, common, outlier):
    (tmp_path / "a.csv").write_text(build_csv(common, outlier), encoding="utf-8")
    try:
        value = eval(profile_path(str(tmp_path / "a.csv")).read, {"pd": pd})["value"][3333]
    except ValueError:
        value = outlier
    assert value in (outlier, 1.5)


@pytest.mark.parametrize(("common", "outlier"), [('"one\ntwo"', "x"), ("x", '"one\ntwo"'), ('5" pipe', "x")])
def test_row_count_is_exact_with_quotes_and_multiline_cells(tmp_path, common, outlier):
    profile, _ = profile_and_read(tmp_path / "a.csv", build_csv(common, outlier))
    assert (profile.rows, profile.rows_estimated) == (ROW_COUNT, False)


@pytest.mark.parametrize("quoted_rows", [[3], [3333], [3, 9], [3333, 3400], [2000, 5000]])
def test_stray_quotes_in_tsv_do_not_merge_rows(tmp_path, quoted_rows):
    rows = (f"""{n}\t{'"' * (n in quoted_rows)}text\t1\n""" for n in range(ROW_COUNT))
    profile, frame = profile_and_read(tmp_path / "a.tsv", "id\tnote\tn\n" + "".join(rows))
    assert (profile.rows, profile.rows_estimated, frame["n"].sum()) == (ROW_COUNT, False, ROW_COUNT)


def test_row_count_is_estimated_above_scan_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text_sample, "MAX_SCAN_BYTES", 30_000)
    profile, frame = profile_and_read(tmp_path / "a.csv", build_csv("7") + "\nSource: us\n")
    assert len(frame) == ROW_COUNT
    assert profile.rows_estimated
    assert profile.rows == pytest.approx(ROW_COUNT, rel=0.1)


def test_json_lines_file_is_sampled(tmp_path):
    profile, frame = profile_and_read(tmp_path / "a.jsonl", '{"zip": "12345", "n": 1}\n' * ROW_COUNT)
    assert (profile.rows, frame["zip"][0], bool(profile.sampled)) == (ROW_COUNT, "12345", True)


def test_parquet_dtype_accounts_for_unsampled_null(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"n": [*range(ROW_COUNT), None]}), tmp_path / "a.parquet")
    profile, _ = profile_and_read(tmp_path / "a.parquet")
    assert (profile.rows, profile.columns[0].dtype, bool(profile.sampled)) == (ROW_COUNT + 1, "float64", True)
