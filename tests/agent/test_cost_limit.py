"""`max_cost` limits every model call of known cost, and one notice reports each model of unknown cost."""

import asyncio

import pytest

from jupyter_opendatasci.agent import compaction
from jupyter_opendatasci.agent.workers import ConcurrentWorkerAgent
from jupyter_opendatasci.messages import Usage
from jupyter_opendatasci.storage.base import Thread
from jupyter_opendatasci.turns import Turn
from opendatasci import BaseAgent, InMemorySaver, Message, TurnError
from tests.agent.helpers import SupportAgent, collect_events, create_user_messages, is_summary_request
from tests.support.fake_server import text_reply, tool_reply

UNPRICED_MODEL = "house-blend"
EXPENSIVE_TOKEN_COUNT = 10_000_000


async def create_thread(turn_count, character_count=10):
    thread = Thread(InMemorySaver(), "main")
    for _ in range(turn_count):
        messages = [Message("user", "Go"), Message("assistant", "word " * (character_count // 5))]
        await thread.save(Turn.new("Go", "library", state="done", messages=messages))
    return thread


@pytest.fixture(autouse=True)
def wait_for_summaries(monkeypatch):
    monkeypatch.setattr(compaction, "SUMMARY_TIMEOUT_SECONDS", 60)


async def test_unknown_price_is_reported_once(server):
    server.queue_replies(tool_reply("find_order", order=1), "Shipped.", "Hello.")
    agent = SupportAgent(model=UNPRICED_MODEL)
    (notice,) = (await agent.ahandle("Where is it?")).notices
    assert f"max_cost ($2) cannot limit calls to {UNPRICED_MODEL}" in notice
    assert (await agent.ahandle("Hello")).notices == []


async def test_known_price_gives_no_notice(server):
    server.queue_replies("Hello.")
    assert (await BaseAgent().invoke(create_user_messages("Hello"))).notices == []


async def test_standalone_worker_reports_unknown_price(server):
    server.queue_replies("Done.")
    events = []
    await ConcurrentWorkerAgent([], BaseAgent(model=UNPRICED_MODEL).config).ainvoke("Go", "", events.append)
    assert [event.metadata["model"] for event in events if event.type == "notice"] == [UNPRICED_MODEL]


def test_one_call_of_unknown_cost_does_not_disable_the_limit():
    turn = Turn.new("Go", "library")
    for cost in (0.6, None, 0.6):
        turn.charge_usage(Usage(cost=cost))
    assert turn.has_reached_cost(1)


async def test_unknown_price_of_summary_model_is_reported(server):
    server.queue_replies("Summary.", "Answer.")
    agent = BaseAgent(max_history=4, summary_model=UNPRICED_MODEL)
    events = await collect_events(agent.continue_thread(await create_thread(3), "Go"))
    assert [event.metadata["model"] for event in events if event.type == "notice"] == [UNPRICED_MODEL]


async def test_summary_counts_toward_the_turn_that_starts_it(server):
    server.queue_replies(text_reply("Summary.", output_tokens=EXPENSIVE_TOKEN_COUNT), "Answer.")
    agent, thread = BaseAgent(max_history=4, max_cost=1), await create_thread(3)
    assert "Raise max_cost" in (await collect_events(agent.continue_thread(thread, "Go")))[-1].content
    assert [is_summary_request(request) for request in server.requests] == [True]
    assert (await collect_events(agent.continue_thread(thread, "Go")))[-1].content == "Answer."


async def test_turn_at_its_limit_starts_no_background_summary(server):
    server.queue_replies(text_reply("Answer.", output_tokens=EXPENSIVE_TOKEN_COUNT), "Summary.")
    agent = BaseAgent(max_history=4, max_cost=1)
    await collect_events(agent.continue_thread(await create_thread(2), "Go"))
    await asyncio.gather(*agent._summary_tasks)
    assert len(server.requests) == 1


async def test_compaction_stops_at_the_limit_and_keeps_the_turns(server):
    server.queue_replies(text_reply("Summary.", output_tokens=EXPENSIVE_TOKEN_COUNT), "Summary.")
    agent, thread = BaseAgent(max_cost=1), await create_thread(3, character_count=100_000)
    with pytest.raises(TurnError, match="Raise max_cost"):
        await agent._create_compactor(thread, agent.config, agent.get_chat_model()).compact()
    assert len(server.requests) == 1
    assert [turn.compaction for turn in await thread.load()] == [None] * 3
