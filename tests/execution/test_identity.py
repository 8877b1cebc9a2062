"""Applying a turn keeps the identity of the objects that it did not change."""

import pytest

FRAMES = "train, test = pd.DataFrame({'a': [1, 2]}), pd.DataFrame({'a': [3, 4]})"
HOLDER = "import types; holder = types.SimpleNamespace(frame=train)"


def evaluate(harness, expression):
    return eval(expression, harness.variables)


@pytest.mark.parametrize(
    ("setup", "step", "expression"),
    [
        ("tables = {'train': train, 'test': test}", "train['b'] = 0", "tables['test'] is test"),
        ("tables = {'train': train, 'test': test}", "train['b'] = 0", "tables['train'] is train"),
        ("tables = {'x': ([train], [test])}", "train['b'] = 0", "tables['x'][1][0] is test"),
        ("tables = [train, test]", "tables.reverse()", "tables[0] is test and tables[1] is train"),
        ("tables = [train, test]", "tables[1] = test.copy(); train['b'] = 0", "tables[1] is not test"),
        ("tables = [train, test.copy()]; ids = id(tables[1])", "train['b'] = 0", "id(tables[1]) == ids"),
        ("tables = {'x': test.copy()}", "part = tables['x']", "part is tables['x']"),
        ("", "pair = (train, test)", "pair[0] is train and pair[1] is test"),
        ("same = train", "old = train; train = train.head(1)", "old is same"),
        ("same = train", "same = same.copy()", "same is not train"),
        ("same = train.copy()", "same = train", "same is train"),
        ("tables = {'x': train}", "tables['x'] = train.copy()", "tables['x'] is not train"),
        ("tables = {'x': train.copy()}", "tables['x'] = train", "tables['x'] is train"),
        ("tables = [train]", "train = train.copy(); tables = [train, 1]", "tables[0] is train"),
        ("a = np.ones(4); b = a[:2]", "b = b.copy()", "not np.shares_memory(a, b)"),
        (HOLDER, "train = train.copy()", "holder.frame is not train"),
        (HOLDER, "holder.note = 'checked'", "holder.frame is train"),
        (HOLDER, "holder.frame['b'] = 0", "holder.frame is train and 'b' in train"),
    ],
)
def test_identity_after_apply(harness, setup, step, expression):
    harness.run_cell(f"{FRAMES}\n{setup}")
    proposal = harness.propose_turn(step)
    harness.apply_proposal(proposal)
    assert evaluate(harness, expression)
    assert proposal.warnings == []


def test_object_that_user_edited_meanwhile_is_not_reused(harness):
    harness.run_cell(FRAMES)
    proposal = harness.propose_turn("pair = [train, test]")
    harness.run_cell("test['a'] = 0")
    harness.apply_proposal(proposal)
    assert evaluate(harness, "pair[1].a.tolist()") == [3, 4]


@pytest.mark.parametrize("is_edited", [False, True])
def test_holder_is_named_and_cannot_corrupt_undo(harness, is_edited):
    harness.run_cell(f"{FRAMES}\n{HOLDER}")
    proposal = harness.propose_turn("train['b'] = 0")
    assert proposal.warnings == [
        "The change to train does not reach holder, which will keep the previous value."
    ]
    harness.apply_proposal(proposal)
    if is_edited:
        harness.run_cell("holder.frame.loc[0, 'a'] = -1")
    harness.undo_turn()
    assert evaluate(harness, "train.to_dict('list')") == {"a": [1, 2]}
    assert evaluate(harness, "train is holder.frame") != is_edited


def test_edited_views_still_share_memory(harness):
    harness.run_cell("grid = np.arange(12).reshape(3, 4); column = grid[::-1, 1]; other = grid[:, 3]")
    proposal = harness.propose_turn("column[0] = -1")
    assert proposal.warnings == [
        "The change to grid does not reach other, which will keep the previous value."
    ]
    harness.apply_proposal(proposal)
    harness.run_cell("column[1] = -2; other[:] = 0")
    assert evaluate(harness, "grid[:, 1].tolist()") == [1, -2, -1]
    harness.undo_turn()
    assert evaluate(harness, "grid.ravel().tolist()") == list(range(12))


def test_overlapping_views_that_separate_are_named(harness):
    harness.run_cell("_all = np.arange(6); left, right = _all[:4], _all[2:]; del _all")
    assert harness.propose_turn("left[3] = -1").warnings == [
        "The arrays left, right will no longer share memory."
    ]


def test_undo_from_disk_keeps_identity(harness):
    harness.configure(undo_memory_mb=1)
    harness.run_cell("train, test = np.zeros(200_000), np.ones(200_000); tables = [train, test]")
    harness.run_turn("train[0] = 1")
    harness.undo_turn()
    assert evaluate(harness, "tables[0] is train and tables[1] is test and train[0] == 0")


def test_declined_replacement_by_an_equal_object_does_not_persist(harness):
    harness.run_cell(f"{FRAMES}\ntables = {{'x': train.copy()}}")
    harness.propose_turn("tables['x'] = train")
    assert harness.get_output("tables['x'] is train") == "False"


def test_repeating_an_alias_of_equal_content_is_no_change(harness):
    harness.run_cell("a = [1]; b = a")
    assert harness.propose_turn("a = [1]; b = a").changes == []
