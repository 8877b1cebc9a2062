"""Tests of the approval card in Chromium: diffs, checkboxes and a second review."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from jupyter_opendatasci.messages import Change, Question
from jupyter_opendatasci.notebook.chat.rendering import render_question
from jupyter_opendatasci.values.diff import diff_values
from tests.browser.chat_view import find_low_contrast_text
from tests.support.fake_server import python_reply, text_reply

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=window.hacked=1>"
LOAD = f"""%load_ext opendatasci
import pandas as pd
df = pd.DataFrame({{'id': [11, 12, 13, 14, 15], 'city': ['Oslo', 'lima ', {MARKUP!r}, 'Pune', '$x$'],
    'day': ['2024-01-0%d' % n for n in range(1, 6)], 'sales': [9.5, 4.0, None, 7.25, 3.0]}})
limit = 1
_ = open('notes.txt', 'w').write('Sales\\nsource: shop\\nstatus: raw\\n')"""
CLEAN = """df = df.dropna().reset_index(drop=True)
df['day'], df['sales'] = pd.to_datetime(df.day), 0.0
df['city'] = df.city.replace('lima ', 'Lima')
limit = 2
_ = open('notes.txt', 'w').write('Sales\\nsource: shop\\nstatus: clean\\n')"""


def get_button(container, name):
    return container.get_by_role("button", name=name, exact=True)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_chat_card_shows_data_as_text_and_selects_required_changes_together(loaded_view, theme):
    view = loaded_view.open(theme=theme)
    summary, diff = diff_values(*(pd.DataFrame({MARKUP: [value, "b"]}) for value in ("a", MARKUP)))
    changes = [Change("variable", "df", "replaced", summary, diff=diff)]
    changes += [Change("file", f"{number}.txt", "created") for number in range(30)]
    requirements = [[], [2], [1], *[[]] * 28]
    question = Question("apply", "key", "Apply?", ["Apply", "Keep mine"], "", changes, requirements)
    view.show_turns(questions=[render_question("id", question)])
    expect(view.page.locator("ins")).to_have_text(f"'{MARKUP}'")
    expect(view.log).to_contain_text("And 11 more: new file × 11")
    assert (view.page.locator("img").count(), find_low_contrast_text(view.chat)) == (0, [])
    view.page.get_by_label("All 31 changes").uncheck()
    expect(view.get_button("Apply 0 of 31")).to_be_disabled()
    view.page.get_by_label("1.txt", exact=True).press("Space")
    view.get_button("Apply 2 of 31").press("Enter")
    assert view.sent_messages[-1]["text"] == "Apply only #3 #2"


def test_cell_card_applies_by_keyboard_and_is_reviewed_again_in_the_sidebar(lab, tmp_path):
    lab.model.queue_replies(python_reply(CLEAN), text_reply("Cleaned."))
    notebook = lab.open([LOAD, "%%agent\nClean it"])
    page, output = notebook.page, notebook.get_output(1)
    page.set_viewport_size({"width": 1400, "height": 1300})
    notebook.start()
    expect(output.get_by_role("checkbox", name="notes.txt")).to_be_checked()
    expect(output).to_contain_text("sales overwritten with one value in 4 rows")
    expect(output.get_by_role("region").first).to_contain_text(MARKUP)
    page.screenshot(path=tmp_path / "question.png")
    page.keyboard.press("Alt+Shift+A")
    expect(get_button(output, "Apply")).to_be_focused()
    for _ in range(3):  # The grid of notes.txt, its toggle, and its checkbox.
        page.keyboard.press("Shift+Tab")
    for key in ("Space", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(get_button(output, "Apply 2 of 3")).to_be_focused()
    page.keyboard.press("Enter")
    notebook.wait_for_execution()
    expect(output).to_contain_text("Partly applied")
    assert (notebook.evaluate("limit"), (lab.directory / "notes.txt").read_text()[-4:]) == ("2", "raw\n")
    assert "7.25" not in str(notebook.save().metadata)

    notebook.set_theme("dark")
    for toggle in output.get_by_text("Diff", exact=True).all():
        toggle.press("Enter")
    get_button(output, "Review again").press("Enter")
    expect(get_button(notebook.sidebar, "Apply")).to_be_visible()
    page.screenshot(path=tmp_path / "review.png")
    get_button(notebook.sidebar, "Apply").press("Enter")
    expect(output).not_to_contain_text("not applied")
    expect(get_button(output, "Undo")).to_be_visible()
    assert (lab.directory / "notes.txt").read_text().endswith("clean\n")
    assert (notebook.evaluate_js("return window.hacked"), len(lab.model.requests)) == (None, 2)
