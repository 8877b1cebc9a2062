import csv
import gzip
import io
import random

import pandas as pd
import pytest

from jupyter_opendatasci.errors import WorkspaceError
from tests.profiler.helpers import get_cells, has_warning, profile_and_read

BODY = "Ann,1.5,3\nBo,2.25,4\nCy,4.0,5\n"
CLEAN = "name,price,qty\n" + BODY
TABLE = {"name": ["Ann", "Bo", "Cy"], "price": [1.5, 2.25, 4.0], "qty": [3, 4, 5]}
TIMESTAMP = pd.Timestamp


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data.csv"


def read_column(file, values, separator=";"):
    rows = "".join(f"{name}{separator}{value}\n" for name, value in zip("abcdefgh", values, strict=False))
    profile, frame = profile_and_read(file, f"key{separator}value\n{rows}")
    return profile, get_cells(frame)["value"]


def test_clean_file_has_minimal_read_expression(file):
    profile, _ = profile_and_read(file, CLEAN)
    assert (profile.read, profile.warnings) == (f'pd.read_csv("{file}")', [])


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " , "),
    "old Mac": "Title\r\r" + CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeffTitle\n" + CLEAN,
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Sales, by person\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "details": "Exported by,Ann\nRows,3\n\n" + CLEAN,
    "comments": "# made by a, b, c\n# v2\n" + CLEAN,
    "groups": "Who,What,\n" + CLEAN,
    "units": "name,price,qty\n,EUR,pcs\n" + BODY,
    "notes": CLEAN + "\nSource: shop\n* estimate\n",
    "padded notes": CLEAN + ",,\nPrices include tax,,\n\n",
    "total": CLEAN + "Total,7.75,12\n",
    "unlabelled total": CLEAN + ",7.75,12\n",
    "all": CLEAN + "All staff,7.75,12\n",
    "average": CLEAN + "Average,2.58,4\n",
    "total and average": CLEAN + "Total,7.75,12\nMean,2.583,4\n",
    "total and note": CLEAN + "\nTotal,7.75,12\nNote: draft\n",
    "empty rows": CLEAN.replace("Bo", ",,\nBo") + ",,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "separator after data": "name,price,qty\n" + BODY.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("Bo", "name,price,qty\nBo"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "UTF-16": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_produce_same_table(file, variant):
    _, frame = profile_and_read(file, VARIANTS[variant])
    assert get_cells(frame) == TABLE
    assert frame["qty"].dtype == "int64"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Besançon", "cp1252"),
        ("from £5", "cp1252"),
        ("Москва Казань", "cp1251"),
        ("Łukasz Łódź Gdańsk imię", "cp1250"),
        ("名前 都市 田中 東京", "cp932"),
        ("Köln", "utf-16-le"),
        ("€", "utf-8"),
    ],
)
def test_encoding_is_detected(file, text, encoding):
    profile, frame = profile_and_read(file, f"place,n\n{text},1\nOslo,2\n", encoding)
    assert frame["place"][0] == text
    assert has_warning(profile, "not UTF-8") == encoding.startswith("cp")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.234,5", "7"], [1234.5, 7]),
        (["1,234.5", "7"], [1234.5, 7]),
        (["1\u00a0234,5", "7,25"], [1234.5, 7.25]),
        (["1'234.50", "7"], [1234.5, 7]),
        (["12,34,567", "7"], [1234567, 7]),
        (["$1,200", "($35.50)", "-$2", " $-   "], [1200, -35.5, -2, 0]),
        (["1,200円", "1,500,000円"], [1200, 1500000]),
        (["12E3", "45E1", "1234"], ["12E3", "45E1", "1234"]),
        (["1e5", "2.5E3", "1e-05"], [1e5, 2500, 1e-5]),
        (["1.200,00 €", "3,50 €"], [1200, 3.5]),
        (["12.5%", "7%"], [12.5, 7]),
        (["−3", "4-", "5"], [-3, -4, 5]),
        (["5 kg", "6.5 kg"], [5, 6.5]),
        (["1", "n.a.", "-", "#DIV/0!", "NA"], [1, None, None, None, None]),
        (["01", "10", ""], ["01", "10", None]),
        (["12345678901234567891", ""], ["12345678901234567891", None]),
        (["+4915112345678", "+4915112345679"], ["+4915112345678", "+4915112345679"]),
        (["NA", "DE", ""], ["NA", "DE", None]),
        (["None", "Mild", "-"], ["None", "Mild", "-"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["31.01.2024", "01.02.2024"], [TIMESTAMP("2024-01-31"), TIMESTAMP("2024-02-01")]),
        (
            ["1/31/2024 1:05 PM", "2/1/2024 9:00 AM"],
            [TIMESTAMP("2024-01-31 13:05"), TIMESTAMP("2024-02-01 09:00")],
        ),
        (["31/1/2024 13:05", "1/2/2024"], [TIMESTAMP("2024-01-31 13:05"), TIMESTAMP("2024-02-01")]),
        (["5 Jan 2024", "March 3rd, 2024", "-"], [TIMESTAMP("2024-01-05"), TIMESTAMP("2024-03-03"), None]),
        (["2024/01/02", "2024/03/04"], [TIMESTAMP("2024-01-02"), TIMESTAMP("2024-03-04")]),
        (
            ["2024-01-02T01:00+01:00", "2024-07-02T02:00+02:00"],
            [TIMESTAMP("2024-01-02T00Z"), TIMESTAMP("2024-07-02T00Z")],
        ),
    ],
)
def test_formatted_values_are_parsed(file, texts, expected):
    assert read_column(file, texts)[1] == expected


@pytest.mark.parametrize(
    ("texts", "alternatives"),
    [
        (["01/02/2024", "03/04/2024"], [TIMESTAMP("2024-02-01"), TIMESTAMP("2024-01-02")]),
        (["1.234", "12"], [1.234, 1234]),
        (["1,234", "12"], [1.234, 1234]),
    ],
)
@pytest.mark.parametrize("separator", ";\t|")
def test_ambiguous_column_stays_text_and_each_alternative_converts_it(file, texts, alternatives, separator):
    profile, values = read_column(file, texts, separator)
    assert values == texts
    assert has_warning(profile, "ambiguous")
    for statement, expected in zip(profile.columns[1].readings.values(), alternatives, strict=True):
        names = {"pd": pd, "df": eval(profile.read, {"pd": pd})}
        exec(statement, names)
        assert names["df"]["value"][0] == expected
        assert statement in profile.describe(include_values=False)
    assert "ask the user" in profile.describe()


@pytest.mark.parametrize(
    "texts",
    [["$5", "€6"], ["5%", "0.06"], ["1.5", "2,5"], ["1", "2", "about 3"], ["13/01/2024", "01/13/2024"]],
)
def test_mixed_column_stays_text_with_warning(file, texts):
    profile, values = read_column(file, texts)
    assert values == texts
    assert has_warning(profile, "left as text")


def test_ambiguous_formats_are_resolved_from_other_columns(file):
    _, frame = profile_and_read(file, "a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert (frame["a"][0], frame["c"][0]) == (1234, TIMESTAMP("2024-02-01"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ann,1.5\nBo,2\n", {0: ["Ann", "Bo"], 1: [1.5, 2]}),
        ("land,2022,2023\nA,5,6\nB,7,9\n", {"land": ["A", "B"], "2022": [5, 7], "2023": [6, 9]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("firm,n\nBP,5\nShell,6\nTotal,4\n", {"firm": ["BP", "Shell", "Total"], "n": [5, 6, 4]}),
        (
            "id,firm,n\n1,BP,5\n2,Eni,6\n3,Total,4\n",
            {"id": [1, 2, 3], "firm": ["BP", "Eni", "Total"], "n": [5, 6, 4]},
        ),
        (
            "name,a,b\nAnn,1,2\nBo,3,4\nCy,,\n",
            {"name": ["Ann", "Bo", "Cy"], "a": [1, 3, None], "b": [2, 4, None]},
        ),
        ("a,b\nx,1\nx,2,3\n", {"a": ["x", "x"], "b": [1, 2], "Unnamed: 2": [None, 3]}),
        ("land,n\nNA,NA\nDE,1\n", {"land": ["NA", "DE"], "n": [None, 1]}),
        (",A,,B,\nk,x,y,x,y\nr,1,2,3,4\n", {"k": ["r"], "A x": [1], "A y": [2], "B x": [3], "B y": [4]}),
        ("a,b\n", {"a": [], "b": []}),
        ('a\tb\tc\n1\t"\t5\n2\tx\t6\n3\t"\t7\n', {"a": [1, 2, 3], "b": ['"', "x", '"'], "c": [5, 6, 7]}),
        ('a\tb\n1\t"Big" bun\n2\t"open\n', {"a": [1, 2], "b": ['"Big" bun', '"open']}),
        ('a\tb\n1\t"two\nlines"\n2\t"a ""b"""\n', {"a": [1, 2], "b": ["two\nlines", 'a "b"']}),
        ('"kind" "n"\n"A 1" "x" 5\n"B" "y" 6\n', {"row name": ["A 1", "B"], "kind": ["x", "y"], "n": [5, 6]}),
        ("a,b\n--,---\n1,x\n2,y\n", {"a": [1, 2], "b": ["x", "y"]}),
        (" a | b\n---+---\n 1 | x\n 2 | y\n(2 rows)\n", {"a": [1, 2], "b": ["x", "y"]}),
        ('a,b\nDone,Age?\n"{""ImportId"":1}","{""ImportId"":2}"\n1,5\n2,9\n', {"a": [1, 2], "b": [5, 9]}),
        (",v,v\n,min,max\nk,,\na,1,5\nb,2,9\n", {"k": ["a", "b"], "min": [1, 2], "max": [5, 9]}),
        ("at,n\n2024-01-02,1\n0000-00-00,2\n", {"at": [TIMESTAMP("2024-01-02"), None], "n": [1, 2]}),
        ("grade,n\nGood,5\nPoor,9\nAverage,4\n", {"grade": ["Good", "Poor", "Average"], "n": [5, 9, 4]}),
        ("version,phone bill\n1.9,1.9\n1.10,1.10\n", {"version": ["1.9", "1.10"], "phone bill": [1.9, 1.1]}),
        ("user_id,n\n7.0,1\n,2\n", {"user_id": [7, None], "n": [1, 2]}),
        (
            "dob,n\n15/06/55,1\n01/02/03,2\n",
            {"dob": [TIMESTAMP("1955-06-15"), TIMESTAMP("2003-02-01")], "n": [1, 2]},
        ),
    ],
)
def test_table_layout_is_detected(file, text, expected):
    assert get_cells(profile_and_read(file, text)[1]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("land,n\nEU,60\nDE,10\nFR,20\nIT,30\n", "may be totals"),
        ("land,year,n\nDE,2020,10\nFR,2020,20\nIT,2020,30\nWorld,2020,60\n", "may be totals"),
        ("item,n\n4000.1,1\n4000.10,2\n", "last zero"),
        ("name,n\nAnn,-\nBo,2\n", "may mean zero"),
        ("page,n,rate,time\na,12,4.5,7\nb,5,5.0,9\nc,8,1.2,3\n,25,4.1,6\n", "may be totals"),
        ('id,ticked\n1,"1,2"\n2,3\n3,"2,4"\n', "lists choices"),
        ("item,price\npan,$1.200\nsal,$990\n", "ambiguous"),
        ("region,n\nEurope,1\nNA,2\nAsia,4\n", "If it is a label"),
    ],
)
def test_suspicious_rows_are_read_with_warning(file, text, message):
    profile, _ = profile_and_read(file, text)
    assert profile.rows == text.count("\n") - 1 and has_warning(profile, message)


def test_rows_merged_by_stray_quotes_produce_warning(file):
    assert has_warning(profile_and_read(file, 'a,b,c\n1,",5\n2,x,6\n3,",7\n4,y,8\n')[0], "stray quotes")
    assert not profile_and_read(file, 'a,b,c\n1,"Elm St, 4\nOslo",5\n2,x,6\n')[0].warnings


def test_na_in_numeric_column_makes_na_missing_in_text_column(file):
    profile, frame = profile_and_read(file, "sex,n\nmale,NA\nNA,2\nfemale,4\n")
    assert get_cells(frame)["sex"] == ["male", None, "female"] and not profile.warnings


def test_timestamps_with_single_offset_are_not_converted_to_utc(file):
    _, frame = profile_and_read(file, "at,n\n2024-01-01T00:30+09:00,1\n2024-01-02T08:00+09:00,2\n")
    assert frame["at"].dt.day.tolist() == [1, 2]


def test_column_names_and_path_are_escaped_in_expression(tmp_path):
    names = ['a"); 1/0 #', "it's \\", "self", "class", "two\nlines"]
    text = io.StringIO()
    csv.writer(text).writerows([names, ["$1"] * 5, ["$2"] * 5])
    _, frame = profile_and_read(tmp_path / 'it\'s "odd".CSV', text.getvalue())
    assert get_cells(frame) == {name: [1, 2] for name in names}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.json", b'[{"id": 123456789012345678901234567890}]', "over 64 bits"),
        ("a.csv", b" \n\n", "is empty"),
        ("a.csv", random.Random(0).randbytes(5000), "not text"),
        ("a.csv", b'a,b\n1,"cut', "cut short"),
        ("a.csv", b"<!DOCTYPE html><p>404", "HTML"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cut short"),
        ("a.xlsx", b"PK\x03\x04 cut", "cut short"),
        ("a.parquet", b"PAR1 cut", "cut short"),
        ("a.csv.zip", b"PK\x03\x04", "Unpack it"),
        ("a.json", b'[{"a": 1},\n{"a"', "line 2"),
        ("a.jsonl", b'{"a": 1}\n{"a": 2}\n{"a"', "line 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_descriptive_error(tmp_path, name, content, message):
    with pytest.raises(WorkspaceError, match=message):
        profile_and_read(tmp_path / name, content)


@pytest.mark.parametrize("note", ["", "# End of the export\n", "Source: the shop,,,\n"])
@pytest.mark.parametrize(
    "first_cells",
    [
        ["#1001", "#1002", "#1003"],
        ["#ff0000", "#00ff00", "#0000ff"],
        ["Printed mug", "Tea towel", "Printed shirt"],
        ["It came late and the box was wet", "Fine", "I would buy it again any day"],
    ],
    ids=lambda first_cells: first_cells[0],
)
def test_sparse_last_row_with_common_prefix_is_not_a_footer(file, first_cells, note):
    profile, frame = profile_and_read(
        file, "key,who,total,qty\n{},Ann,5,1\n{},Bo,7,2\n{},,,\n".format(*first_cells) + note
    )
    assert get_cells(frame)["key"] == first_cells
    assert any("may be a note" in warning for warning in profile.warnings) == first_cells[-1].startswith(
        "I would"
    )


def test_year_month_values_keep_trailing_zero(file):
    assert read_column(file, ["2024.01", "2024.10", "2024.11"])[1] == ["2024.01", "2024.10", "2024.11"]
    assert read_column(file, ["2024.01", "2024.10", "2024.50"])[1] == [2024.01, 2024.1, 2024.5]


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_round_trip(file, seed):
    rng = random.Random(seed)
    separator, marks = rng.choice([(",", ",."), (";", ".,"), ("\t", ",."), (";", " ,")])
    count = rng.randint(3, 30)
    table = {
        "name": [
            rng.choice(["Ann Lee", "O'Neil", 'a "b"', "x, y; z", "two\nlines", "Zoë"]) for _ in range(count)
        ],
        "code": [f"{rng.randrange(999):04}" for _ in range(count)],
        "amount": [rng.randrange(-(10**8), 10**8) / 100 for _ in range(count)],
        "day": [TIMESTAMP(2024, rng.randint(1, 12), rng.randint(13, 28)) for _ in range(count)],
    }
    date = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
    texts = table | {
        "amount": [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in table["amount"]],
        "day": [day.strftime(date) for day in table["day"]],
    }
    names = rng.sample(list(table), 4)
    rows = [names, *zip(*(texts[name] for name in names), strict=True)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerows([["Report"], []] * rng.randint(0, 1) + rows + [[], ["Source: us"]] * rng.randint(0, 1))
    _, frame = profile_and_read(file, text.getvalue(), rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    assert get_cells(frame) == table
