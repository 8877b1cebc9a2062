import pytest
from playwright.sync_api import expect

from tests.support.fake_server import python_reply, text_reply, tool_reply

pytestmark = pytest.mark.browser
LOAD = "%load_ext opendatasci\nprice = 10"


def get_button(container, name):
    return container.get_by_role("button", name=name, exact=True)


def test_buttons_answer_questions_during_run_all_and_cell_order_is_preserved(lab):
    malicious_choice = "<img src=x onerror='window.hacked=1'>"
    lab.model.queue_replies(
        tool_reply("ask_user", question="By how much?", choices=["Double", malicious_choice]),
        tool_reply("ask_user", question="Any note?", choices=["None"]),
        python_reply("price = price * 2"),
        text_reply("It is doubled."),
    )
    notebook = lab.open([LOAD, "%%agent\nRaise the price", "print('after', price)"])
    notebook.start()
    output = notebook.get_output(1)
    expect(get_button(output, malicious_choice)).to_be_visible()
    get_button(output, "Double").click()

    expect(get_button(output, "None")).to_be_visible()
    # In command mode, these keys would delete the cell and insert new ones.
    output.get_by_label("Your answer").press_sequentially("add a bad note")
    notebook.page.keyboard.press("Enter")

    expect(get_button(output, "Apply")).to_be_visible()
    notebook.page.keyboard.press("Alt+Shift+A")
    expect(get_button(output, "Apply")).to_be_focused()
    notebook.page.keyboard.press("ArrowRight")
    expect(get_button(output, "Keep mine")).to_be_focused()
    notebook.page.keyboard.press("Shift+Enter")
    notebook.page.keyboard.press("ArrowLeft")
    notebook.page.keyboard.press("Enter")
    notebook.wait_for_execution()

    expect(notebook.get_output(2)).to_contain_text("after 20")
    assert "add a bad note" in str(lab.model.requests[-1])
    assert notebook.evaluate_js("return window.hacked") is None
    saved = notebook.save()
    assert len(saved.cells) == 3
    assert "widget-view" not in str(saved.cells[1].outputs)
    assert "add a bad note" in str(saved.cells[1].outputs)

    get_button(output, "Undo").click()
    expect(notebook.sidebar).to_contain_text("/undo")
    notebook.wait_until("panel.model.getMetadata('opendatasci').turns[0].state === 'undone'")
    assert notebook.evaluate("price") == "10"


def test_sidebar_opens_on_the_pending_question_after_a_reload(lab):
    lab.model.queue_replies(
        tool_reply("ask_user", question="Net or gross?", choices=["Net", "Gross"]), text_reply("Net it is.")
    )
    notebook = lab.open([LOAD, "%%agent\nTotal?"])
    notebook.start()
    expect(get_button(notebook.get_output(1), "Net")).to_be_visible()
    notebook.save()
    notebook.reload()
    get_button(notebook.sidebar, "Net").click()
    expect(notebook.sidebar).to_contain_text("Net it is.")
    expect(notebook.get_output(1)).to_contain_text("Net it is.")
    assert "widget-view" not in str(notebook.save().cells[1].outputs)
    notebook.wait_until("panel.model.getMetadata('opendatasci')?.turns[0].state === 'done'")


def test_without_extensions_questions_use_stdin_and_records_are_stored_in_outputs(lab):
    lab.model.queue_replies(
        tool_reply("ask_user", question="Net or gross?", choices=["Net", "Gross"]), text_reply("Gross it is.")
    )
    path = lab.write([LOAD, "%%agent\nTotal?"])
    notebook = lab.open_in_new_page(
        path, without=["jupyter-opendatasci", "@jupyter-widgets/jupyterlab-manager", "anywidget"]
    )
    notebook.start()
    notebook.get_output(1).locator(".jp-Stdin-input").fill("2")
    notebook.page.keyboard.press("Enter")
    notebook.wait_for_execution()
    assert "opendatasci" not in notebook.save().metadata
    notebook.restart_kernel()
    notebook.page.close()

    # Running the cell clears the output that holds the record, so the extension must have cached it.
    notebook = lab.open_in_new_page(path)
    notebook.run()
    expect(notebook.get_output(1)).to_contain_text("Gross it is.")
    assert len(lab.model.requests) == 2
    notebook.wait_until("panel.model.getMetadata('opendatasci')?.turns.length === 1")
