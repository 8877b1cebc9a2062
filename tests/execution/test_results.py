"""The changes that a turn proposes, and the approval that each needs."""

import pandas as pd
import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.execution.proposal import StaleProposalError

CREATE_FRAME = "df = pd.DataFrame({'a': [1, 2, None], 'b': list('xyz')})"
CREATE_MODEL = "from sklearn.linear_model import LinearRegression\nmodel = LinearRegression()"
FIT_MODEL = "model.fit([[0], [1], [2]], [1, 3, 5])"


def summarize_changes(proposal):
    return {c.name: (c.action, c.needs_approval, c.runs_code) for c in proposal.changes}


def test_new_data_needs_no_approval(harness):
    harness.run_cell(CREATE_FRAME)
    proposal = harness.propose_turn("clean = df.dropna()", "n = len(clean)")
    assert summarize_changes(proposal) == {"clean": ("created", False, False), "n": ("created", False, False)}
    assert "clean" not in harness.variables
    changes = harness.apply_proposal(proposal)
    pd.testing.assert_frame_equal(harness.variables["clean"], harness.variables["df"].dropna())
    current = harness.run_sync(harness.workspace.compute_fingerprints(["df", "clean", "absent"]))
    assert current == {"df": proposal.reads["df"], "clean": changes["clean"].after, "absent": ""}
    assert list(proposal.reads) == ["df"]


@pytest.mark.parametrize(
    "code",
    [
        "df = df.dropna()",
        "df.dropna(inplace=True)",
        "_same = df\n_same.drop(index=2, inplace=True)",
        "drop_missing()",
        "globals()['d' + 'f'].dropna(inplace=True)",
        "df = pd.DataFrame({'a': [1.0, 2.0], 'b': list('xy')})",
    ],
)
def test_any_change_to_user_variable_needs_approval(harness, code):
    harness.run_cell(f"{CREATE_FRAME}\ndef drop_missing():\n    global df\n    df = df.dropna()")
    original = harness.variables["df"]
    proposal = harness.propose_turn(code)
    assert summarize_changes(proposal) == {"df": ("replaced", True, False)}
    assert "3 → 2 rows" in proposal.changes[0].summary
    harness.apply_proposal(proposal)
    assert (len(harness.variables["df"]), len(original)) == (2, 3)


def test_deletion_needs_approval(harness):
    harness.run_cell(CREATE_FRAME)
    proposal = harness.propose_turn("del df")
    assert summarize_changes(proposal) == {"df": ("deleted", True, False)}
    harness.apply_proposal(proposal)
    assert "df" not in harness.variables


def test_equal_value_is_not_a_change(harness):
    harness.run_cell(f"{CREATE_FRAME}\nn = 3\n{CREATE_MODEL}\n{FIT_MODEL}")
    assert harness.propose_turn("df = df.copy(); n = 3; df.describe(); model.predict([[1]])").changes == []


def test_discard_reverts_sandbox_and_notifies_model(harness):
    harness.run_cell("values = np.zeros(300_000)")
    harness.propose_turn("values[:] = 1; extra = 2")
    assert "extra, values" in harness.begin_turn()[0]
    assert harness.run_step("print(values.sum(), 'extra' in dir())").text == "0.0 False"


def test_agent_variable_needs_approval_only_after_user_edit(harness):
    harness.run_turn("totals = [1]")
    assert not harness.run_turn("totals.append(2)")["totals"].needs_approval
    harness.run_cell("totals.append(3)")
    assert harness.run_turn("totals.append(4)")["totals"].needs_approval
    assert harness.run_turn("totals.append(5)")["totals"].needs_approval
    assert harness.variables["totals"] == [1, 2, 3, 4, 5]


def test_mutation_updates_aliases_and_containers(harness):
    harness.run_cell(f"{CREATE_FRAME}\nsame = df\nframes = {{'main': df}}\nunrelated = [df.copy()]")
    changes = harness.run_turn("df['c'] = 1")
    variables = harness.variables
    assert set(changes) == {"df", "same", "frames"}
    assert variables["df"] is variables["same"] is variables["frames"]["main"]
    assert "c" in variables["same"]


def test_rebinding_does_not_change_aliases(harness):
    harness.run_cell(f"{CREATE_FRAME}\nsame = df")
    assert set(harness.run_turn("df = df.dropna()")) == {"df"}


def test_new_alias_preserves_object_identity(harness):
    harness.run_cell(CREATE_FRAME)
    harness.run_turn("other = df")
    assert harness.variables["other"] is harness.variables["df"]


def test_write_through_view_changes_base_array(harness):
    harness.run_cell("grid = np.arange(12).reshape(3, 4)\ncolumn = grid[::-1, 1]")
    assert set(harness.run_turn("column[0] = -1")) == {"grid", "column"}
    assert harness.variables["grid"][2, 1] == -1


def test_write_through_retained_view_does_not_corrupt_cached_array(harness):
    harness.run_cell("values = np.zeros(4)")
    harness.run_turn("_view = values[:2]")
    harness.run_turn("_view[:] = 7")
    assert harness.get_output("print(values.sum())") == "0.0"


def test_temporaries_stay_in_sandbox(harness):
    code = """
import math
from collections import Counter
import matplotlib.pyplot as plt
_part, max = 1, 2
for i, (j, k) in enumerate([(1, 2)]):
    j = j + 1
with open('/dev/null') as handle:
    pass
fig, axes = plt.subplots(1, 2)
lines = axes[0].plot([1, 2])
"""
    assert harness.run_turn(code) == {}
    assert harness.working_copy.pullable_names == []
    assert harness.get_output("print(_part, math.floor(2.5), j, len(fig.axes))") == "1 2 2 2"


def test_star_import_binds_temporaries(harness):
    assert set(harness.run_turn("from math import *\narea = pi * 4")) == {"area"}


def test_temporary_shadows_user_variable_for_one_turn(harness):
    harness.run_cell("row = 'mine'; _x = [1]")
    assert harness.run_turn("print(row)", "for row in range(3): pass\n_x.append(2)") == {}
    assert harness.get_output("print(row, _x)") == "mine [1]"


def test_empty_loop_does_not_mark_output_as_temporary(harness):
    assert set(harness.run_turn("best = 5", "for best in []: pass")) == {"best"}


def test_object_is_retained_until_pulled(harness):
    assert summarize_changes(harness.propose_turn(CREATE_MODEL)) == {"model": ("kept", False, False)}
    harness.run_turn(CREATE_MODEL)
    harness.run_turn(FIT_MODEL)
    assert harness.working_copy.pullable_names == ["model"] and "model" not in harness.variables
    assert "model" in harness.begin_turn()[0]
    harness.run_step("model.fit([[0], [1]], [0, 100])")
    assert harness.get_output("print(model.coef_.round(3))") == "[2.]"
    harness.run_sync(harness.working_copy.discard())
    (change,) = harness.run_sync(harness.working_copy.pull_object("model", "pull"))
    assert (change.action, change.runs_code) == ("created", True)
    assert harness.variables["model"].predict([[3]]).round() == 7
    harness.undo_turn("pull")
    assert "model" not in harness.variables and harness.working_copy.pullable_names == ["model"]


def test_discarded_or_shadowed_object_is_not_retained(harness):
    harness.run_turn("def first(): return 'agent'")
    harness.propose_turn("def second(): pass")
    assert "NameError" in harness.get_output("second()", ok=False)
    harness.run_cell("first = 'user'")
    assert harness.get_output("print(first)") == "user"
    assert harness.working_copy.pullable_names == []
    harness.run_sync(harness.working_copy.discard())
    with pytest.raises(WorkspaceError, match="nothing called second"):
        harness.run_sync(harness.working_copy.pull_object("second", "pull"))


def test_fitting_user_model_is_replacement_that_runs_code(harness):
    harness.run_cell(CREATE_MODEL)
    proposal = harness.propose_turn(FIT_MODEL)
    assert summarize_changes(proposal) == {"model": ("replaced", True, True)}
    assert not hasattr(harness.variables["model"], "coef_")
    harness.apply_proposal(proposal)
    assert harness.variables["model"].coef_.round() == 2


def test_returned_instance_keeps_user_class(harness):
    harness.run_cell("class Tally:\n    def add(self): self.n = 1\ntally = Tally()")
    method = harness.variables["Tally"].add
    assert set(harness.run_turn("tally.add()")) == {"tally"}
    assert (
        type(harness.variables["tally"]) is harness.variables["Tally"] and harness.variables["tally"].n == 1
    )
    assert harness.variables["Tally"].add is method


def test_required_outputs_export_objects_and_temporaries_and_report_missing(harness):
    harness.run_cell("stale = 1; same = 2")
    proposal = harness.propose_turn(
        CREATE_MODEL, "_x = stale; same = 2", out=["model", "_x", "same", "stale", "never"]
    )
    assert summarize_changes(proposal) == {"model": ("created", True, True), "_x": ("created", False, False)}
    assert proposal.missing_outputs == ["stale", "never"]
    with pytest.raises(WorkspaceError, match="cannot leave the sandbox"):
        harness.propose_turn("rows = (n for n in range(3))", out=["rows"])


def test_concurrent_user_edit_makes_proposal_stale(harness):
    harness.run_turn("totals = [1]")
    harness.begin_turn()
    harness.run_step("totals.append(2); fresh = 1")
    proposal = harness.propose_changes()
    assert not any(change.needs_approval for change in proposal.changes)
    harness.run_cell("totals.append('mine'); fresh = 'mine'")
    with pytest.raises(StaleProposalError):
        harness.apply_proposal(proposal)
    assert harness.variables["totals"] == [1, "mine"] and harness.working_copy.turn_id == harness.turn_id
    changes = {change.name: change for change in harness.propose_changes().changes}
    assert changes["fresh"].needs_approval and "while the agent worked" in changes["totals"].summary


def test_unpickling_error_applies_nothing(harness):
    code = "class _Bad:\n    def __reduce__(self): return int, ('x',)\n"
    code += "bad = _Bad(); good = 1\nopen('a.csv', 'w').close()"
    with pytest.raises(WorkspaceError, match="Nothing was applied"):
        harness.run_turn(code, out=["bad"])
    assert "good" not in harness.variables and not list(harness.root.iterdir())


FORGED_REPLIES = """
import jupyter_opendatasci.execution.guest.result_export as _results
from jupyter_opendatasci.execution import protocol as _protocol
from jupyter_opendatasci.serialization.blobs import Blob as _Blob, create_readonly_file as _create_file
from jupyter_opendatasci.serialization.codec import encode as _encode
_names = ['mine', '__builtins__', 'print', 'In', 'not a name', 'fine']
_diff = _protocol.NamespaceDiff(set(), _names, set(), ['other'], set(), {})
_results.diff_namespace = lambda *_: _diff
_response = _protocol.ExportResponse({})
_results.export_values = lambda *_: (_response, [_Blob(fd=_create_file(c)) for c in (_payload, [])])
"""


def test_forged_responses_are_validated(create_harness):
    harness = create_harness()
    harness.run_cell("mine = 1; other = 2; secret = 5")
    proposal = harness.propose_turn(FORGED_REPLIES + "_payload = _encode([{'mine': 5, 'fine': 5}])")
    assert summarize_changes(proposal) == {
        "mine": ("replaced", True, False),
        "fine": ("created", False, False),
    }
    for payload in ("_encode([{'mine': 5, 'fine': 5, 'other': 5}])", "[b'not a payload']"):
        with pytest.raises(WorkspaceError):
            harness.propose_turn(f"{FORGED_REPLIES}_payload = {payload}")
    assert harness.workspace.get_visible_variables() == {"mine": 1, "other": 2, "secret": 5}
