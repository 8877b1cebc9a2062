"""Continue, progress bars, workers' sections and the announcement of questions, in JupyterLab."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.test_buttons import LOAD, get_button
from tests.support.fake_server import Reply, python_reply, text_reply, tool_reply

pytestmark = pytest.mark.browser
PROGRESS_CODE = "import time\nfrom tqdm import tqdm\nfor _ in tqdm(range(600)): time.sleep(0.1)"


def respond_as_worker(body):
    if "Fit the forest" in json.dumps(body["messages"][0]):
        return Reply(fault=401)
    is_first_call = len(body["messages"]) == 1
    return python_reply("print('mean', price)") if is_first_call else text_reply("The mean is **10**.")


def test_continue_buttons_resume_the_turn_in_its_cell(lab):
    lab.model.queue_replies(python_reply("half = price / 2"), python_reply(PROGRESS_CODE))
    notebook = lab.open([LOAD, "%%agent\nCompare the models"])
    output = notebook.get_output(1)
    notebook.start()
    expect(output).to_contain_text("it/s]")
    notebook.run_command("notebook:interrupt-kernel")
    notebook.wait_for_execution()

    lab.model.queue_replies(tool_reply("spawn_workers", tasks=["Compute the mean", "Fit the forest"]))
    lab.model.responder = lambda body: (
        Reply(fault=401) if "Compare the models" in json.dumps(body["messages"]) else respond_as_worker(body)
    )
    get_button(output, "Continue").focus()
    notebook.page.keyboard.press("Enter")
    expect(output).to_contain_text("failed, nothing applied")

    lab.model.queue_replies(text_reply("The baseline wins."))
    get_button(notebook.show_sidebar(), "Continue").click()
    expect(output).to_contain_text("The baseline wins.")
    for text in (
        "Worker 1 · done",
        "mean 10",
        "The mean is 10.",
        "Worker 2 · failed",
        "did not accept the key",
    ):
        expect(output).to_contain_text(text)
    expect(notebook.sidebar.get_by_role("region", name="Worker 1")).to_contain_text("The mean is 10.")
    expect(notebook.sidebar.get_by_role("region", name="Worker 2")).to_contain_text("did not accept")
    assert notebook.evaluate("half") == "5.0"
    expect(get_button(output, "Continue")).to_have_count(0)


def test_question_is_brought_into_view_or_announced(lab):
    questions = [tool_reply("ask_user", question="Which?", choices=[choice]) for choice in ("Net", "Euro")]
    questions[1].delay = 1
    lab.model.queue_replies(*questions, text_reply("Net euros."))
    other_path = lab.write(["pass"], name="other.ipynb")
    notebook = lab.open([LOAD, "%%agent\nTotal?", *["pass\n" * 30] * 3])
    notebook.start()
    expect(get_button(notebook.get_output(1), "Net")).to_be_in_viewport()
    assert notebook.evaluate_js("return panel.content.mode") == "command"
    get_button(notebook.get_output(1), "Net").click()
    notebook.run_command("docmanager:open", path=other_path, kernelPreference={"shouldStart": False})

    toast = notebook.page.locator(".Toastify__toast", has_text="waiting for your answer in analysis.ipynb")
    get_button(toast, "Show").click()
    expect(get_button(notebook.get_output(1), "Euro")).to_be_focused()
    notebook.page.keyboard.press("Enter")
    expect(notebook.get_output(1)).to_contain_text("Net euros.")
    expect(toast).to_have_count(0)
