import json
import shutil
import threading

import nbformat
import pytest
from playwright.sync_api import expect

from jupyter_opendatasci.storage.notebook_format import read_notebook
from tests.storage.samples import create_turn, serialize_turns
from tests.support.fake_server import python_reply, text_reply

pytestmark = pytest.mark.browser
LOAD = "%load_ext opendatasci"


def get_prompts(notebook):
    return [turn["prompt"] for turn in (notebook.threads or {}).get("turns", []) if not turn.get("removed")]


def wait_for_prompt(notebook, prompt):
    notebook.wait_until(
        f"panel.model.getMetadata('opendatasci')?.turns.some(turn => turn.prompt === {prompt!r})"
    )


def test_thread_survives_rename_restart_and_copy_without_being_rewritten(lab):
    gate = threading.Event()
    lab.model.queue_replies(
        python_reply("print(word.upper())\ntotal = 6 * 7"), text_reply("The total is ready.", gate=gate)
    )
    notebook = lab.open([f"{LOAD}\nword = 'planted'", "%%agent\nFind the total", "print(total)"])
    notebook.start()
    expect(notebook.get_output(1)).to_contain_text("PLANTED")
    notebook.evaluate_js("await panel.context.rename('renamed.ipynb')")
    notebook.path = f"{lab.directory.name}/renamed.ipynb"
    gate.set()
    notebook.wait_for_execution()
    wait_for_prompt(notebook, "Find the total")
    saved = notebook.save()
    assert "planted" not in json.dumps(saved.metadata).lower()
    assert not any("opendatasci" in output.get("metadata", {}) for output in saved.cells[1].outputs)

    notebook.evaluate_js(
        "window.writes = []; panel.model.metadataChanged.connect((_, change) => writes.push(change.key))"
    )
    notebook.restart_kernel()
    notebook.run()
    expect(notebook.get_output(2)).to_contain_text("42")
    assert len(lab.model.requests) == 2
    assert "opendatasci" not in notebook.evaluate_js("return writes")

    shutil.copy(lab.directory / "renamed.ipynb", lab.directory / "copy.ipynb")
    copy = lab.open_in_same_page(notebook, f"{lab.directory.name}/copy.ipynb")
    expect(copy.show_sidebar()).to_contain_text("The total is ready.")
    assert not copy.dirty
    lab.model.queue_replies(text_reply("You asked for the total."))
    copy.send_message("What did I ask?")
    wait_for_prompt(copy, "What did I ask?")
    assert "Find the total" in str(lab.model.requests[-1]["messages"])
    assert get_prompts(lab.open_in_same_page(copy, notebook.path)) == ["Find the total"]


def test_two_tabs_stay_synchronized_and_reload_restores_unsaved_turns(lab):
    lab.model.queue_replies(text_reply("One."), text_reply("Two."), text_reply("Three."))
    first = lab.open([LOAD, "%%agent\nFirst"])
    first.run()
    wait_for_prompt(first, "First")
    first.save()
    second = lab.open_in_new_page(first.path)
    second.send_message("From the other tab")
    wait_for_prompt(first, "From the other tab")
    first.set_source(1, "%%agent\nFirst, edited")
    first.run(1)
    wait_for_prompt(second, "First, edited")

    # The saved file still contains the replaced turn.
    second.reload()
    wait_for_prompt(second, "First, edited")
    assert get_prompts(second) == get_prompts(first) == ["First, edited", "From the other tab"]

    # The second tab can detect this restart only by the kernel's new session id.
    expect(second.show_sidebar()).to_contain_text("Two.")
    first.restart_kernel()
    first.set_source(1, "%agent strip")
    first.run()
    second.wait_until("!panel.model.getMetadata('opendatasci')")
    expect(second.sidebar).not_to_contain_text("Two.")
    expect(second.sidebar.locator("textarea")).to_be_visible()
    assert (first.threads, second.threads) == (None, None)


def test_newer_metadata_is_reported_and_preserved_until_strip(lab):
    future_metadata = {"version": 99, "anything": [1.5]}
    lab.model.queue_replies(text_reply("Still works."))
    notebook = lab.open([LOAD, "%%agent\nHello", "1"], metadata={"opendatasci": future_metadata})
    notebook.run()
    expect(notebook.get_output(1)).to_contain_text("newer release")
    saved = notebook.save()
    assert saved.metadata.opendatasci == future_metadata
    assert saved.cells[1].outputs[-1].metadata.opendatasci.turns[0].prompt == "Hello"

    notebook.set_source(2, "%agent strip")
    notebook.run(2)
    saved = notebook.save()
    assert "opendatasci" not in str(
        [saved.metadata, [output.get("metadata") for output in saved.cells[1].outputs]]
    )
    assert "Still works." in str(saved.cells[1].outputs)


def test_turns_are_stored_in_outputs_with_a_warning_at_the_size_limit(lab):
    lab.model.queue_replies(text_reply("Too much."), text_reply("Also kept."))
    initial_metadata = serialize_turns(create_turn("Earlier", key=""))
    size = len(json.dumps(initial_metadata))
    lower_limit = f"import jupyter_opendatasci.storage.notebook_format as f; f.MAX_BYTES = {size}"
    notebook = lab.open(
        [f"{LOAD}\n{lower_limit}", "%%agent\nOne", "%%agent\nTwo"], metadata={"opendatasci": initial_metadata}
    )
    notebook.run()
    expect(notebook.get_output(2)).to_contain_text("reached the limit")
    saved = notebook.save()
    assert saved.metadata.opendatasci == initial_metadata
    assert [turn.prompt for turn in read_notebook(saved)["main"]] == ["Earlier", "One", "Two"]


def test_large_untrusted_thread_loads_completely_and_its_buttons_are_inert(lab):
    # The thread exceeds Jupyter Server's message size limit.
    threads = serialize_turns(
        *(create_turn(f"Question {n}", key="", code="#" + "é" * 11_000) for n in range(500))
    )
    args = json.dumps({"action": "pull", "subject": "payload"})
    attributes = f"data-commandlinker-command='opendatasci:turn-action' data-commandlinker-args='{args}'"
    html = f"<button {attributes}>Plot</button>"
    output = nbformat.v4.new_output("display_data", {"text/html": html})
    cell = nbformat.v4.new_code_cell("%%agent\nPlot it", outputs=[output])
    notebook = lab.open([cell], metadata={"opendatasci": threads})
    notebook.get_output(0).get_by_text("Plot").click()
    expect(notebook.page.get_by_text("Run the cell to use its buttons")).to_be_visible()
    expect(notebook.sidebar).to_be_hidden()
    expect(notebook.show_sidebar()).to_contain_text("Question 499")
