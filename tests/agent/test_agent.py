import asyncio
import json
import os
import sys
import threading
import uuid
from pathlib import Path

import psutil
import pytest

from jupyter_opendatasci.models import create_model
from opendatasci import (
    BaseSkillStore,
    ChatHistoryCompaction,
    ConfigError,
    Conversational,
    InMemorySaver,
    LocalContextStore,
    LocalSandboxFactory,
    Message,
    OpenDataSciConfig,
    Skill,
    SkillDomain,
    SqlSaver,
    TurnError,
    create_agent,
    tool,
)
from opendatasci.agents.agents import Agent, ConcurrentWorkerAgent
from opendatasci.session.session_manager import BaseSessionManager
from opendatasci.streaming import AgentStreamEvent, InputRequiredEvent
from opendatasci.workspace.local import LocalWorkspace
from tests.agent.helpers import (
    collect_events,
    create_user_messages,
    get_request_text,
    is_summary_request,
    run_script,
)
from tests.support.fake_server import python_reply, text_reply, tool_reply

ASK_YEAR_REPLY = tool_reply("ask_user", question="Which year?", choices=["This", "Last"])


async def send_prompt(agent, text):
    events = await collect_events(agent.astream(text))
    assert events[-1].type != "error", events[-1].content
    return events[-1]


def get_child_pids():
    return {child.pid for child in psutil.Process().children(recursive=True)}


@tool
def to_uppercase(text: str) -> str:
    """Convert `text` to uppercase."""
    return text.upper()


async def test_file_workspace_profiles_its_file_denies_siblings_and_stops_the_sandbox(server, tmp_path):
    (tmp_path / "data.csv").write_text("region,units\nnorth,3\nsouth,4\n")
    (tmp_path / "other.csv").write_text("planted\n")
    before = get_child_pids()
    count_code = "lines = len(open('data.csv').readlines()); print(lines)"
    server.queue_replies(
        python_reply(count_code), python_reply("print(open('other.csv').read())"), "It has 3 lines."
    )
    async with create_agent(str(tmp_path / "data.csv")) as agent:
        events = await collect_events(agent.astream("Describe this dataset"))
        while events[-1].type == "input_required":
            events += await collect_events(agent.astream(events[-1].choices[-1]))
    assert all(isinstance(event, AgentStreamEvent) for event in events)
    assert {"tool_call", "tool_result", "usage", "token", "changes"} <= {event.type for event in events}
    assert (events[-1].content, agent.workspace.variables) == ("It has 3 lines.", {"lines": 3})
    assert all(word in get_request_text(server.requests[0]) for word in ("data.csv", "region", "units"))
    assert "planted" not in json.dumps(server.requests)
    assert len(json.dumps([server.requests[0]["system"], server.requests[0]["tools"]])) < 10_000
    assert get_child_pids() <= before


async def test_question_can_be_answered_inside_the_first_stream(server, tmp_path):
    server.queue_replies(ASK_YEAR_REPLY, "Last year, then.")
    follow_ups = []
    workspace, config = LocalWorkspace(f"{tmp_path}/"), OpenDataSciConfig(provider="anthropic")
    async with Agent(workspace=workspace, config=config) as agent:
        async for event in agent.astream("Analyse sales trends"):
            if event.type == "input_required":
                assert isinstance(event, InputRequiredEvent)
                assert (event.content, event.metadata["choices"]) == ("Which year?", ["This", "Last"])
                async for follow_up in agent.astream("Last"):
                    follow_ups.append(follow_up)
    assert (event.type, follow_ups[-1].content) == ("input_required", "Last year, then.")
    assert "answered: Last" in get_request_text(server.requests[-1])


def test_approval_resumes_after_process_restart(server, tmp_path, process_context):
    (tmp_path / "notes.txt").write_text("old")
    server.queue_replies(python_reply("open('notes.txt', 'w').write('new');"), "Rewritten.")
    for text, final_type, content in [("Rewrite it", "input_required", "old"), ("Apply", "response", "new")]:
        process = process_context.Process(
            target=run_script, args=(dict(os.environ), tmp_path, text, final_type)
        )
        process.start()
        process.join()
        assert (process.exitcode, (tmp_path / "notes.txt").read_text()) == (0, content)
    assert len(server.requests) == 2


async def test_rewind_removes_the_last_turn_or_open_question(server, tmp_path):
    server.queue_replies("Kept.", "Dropped.", ASK_YEAR_REPLY, "Fresh.")
    async with create_agent(tmp_path) as agent:
        await agent.rewind_turn()
        await send_prompt(agent, "First")
        for text in ("Second", "Third"):
            await send_prompt(agent, text)
            await agent.rewind_turn()
        assert (await send_prompt(agent, "Fourth")).content == "Fresh."
    assert "Kept." in get_request_text(server.requests[-1])
    assert not any(
        text in get_request_text(server.requests[-1]) for text in ("Second", "Dropped", "Third", "Which year")
    )


async def test_clear_removes_plan_skills_and_question_but_keeps_the_sandbox(server, tmp_path):
    server.queue_replies(
        tool_reply("set_mode", mode="plan"),
        "Count the widgets.",
        python_reply("def double(x): return 2 * x"),
        "Done.",
    )
    server.queue_replies(
        tool_reply("load_skill", name="cleaning"),
        ASK_YEAR_REPLY,
        python_reply("print(double(21))"),
        "It is 42.",
    )
    async with create_agent(tmp_path, session_id="monday") as agent:
        await send_prompt(agent, "Plan it")
        await send_prompt(agent, "Approve")
        assert LocalContextStore(tmp_path).plan("monday") == "Count the widgets."
        await send_prompt(agent, "Clean it")
        assert "<plan>\\nCount the widgets." in get_request_text(server.requests[-1])
        await agent.clear_chat_history()
        await send_prompt(agent, "Double it")
    assert not any(
        text in get_request_text(server.requests[-1]) for text in ("widgets", "Duplicates", "Which year")
    )
    assert "42" in json.dumps(server.requests[-1]["messages"][-1])
    assert LocalContextStore(tmp_path).plan("monday") == ""
    assert len(json.loads((tmp_path / ".opendatasci/session.json").read_text())["monday"]["threads"]) == 2


async def test_clear_cancels_a_running_summary(server, tmp_path):
    server.responder = lambda body: (
        text_reply("Slowly", gate=threading.Event()) if is_summary_request(body) else text_reply("Ok")
    )
    async with create_agent(tmp_path, max_history=1) as agent:
        await send_prompt(agent, "First")
        assert await asyncio.to_thread(server.holding.wait, 20)
        await agent.clear_chat_history()
        assert await asyncio.to_thread(server.hung_up.wait, 20)


async def test_compaction_merges_finished_turns_and_excludes_a_paused_turn(server, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Prices are in cents.")
    server.queue_replies(
        "Hello Ann.", "She is Ann.", "Hello again.", ASK_YEAR_REPLY, "Ann came twice.", "Last year, then."
    )
    async with create_agent(tmp_path) as agent:
        assert "nothing to compact" in await agent.compact_chat_history()
        await send_prompt(agent, "I am Ann")
        assert await agent.compact_chat_history() == "She is Ann."
        await send_prompt(agent, "Me again")
        await send_prompt(agent, "Sales?")
        assert await agent.compact_chat_history() == "Ann came twice."
        summary_request = server.requests[-1]
        assert (await send_prompt(agent, "Last")).content == "Last year, then."
        turns = await agent.checkpointer.load(str(agent.session_manager.get_current_thread()))
    assert summary_request["model"] == "claude-haiku-5-5"
    assert [text in get_request_text(summary_request) for text in ("She is Ann.", "Me again", "Sales?")] == [
        True,
        True,
        False,
    ]
    last = get_request_text(server.requests[-1])
    assert all(text in last for text in ("Ann came twice.", "Sales?", "Prices are in cents."))
    assert "Me again" not in last
    compactions = [turn.compaction for turn in turns if turn.compaction]
    assert compactions == [ChatHistoryCompaction("Ann came twice.", [turn.id for turn in turns[:2]])]


async def test_constructor_accepts_custom_components(server, tmp_path):
    class FixedSessionManager(BaseSessionManager):
        def get_or_create_thread(self):
            return uuid.UUID(int=1)

        create_thread = get_current_thread = get_or_create_thread

    class CustomContextStore(LocalContextStore):
        def notes(self, privacy="full"):
            return "A shared note"

    class CustomSkillStore(BaseSkillStore):
        def skills(self):
            return [Skill("house-style", "Our way")]

    class CountingSandboxFactory(LocalSandboxFactory):
        create_count = 0

        def create(self, spec):
            self.create_count += 1
            return super().create(spec)

    factory, store, config = (
        CountingSandboxFactory(),
        InMemorySaver(),
        OpenDataSciConfig(model="claude-opus-5-6"),
    )
    components = (
        CustomContextStore(tmp_path),
        CustomSkillStore(),
        factory,
        store,
        [to_uppercase],
        "a",
        FixedSessionManager(),
        config,
    )
    server.queue_replies(tool_reply("to_uppercase", text="hi"), "Shouted.", "Still here.")
    for text in ("Shout", "Remember?"):
        async with Agent(LocalWorkspace(tmp_path), *components) as agent:
            await send_prompt(agent, text)
    last = server.requests[-1]
    assert all(text in get_request_text(last) for text in ("A shared note", "house-style", "HI", "Shouted."))
    assert "cleaning" not in get_request_text(last)
    assert (last["model"], [spec["name"] for spec in last["tools"]]) == ("claude-opus-5-6", ["to_uppercase"])
    assert (factory.create_count, len(await store.load(str(uuid.UUID(int=1))))) == (2, 2)
    assert list(tmp_path.iterdir()) == []


async def test_subclass_adds_tools_and_inherits_base_agent_methods(server, tmp_path):
    class Analyst(Agent[str]):
        @tool
        def get_team(self) -> str:
            return self.context

    server.queue_replies(tool_reply("get_team"), "Growth.", tool_reply("get_team"), "Finance.")
    async with Analyst(LocalWorkspace(tmp_path)) as agent:
        result = await agent.invoke(create_user_messages("Whose?"), config={"context": "growth"})
        await collect_events(agent.astream("And now?", context="finance"))
    assert (result.steps[0].tool_results[0].content, result.text) == ("growth", "Growth.")
    assert "finance" in get_request_text(server.requests[-1])
    assert {"get_team", "run_python"} <= set(agent.on_session_start()["tools"])


async def test_invalid_usage_raises_descriptive_errors(server, tmp_path):
    agent = create_agent(tmp_path)
    with pytest.raises(TurnError, match="async with"):
        await send_prompt(agent, "Hello")
    server.queue_replies("First.")
    async with agent:
        with pytest.raises(ConfigError):
            await send_prompt(agent, " ")
        first, second = await asyncio.gather(
            *(agent.run(create_user_messages(text)) for text in "ab"), return_exceptions=True
        )
    assert (first, "still in a turn" in str(second)) == ("First.", True)


async def test_abandoned_stream_stops_its_turn(server, tmp_path, caplog):
    async with create_agent(tmp_path, checkpointer=SqlSaver("sqlite://")) as agent:
        for yield_count in range(4):
            server.queue_replies(text_reply("Slowly", gate=threading.Event()), "Next.")
            async for event in agent.astream("Hello"):
                if event.type == "token":
                    break
            for _ in range(yield_count):
                await asyncio.sleep(0)
            assert (await send_prompt(agent, "Go on")).content == "Next."
    turns = agent.checkpointer.read_turns(str(agent.session_manager.get_current_thread()))
    assert [turn.state for turn in turns] == ["stopped", "done"] * 4
    assert not [record for record in caplog.records if record.name == "asyncio"]


async def test_mcp_tool_needs_approval_and_its_server_stops_with_the_agent(server, tmp_path):
    script = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
    servers = {"warehouse": {"command": sys.executable, "args": [script]}, "gone": {"command": script + "x"}}
    server.queue_replies(tool_reply("warehouse__add", a=20, b=22), "It is 42.")
    before = get_child_pids()
    async with create_agent(tmp_path, mcp_servers=servers) as agent:
        events = await collect_events(agent.astream("Add them"))
        assert [event.content[:21] for event in events if event.type == "notice"] == ["The MCP server 'gone'"]
        assert events[-1].question.kind == "tool"
        assert (await send_prompt(agent, "Allow")).content == "It is 42."
    assert get_child_pids() <= before


@pytest.mark.parametrize("bases", [(Conversational, Agent), (Agent, Conversational)])
def test_conversational_agent_runs_code_and_resumes_across_requests(server, tmp_path, bases):
    def create_analyst():
        return type("Analyst", bases, {})(LocalWorkspace(tmp_path, {"total": 1}))

    server.queue_replies(python_reply("total += 1"), "Raised.", "A summary.")
    before = get_child_pids()
    paused = create_analyst().handle("Raise the total")
    assert paused.text.startswith("Raised.\n\nApply the changes to total?\n- total:")
    bound = create_analyst().with_conversation(paused.conversation_id)
    assert (bound.handle("Apply").text, bound.workspace.variables) == ("Raised.", {"total": 2})
    assert get_child_pids() <= before

    async def compact_and_clear():
        async with bound:
            await bound.compact_chat_history()
            assert bound.conversation.summary == "A summary."
            assert bound.conversation.messages[0] == Message("user", "Raise the total")
            await bound.clear_chat_history()

    asyncio.run(compact_and_clear())
    assert (bound.conversation_id != paused.conversation_id, bound.conversation.messages) == (True, [])


@pytest.mark.parametrize("has_custom_model", [False, True])
async def test_worker_runs_one_task(server, has_custom_model):
    server.queue_replies(tool_reply("to_uppercase", text="hi"), "Shouted.")
    llm = create_model(OpenDataSciConfig(model="claude-opus-5-6")) if has_custom_model else None
    events, messages = [], []
    skills, domains = [Skill("a", content="A skill")], [SkillDomain("b", content="A domain")]
    report = await ConcurrentWorkerAgent([to_uppercase], llm=llm).ainvoke(
        "Shout", "You shout.", events.append, messages, skills, domains
    )
    assert (report, events[-1].type, messages[2].content) == ("Shouted.", "response", "HI")
    assert all(text in json.dumps(server.requests[0]) for text in ("You shout.", "A skill", "A domain"))
    assert (server.requests[0]["model"] == "claude-opus-5-6") == has_custom_model
