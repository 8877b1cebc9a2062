"""Tests of chat commands in JupyterLab: completion deletes no turn, and `/fix` keeps its options."""

import pytest
from playwright.sync_api import expect

from tests.support.fake_server import python_reply, text_reply, tool_reply

pytestmark = pytest.mark.browser


def test_completed_commands_delete_no_turn_and_fix_discards_its_sandbox_changes(lab):
    notebook = lab.open(["%load_ext opendatasci\nrows = [1, 2, 3]", "print(rws)"])
    notebook.run(0)
    chat = notebook.show_sidebar().locator(".ods-chat")
    message_box = chat.get_by_label("Message", exact=True)

    def submit_prefix(prefix, expected_text):
        message_box.press_sequentially(prefix)
        message_box.press("Enter")
        message_box.press("Enter")
        expect(chat).to_contain_text(expected_text)

    lab.model.queue_replies(
        python_reply("total = sum(rows)"),
        text_reply("About apples."),
        text_reply("About pears."),
        text_reply("About plums."),
    )
    for prompt, answer in (("First", "About apples."), ("Second", "About pears.")):
        notebook.send_message(prompt)
        expect(chat).to_contain_text(answer)
    submit_prefix("/u", "There is no command 'u'")
    submit_prefix("/str", "There is no command 'str'")
    submit_prefix("/r", "The model has forgotten “Second”")
    submit_prefix("/c", "The model has forgotten this thread")
    assert notebook.evaluate("total") == "6"
    notebook.send_message("Third")
    expect(chat).to_contain_text("About plums.")
    assert len(lab.model.requests[-1]["messages"]) == 1

    edit = tool_reply("edit_cell", id="c1", old="rws", new="rows")
    lab.model.queue_replies(python_reply("rows = rows[:1]"), edit, text_reply("It was a typo."))
    notebook.run(1)
    notebook.get_cell(1).get_by_role("button", name="Fix with agent").click()
    expect(chat).to_contain_text("+print(rows)")
    notebook.save()
    notebook.restart_kernel()
    notebook.run(0)
    expect(chat).to_contain_text("Accept")
    chat.get_by_role("button", name="Accept", exact=True).click()
    expect(chat).to_contain_text("It was a typo.")
    expect(chat.locator(".ods-turn.ods-done").last).to_contain_text("It was a typo.")
    assert notebook.evaluate("rows") == "[1, 2, 3]"
    for answer in ("About apples.", "About pears."):
        expect(chat).to_contain_text(answer)
    expect(chat.get_by_text("The model has forgotten this turn.")).to_have_count(2)
    # The style of the sidebar's placeholders must not apply to a turn's notices.
    expect(chat.locator(".ods-notice").first).to_have_css("padding-top", "0px")
