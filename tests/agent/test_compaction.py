import asyncio
import json
import re
import threading

import pytest

from jupyter_opendatasci.agent import compaction, context_blocks
from jupyter_opendatasci.storage.base import Thread
from opendatasci import BaseAgent, InMemorySaver, Message, TurnError, tool
from tests.agent.helpers import SupportAgent, collect_events, get_request_text, is_summary_request
from tests.support.fake_server import Reply, text_reply, tool_reply


class ThreadAgent(BaseAgent):
    """An agent on one thread, with no sandbox."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.thread = Thread(InMemorySaver(), "main")

    @tool
    def read_page(self, page: int) -> str:
        return f"page-{page} " + "word " * 2_000

    async def send_prompts(self, *texts):
        events = [
            event for text in texts for event in await collect_events(self.continue_thread(self.thread, text))
        ]
        assert events[-1].type == "response", events[-1].content
        return events


@pytest.fixture(autouse=True)
def wait_for_summaries(monkeypatch):
    """Raise the summary timeout, so that results do not depend on machine load."""
    monkeypatch.setattr(compaction, "SUMMARY_TIMEOUT_SECONDS", 60)


def respond_with_facts(body):
    """Return a summary that repeats each fact in `body`, which shows what the summarizer received."""
    facts = dict.fromkeys(re.findall(r"fact-\d+", get_request_text(body)))
    return text_reply(" ".join(["Summary:", *facts]) if is_summary_request(body) else "Noted.")


def get_turn_requests(server):
    return [request for request in server.requests if not is_summary_request(request)]


def build_facts(start, stop):
    return [f"fact-{number}" for number in range(start, stop)]


def find_facts(request):
    return list(dict.fromkeys(re.findall(r"fact-\d+", get_request_text(request))))


async def test_200_turns_keep_requests_bounded_and_cacheable_and_retain_all_facts(server):
    def respond(body):
        last = json.dumps(body["messages"][-1])
        if not is_summary_request(body) and re.search(r"fact-\d*7\b", last):
            return Reply(thinking="Look it up", calls=[tool_reply("find_order", order=1)])
        return respond_with_facts(body)

    server.responder = respond
    agent = SupportAgent(database_url="sqlite://")
    agent.start_conversation()
    async with agent:
        for fact in build_facts(0, 200):
            await agent.ahandle(f"{fact} {'and so on ' * 20}")
        await asyncio.gather(*agent._summary_tasks)
    turns, summaries = get_turn_requests(server), [r for r in server.requests if is_summary_request(r)]
    assert server.rejected == []
    assert find_facts(turns[-1]) == build_facts(0, 200)
    assert max(len(request["messages"]) for request in turns) <= 50 + 3
    assert len(get_request_text(turns[-1])) < 200 * 200 / 2
    assert {request["model"] for request in summaries} == {"claude-haiku-5-5"}
    assert 5 < len(summaries) < 20
    assert len({request["messages"][0]["content"][0]["text"] for request in turns}) <= len(summaries) + 1
    stored = agent.conversation
    assert [m.content.split()[0] for m in stored.messages if m.role == "user"] == build_facts(0, 200)
    assert "fact-0" in stored.summary
    assert stored.input_tokens == sum(tokens.input for tokens in server.usage)


async def test_turns_stay_verbatim_up_to_the_limit(server):
    server.responder = respond_with_facts
    async with ThreadAgent(max_history=6) as agent:
        await agent.send_prompts(*build_facts(0, 4))
        assert [len(request["messages"]) for request in get_turn_requests(server)] == [1, 3, 5, 7]
        await agent.send_prompts("fact-4")
    last = get_turn_requests(server)[-1]
    assert "Summary: fact-0 fact-1 fact-2" in json.dumps(last["messages"][0])
    assert len(last["messages"]) == 3


def test_summary_outlives_the_request_that_started_it(server):
    server.responder = respond_with_facts
    conversation = SupportAgent().start_conversation()
    for fact in build_facts(0, 4):
        SupportAgent(max_history=4).with_conversation(conversation.id).handle(fact)
    assert [is_summary_request(request) for request in server.requests] == [False, False, False, True, False]
    assert "Summary: fact-0 fact-1" in get_request_text(server.requests[-1])


async def test_slow_summary_does_not_block_turns_and_is_cancelled_on_close(server, monkeypatch):
    monkeypatch.setattr(compaction, "SUMMARY_TIMEOUT_SECONDS", 0.01)
    server.responder = lambda body: (
        text_reply("Slowly", gate=threading.Event()) if is_summary_request(body) else text_reply("Ok")
    )
    async with ThreadAgent(max_history=4) as agent:
        await agent.send_prompts(*build_facts(0, 4))
        assert find_facts(get_turn_requests(server)[-1]) == build_facts(0, 4)
        assert await asyncio.to_thread(server.holding.wait, 20)
    assert await asyncio.to_thread(server.hung_up.wait, 20)
    assert sum(map(is_summary_request, server.requests)) == 1


@pytest.mark.parametrize("failure", [Reply(fault=400), text_reply(" "), Reply(text="Sum", fault="refusal")])
async def test_failed_summary_retains_full_history(server, failure):
    server.responder = lambda body: failure if is_summary_request(body) else text_reply("Ok")
    async with ThreadAgent(max_history=2) as agent:
        events = await agent.send_prompts(*build_facts(0, 4))
        assert find_facts(get_turn_requests(server)[-1]) == build_facts(0, 4)
        assert any(event.type == "notice" and "sent in full" in event.content for event in events)
        server.responder = respond_with_facts
        await agent.send_prompts(*build_facts(4, 6))
    assert find_facts(get_turn_requests(server)[-1]) == build_facts(0, 6)
    assert "Summary:" in get_request_text(get_turn_requests(server)[-1])


async def test_long_summary_is_summarized_again(server):
    server.responder = lambda body: text_reply(
        respond_with_facts(body).text + " filler" * 40 * is_summary_request(body)
    )
    async with ThreadAgent(max_history=2, history_tokens=700, summary_model="claude-opus-5-6") as agent:
        await agent.send_prompts(*build_facts(0, 12))
    assert find_facts(get_turn_requests(server)[-1]) == build_facts(0, 12)
    assert all(len(json.dumps(request["messages"][0])) < 900 for request in get_turn_requests(server))
    assert next(filter(is_summary_request, server.requests))["model"] == "claude-opus-5-6"
    assert sum(bool(turn.compaction) for turn in await agent.thread.load()) == 1


@pytest.mark.parametrize("limit", range(1, 9))
async def test_history_omits_whole_turns_without_auto_summarize(server, limit):
    server.queue_replies(
        tool_reply("read_page", page=1), "One.", tool_reply("read_page", page=2), "Two.", "Three."
    )
    async with ThreadAgent(max_history=limit, auto_summarize=False) as agent:
        await agent.send_prompts(*build_facts(0, 3))
    assert len(server.requests[-1]["messages"]) == limit // 4 * 4 + 1
    assert len(await agent.thread.load()) == 3


async def test_long_turn_is_truncated_while_running_and_summarized_afterwards(server):
    pages = iter(range(12))
    server.responder = lambda body: (
        respond_with_facts(body)
        if is_summary_request(body) or (page := next(pages, None)) is None
        else tool_reply("read_page", page=page)
    )
    async with ThreadAgent(history_tokens=8_000) as agent:
        await agent.send_prompts("fact-0", "fact-1")
    *turn_requests, next_request = get_turn_requests(server)
    assert max(len(get_request_text(request)) for request in turn_requests) < 45_000
    assert all(
        text in get_request_text(turn_requests[-1]) for text in ("fact-0", "left out to make room", "page-11")
    )
    assert (find_facts(next_request), len(next_request["messages"])) == (build_facts(0, 2), 1)
    assert "page-0" in (await agent.thread.load())[0].messages[2].content


async def test_small_context_window_gets_a_chunked_summary(server):
    server.responder = respond_with_facts
    async with ThreadAgent() as agent:
        await agent.send_prompts(*(f"{'word ' * 800} {fact}" for fact in build_facts(0, 6)))
        server.context_limit = 2_500
        await agent.send_prompts("fact-6")
    assert find_facts(server.requests[-1]) == build_facts(0, 7)
    assert server.rejected


async def test_overflowing_turn_omits_old_outputs_before_failing(server):
    server.context_limit = 7_000
    server.queue_replies(*(tool_reply("read_page", page=page) for page in range(4)), "Read.")
    async with ThreadAgent() as agent:
        await agent.send_prompts("Read it all")
        assert "page-3" in get_request_text(server.requests[-1])
        with pytest.raises(TurnError, match=r"too long|no longer fits"):
            await agent.run([Message("user", "word " * 10_000)])


async def test_summary_of_deleted_turns_is_not_saved(server):
    gate = threading.Event()
    server.responder = lambda body: (
        text_reply("Private summary", gate=gate) if is_summary_request(body) else text_reply("Ok")
    )
    async with ThreadAgent(max_history=2) as agent:
        await agent.send_prompts(*build_facts(0, 2))
        await agent.thread.store.remove("main", [turn.id for turn in await agent.thread.load()])
        gate.set()
        await asyncio.wait(agent._summary_tasks)
        assert await agent.thread.load() == []


async def test_schema_privacy_hides_earlier_values_from_summaries(server):
    server.responder = lambda body: text_reply(
        get_request_text(body) if is_summary_request(body) else "Ann earns 91234"
    )
    async with ThreadAgent(max_history=2) as full, ThreadAgent(max_history=2, privacy="schema") as schema:
        await full.send_prompts(*build_facts(0, 3))
        await full.aclose()
        server.reset()
        server.responder, schema.thread = respond_with_facts, full.thread
        await schema.send_prompts(*build_facts(3, 5))
    assert any(map(is_summary_request, server.requests))
    assert "91234" not in json.dumps(server.requests)


def test_find_missing_blocks_returns_state_removed_by_a_summary():
    original = [
        context_blocks.build_first_message(
            "One", {"instructions": "Use cents", "workspace": "old"}, {"note": "Once"}, []
        ),
        context_blocks.build_first_message(
            "Two\n\n<plan>\nTyped\n</plan>\n\n", {"instructions": "Use euros"}, {}, []
        ),
    ]
    retained = [context_blocks.build_first_message("Three", {"workspace": "new"}, {}, [])]
    assert (
        context_blocks.find_missing_blocks(original, retained) == "<instructions>\nUse euros\n</instructions>"
    )
