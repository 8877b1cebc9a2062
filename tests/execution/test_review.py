"""Tests of file diffs, of changes that require each other, and of applying a selection."""

import pandas as pd
import pytest

from jupyter_opendatasci.errors import ConfigError
from jupyter_opendatasci.messages import Question
from jupyter_opendatasci.selection import build_answer, get_selected_changes
from jupyter_opendatasci.tools.context import explain_invalid_answer, parse_answer
from jupyter_opendatasci.values.csv_table import parse_csv


def build_question(proposal):
    requirements = proposal.find_requirements()
    return Question(
        "apply", "", "", ["Apply", "Keep mine"], changes=proposal.changes, requirements=requirements
    )


def get_changes(proposal):
    return {change.name: change for change in proposal.changes}


def test_text_and_csv_files_have_diffs(harness):
    (harness.root / "notes.txt").write_text("one\ntwo\nthree\n")
    (harness.root / "zip.csv").write_text("zip,n\n01234,1\n99999,2\n")
    (harness.root / "ragged.csv").write_text("a,b\n1,2\n")
    (harness.root / "blob.bin").write_bytes(b"\0")
    code = """
open('notes.txt', 'w').write('one\\n2\\nthree\\n')
pd.read_csv('zip.csv')[::-1].to_csv('zip.csv', index=False)
open('ragged.csv', 'a').write('3,4,5\\n')
open('blob.bin', 'wb').write(b'\\0\\1')
open('new.py', 'w').write('import os\\n')
"""
    changes = get_changes(harness.propose_turn(code))
    assert [(line.status, line.text) for line in changes["notes.txt"].diff.lines[1:3]] == [
        ("removed", "two"),
        ("added", "2"),
    ]
    assert changes["zip.csv"].summary.endswith("zip converted (str → Int64) and changed in 1 row")
    assert changes["ragged.csv"].summary.endswith("1 line added")
    assert (changes["blob.bin"].summary, changes["blob.bin"].diff) == ("1 byte → 2 bytes", None)
    assert [line.text for line in changes["new.py"].diff.lines] == ["import os"]


def test_parquet_file_has_a_diff_unless_it_is_invalid(harness):
    for name in ("bad", "good"):
        pd.DataFrame({"id": [1, 2], "x": [1.5, 2.5]}).to_parquet(harness.root / f"{name}.parquet")
    code = """
pd.read_parquet('good.parquet').assign(x=[1.5, 9.0]).to_parquet('good.parquet')
open('bad.parquet', 'wb').write(b'PAR1 not a table PAR1')
"""
    changes = get_changes(harness.propose_turn(code))
    assert changes["good.parquet"].summary.endswith("x changed in 1 row")
    assert changes["bad.parquet"].summary.endswith("not compared: invalid Parquet, or too large")


def test_csv_that_would_expand_is_refused():
    with pytest.raises(ValueError, match="exceed the limits"):
        parse_csv(b"a," * 1_000 + b"\n1" * 100_000)


def test_selection_applies_only_its_items_tells_the_model_and_can_be_undone(harness):
    harness.run_cell("a, b = 1, 2")
    code = """
import os
a, b = 10, 20
for _name in ('kept', 'omitted'):
    os.makedirs(f'{_name}/sub')
    open(f'{_name}/sub/it\\'s, here.txt', 'w').write('x')
"""
    proposal = harness.propose_turn(code)
    question = build_question(proposal)
    choice = parse_answer(question, 'apply a, "kept/sub/it\'s, here.txt"')
    assert parse_answer(question, choice) == choice
    proposal.keep_only(get_selected_changes(question, choice))
    harness.apply_proposal(proposal)
    turn_id = harness.turn_id
    assert (harness.variables["a"], harness.variables["b"]) == (10, 2)
    assert [path.name for path in harness.root.iterdir()] == ["kept"]
    assert "These changes were not applied: b" in harness.begin_turn()[0]
    assert harness.run_step("print(a, b)").text == "10 2"
    harness.undo_turn(turn_id)
    assert (harness.variables["a"], list(harness.root.iterdir())) == (1, [])


@pytest.mark.parametrize(
    ("code", "out", "name", "required"),
    [
        ("import os; os.rename('old.txt', 'new.txt')", (), "old.txt", "new.txt"),
        ("import shutil; shutil.rmtree('data')", (), "data", "data/a.txt"),
        ("renamed = items; del items, alias", (), "items", "renamed"),
        (
            "import os, shutil; shutil.copy('old.txt', 'new.txt'); os.remove('old.txt')",
            (),
            "old.txt",
            "new.txt",
        ),
        ("items.append(2)", (), "items", "alias"),
        ("rate = 2\ndef scale(x): return x * rate", ("scale",), "scale", "rate"),
        ("items = [5]; result = 1", ("result",), "items", "result"),
    ],
)
def test_inseparable_changes_are_refused(harness, code, out, name, required):
    harness.run_cell("items = alias = [1]")
    (harness.root / "data").mkdir()
    for path in ("old.txt", "data/a.txt"):
        (harness.root / path).write_text("x")
    question = build_question(harness.propose_turn(code, out=out))
    with pytest.raises(ConfigError, match=f"{name} cannot be applied without {required}"):
        build_answer(question, [name])
    assert get_selected_changes(question, f"Apply only {name}, file:{name}") == []


def test_typed_selections(harness):
    question = build_question(harness.propose_turn("a, b = 1, 2; open('a', 'w').write('x')"))
    expected = {
        "apply a": "Apply only a",
        "Apply only file:a b": "Apply only b, file:a",
        "apply except b": "Apply only a, file:a",
        "apply #1 #2 #3": "Apply",
        "apply except #1,#2,#3": "Keep mine",
        "apply c": None,
        "apply #9": None,
        "apply 'a": None,
    }
    assert {text: parse_answer(question, text) for text in expected} == expected
    assert explain_invalid_answer(question, "apply c").startswith("There is no change called 'c'")
    question.requirements = []
    assert parse_answer(question, "apply a") is None


def test_duckdb_spill_is_not_a_change(harness):
    code = """
import duckdb, os
_db = duckdb.connect(config={'memory_limit': '20MB', 'threads': 1})
_db.execute('create table t as select hash(range) as h from range(4000000)')
count = _db.execute('select count(*) from t').fetchone()[0]
assert os.listdir('.tmp')
"""
    assert list(get_changes(harness.propose_turn(code))) == ["count"]
