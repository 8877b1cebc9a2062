"""Tests of the change cards in JupyterLab cells after undo and a page reload."""

import pytest
from playwright.sync_api import expect

from tests.support.fake_server import python_reply, text_reply

pytestmark = pytest.mark.browser
LOAD = "%load_ext opendatasci\nprice = 10"


def get_button(container, name):
    return container.get_by_role("button", name=name, exact=True)


def test_cards_show_undone_after_the_button_a_reload_and_the_command(lab, tmp_path):
    for code in ("total = 1", "price = price * 2", "price = price + 1"):
        lab.model.queue_replies(python_reply(code), text_reply("Done."))
    sources = [f"%%agent --apply always\n{prompt}" for prompt in ("Total", "Double", "Add one")]
    notebook = lab.open([LOAD, *sources, ""])
    notebook.run()
    notebook.save()

    get_button(notebook.get_output(2), "Undo").dblclick()
    get_button(notebook.sidebar, "Undo anyway").click()
    for index in (2, 3):
        expect(notebook.get_output(index)).to_contain_text("Undone")
        expect(get_button(notebook.get_output(index), "Undo")).to_have_count(0)
    assert notebook.evaluate("price") == "10"
    notebook.page.screenshot(path=tmp_path / "undone.png")

    # The saved file is from before the undo, and the reload discards the display ids.
    notebook.reload()
    expect(notebook.get_output(3)).to_contain_text("Undone")
    expect(get_button(notebook.get_output(1), "Undo")).to_be_visible()
    notebook.set_source(4, "%agent undo")
    notebook.run(4)
    expect(notebook.get_output(1)).to_contain_text("Undone")
    notebook.page.screenshot(path=tmp_path / "reloaded.png")
    assert ["Undone" in str(cell.outputs) for cell in notebook.save().cells[1:4]] == [True] * 3


def test_undo_after_a_restart_reports_the_file_that_it_cannot_restore(lab):
    (lab.directory / "log.txt").write_text("start")
    for word in ("a", "b"):
        lab.model.queue_replies(
            python_reply(f"with open('log.txt', 'a') as _file: _file.write(' {word}')"), text_reply("Done.")
        )
    notebook = lab.open([LOAD, "%%agent --apply always\nA", "%%agent --apply always\nB", ""])
    notebook.run()
    notebook.restart_kernel()
    notebook.run()
    expect(notebook.get_output(1)).to_contain_text("already applied")
    get_button(notebook.get_output(2), "Undo").click()
    expect(notebook.sidebar).to_contain_text("no longer kept")
    assert (lab.directory / "log.txt").read_text() == "start a b"
    expect(notebook.get_output(2)).not_to_contain_text("Undone")
