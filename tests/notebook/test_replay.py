"""Replay within one kernel, and the thread commands."""

import pytest

from jupyter_opendatasci.messages import Output
from jupyter_opendatasci.tools.step_report import fingerprint_outputs
from tests.notebook.helpers import get_request_text
from tests.support.fake_server import Reply, python_reply, text_reply, tool_reply

MEAN = "%%agent\nMean?"


def test_a_second_run_calls_no_model_and_never_applies_twice(kernel, server):
    server.queue_replies(python_reply("df['price'] *= 2"), text_reply("Doubled."))
    source = "%%agent --apply always\nDouble"
    kernel.run(source, cell_id="a")
    replay = kernel.run(source, cell_id="a")
    assert "already applied" in replay.text and "Doubled." in replay.text and "no model call" in replay.text
    assert kernel.evaluate("df.price.sum()") == "210.0"
    kernel.run("%agent undo")
    assert kernel.evaluate("df.price.sum()") == "105.0"


def test_a_replay_adds_nothing_to_the_cost(kernel, server):
    server.queue_replies(python_reply("df.price.mean()"), text_reply("Done."))
    kernel.run(MEAN, cell_id="a")
    cost = kernel.run("%agent cost").text
    kernel.run(MEAN, cell_id="a")
    assert kernel.run("%agent cost").text == cost


def test_automatically_applied_change_is_not_applied_twice(kernel, server):
    server.queue_replies(
        python_reply("mine = df.copy()"),
        text_reply("Copied."),
        python_reply("mine['price'] += 1"),
        text_reply("Raised."),
    )
    kernel.run("%%agent\nCopy", cell_id="a")
    for _ in range(2):
        kernel.run("%%agent\nRaise", cell_id="b")
    assert kernel.evaluate("mine.price.sum()") == "109.0"


def test_recorded_approval_is_valid_only_for_the_same_data(kernel, server):
    server.queue_replies(python_reply("df['price'] *= 2"), text_reply("Doubled."))
    kernel.run("original = df.copy()")
    kernel.run("%%agent\nDouble", answers=["Apply"], cell_id="a")
    kernel.run("df = original.copy()")
    assert "out of date" not in kernel.run("%%agent\nDouble", cell_id="a").text
    assert kernel.evaluate("df.price.sum()") == "210.0"
    kernel.run("df = original.head(2)")
    assert "--apply" in kernel.run("%%agent\nDouble", cell_id="a", check=False).error
    kernel.run("%%agent\nDouble", answers=["Apply"], cell_id="a")
    assert "already applied" in kernel.run("%%agent\nDouble", cell_id="a").text
    assert kernel.evaluate("df.price.sum()") == "60.0"


def test_changed_input_marks_the_answer_outdated_despite_equal_output(kernel, server):
    server.queue_replies(
        python_reply("rows = len(df); rows"),
        text_reply("There are 4 rows, all sound."),
        text_reply("Asked again."),
    )
    kernel.run(MEAN, cell_id="a")
    kernel.run("df.loc[0, 'price'] = -1; del rows")
    cell = kernel.run(MEAN, cell_id="a")
    assert (
        "out of date: df changed" in cell.text
        and "all sound" not in cell.text
        and kernel.evaluate("rows") == "4"
    )
    kernel.run("df.loc[0, 'price'] = 10")
    assert "all sound" in kernel.run(MEAN, cell_id="a").text
    assert "Asked again." in kernel.run("%%agent --fresh\nMean?", cell_id="a").text
    assert "all sound" not in get_request_text(server)


def test_answer_from_a_retained_object_is_outdated_when_its_data_changes(kernel, server):
    server.queue_replies(python_reply("groups = df.groupby('region')"), text_reply("Made."))
    server.queue_replies(python_reply("groups.ngroups"), text_reply("All is well."))
    for source in ("pass", "df.loc[0, 'price'] = -1"):
        kernel.run(source)
        kernel.run("%%agent\nGroup", cell_id="a")
        cell = kernel.run("%%agent\nCount", cell_id="b")
    assert "groups changed" in cell.text and "All is well." not in cell.text


def test_changed_file_or_random_output_is_detected(kernel, server, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    server.queue_replies(
        python_reply("len(pd.read_csv('a.csv'))"),
        text_reply("One."),
        python_reply("import os; os.urandom(9).hex()"),
        text_reply("Odd."),
    )
    kernel.run("%%agent\nFile", cell_id="a")
    kernel.run("%%agent\nRandom", cell_id="b")
    (tmp_path / "a.csv").write_text("n\n2\n")
    assert "a.csv changed" in kernel.run("%%agent\nFile", cell_id="a").text
    assert "output has changed" in kernel.run("%%agent\nRandom", cell_id="b").text


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("<Axes at 0x7f01aa22bb33>", "<Axes at 0x7f99cc44dd55>", True),
        ("Wall time: 1.2 s\nfit took 0.31s", "Wall time: 988 ms\nfit took 0.4s", True),
        ("Time:   12:01:02   AIC: 3.1", "Time:   13:59:00   AIC: 3.1", True),
        ("Time:   12:01:02   AIC: 3.1", "Time:   12:01:02   AIC: 3.2", False),
        ("mean wait 12.5 min", "mean wait 12.6 min", False),
        ("R² 0.6507663278072257, 0.3", "R² 0.6507663278072258, 0.30000000000000004", True),
        ("R² 0.6507663278072257", "R² 0.6507663288072257", False),
    ],
)
def test_output_fingerprint_ignores_addresses_and_timings(first, second, is_equal):
    assert (
        fingerprint_outputs([Output("stdout", first)]) == fingerprint_outputs([Output("stdout", second)])
    ) is is_equal


def test_recorded_code_that_no_longer_runs_fails_the_cell(kernel, server):
    server.queue_replies(python_reply("df.price.mean()"), text_reply("It is 26.25."))
    kernel.run(MEAN, cell_id="a")
    kernel.run("del df['price']")
    cell = kernel.run(MEAN, cell_id="a", check=False)
    assert "AttributeError" in cell.error and "--fresh" in cell.error and "It is 26.25" not in cell.text


def test_edited_prompt_replaces_the_turn_and_invalidates_the_next(kernel, server):
    server.queue_replies(text_reply("Cats."), text_reply("Because they purr."), text_reply("Dogs."))
    kernel.run("%%agent\nBest pet?", cell_id="a")
    kernel.run("%%agent\nWhy?", cell_id="b")
    kernel.run("%%agent\nBest big pet?", cell_id="a")
    assert "Cats" not in get_request_text(server) and "purr" not in get_request_text(server)
    assert "out of date" in kernel.run("%%agent\nWhy?", cell_id="b").text


def test_failed_fresh_run_preserves_the_record(kernel, server):
    server.queue_replies(text_reply("Kept."), Reply(fault=401))
    kernel.run(MEAN, cell_id="a")
    assert not kernel.run("%%agent --fresh\nMean?", cell_id="a", check=False).ok
    assert "Kept." in kernel.run(MEAN, cell_id="a").text


def test_an_undone_turn_never_replays(kernel, server):
    server.queue_replies(python_reply("made = 1"), text_reply("Made."), text_reply("Asked anew."))
    kernel.run(MEAN, cell_id="a")
    kernel.run("%agent undo")
    assert (
        "Asked anew." in kernel.run(MEAN, cell_id="a").text and kernel.evaluate("'made' in dir()") == "False"
    )


def test_kernel_step_is_not_replayed_without_approval(kernel, server):
    kernel.run("log = []")
    server.queue_replies(tool_reply("run_in_kernel", code="log.append(1)", reason="r"), text_reply("Logged."))
    kernel.run("%%agent --trust\nLog", cell_id="a")
    assert "not repeated" in kernel.run("%%agent --trust\nLog", cell_id="a").text
    kernel.run("%%agent\nLog", cell_id="a", answers=["Skip"])
    assert kernel.evaluate("log") == "[1]"
    kernel.run("%%agent\nLog", cell_id="a", answers=["Run again"])
    assert kernel.evaluate("log") == "[1, 1]"


def test_threads_have_separate_histories(kernel, server):
    server.responder = lambda body: text_reply("Ok.")
    kernel.run("%%agent\nAbout apples", cell_id="a")
    kernel.run("%%agent --thread fruit\nAbout pears")
    assert "apples" not in get_request_text(server)
    assert "**fruit** (current) | 1" in kernel.run("%agent threads fruit").text
    kernel.run("%%agent\nMore")
    assert "pears" in get_request_text(server) and "apples" not in get_request_text(server)
    assert "replayed" in kernel.run("%%agent\nAbout apples", cell_id="a").text


def test_rewind_compact_and_clear_change_the_model_history(kernel, server):
    server.queue_replies(
        text_reply("A."), text_reply("B."), text_reply("The gist."), text_reply("C."), text_reply("D.")
    )
    kernel.run("%%agent\nAbout apples", cell_id="a")
    kernel.run("%%agent\nAbout pears")
    kernel.run("%agent rewind")
    usage_row = kernel.run("%agent cost").text.splitlines()[2]
    assert "The gist." in kernel.run("%agent compact").text
    assert "Since this kernel started" in usage_row and usage_row not in kernel.run("%agent cost").text
    assert "apples" in get_request_text(server) and "pears" not in get_request_text(server)
    kernel.run("%%agent\nThird")
    assert "The gist." in get_request_text(server) and "apples" not in get_request_text(server)
    kernel.run("%agent clear")
    kernel.run("%%agent\nFourth")
    assert len(server.requests[-1]["messages"]) == 1
    assert "replayed" in kernel.run("%%agent\nAbout apples", cell_id="a").text


def test_fix_sends_the_failed_cell_to_the_model(kernel, server):
    assert "No cell has failed" in kernel.run("%agent fix").text
    kernel.run("df['prise'].sum()", check=False)
    server.queue_replies(text_reply("Use `price`."))
    assert "Use `price`." in kernel.run("%agent fix").text
    assert "df['prise'].sum()" in get_request_text(server) and "KeyError: 'prise'" in get_request_text(server)
