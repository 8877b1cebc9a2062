"""Tests of `render_turn` on stored turns and on streamed events."""

from jupyter_opendatasci import events
from jupyter_opendatasci.messages import Image, Message, Output, ToolCall
from jupyter_opendatasci.notebook.chat import live_turn, protocol
from jupyter_opendatasci.notebook.chat.rendering import MAX_TEXT_CHARACTERS, render_turn
from jupyter_opendatasci.sandbox.output.live import MAX_TAIL_CHARACTERS
from jupyter_opendatasci.turns import ChatHistoryCompaction
from tests.notebook.chat import samples


def format_part_types(parts):
    return " ".join(part.__struct_config__.tag for part in parts)


def build_running_turn(*messages):
    turn = samples.build_turn("Go", *messages, state="running")
    return turn, live_turn.LiveTurn(turn, "main", "", in_cell=False)


def test_finished_turn_renders_parts_in_order_without_image_data():
    parts = render_turn(samples.build_analysis_turn(), retained_names=["model"])
    assert format_part_types(parts) == "prompt step collapsible text step text decision changes footer"
    plot = parts[4].outputs[-1].plot
    assert (plot.width, plot.height) == (500, 250)
    assert samples.build_plot_output().image.data[:50] not in repr(parts)
    assert [change.name for change in parts[7].changes if change.can_pull] == ["model"]
    assert not any(change.can_pull for change in render_turn(samples.build_analysis_turn())[7].changes)


def test_each_final_state_renders_its_outcome_and_actions():
    declined, outdated, undone, failed, stopped = map(render_turn, samples.build_ended_turns())
    assert format_part_types(declined) == "prompt decision collapsible text changes footer"
    assert (declined[1], declined[4].outcome) == (protocol.DecisionPart("Which year?", "2025"), "withheld")
    assert format_part_types(outdated) == "prompt collapsible footer"
    assert (undone[2].outcome, undone[3].actions) == ("undone", [])
    assert failed[1].can_retry
    assert stopped[-1].actions == ["retry"]


def test_compaction_renders_as_a_single_part():
    turn = samples.build_turn("", compaction=ChatHistoryCompaction("They asked about sales.", []))
    assert [part.text for part in render_turn(turn)] == ["They asked about sales."]


def test_pending_plan_renders_only_as_a_question():
    plan = samples.QUESTIONS[-1]
    turn = samples.build_answered_turn("Plan", plan.code, state="paused", pause=plan)
    assert format_part_types(render_turn(turn)) == "prompt question"


def test_streamed_text_renders_once_and_is_discarded_on_retry():
    turn, live = build_running_turn()
    for event in (
        events.TokenEvent("Wro"),
        events.RetryEvent(),
        events.TokenEvent("Rig"),
        events.TokenEvent("ht"),
    ):
        live.handle_event(event)
    assert render_turn(turn, live)[1:] == [protocol.TextPart("Right")]
    turn.messages.append(Message("assistant", "Right"))
    assert render_turn(turn, live)[1:] == [protocol.TextPart("Right")]


def test_streamed_output_is_truncated_to_its_tail():
    turn, live = build_running_turn(samples.build_step_messages("spam()")[0])
    for number in range(5_000):
        live.handle_event(events.ToolOutputEvent(output=Output("stdout", f"line {number}\n")))
    (output,) = render_turn(turn, live)[1].outputs
    assert output.text.endswith("line 4999\n")
    assert len(output.text) == MAX_TAIL_CHARACTERS


def test_malformed_record_renders_within_size_limits():
    calls = [ToolCall("a", "run_python", {"code": [1]}), ToolCall("b", "ask_user", {}), ToolCall("c", "", {})]
    outputs = [
        Output("display", "x", image=Image("image/png", "é!")),
        Output("result", "y" * 10**6, "<p>" * 10**6),
    ]
    turn = samples.build_turn(
        "Odd", Message("assistant", tool_calls=calls), Message("tool", tool_call_id="a", outputs=outputs)
    )
    step = render_turn(turn)[1]
    assert step.outputs[0].plot.width == 0
    assert len(repr(step)) < MAX_TEXT_CHARACTERS + 1_000
