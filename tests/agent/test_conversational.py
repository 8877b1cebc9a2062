import asyncio
import gc
import os
import signal
import stat
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from jupyter_opendatasci.config import get_data_directory
from opendatasci import (
    BaseAgent,
    ConfigError,
    Conversational,
    Guardrail,
    Question,
    SqlSaver,
    TurnContext,
    TurnError,
    tool,
)
from tests.agent.helpers import SupportAgent, get_request_text, run_web_worker
from tests.support.fake_server import Reply, parallel_reply, text_reply, tool_reply


def get_last_text(body):
    block = body["messages"][-1]["content"]
    return block if isinstance(block, str) else block[-1].get("text", "")


def echo_reply(body):
    return text_reply(f"Re: {get_last_text(body)}")


def get_transcript(agent):
    return [(message.role, message.content) for message in agent.conversation.messages]


def test_conversation_continues_in_another_agent(server, database):
    agent = SupportAgent()
    conversation = agent.start_conversation(metadata={"user_id": 7, "trace": uuid.UUID(int=1)})
    assert isinstance(conversation.id, uuid.UUID)
    server.queue_replies(
        tool_reply("find_order", order=3),
        text_reply("Hello Alice.", thinking="A name"),
        "Your name is Alice.",
    )
    fresh = SupportAgent()
    fresh.with_conversation(conversation.id).handle("My name is Alice.")
    result = fresh.with_conversation(str(conversation.id)).handle("What is my name?")
    assert (result.text, result.conversation_id, fresh.conversation_id) == (
        "Your name is Alice.",
        conversation.id,
        None,
    )
    assert all(
        text in get_request_text(server.requests[-1])
        for text in ("My name is Alice.", "has shipped", "A name")
    )

    stored = agent.conversation
    assert (stored.agent_class, stored.provider, stored.model) == (
        "SupportAgent",
        "anthropic",
        "claude-sonnet-5-6",
    )
    assert stored.metadata == conversation.metadata == {"user_id": 7, "trace": str(uuid.UUID(int=1))}
    assert stored.created_at == conversation.created_at
    assert [m.role for m in stored.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]
    assert stored.messages[1].tool_calls[0].arguments == {"order": 3}
    assert stored.messages[3].thinking_content == "A name"
    assert stored.cost == pytest.approx(server.compute_cost())
    assert stored.output_tokens == sum(m.output_tokens for m in stored.messages) > 0
    assert stored.input_tokens == sum(tokens.input for tokens in server.usage)


@pytest.mark.parametrize("bases", [(Conversational,), (Conversational, BaseAgent)])
def test_conversational_works_alone_or_before_base_agent(server, bases):
    server.responder = echo_reply
    assert type("Helper", bases, {})(name="helper").handle("Hi").text == "Re: Hi"


def test_unbound_agent_isolates_calls(server):
    server.responder = echo_reply
    agent = SupportAgent()
    first, second = agent.handle("I am Ann"), agent.handle("Who am I?")
    assert "Ann" not in get_request_text(server.requests[-1])
    assert first.conversation_id != second.conversation_id
    assert get_transcript(agent.with_conversation(first.conversation_id))[0] == ("user", "I am Ann")


@pytest.mark.parametrize("unknown", ["550e8400-e29b-41d4-a716-446655440000", "' OR 1=1 --\0", None])
def test_unknown_id_raises_lookup_error(unknown):
    with pytest.raises(LookupError, match="no conversation"):
        SupportAgent().with_conversation(unknown)


def test_reset_starts_a_conversation_and_delete_removes_one(server, database):
    server.responder = echo_reply
    agent = SupportAgent()
    old = agent.with_conversation(agent.start_conversation({"user_id": 7}).id)
    agent.handle("I am Ann")
    agent.reset()
    assert (get_transcript(agent), agent.conversation.metadata, len(get_transcript(old))) == (
        [],
        {"user_id": 7},
        2,
    )
    old.delete_conversation()
    assert SqlSaver().read_turns(str(old.conversation_id)) == []
    with pytest.raises(LookupError):
        old.handle("Hello?")


def test_question_is_returned_and_next_request_answers_it(server, database):
    server.queue_replies(tool_reply("refund", order=5), "It is paid back.")
    agent = SupportAgent()
    agent.refunded = []
    paused = agent.handle("Refund order 5")
    assert (paused.text, paused.question.choices) == ("Refund order 5?\n(Yes / No)", ["Yes", "No"])
    bound = agent.with_conversation(paused.conversation_id)
    assert bound.handle("What?").text == paused.text
    assert (bound.conversation.question, agent.refunded) == (paused.question.question, [])
    assert bound.handle("yes").text == "It is paid back."
    assert (bound.conversation.question, agent.refunded) == (None, [5])


def test_only_one_of_two_concurrent_answers_resumes_the_turn(server, database):
    both_loaded = threading.Barrier(2, timeout=20)

    class PaymentAgent(SupportAgent):
        refunded = []  # noqa: RUF012

        @tool
        def pay_customer(self, context: TurnContext) -> str:
            self.refunded.append(context.decide(Question("ask", "account", "To which account?", [])))
            return "Paid."

    def send_answer(text):
        agent = PaymentAgent(guardrails=[Guardrail(lambda _: both_loaded.wait() * "")])
        return agent.with_conversation(paused.conversation_id).handle(text).text

    server.queue_replies(tool_reply("pay_customer"), "Done.")
    paused = PaymentAgent().handle("Pay me")
    with ThreadPoolExecutor(2) as pool:
        futures = sorted([pool.submit(send_answer, text) for text in "AB"], key=lambda t: bool(t.exception()))
    assert (futures[0].result(), len(PaymentAgent.refunded)) == ("Done.", 1)
    assert "answered elsewhere" in str(futures[1].exception())


def test_concurrent_processes_lose_no_messages_when_one_is_killed(server, database, process_context):
    def respond(body):
        return (
            parallel_reply(tool_reply("find_order", order=9), tool_reply("kill_process"))
            if get_last_text(body) == "Doomed"
            else echo_reply(body)
        )

    server.responder = respond
    agent = SupportAgent(max_history=1_000)
    conversation = agent.start_conversation()
    prompts = [[f"{name}{number}" for number in range(5)] for name in "ab"] + [["Before", "Doomed"]]
    workers = [
        process_context.Process(target=run_web_worker, args=(dict(os.environ), conversation.id, texts))
        for texts in prompts
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, -signal.SIGKILL]

    assert agent.handle("After").text == "Re: After"
    transcript = get_transcript(agent)
    for text in [*prompts[0], *prompts[1], "Before", "After"]:
        assert transcript[transcript.index(("user", text)) + 1] == ("assistant", f"Re: {text}")
    assert transcript[transcript.index(("user", "Doomed")) + 2] == ("tool", "Order 9 has shipped.")
    assert all(
        text in get_request_text(server.requests[-1]) for text in ("Doomed", "Order 9", "may have acted")
    )
    assert server.rejected == []


def test_concurrent_threads_are_isolated_and_leak_no_descriptors(server, database):
    def run_conversation(name):
        agent = SupportAgent()
        agent.start_conversation()
        return [agent.handle(f"{name}{number}").text for number in range(2)], get_transcript(agent)

    def get_model_connections():
        port = int(server.url.rpartition(":")[2])
        return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]

    server.responder = echo_reply
    gc.disable()
    try:
        before = psutil.Process().num_fds()
        with ThreadPoolExecutor(12) as pool:
            for name, (answers, transcript) in zip(
                "abcdefghijkl", pool.map(run_conversation, "abcdefghijkl"), strict=True
            ):
                assert answers == [f"Re: {name}0", f"Re: {name}1"] == [text for _, text in transcript[1::2]]
        deadline = time.monotonic() + 10
        while psutil.Process().num_fds() > before + 8 and time.monotonic() < deadline:
            time.sleep(0.02)
        assert get_model_connections() == []
        assert psutil.Process().num_fds() <= before + 8
    finally:
        gc.enable()


def test_callbacks_run_on_the_caller_thread_with_its_context(server):
    calls = []

    def record_call(*_):
        calls.append((threading.current_thread(), agent.context))

    class RecordingAgent(Conversational):
        @tool
        def record_thread(self) -> None:
            record_call()

    server.queue_replies(tool_reply("record_thread"), "Done.")
    agent = RecordingAgent("noting", False, [record_call], [record_call], guardrails=[Guardrail(record_call)])
    agent.handle("Go", context="Ann")
    assert calls == [(threading.current_thread(), "Ann")] * 4


async def test_handle_works_inside_a_running_event_loop(server):
    server.responder = echo_reply
    agent = SupportAgent()
    agent.start_conversation()
    assert agent.handle("One").text == "Re: One"
    async with agent:
        answers = await asyncio.gather(agent.ahandle("Two"), agent.ahandle("Three"))
        with pytest.raises(TurnError, match="await ahandle"):
            agent.handle("Four")
    assert [answer.text for answer in answers] == ["Re: Two", "Re: Three"]
    assert "Re: Two" in get_request_text(server.requests[-1])


def test_failed_turn_raises_and_conversation_continues(server):
    server.queue_replies(Reply(fault=400), "Back.")
    agent = SupportAgent()
    agent.start_conversation()
    with pytest.raises(TurnError, match="Scripted fault"):
        agent.handle("Hello")
    assert agent.handle("Again").text == "Back."
    assert get_transcript(agent) == [("user", "Hello"), ("user", "Again"), ("assistant", "Back.")]


def test_no_message_is_written_without_persist(server):
    server.responder = echo_reply
    agent = SupportAgent(persist=False)
    conversation = agent.start_conversation()
    agent.with_conversation(conversation.id).handle("I am Ann")
    agent.with_conversation(conversation.id).handle("Who am I?")
    assert "I am Ann" in get_request_text(server.requests[-1])
    assert get_transcript(agent) == []
    assert b"Ann" not in (get_data_directory() / "threads.db").read_bytes()


def test_default_database_has_mode_600_and_no_secrets(server):
    secret = "postgresql://ann:hunter2hunter2@db/sales"
    server.queue_replies(f"Opened {secret}")
    agent = SupportAgent()
    agent.start_conversation({"source": secret})
    agent.handle(f"Open {secret}")
    file = get_data_directory() / "threads.db"
    assert b"hunter2" not in file.read_bytes()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_invalid_input_raises_and_stores_nothing():
    agent = SupportAgent()
    for metadata in ({"user": object()}, {"blob": "x" * 1_000_001}):
        with pytest.raises(ConfigError, match="metadata"):
            agent.start_conversation(metadata)
    for text in ("", " ", None):
        with pytest.raises(ConfigError, match="message"):
            agent.handle(text)
    assert not get_data_directory().exists()
