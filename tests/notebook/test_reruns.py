"""Undo out of order, and running a cell again after later cells have changed its results."""

import pytest

from tests.notebook.helpers import get_card
from tests.support.fake_server import Reply, python_reply, text_reply

DOUBLE = "%%agent\nDouble"


def ask_agent(kernel, server, cell_id, code, source=None, **options):
    server.queue_replies(python_reply(code), text_reply("Done."))
    return kernel.run(source or f"%%agent --apply always\nTask {cell_id}", cell_id=cell_id, **options)


@pytest.fixture
def cells(kernel, server):
    """Cell a sets a price to 100, b doubles it and c adds a column."""
    return {
        "a": ask_agent(kernel, server, "a", "items = pd.DataFrame({'price': [100]})"),
        "b": ask_agent(kernel, server, "b", "items['price'] *= 2", DOUBLE),
        "c": ask_agent(kernel, server, "c", "items['tax'] = 1"),
    }


def get_items(kernel):
    return kernel.evaluate("items.iloc[0].to_dict()")


def test_undoing_two_turns_oldest_first_restores_the_original(kernel, server):
    first = ask_agent(kernel, server, "a", "df['price'] *= 2")
    second = ask_agent(kernel, server, "b", "df = df.head(2)")
    undo = kernel.run(f"%agent undo {get_card(first)[0]}", answers=["Undo anyway"])
    assert "also reverses the later changes of “Task b”" in undo.text
    assert "already undone" in kernel.run(f"%agent undo {get_card(second)[0]}").text
    assert kernel.evaluate("df.price.tolist()") == "[10.0, 20.0, 30.0, 45.0]"
    assert [get_card(cell)[1].splitlines()[0] for cell in (first, second)] == ["Undone", "Undone"]


def test_replay_after_later_turns_is_not_applied_twice(kernel, cells):
    assert "already applied" in kernel.run(DOUBLE, cell_id="b").text
    assert get_items(kernel) == "{'price': 200, 'tax': 1}"


@pytest.mark.parametrize("edit", ["items['note'] = 0", "other = items.assign(note=0)\nitems = other"])
def test_a_replay_after_a_user_edit_asks_even_with_apply_always(kernel, cells, edit):
    kernel.run(edit)
    source = "%%agent --apply always\nDouble"
    assert "You have changed items since" in kernel.run(source, cell_id="b", check=False).error
    kernel.run(source, cell_id="b", answers=["Run again"])
    assert get_items(kernel) == "{'price': 400, 'tax': 1, 'note': 0}"
    assert get_card(cells["c"])[1].startswith("Changes")


def test_a_replay_on_reloaded_data_runs_without_a_question(kernel, cells):
    kernel.run("items = pd.DataFrame({'price': [7]})")
    kernel.run("%%agent --apply always\nDouble", cell_id="b")
    assert get_items(kernel) == "{'price': 14}"
    kernel.run("%agent undo")
    assert get_items(kernel) == "{'price': 7}"


def test_after_run_all_undo_steps_back_through_the_last_run(kernel, cells):
    kernel.run("%%agent\nTask a", cell_id="a")
    assert get_card(cells["b"])[1].startswith("Applied, then overwritten")
    kernel.run(DOUBLE, cell_id="b")
    kernel.run("%%agent\nTask c", cell_id="c")
    for expected in ("{'price': 200}", "{'price': 100}"):
        kernel.run("%agent undo")
        assert get_items(kernel) == expected
    kernel.run("%agent undo")
    assert kernel.evaluate("'items' in dir()") == "False"


@pytest.mark.parametrize("source", ["%%agent --fresh\nDouble", "%%agent\nTriple"])
def test_a_new_turn_starts_from_the_data_before_the_turn_it_replaces(kernel, server, cells, source):
    ask_agent(kernel, server, "b", "items['price'] *= 3", source, answers=["Undo first"])
    assert get_items(kernel) == "{'price': 300}"
    assert get_card(cells["c"])[1].startswith("Applied, then overwritten")
    assert "no model call" in kernel.run("%%agent\nTask c", cell_id="c").text
    assert get_items(kernel) == "{'price': 300, 'tax': 1}"


def test_an_edited_prompt_can_build_on_the_previous_turn_or_be_cancelled(kernel, server, cells):
    assert not kernel.run("%%agent\nAdd one", cell_id="b", answers=["Cancel"], check=False).ok
    ask_agent(kernel, server, "b", "items['price'] += 1", "%%agent\nAdd one", answers=["Keep the changes"])
    assert get_items(kernel) == "{'price': 201, 'tax': 1}"


def test_failed_attempt_restores_reverted_changes(kernel, server, cells):
    server.queue_replies(Reply(fault=401))
    assert not kernel.run("%%agent --fresh\nDouble", cell_id="b", answers=["Undo first"], check=False).ok
    assert get_items(kernel) == "{'price': 200, 'tax': 1}"
    assert get_card(cells["c"])[1].startswith("Changes")
    assert "already applied" in kernel.run(DOUBLE, cell_id="b").text


def test_interrupted_attempt_restores_reverted_changes(kernel, server):
    ask_agent(kernel, server, "a", "df['price'] *= 2")
    server.queue_replies(python_reply("print('running', 1 + 1, flush=True); __import__('time').sleep(60)"))
    cell = kernel.send("%%agent --fresh\nTask a", cell_id="a")
    kernel.collect_messages(cell, until=lambda cell: "running 2" in cell.text)
    kernel.manager.interrupt_kernel()
    kernel.collect_messages(cell)
    assert kernel.evaluate("df.price.sum()") == "210.0"


def test_declined_attempt_restores_changes_and_the_next_attempt_reverts_them(kernel, server):
    ask_agent(kernel, server, "a", "df['price'] *= 2")
    source = "%%agent --fresh\nTask a"
    ask_agent(kernel, server, "a", "df['price'] *= 3", source, answers=["Keep mine"])
    assert kernel.evaluate("df.price.sum()") == "210.0"
    ask_agent(kernel, server, "a", "df['price'] *= 4", source, answers=["Apply"])
    assert kernel.evaluate("df.price.sum()") == "420.0"


def test_a_file_created_by_appending_never_gets_the_same_line_twice(kernel, server, tmp_path):
    code = "with open('log.txt', 'a') as _file: _file.write({!r})"
    _, second = (ask_agent(kernel, server, name, code.format(name)) for name in "ab")
    sources = {name: f"%%agent --apply always\nTask {name}" for name in "ab"}
    kernel.run(sources["a"], cell_id="a")
    assert get_card(second)[1].startswith("Applied, then overwritten")
    kernel.run(sources["b"], cell_id="b")
    assert (tmp_path / "log.txt").read_text() == "ab"
    (tmp_path / "log.txt").write_text("ab, edited")
    kernel.run(sources["a"], cell_id="a", answers=["Skip"])
    assert (tmp_path / "log.txt").read_text() == "ab, edited"
