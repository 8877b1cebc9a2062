"""Tests of the sidebar and the inline panel in JupyterLab. Each covers a workflow, as pages load slowly."""

import json
import threading

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.browser.chat_view import find_low_contrast_text
from tests.notebook.chat import samples
from tests.support.fake_server import python_reply, text_reply, tool_reply

pytestmark = pytest.mark.browser
DATA = """%load_ext opendatasci
import pandas as pd
sales = pd.DataFrame({"region": ["East", "West", None], "price": [5, 10, 7]})"""
PLOT = """import pathlib, time
import matplotlib.pyplot as plt
plt.plot([1, 2])
print("half drawn")
while not pathlib.Path("go").exists():
    time.sleep(0.02)
plt.plot([2, 1])
lines = len(plt.gca().lines)"""
STEP = """import pathlib, time
print("counting", flush=True)
time.sleep(1.5)
sales = sales.dropna()
def double(x): return 2 * x
sales.plot.bar(x="region")
sales"""


def get_button(chat, name):
    return chat.get_by_role("button", name=name, exact=True)


def send_prompt(chat, text):
    chat.get_by_label("Message", exact=True).fill(text)
    get_button(chat, "Send").click()


def test_sidebar_streams_applies_pulls_exports_and_undoes_an_analysis(lab, recording_server):
    notebook = lab.open([DATA])
    notebook.run()
    chat = notebook.show_sidebar().locator(".ods-chat")
    code_gate, answer_gate = threading.Event(), threading.Event()
    answer = "The prices that are left are $5 and $10, so $\\bar{x}$ is 1234.5."
    lab.model.queue_replies(
        python_reply(STEP, gate=code_gate), text_reply(answer, gate=answer_gate), text_reply(answer)
    )

    chat.get_by_label("Message", exact=True).press_sequentially("Clean @sa")
    chat.get_by_role("option", name="sales").click()
    notebook.page.keyboard.press("Enter")
    expect(chat.locator(".ods-step pre")).to_contain_text("import")
    expect(chat).not_to_contain_text("dropna")
    code_gate.set()
    expect(chat.locator(".ods-step", has=notebook.page.locator(".ods-elapsed"))).to_contain_text("counting")
    expect(chat).to_contain_text("The prices that")
    expect(chat).not_to_contain_text("1234.5")
    expect(chat.get_by_role("cell", name="West")).to_be_visible()
    expect(chat.get_by_role("img", name="Plot").first).to_be_visible()
    answer_gate.set()

    expect(chat.get_by_role("group", name="Question")).to_contain_text("3 → 2 rows")
    assert notebook.evaluate("len(sales)") == "3"
    get_button(chat, "Apply").click()
    expect(chat.locator(".ods-footer")).to_contain_text("1 step")
    expect(chat.locator(".ods-decision")).to_have_text("Apply the changes to sales? Apply")
    expect(chat.locator(".ods-reply")).to_contain_text("$5 and $10")
    expect(chat.locator("math")).to_have_count(1)
    expect(chat.locator("mark")).to_have_text("1234.5")
    expect(chat.locator(".ods-cost")).to_contain_text("$")
    assert notebook.evaluate("len(sales)") == "2"
    for theme in ("dark", "light"):
        notebook.set_theme(theme)
        assert find_low_contrast_text(chat) == []

    get_button(chat, "Pull double").click()
    expect(chat).to_contain_text("is now in your kernel")
    assert notebook.evaluate("double(4)") == "8"
    get_button(chat, "Export").click()
    notebook.wait_until(
        "[...panel.model.cells].some((cell) => cell.sharedModel.getSource().includes('dropna'))"
    )
    get_button(chat, "Undo").click()
    expect(chat.get_by_role("group", name="Changes")).to_contain_text("Undone")
    assert notebook.evaluate("len(sales)") == "3"

    markup = samples.build_malicious_markup(recording_server.url)
    # The sandbox drops HTML that contains a script, and a Styler does not escape its values.
    value = markup.replace("<script>", "")
    lab.model.queue_replies(python_reply(f"pd.DataFrame({{{value!r}: [{value!r}]}}).style"))
    lab.model.responder = lambda body: text_reply(markup)
    get_button(chat, "New thread").click()
    get_button(chat, "What data is in this notebook?").click()
    expect(get_button(chat, "Add as cell")).to_be_visible()
    expect(chat.locator(".ods-table")).to_contain_text("cell")
    assert (notebook.page.evaluate(samples.FIND_ACTIVE_CONTENT), recording_server.requests) == ([], [])
    get_button(chat, "Add as cell").click()
    expect(get_button(chat, "Add as cell")).to_have_count(0)
    assert '%%agent --thread "chat-2"\nWhat data is in this notebook?' in notebook.sources
    chat.get_by_label("Thread", exact=True).select_option("main")
    expect(chat.get_by_role("log")).to_contain_text("Clean @sales")
    expect(chat.get_by_role("log")).not_to_contain_text("What data")


def test_sidebar_works_during_running_cells_and_after_a_reload(lab):
    notebook = lab.open([DATA, PLOT, "%%agent\nWhich region?"])
    notebook.run(0)
    chat = notebook.show_sidebar().locator(".ods-chat")
    expect(chat).to_contain_text("Ask about your data")

    lab.model.queue_replies(
        python_reply("import matplotlib.pyplot as plt\nplt.plot([3, 3])"), text_reply("Drawn beside yours.")
    )
    notebook.start(1)
    expect(notebook.get_output(1)).to_contain_text("half drawn")
    send_prompt(chat, "/cost")
    expect(chat.locator(".ods-command-result.ods-done")).to_be_visible()
    send_prompt(chat, "Draw a line")
    expect(chat.locator("article")).to_contain_text("Draw a line")
    (lab.directory / "go").touch()
    notebook.wait_for_execution()
    expect(chat.locator("article.ods-done")).to_contain_text("Drawn beside yours.")
    assert notebook.evaluate("lines") == "2"
    assert [output.output_type for output in notebook.save().cells[1].outputs] == ["stream", "display_data"]

    lab.model.queue_replies(
        tool_reply("ask_user", question="East or West?", choices=["East", "West"]), text_reply("North it is.")
    )
    notebook.start(2)
    expect(chat.locator("article").last).to_contain_text("%%agent cell")
    expect(get_button(chat, "East")).to_be_visible()
    notebook.reload().show_sidebar()
    chat.get_by_label("Your own answer").fill("North")
    notebook.page.keyboard.press("Enter")
    expect(chat.locator("article.ods-done").last).to_contain_text("North it is.")
    expect(chat.locator(".ods-decision")).to_have_text("East or West? North")
    expect(get_button(chat, "East")).to_have_count(0)


def test_inline_panel_handles_setup_chat_reload_and_restart(lab):
    unset_credentials = "import os\ndel os.environ['ANTHROPIC_API_KEY'], os.environ['ANTHROPIC_BASE_URL']"
    set_config_home = f"os.environ['XDG_CONFIG_HOME'] = {str(lab.directory / '.config')!r}"
    notebook = lab.open([f"{unset_credentials}\n{set_config_home}\n%load_ext opendatasci", "%agent chat"])
    notebook.run()
    page, chat, api_key = notebook.page, notebook.get_output(1).locator(".ods-chat"), "my-own-key-0123456789"
    expect(chat).to_contain_text("GB of memory")
    expect(notebook.get_output(1).locator(".ods-panel-note")).to_be_hidden()
    notebook.evaluate(f"os.environ.update(ANTHROPIC_BASE_URL={lab.model.url!r})")
    expect(chat.get_by_role("textbox", name="API key")).to_have_attribute("type", "password")
    chat.get_by_role("textbox", name="API key").fill(api_key)
    page.keyboard.press("Enter")
    expect(chat).to_contain_text("Ask about your data")

    lab.model.queue_replies(text_reply("Hello from the panel."))
    sources = notebook.sources
    page.keyboard.type("add a bdd")
    for keys in ("Shift+Enter", "Escape", "Tab", "b", "d", "d", "Shift+Tab", "Enter"):
        page.keyboard.press(keys)
    expect(chat.locator("article.ods-done")).to_contain_text("Hello from the panel.")
    expect(chat.locator(".ods-prompt")).to_contain_text("add a bdd")
    assert notebook.sources == sources

    state = notebook.evaluate("__import__('ipywidgets').Widget.get_manager_state()")
    saved = notebook.save()
    assert len(state) < 5_000
    assert (
        api_key
        not in state + json.dumps(saved) + (lab.directory / ".config/opendatasci/config.toml").read_text()
    )
    assert "run this cell again" in HTMLExporter().from_notebook_node(nbformat.from_dict(saved))[0]
    notebook.reload()
    expect(chat).to_contain_text("Hello from the panel.")
    notebook.restart_kernel()
    expect(notebook.get_output(1).locator(".ods-panel-note")).to_be_visible()
    notebook.reload()
    expect(notebook.get_output(1).get_by_text("model not found")).to_have_count(1)
    expect(notebook.get_output(1).get_by_text("model not found")).to_be_hidden()
    expect(notebook.get_output(1).locator(".ods-panel-note")).to_be_visible()
