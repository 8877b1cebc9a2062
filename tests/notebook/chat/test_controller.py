"""Tests of `ChatController` in a real kernel with the real sandbox."""

import itertools
import json
import threading
import tomllib

import pytest

from jupyter_opendatasci.notebook.chat.view_sync import PAGE_SIZE
from tests.notebook.chat.panel import WIDGET_MIME_TYPE, PanelClient
from tests.support.fake_server import FakeServer, Reply, python_reply, text_reply, tool_reply
from tests.support.kernel_client import Kernel

GET_SESSION = "from jupyter_opendatasci.notebook.magics import get_session; _s = get_session(get_ipython())"
OPEN_CHAT_ON_QUESTION = """
from jupyter_opendatasci.notebook.chat.controller import ChatController
question_updates = []
def on_message(message):
    if (message.get("status") or {}).get("questions"):
        question_updates.append(message)
        chat.receive({"type": "stop"})
def open_chat():
    global chat
    disconnect()
    chat = ChatController(_s, on_message)
    chat.receive({"type": "hello"})
disconnect = _s.questions.changed.connect(open_chat)
"""
# The first turn is a hidden compaction, which the view omits.
SAVE_LONG_THREAD = f"""
from jupyter_opendatasci import turns as _turns
for _n in range({2 * PAGE_SIZE + 5}):
    _turn = _turns.Turn.new(str(_n), "chat", state="done")
    if _n == 0:
        _turn.hidden, _turn.compaction = True, _turns.ChatHistoryCompaction("A summary.", [])
    _s.executor.run_until_complete(_s.threads.save("long", _turn))
"""
API_KEY = "my-own-key-0123456789"
_thread_numbers = itertools.count()


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    with FakeServer() as model, Kernel(tmp_path_factory.mktemp("chat"), model.env) as kernel:
        kernel.run(f"%load_ext opendatasci\n{GET_SESSION}")
        yield model, kernel


@pytest.fixture
def model(environment):
    environment[0].reset()
    return environment[0]


@pytest.fixture
def kernel(environment):
    return environment[1]


@pytest.fixture
def panel(kernel):
    kernel.run(f"%agent threads t{next(_thread_numbers)}")
    panel = PanelClient(kernel)
    yield panel
    panel.close()


def get_texts(panel, part_type):
    return [part["text"] for part in panel.get_parts(part_type)]


def test_tokens_are_batched_and_sent_once(panel, model):
    reply_text = "Many words, one after another. " * 1_500
    model.queue_replies(text_reply(reply_text, thinking="Let me see.", gate=(gate := threading.Event())))
    panel.send("prompt", text="Talk {at} $length")
    panel.wait_until(
        lambda: panel.states == ["running"] and len(next(iter(panel.turns.values()))["parts"]) > 1
    )
    gate.set()
    panel.wait_for_states("done")
    assert get_texts(panel, "prompt") + get_texts(panel, "text") == ["Talk {at} $length", reply_text]
    assert len(json.dumps(panel.messages)) < 1.1 * len(reply_text) + 400 * len(panel.messages)
    assert len(panel.messages) < len(reply_text) / 24 / 4


def test_prompt_is_queued_behind_a_question_and_duplicate_answers_are_ignored(panel, model):
    questions = [
        tool_reply("ask_user", question=f"Which {subject}?", choices=["This", "That"])
        for subject in ("year", "region")
    ]
    model.queue_replies(*questions, text_reply("First."), text_reply("Second."))
    panel.send("prompt", text="One")
    panel.send("prompt", text="Two")
    (year,) = panel.wait_until(lambda: panel.get_parts("question"))
    for _ in range(3):
        panel.send("answer", question_id=year["id"], text="This")
    (region,) = panel.wait_until(lambda: [part for part in panel.get_parts("question") if part != year])
    panel.send("answer", question_id=year["id"], text="This")
    assert panel.status["queued_prompts"] == ["Two"]
    panel.send("answer", question_id=region["id"], text="My own words")
    panel.wait_for_states("done", "done")
    assert [(part["question"], part["choice"]) for part in panel.get_parts("decision")] == [
        ("Which year?", "This"),
        ("Which region?", "My own words"),
    ]
    assert get_texts(panel, "prompt") + get_texts(panel, "text") == ["One", "Two", "First.", "Second."]


def test_stop_cancels_a_stream_a_step_and_a_question_and_retry_succeeds(panel, model):
    gate = threading.Event()
    slow_step = python_reply("import time\nprint('begun', flush=True)\ntime.sleep(100)")
    model.queue_replies(text_reply("Held back for ever and ever and ever", gate=gate), slow_step)
    model.queue_replies(tool_reply("ask_user", question="Sure?", choices=["Yes"]), text_reply("Fine."))
    start_conditions = [
        lambda: panel.get_parts("text"),
        lambda: [step for step in panel.get_parts("step") if step["outputs"]],
        lambda: panel.get_parts("question"),
    ]
    for count, has_started in enumerate(start_conditions, 1):
        panel.send("prompt", text="Go")
        panel.wait_until(has_started)
        panel.send("stop")
        panel.wait_for_states(*["stopped"] * count)
    gate.set()
    panel.send("turn_action", action="retry", turn_id=list(panel.turns)[-1])
    panel.wait_for_states("stopped", "stopped", "stopped", "done")


def test_stop_interrupts_an_agent_cell_but_not_an_ordinary_cell(panel, model, kernel):
    model.queue_replies(text_reply("Held back for ever and ever and ever", gate=(gate := threading.Event())))
    cell = kernel.send("%%agent\nWait")
    panel.wait_until(lambda: panel.get_parts("text"))
    panel.send("stop")
    assert not kernel.collect_messages(cell).ok
    panel.wait_for_states("stopped")
    gate.set()
    cell = kernel.send("import time; print('begun', flush=True); time.sleep(0.5)")
    kernel.collect_messages(cell, until=lambda cell: cell.outputs)
    panel.send("stop")
    assert kernel.collect_messages(cell).ok


def test_failed_turn_reports_its_error_and_can_be_retried(panel, model):
    model.queue_replies(Reply(fault=401), text_reply("Now it works."))
    panel.send("prompt", text="Go")
    panel.wait_for_states("failed")
    assert "key" in get_texts(panel, "error")[0]
    panel.send("turn_action", action="retry", turn_id=next(iter(panel.turns)))
    panel.wait_for_states("failed", "done")


def test_turn_continues_after_its_view_closes_and_a_new_view_can_stop_it(panel, model, kernel):
    model.queue_replies(text_reply("The first words, and then no more", gate=(gate := threading.Event())))
    panel.send("prompt", text="Go")
    initial_texts = panel.wait_until(lambda: get_texts(panel, "text"))
    second_panel = PanelClient(kernel)
    assert get_texts(second_panel, "text")[0].startswith(initial_texts[0])
    second_panel.send("stop")
    second_panel.wait_for_states("stopped")
    second_panel.close()
    gate.set()


def test_kernel_approval_shows_the_exact_code_and_records_the_decision(panel, model, kernel):
    model.queue_replies(
        tool_reply("run_in_kernel", code="denied = 1", reason="It needs it."), text_reply("I could not.")
    )
    panel.send("prompt", text="Go")
    (question,) = panel.wait_until(lambda: panel.get_parts("question"))
    assert (question["code"], question["accepts_text"]) == ("denied = 1", False)
    panel.send("answer", question_id=question["id"], text="Deny")
    panel.wait_for_states("done")
    (turn,) = panel.turns.values()
    assert [part["type"] for part in turn["parts"]] == ["prompt", "decision", "step", "text", "footer"]
    assert kernel.evaluate("'denied' in globals()") == "False"


def test_footer_of_a_failed_turn_reports_kernel_side_effects(panel, model):
    model.queue_replies(
        tool_reply("run_in_kernel", code="allowed = 1", reason="It needs it."), Reply(fault=401)
    )
    panel.send("prompt", text="Go")
    (question,) = panel.wait_until(lambda: panel.get_parts("question"))
    panel.send("answer", question_id=question["id"], text="Allow")
    panel.wait_for_states("failed")
    assert panel.get_parts("footer")[0]["items"][0] == "failed, but what ran in your kernel stays"


def test_plan_is_revised_then_approved(panel, model):
    model.queue_replies(
        tool_reply("set_mode", mode="plan"), text_reply("Plan A"), text_reply("Plan B"), text_reply("Done.")
    )
    panel.send("prompt", text="Go")
    for plan, answer in (("Plan A", "Shorter, please"), ("Plan B", "Approve")):
        (question,) = panel.wait_until(
            lambda plan=plan: [part for part in panel.get_parts("question") if part["code"] == plan]
        )
        panel.send("answer", question_id=question["id"], text=answer)
    panel.wait_for_states("done")
    (turn,) = panel.turns.values()
    texts = [part.get("text") or part["choice"] for part in turn["parts"][2:-1]]
    assert texts == ["Plan A", "Shorter, please", "Plan B", "Approve", "Done."]


def test_step_reports_the_state_of_each_worker(panel, model):
    gate = threading.Event()
    model.queue_replies(tool_reply("spawn_workers", tasks=["The quick task", "The slow task"]))
    model.responder = lambda body: text_reply(
        "Finished.", gate=gate if "slow" in str(body["messages"]) else None
    )
    panel.send("prompt", text="Go")
    panel.wait_until(
        lambda: (
            [worker["state"] for step in panel.get_parts("step") for worker in step["workers"]]
            == ["done", "running"]
        )
    )
    gate.set()
    panel.wait_for_states("done")


def test_continue_resumes_a_chat_turn_whose_question_is_then_answered_in_the_chat(panel, model, kernel):
    model.queue_replies(python_reply("first_half = 1"), Reply(fault=401))
    panel.send("prompt", text="Go")
    panel.wait_for_states("failed")
    assert panel.get_parts("footer")[0]["actions"] == ["continue"]
    model.queue_replies(tool_reply("ask_user", question="More?", choices=["No"]), text_reply("Done."))
    panel.send("turn_action", action="continue", turn_id=next(iter(panel.turns)))
    (question,) = panel.wait_until(lambda: panel.get_parts("question"))
    panel.send("answer", question_id=question["id"], text="No")
    panel.wait_for_states("done")
    assert kernel.evaluate("first_half") == "1"


def test_long_thread_is_paginated(panel, kernel):
    kernel.run(SAVE_LONG_THREAD)
    panel.send("switch_thread", thread="long")
    for expected in (PAGE_SIZE + 4, 4, 0):
        panel.wait_until(
            lambda expected=expected: panel.turns and panel.status["earlier_turn_count"] == expected
        )
        panel.send("load_earlier")
    assert get_texts(panel, "prompt") == [str(number) for number in range(1, 2 * PAGE_SIZE + 5)]
    assert sum(len(update["patches"]) for update in panel.get_messages("update")) == len(panel.turns)


def test_commands_return_results_and_invalid_requests_return_errors(panel, model):
    assert "`undo`" in panel.request_result("prompt", text="/help")["text"]
    assert "Did you mean cost?" in panel.request_result("prompt", text="/cots")["text"]
    assert "Invalid chat message" in panel.request_result("switch_thread", thread=3)["text"]
    assert "thread's name" in panel.request_result("switch_thread", thread="../x")["text"]
    assert "no longer" in panel.request_result("turn_action", action="undo", turn_id="nothing")["text"]
    model.queue_replies(text_reply("It is a path."))
    panel.send("prompt", text="/data/sales.csv is what?")
    panel.wait_for_states("done")


def test_non_interactive_client_gets_fallback_text_instead_of_a_widget(kernel):
    cell = kernel.run("%agent chat")
    assert "%%agent" in cell.text
    assert WIDGET_MIME_TYPE not in str(cell.outputs)


def test_chat_opened_during_a_cell_question_lists_it_once_and_stop_rejects_it(model, tmp_path):
    model.queue_replies(tool_reply("ask_user", question="Which?", choices=["This", "That"]))
    with Kernel(tmp_path, model.env) as kernel:
        kernel.run(f"%load_ext opendatasci\n{GET_SESSION}\n{OPEN_CHAT_ON_QUESTION}")
        kernel.run("1 / 0", check=False)
        cell = kernel.collect_messages(kernel.send("%agent fix", stdin=True), until=lambda cell: cell.idle)
        assert not cell.ok
        assert kernel.evaluate("[len(update['status']['questions']) for update in question_updates]") == "[1]"
        assert "'type': 'question'" not in kernel.evaluate("question_updates[0]['patches']")
    assert len(model.requests) == 1


def test_first_prompt_waits_for_setup_and_api_key_is_dropped_when_base_url_changes(model, tmp_path):
    config_path = tmp_path / "config" / "opendatasci" / "config.toml"
    with Kernel(tmp_path, {"XDG_CONFIG_HOME": str(tmp_path / "config")}) as kernel:
        kernel.run(f"%load_ext opendatasci\n{GET_SESSION}")
        panel = PanelClient(kernel)
        assert panel.status["needs_setup"]
        model.queue_replies(text_reply("Hello."))
        panel.send("prompt", text="Hello?")
        panel.send("setup", provider="openai", model="small", base_url="localhost:1")
        assert "http://" in panel.wait_until(lambda: panel.get_messages("setup_result"))[0]["error"]
        panel.send("setup", provider="openai", model="small", base_url=f"{model.url}/v1", api_key=API_KEY)
        panel.wait_for_states("done")
        assert tomllib.loads(config_path.read_text()) == {
            "provider": "openai",
            "model": "small",
            "base_url": f"{model.url}/v1",
        }
        assert API_KEY not in json.dumps(panel.messages)
        for base_url, expected_key in ((f"{model.url}/v1", API_KEY), (f"{model.url}/other", "None")):
            panel.messages.clear()
            panel.send("setup", provider="openai", model="large", base_url=base_url)
            panel.wait_until(lambda: panel.get_messages("setup_result"))
            assert kernel.evaluate("_s.config.api_key") == expected_key
        kernel.run("%agent config model=from-a-cell")
        panel.wait_until(lambda: panel.status["model"] == "from-a-cell")
        panel.close()


def test_failed_turn_shows_changes_that_were_applied_for_kernel_code(panel, model, kernel):
    kernel.run("counts = [1]")
    kernel_step = tool_reply("run_in_kernel", code="written = list(counts)", reason="It needs it.")
    model.queue_replies(python_reply("counts.append(2)"), kernel_step, Reply(fault=401))
    panel.send("prompt", text="Go")
    (question,) = panel.wait_until(lambda: panel.get_parts("question"))
    assert [change["name"] for change in question["changes"]] == ["counts"]
    panel.send("answer", question_id=question["id"], text="Allow")
    panel.wait_for_states("failed")
    (card,) = panel.get_parts("changes")
    assert (card["outcome"], card["can_undo"]) == ("applied", True)
    assert kernel.evaluate("written") == "[1, 2]"
