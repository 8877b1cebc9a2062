import datetime
import importlib.util
import json

import openpyxl
import pandas as pd
import pytest

from jupyter_opendatasci.errors import WorkspaceError
from tests.profiler.helpers import get_cells, has_warning, profile_and_read

RECORDS = [{"zip": "007", "x": 0.3, "modified": 1700000000}, {"zip": "120", "x": 1.5, "modified": 1700000001}]
TABLE = {key: [record[key] for record in RECORDS] for key in RECORDS[0]}


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_clean_workbook_has_minimal_read_expression(tmp_path):
    path = write_workbook(tmp_path / "a.XLSX", Data=[["a", "b"], ["x", 1.234], ["y", 2]])
    assert profile_and_read(path)[0].read == f'pd.read_excel("{path}")'


def test_main_sheet_is_selected_after_cover_sheet(tmp_path):
    day = datetime.datetime(2024, 1, 2)
    sales = [
        ["Sales report"],
        [],
        [None, "code", "day", "cost", 2023, "land"],
        [None, "01", day, "1.200,50 €", 5, "NA"],
        [],
        [None, "02", day, "3,00 €", "-", "DE"],
        [None, "03", day, "4,00 €", 7, "FR"],
        [None, "Total", None, None, 12],
        [],
        ["Source: shop"],
    ]
    path = write_workbook(
        tmp_path / "a.xlsx", About=[["Read me"]], Sales=sales, Empty=[], Rates=[["k", "v"], ["a", 1]]
    )
    profile, frame = profile_and_read(path)
    assert get_cells(frame) == {
        "code": ["01", "02", "03"],
        "day": [day] * 3,
        "cost": [1200.5, 3, 4],
        2023: [5, None, 7],
        "land": ["NA", "DE", "FR"],
    }
    assert has_warning(profile, "'About', 'Rates'")
    assert get_cells(eval(profile.other_tables[1].read, {"pd": pd})) == {"k": ["a"], "v": [1]}


def test_zero_padded_number_format_is_preserved(tmp_path):
    book = openpyxl.load_workbook(write_workbook(tmp_path / "a.xlsx", Data=[["zip"], [2134], [90210]]))
    book.active["A2"].number_format = "00000"
    book.save(tmp_path / "a.xlsx")
    assert get_cells(profile_and_read(tmp_path / "a.xlsx")[1]) == {"zip": ["02134", "90210"]}


def test_numeric_text_cells_are_converted_with_numeric_cells(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Data=[["n", "t"], [1.5, " a"], ["1,200.25", 7], [3, "b"]])
    assert get_cells(profile_and_read(path)[1]) == {"n": [1.5, 1200.25, 3], "t": ["a", "7", "b"]}


@pytest.mark.skipif(importlib.util.find_spec("xlrd") is not None, reason="xlrd is installed")
def test_missing_reader_package_is_named_in_error(tmp_path):
    with pytest.raises(WorkspaceError, match="pip install xlrd"):
        profile_and_read(tmp_path / "a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))


DOCUMENTS = {
    "records.json": json.dumps(RECORDS, indent=1),
    "marked.json": "\ufeff" + json.dumps(RECORDS),
    "wrapped.json": json.dumps({"count": 2, "result": {"items": RECORDS}}),
    "paged.json": json.dumps([{"page": 1}, RECORDS]),
    "wrapped lists.json": json.dumps({"units": {"n": "kg"}, "daily": TABLE}),
    "lists.json": json.dumps(TABLE),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "table.json": pd.DataFrame(RECORDS).to_json(orient="table", index=False),
    "rows.json": json.dumps([list(TABLE), *(list(record.values()) for record in RECORDS)]),
    "lines.JSONL": "\r\n".join(map(json.dumps, RECORDS)) + "\r\n\r\n",
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_json_layouts_produce_same_table(tmp_path, name):
    assert get_cells(profile_and_read(tmp_path / name, DOCUMENTS[name])[1]) == TABLE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": {"b": 1}}\n{"a": {"b": 2}}\n', {"a.b": [1, 2]}),
        (
            '{"data": [{"id": 9007199254740993, "by": {"id": 9007199254740995, "n": 1}}, {"by": {"n": 2}}]}',
            {"id": ["9007199254740993", None], "by.id": ["9007199254740995", None], "by.n": [1, 2]},
        ),
        ('[{"id": 9007199254740993}, {"id": null}]', {"id": ["9007199254740993", None]}),
        (
            '{"u1": {"n": "A", "v": 1}, "u2": {"n": "B", "v": 2}}',
            {"key": ["u1", "u2"], "n": ["A", "B"], "v": [1, 2]},
        ),
        ('[{"date": "01/02/2024", "p": "$1,200"}]', {"date": ["01/02/2024"], "p": [1200]}),
        ('[{"d": "2024-01-02"}, {"d": ""}]', {"d": [pd.Timestamp("2024-01-02"), None]}),
        ('[{"n": 1.5, "q": "3"}, {"n": "n/a", "q": "4"}]', {"n": [1.5, None], "q": [3, 4]}),
        ('{"n": {"0": 1, "1": 2}, "v": {"0": [1], "1": [2]}}', {"n": [1, 2], "v": [[1], [2]]}),
        ('{"a": 1, "b": {"c": "x"}}', {"a": [1], "b.c": ["x"]}),
    ],
)
def test_json_values_are_flattened_and_converted(tmp_path, text, expected):
    assert get_cells(profile_and_read(tmp_path / "a.json", text)[1]) == expected


def test_parquet_dtypes_are_preserved(tmp_path):
    path = tmp_path / "a.parquet"
    pd.DataFrame(TABLE | {"tags": [[1], [2, 3]]}).to_parquet(path)
    profile, frame = profile_and_read(path)
    assert profile.read == f'pd.read_parquet("{path}")'
    assert get_cells(frame.drop(columns="tags")) == TABLE


def test_parquet_long_ids_with_null_stay_exact(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = [1234567890123456701, 1234567890123456702, None]
    pq.write_table(pa.table({"parent": ids, "x": [0.5, 1.5, 2.5]}), tmp_path / "a.parquet")
    assert get_cells(profile_and_read(tmp_path / "a.parquet")[1]) == {"parent": ids, "x": [0.5, 1.5, 2.5]}


def test_numeric_text_column_produces_warning(tmp_path):
    table = pd.DataFrame({"python": ["3.9", "3.10"], "price": ["250.00", "4.10"]})
    table.to_parquet(tmp_path / "a.parquet")
    profile, frame = profile_and_read(tmp_path / "a.parquet")
    assert get_cells(frame) == get_cells(table) and has_warning(
        profile, "'price' is stored as text and stays so"
    )
    profile, frame = profile_and_read(tmp_path / "a.jsonl", table.to_json(orient="records", lines=True))
    assert get_cells(frame) == {"python": ["3.9", "3.10"], "price": [250, 4.1]}
    assert has_warning(profile, "'price' is stored as text and is read as numbers")


def test_warnings_cover_all_sheets(tmp_path):
    rows = [["item", "cost"], ["a", 1], ["b", 2], ["Subtotal", 3], ["c", 7], ["d", 9]]
    profile, _ = profile_and_read(write_workbook(tmp_path / "a.xlsx", Jan=rows, Feb=rows, Mar=rows))
    assert has_warning(profile, "In 'Feb', 'Mar': Some rows may be totals")
