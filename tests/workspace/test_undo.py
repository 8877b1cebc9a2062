import weakref

import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.workspace.undo import MAX_UNDO_DEPTH


def test_undo_of_several_turns_is_synchronized_to_sandbox(harness):
    harness.run_cell("rows = [1]; same = rows; spare = 0")
    original = harness.variables["rows"]
    harness.run_turn("rows.append(2); del spare\ndef f(): return 1")
    first = harness.turn_id
    harness.run_turn("rows = rows + [3]; total = sum(rows)\ndef f(): return 2")
    second = harness.turn_id
    assert harness.run_sync(harness.workspace.plan_undo(first)).conflicts == ["rows"]
    assert {(c.name, c.action) for c in harness.undo_turn(second)} == {
        ("rows", "replaced"),
        ("total", "deleted"),
    }
    assert harness.get_output("print(rows, f(), 'total' in dir())") == "[1, 2] 1 False"
    assert harness.run_sync(harness.workspace.plan_undo(first)).conflicts == []
    harness.undo_turn(first)
    assert harness.variables["rows"] is harness.variables["same"] is original and original == [1]
    assert harness.get_output("print(spare, 'f' in dir())") == "0 False"
    with pytest.raises(WorkspaceError, match="no longer"):
        harness.undo_turn(first)


def test_later_mutation_is_a_conflict(harness):
    harness.run_turn("a = [1]; b = [2]")
    harness.run_cell("a.append(0)")
    assert harness.run_sync(harness.workspace.plan_undo(harness.turn_id)).conflicts == ["a"]


def test_replay_without_changes_preserves_backup(harness):
    harness.run_turn("n = 1")
    harness.run_sync(harness.working_copy.begin(harness.turn_id, harness.config))
    harness.run_step("n = 1")
    assert harness.apply_proposal(harness.propose_changes("n")) == {}
    harness.undo_turn()
    assert "n" not in harness.variables


def test_backup_above_memory_limit_is_spilled_to_disk(harness):
    harness.configure(undo_memory_mb=1)
    harness.run_cell("big = pd.DataFrame({'a': np.arange(300_000)}); same = big")
    original = weakref.ref(harness.variables["big"])
    harness.run_turn("big['a'] = 0")
    turn_id = harness.turn_id
    harness.get_output("1")
    assert original() is None
    harness.undo_turn(turn_id)
    assert (
        harness.variables["big"] is harness.variables["same"]
        and harness.variables["big"].a.iloc[-1] == 299_999
    )
    harness.run_cell("big.loc[0, 'a'] = 5")


def test_undo_depth_is_limited(harness):
    turns = [harness.run_turn(f"n = {number}") and harness.turn_id for number in range(MAX_UNDO_DEPTH + 2)]
    assert [harness.workspace.can_undo(turn) for turn in turns] == [False] * 2 + [True] * MAX_UNDO_DEPTH


def test_a_turn_with_many_applies_counts_once_toward_the_depth(harness):
    harness.run_cell("n = 0")
    earlier = harness.run_turn("other = 1") and harness.turn_id
    harness.begin_turn()
    for _ in range(MAX_UNDO_DEPTH + 2):
        harness.run_step("n += 1")
        harness.apply_proposal(harness.propose_changes())
        harness.run_sync(harness.working_copy.begin(harness.turn_id, harness.config))
    harness.undo_turn()
    assert (harness.variables["n"], harness.workspace.can_undo(earlier)) == (0, True)


def test_the_disk_limit_never_drops_the_first_backup_of_the_last_turn(harness, monkeypatch):
    monkeypatch.setattr("jupyter_opendatasci.workspace.undo.MAX_DISK_BYTES", 1)
    for name in ("a.txt", "b.txt"):
        (harness.root / name).write_text("old")
    earlier = harness.run_turn("with open('a.txt', 'a') as _file: _file.write('!')") and harness.turn_id
    harness.begin_turn()
    for _ in range(3):
        harness.run_step("with open('b.txt', 'a') as _file: _file.write('!')")
        harness.apply_proposal(harness.propose_changes())
        harness.run_sync(harness.working_copy.begin(harness.turn_id, harness.config))
    harness.undo_turn()
    assert ((harness.root / "b.txt").read_text(), harness.workspace.can_undo(earlier)) == ("old", False)


def test_historical_copy_has_previous_variables_and_files(harness):
    (harness.root / "a.csv").write_text("old")
    harness.run_cell("n = 1\ndef double(): return 2 * n")
    harness.run_turn("n = 5; made = 1\nfor _f in ['a.csv', 'b.csv']: open(_f, 'w').write('new')")
    historical_copy = harness.run_sync(
        harness.working_copy.create_historical_copy([harness.turn_id], harness.config)
    )
    try:
        code = "import os; print(double(), 'made' in dir(), open('a.csv').read(), os.listdir()); n = 7"
        result = harness.run_sync(historical_copy.run(code + "; print(double())", lambda _: None))
    finally:
        harness.run_sync(historical_copy.close())
    assert result.execution.outputs[0].text == "2 False old ['a.csv']\n14\n"
    assert harness.variables["n"] == 5


def test_undo_restores_class_attributes(harness):
    harness.run_cell("class Rules:\n    rate = 1\nrules = Rules()")
    assert harness.run_turn("Rules.rate = 2; Rules.extra = 3")["Rules"].needs_approval
    assert harness.variables["rules"].rate == 2
    harness.undo_turn()
    assert harness.variables["rules"].rate == 1 and not hasattr(harness.variables["Rules"], "extra")


def test_undo_includes_dependent_turns(harness):
    (harness.root / "a.csv").write_text("old")
    harness.run_cell("rows = [1]")
    steps = [
        "rows = rows + [2]",
        "import pathlib; rows = rows + [3]; _ = pathlib.Path('a.csv').write_text('new')",
        "total = sum(rows)",
        "with open('a.csv', 'a') as _file: _file.write('er')",
    ]
    first, second, reader, fourth = [harness.run_turn(code) and harness.turn_id for code in steps]
    plan = harness.run_sync(harness.workspace.plan_undo(first))
    assert (plan.dependents, plan.edited) == ([second, fourth], [])
    harness.undo_turn(first)
    assert (harness.variables["rows"], (harness.root / "a.csv").read_text()) == ([1], "old")
    assert [harness.workspace.can_undo(turn) for turn in (second, reader, fourth)] == [False, True, False]


def test_undo_plan_reports_edit_between_turns(harness):
    first = harness.run_turn("rows = [1]") and harness.turn_id
    harness.run_cell("rows = rows + ['edit']")
    harness.run_turn("rows = rows + [2]")
    assert harness.run_sync(harness.workspace.plan_undo(first)).edited == ["rows"]


def test_turns_that_only_share_a_new_directory_are_independent(harness):
    first = harness.run_turn("import os; os.mkdir('out'); open('out/a.csv', 'w').close()") and harness.turn_id
    harness.run_turn("open('out/b.csv', 'w').close()")
    harness.undo_turn(first)
    assert [path.name for path in (harness.root / "out").iterdir()] == ["b.csv"]
