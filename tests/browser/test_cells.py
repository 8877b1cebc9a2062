import pytest
from playwright.sync_api import expect

from tests.support.fake_server import text_reply, tool_reply

pytestmark = pytest.mark.browser
LARGE_OUTPUT_CODE = (
    "from PIL import Image\nprint('pad ' * 100_000, 'PLANTED', 'sk-ant-' + 'abcdefgh' * 4)\n"
    "Image.new('RGB', (3000, 1500))"
)


def get_last_tool_result(lab):
    return lab.model.requests[-1]["messages"][-1]["content"][0]


def answer_question(notebook, choice, expected_text):
    notebook.sidebar.get_by_role("button", name=choice, exact=True).click()
    expect(notebook.sidebar).to_contain_text(expected_text)


def test_read_cells_respects_size_limits_and_privacy(lab):
    notebook = lab.open([LARGE_OUTPUT_CODE, "marker = 'TYPED'"])
    notebook.run()
    notebook.select_cell(1)
    lab.model.queue_replies(
        tool_reply("read_cells"), tool_reply("read_cells", ids=["c0"]), text_reply("I have read it.")
    )
    notebook.send_message("Read the notebook")
    expect(notebook.sidebar).to_contain_text("I have read it.")
    assert "id c1 (code, active):\\nmarker" in str(lab.model.requests[0]["messages"])
    text, image = get_last_tool_result(lab)["content"]
    assert "PLANTED [redacted]" in text["text"]
    assert len(text["text"]) < 15_000
    size = notebook.evaluate_js(
        "const bitmap = await createImageBitmap(await (await fetch(`data:image/png;base64,${arg}`)).blob());"
        "return [bitmap.width, bitmap.height]",
        image["source"]["data"],
    )
    assert size == [1024, 512]

    notebook.send_message("/config privacy=schema")
    expect(notebook.sidebar).to_contain_text("/config privacy=schema")
    lab.model.reset()
    lab.model.queue_replies(tool_reply("read_cells", ids=["c0", "c1"]), text_reply("Only the outline."))
    notebook.send_message("Read it again")
    expect(notebook.sidebar).to_contain_text("Only the outline.")
    assert "marker = " in str(get_last_tool_result(lab))
    assert not any(word in str(lab.model.requests) for word in ("PLANTED", "TYPED", "base64"))


def test_fix_applies_an_accepted_edit_and_rejects_a_stale_one(lab):
    notebook = lab.open(["total = 1\nprint(totl)"])
    notebook.run(0)
    edit = tool_reply("edit_cell", id="c0", old="totl", new="total")
    lab.model.queue_replies(edit, text_reply("You changed it."))
    fix_button = notebook.get_cell(0).get_by_role("button", name="Fix with agent")
    fix_button.click()
    expect(notebook.sidebar).to_contain_text("+print(total)")
    assert "NameError" in str(lab.model.requests[0]["messages"])
    edited_source = "total = 2\nprint(totl)"
    notebook.set_source(0, edited_source)
    answer_question(notebook, "Accept", "You changed it.")
    assert "refused" in str(get_last_tool_result(lab))
    assert notebook.sources == [edited_source]

    lab.model.queue_replies(edit, text_reply("As you wish."), edit, text_reply("Repaired."))
    fix_button.click()
    answer_question(notebook, "Reject", "As you wish.")
    assert notebook.sources == [edited_source]
    fix_button.click()
    answer_question(notebook, "Accept", "Repaired.")
    notebook.run_command("notebook:undo")
    assert notebook.sources == [edited_source]
    notebook.run_command("notebook:redo")
    notebook.run(0)
    expect(notebook.get_output(0)).to_have_text("2")
    expect(fix_button).to_have_count(0)

    notebook.run_command("notebook:insert-cell-below")
    original_sources = notebook.sources
    notebook.send_message("/export")
    notebook.wait_until("panel.model.cells.length > 3")
    notebook.save()
    notebook.run_command("notebook:undo-cell-action")
    assert notebook.sources == original_sources


def test_ask_again_calls_the_model_for_that_cell(lab):
    lab.model.queue_replies(
        tool_reply("run_python", code="print(x)"), text_reply("It is small."), text_reply("Now it is large.")
    )
    notebook = lab.open(["%load_ext opendatasci\nx = 1", "%%agent\nHow big is x?"])
    notebook.run()
    notebook.evaluate("globals().update(x=1000)")
    notebook.run(1)
    notebook.get_output(1).get_by_role("button", name="Ask again").click()
    expect(notebook.get_output(1)).to_contain_text("Now it is large.")


def test_chat_turns_are_inserted_as_cells_that_run_all_replays(lab):
    cells = ["x = 1", "x = abs(x)\nrate = 2", "x *= 1\nseen = x"]
    notebook = lab.open(cells)
    notebook.run()
    notebook.run(1)
    chat = notebook.show_sidebar()
    steps = {
        "Import": "import math",
        "Aside": "other = 5",
        "Scale": "x = math.floor(x * rate)",
        "Add": "x += 10",
        "Spoil": "x = 0",
    }
    for count, (prompt, code) in enumerate(steps.items(), 1):
        lab.model.queue_replies(tool_reply("run_python", code=code), text_reply("Done."))
        notebook.send_message(prompt)
        if code.startswith("x"):
            chat.get_by_role("button", name="Apply", exact=True).click()
        expect(chat.locator("article.ods-done")).to_have_count(count)
    expect(chat.get_by_text("Added to the notebook")).to_have_count(4)
    notebook.send_message("/undo")
    expect(chat).to_contain_text("cell of “Spoil” is removed")
    added = ["%load_ext opendatasci", "%%agent\nImport", "%%agent\nScale", "%%agent\nAdd"]
    assert notebook.sources == [*cells[:2], *added[:2], cells[2], *added[2:]]

    notebook.restart_kernel()
    notebook.run()
    assert notebook.evaluate("x, seen") == "(12, 1)" and len(lab.model.requests) == 2 * len(steps)

    notebook.set_source(6, "%%agent --apply always\nAdd")
    notebook.evaluate("globals().update(x=100)")
    notebook.start(6)
    notebook.get_output(6).get_by_role("button", name="Run again").click()
    notebook.wait_for_execution()
    lab.model.queue_replies(text_reply("Asked anew."))
    chat.get_by_role("button", name="Ask again").click()
    notebook.get_output(6).get_by_role("button", name="Keep the changes").click()
    expect(notebook.get_output(6)).to_contain_text("Asked anew.")
