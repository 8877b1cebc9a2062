"""Tests of the chat view in Chromium, driven by server messages."""

import pytest
from playwright.sync_api import expect

from jupyter_opendatasci.messages import Output, Question
from jupyter_opendatasci.notebook.chat import protocol
from jupyter_opendatasci.notebook.chat.rendering import render_question
from tests.browser.chat_view import build_full_patch, build_status, find_low_contrast_text
from tests.notebook.chat import samples
from tests.notebook.chat.test_protocol import CLIENT_MESSAGES, SERVER_MESSAGES

pytestmark = pytest.mark.browser
DISTANCE_FROM_BOTTOM = "(log) => log.scrollHeight - log.scrollTop - log.clientHeight"
WAIT_TWO_FRAMES = "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


def render_questions(*questions):
    return [render_question(question.key, question, ["A filter left no rows."]) for question in questions]


def append_text(view, turn, text):
    view.deliver_message(
        protocol.Update(None, None, [protocol.Patch(turn.id, "running", 2, text, [], "", 0)])
    )
    view.page.evaluate(WAIT_TWO_FRAMES)


def test_view_renders_the_server_fixtures_and_sends_the_client_fixtures(view):
    page = view.page
    for message in SERVER_MESSAGES[:4]:
        view.deliver_message(message)
    page.wait_for_function("sent.length === 2")
    for name in ("Apply", "Stop", "Show earlier turns (3)"):
        view.get_button(name).dispatch_event("click")
    for message in SERVER_MESSAGES[4:]:
        view.deliver_message(message)
    for name in ("Undo", "Pull model", "Export", "Add as cell", "Try again"):
        view.get_button(name).dispatch_event("click")
    view.message_box.press_sequentially("Read @sa")
    view.message_box.press("Enter")
    view.message_box.press("Enter")
    view.get_button("New thread").click()
    view.get_button("a-model").click()
    page.get_by_label("An OpenAI-compatible server").check()
    page.get_by_label("Address").fill("http://localhost:11434/v1")
    page.get_by_label("Model", exact=True).fill("qwen")
    view.get_button("Use this model").click()
    assert view.sent_messages == CLIENT_MESSAGES
    view.deliver_message(SERVER_MESSAGES[-1])
    expect(page.get_by_role("alert")).to_contain_text("must begin with http")
    view.expand_all()
    for text in (
        "Look first.",
        "Dropped 1 row.",
        "Count the rows",
        "Apply the changes? Apply",
        "$0.12 so far",
    ):
        expect(view.log).to_contain_text(text)
    assert page.get_by_alt_text("Plot: A figure").first.evaluate("(image) => image.naturalWidth") == 1
    expect(view.get_button("Keep mine")).to_have_count(0)


def test_markdown_renders_tables_math_prices_code_and_highlights(view):
    view.show_turns(samples.build_analysis_turn())
    reply = view.page.locator(".ods-reply").last
    expect(reply.locator("math")).to_have_count(2)
    expect(reply).to_contain_text("Items cost $5 and $10.")
    expect(reply.get_by_role("cell", name="55%")).to_have_css("text-align", "right")
    expect(reply.locator(".hljs-keyword").first).to_have_text("SELECT")
    expect(reply.locator("mark")).to_have_text(["22.9%"])
    view.get_button("Copy the code").click()
    view.message_box.press("ControlOrMeta+v")
    expect(view.message_box).to_have_value("SELECT region, sum(revenue) FROM sales GROUP BY 1 -- all years")


def test_finished_steps_collapse_but_tables_stay_visible(view):
    view.show_turns(samples.build_analysis_turn())
    expect(view.page.get_by_role("cell", name="1204.5")).to_be_visible()
    for collapsed_text in ("2 regions", "in lower case", "groupby"):
        expect(view.log).not_to_contain_text(collapsed_text)
    view.expand_all()
    for collapsed_text in ("2 regions", "in lower case", "groupby"):
        expect(view.log).to_contain_text(collapsed_text)


@pytest.mark.parametrize("theme", ["light", "dark", None])
def test_every_state_has_contrast_and_labels_and_fits_a_narrow_sidebar(view, theme):
    view.open(theme=theme)
    turns = [samples.build_analysis_turn(), *samples.build_ended_turns()]
    view.show_turns(
        *turns,
        questions=render_questions(*samples.QUESTIONS),
        needs_setup=True,
        storage_error="Damaged.",
        queued_prompts=["Next"],
    )
    view.deliver_message(protocol.CommandResult("n", "/nope", "There is no such command.", "failed"))
    view.expand_all()
    view.message_box.fill("/")
    expect(view.page.get_by_role("listbox")).to_be_visible()
    assert find_low_contrast_text(view.chat) == []
    assert view.log.evaluate("(log) => log.scrollWidth - log.clientWidth") == 0
    controls = [line.strip() for line in view.chat.aria_snapshot().splitlines()]
    assert not [
        line for line in controls if line.rstrip(":") in ("- button", "- textbox", "- radio", "- combobox")
    ]
    view.show_turns(thread="new")
    expect(view.get_button("What data is in this notebook?")).to_be_visible()
    assert find_low_contrast_text(view.chat) == []


def test_each_question_kind_renders_its_details(view):
    deceptive = Question(
        "kernel", "f", "Run?", ["Allow", "Deny"], "ok = 1 #\u202e\nx = 2" + " " * 500 + "; drop()"
    )
    view.show_turns(questions=render_questions(*samples.QUESTIONS, deceptive))
    free_text, change, kernel, edit, plan, obfuscated = view.page.get_by_role("group", name="Question").all()
    expect(change).to_contain_text("10,000 → 9,412 rows")
    expect(change).to_contain_text("A filter left no rows.")
    assert kernel.locator("pre").text_content() == samples.CODE
    expect(edit.locator("ins")).to_have_text("+df['price'].mean()")
    expect(edit.locator("del")).to_have_text("-df['Price'].mean()")
    expect(plan.locator("ol strong")).to_have_text("Drop")
    expect(obfuscated).to_contain_text("⟨U+202E⟩")
    assert obfuscated.locator("pre").evaluate("(code) => code.scrollWidth <= code.clientWidth")
    expect(view.page.get_by_label("Your own answer")).to_have_count(2)
    free_text.get_by_label("Your own answer").fill("Neither")
    view.page.keyboard.press("Enter")
    assert view.sent_messages[-1] == {"type": "answer", "question_id": "a", "text": "Neither"}
    expect(view.message_box).to_be_focused()


def test_keyboard_completes_submits_and_recalls_prompts(view):
    view.show_turns()
    keyboard = view.page.keyboard
    view.message_box.press_sequentially("/c")
    keyboard.press("ArrowDown")
    expect(view.page.get_by_role("option", selected=True).last).to_contain_text("/cost")
    for key in ("Tab", "Enter", "a", "Shift+Enter", "b", "Enter", "ArrowUp"):
        keyboard.press(key)
    assert [request["text"] for request in view.sent_messages[1:]] == ["/cost", "a\nb"]
    expect(view.message_box).to_have_value("a\nb")
    view.message_box.fill("/")
    keyboard.press("Escape")
    expect(view.page.get_by_role("listbox")).to_have_count(0)


def test_live_region_announces_state_changes_and_questions_but_not_tokens(view):
    turn, live_region = (
        samples.build_answered_turn("Go", "It is", state="running"),
        view.page.get_by_role("status"),
    )
    view.show_turns(turn)
    append_text(view, turn, " 42.")
    expect(live_region).to_have_text("The agent is working.")
    view.deliver_message(
        protocol.Update(build_status(questions=render_questions(samples.QUESTIONS[1])), None, [])
    )
    expect(live_region).to_have_text("Question: Apply the changes to sales? Apply, Keep mine")
    view.deliver_message(
        protocol.Update(build_status(), None, [protocol.Patch(turn.id, "done", 2, "", [], "", 0)])
    )
    expect(live_region).to_have_text("Answer: It is 42.")


def test_streaming_preserves_earlier_turns_scroll_position_and_focus(view):
    turns = [samples.build_answered_turn(f"Question {number}", f"Answer {number}") for number in range(100)]
    last = samples.build_answered_turn("Go", "Start", state="running")
    view.show_turns(*turns, last)
    view.page.evaluate("""() => {
        window.mutationCount = 0;
        const observer = new MutationObserver((changes) => (mutationCount += changes.length));
        const all = {subtree: true, childList: true, attributes: true, characterData: true};
        document.querySelectorAll("article.ods-done").forEach((turn) => observer.observe(turn, all));
    }""")
    for letter in "typed":
        append_text(view, last, "\n\nMore")
        view.message_box.press(letter)
        assert view.log.evaluate(DISTANCE_FROM_BOTTOM) < 2
    view.log.hover()
    view.page.mouse.wheel(0, -30)
    expect(view.get_button("Go to the latest message")).to_be_visible()
    view.page.wait_for_function(f"({DISTANCE_FROM_BOTTOM})(document.querySelector('.ods-log')) >= 30")
    scroll_top = view.log.evaluate("(log) => log.scrollTop")
    for _ in range(5):
        append_text(view, last, "\n\nMore")
    assert view.log.evaluate("(log) => log.scrollTop") == scroll_top
    assert view.page.evaluate("mutationCount") == 0
    expect(view.message_box).to_have_value("typed")
    expect(view.message_box).to_be_focused()
    view.get_button("Go to the latest message").click()
    append_text(view, last, "\n\nMore")
    assert view.log.evaluate(DISTANCE_FROM_BOTTOM) < 2


def test_earlier_turns_and_plots_load_on_scroll_without_layout_shift(view):
    turns = [
        samples.build_turn(
            f"Plot {number}", *samples.build_step_messages("plot()", samples.build_plot_output())
        )
        for number in range(40)
    ]
    view.show_turns(*turns[20:], earlier_turn_count=20)
    view.page.wait_for_function("sent.length > 1")
    assert {request.get("turn_id") for request in view.sent_messages[1:]} <= {turn.id for turn in turns[-5:]}
    view.log.evaluate("(log) => log.scrollTop = 0")
    view.page.wait_for_function("sent.some((request) => request.type === 'load_earlier')")
    first = view.page.get_by_text("Plot 20")
    initial_y = first.bounding_box()["y"]
    view.deliver_message(
        protocol.Update(
            build_status(), [turn.id for turn in turns], [build_full_patch(turn) for turn in turns[:20]]
        )
    )
    view.page.evaluate(WAIT_TWO_FRAMES)
    assert first.bounding_box()["y"] == pytest.approx(initial_y, abs=1)


def test_markup_in_any_field_is_sanitized(view, recording_server):
    markup = samples.build_malicious_markup(recording_server.url)
    question = Question("ask", "a", markup, [markup], changes=[])
    turn = samples.build_turn(
        markup,
        *samples.build_step_messages(
            markup, Output("result", "", markup), Output("stdout", markup), content=markup
        ),
        model=markup,
        warnings=[markup],
        unbacked=["(", markup],
    )
    view.show_turns(
        turn,
        samples.build_answered_turn("Go", markup, unbacked=["("]),
        questions=render_questions(question),
        storage_error=markup,
    )
    view.deliver_message(protocol.CommandResult("n", markup, markup, "done"))
    view.expand_all()
    expect(view.log).to_contain_text("<script>")
    assert view.page.evaluate(samples.FIND_ACTIVE_CONTENT) == []
    assert recording_server.requests == []


def test_reply_that_overflows_the_parser_renders_as_plain_text(view):
    view.show_turns(
        samples.build_answered_turn("Go", ">" * 20_000 + " deep"),
        samples.build_answered_turn("Next", "**fine**"),
    )
    expect(view.log).to_contain_text("deep")
    expect(view.log.locator("strong")).to_have_text("fine")
