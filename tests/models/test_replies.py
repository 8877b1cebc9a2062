"""Tests successful requests to every hosted provider."""

import asyncio
import json
import subprocess
import sys
import threading

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.models import create_model
from jupyter_opendatasci.models.base import Request, ToolSpec
from tests.models.helpers import (
    TOOLS,
    collect_events,
    create_image,
    get_event_contents,
    get_reply,
    tool_message,
    user_message,
)
from tests.support.fake_server import parallel_reply, python_reply, text_reply, tool_reply


async def test_text_and_thinking_stream_before_message(model, server):
    text, thinking = "Größe: 5 € 🙂 " * 10, "Let me think about that. " * 3
    server.queue_replies(text_reply(text, thinking=thinking))
    events = await collect_events(model)
    assert len(get_event_contents(events, "token")) > 1
    assert "".join(get_event_contents(events, "token")) == events[-1].message.content == text
    assert "".join(get_event_contents(events, "reasoning")) == events[-1].message.thinking_content == thinking
    assert model.last_request == server.requests[0]


async def test_calls_and_results_round_trip_on_one_connection(model, server):
    server.queue_replies(
        parallel_reply(python_reply("1"), tool_reply("run_python"), text="Two.", thinking="Hm."),
        text_reply("Done."),
    )
    reply = await get_reply(model)
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [
        ("run_python", {"code": "1"}),
        ("run_python", {}),
    ]
    image = create_image()
    results = [tool_message(reply, "first", images=[image]), tool_message(reply, "second", 1, is_error=True)]
    assert (await get_reply(model, user_message(), reply, *results)).content == "Done."
    assert all(text in json.dumps(server.requests[1]) for text in ("first", "second", image.data))
    assert (server.rejected, server.connections) == ([], 1)


async def test_code_streams_incrementally_at_linear_cost(model, server):
    code = "".join(f'print("é\\n", df[{row}])\n' for row in range(1000))
    server.queue_replies(python_reply(code))
    snapshots = get_event_contents(await collect_events(model), "tool_input")
    assert snapshots[-1] == code
    assert len(snapshots[0]) < 30
    assert all(code.startswith(snapshot) for snapshot in snapshots)
    assert sum(map(len, snapshots)) < 60 * len(code)


async def test_usage_includes_cached_tokens_and_cost(model, server):
    server.queue_replies("One.", "Two.")
    prompt = user_message("word " * 2000)
    first = await get_reply(model, prompt)
    second = await get_reply(model, prompt, first, user_message("More"))
    tokens = server.usage[1]
    assert (second.input_tokens, second.output_tokens) == (tokens.input, tokens.output)
    assert second.usage.cache_read_tokens == tokens.cache_read > 2000
    assert 0 < second.cost < first.cost / 3


async def test_unknown_model_has_no_cost(open_model, provider, server):
    server.queue_replies("Hi.")
    assert (await get_reply(open_model(provider, model="house-blend"))).cost is None


async def test_cancellation_disconnects_and_next_request_succeeds(model, server):
    server.queue_replies(text_reply("word " * 50, gate=threading.Event()), "Again.")
    started = asyncio.Event()

    async def consume_stream():
        async for _ in model.stream(Request("", TOOLS, [user_message()])):
            started.set()

    task = asyncio.create_task(consume_stream())
    await started.wait()
    task.cancel()
    assert await asyncio.to_thread(server.hung_up.wait, 2)
    assert (await get_reply(model)).content == "Again."


async def test_closing_stream_disconnects(model, server):
    server.queue_replies(text_reply("word " * 50, gate=threading.Event()))
    stream = model.stream(Request("", TOOLS, [user_message()]))
    await anext(stream)
    await stream.aclose()
    assert await asyncio.to_thread(server.hung_up.wait, 2)


async def test_concurrent_conversations_share_a_model(model, server):
    server.responder = lambda body: text_reply(
        str(json.dumps(body).count("ping")), thinking="Hm.", delay=0.01
    )

    async def run_conversation(ping_count):
        history = [user_message()]
        for _ in range(3):
            history += [await get_reply(model, *history), user_message("ping " * ping_count)]
        return history[-2].content

    assert await asyncio.gather(*map(run_conversation, (1, 2, 3))) == ["2", "4", "6"]
    assert not server.rejected


async def test_top_level_schema_combinator_is_flattened(model, server):
    server.queue_replies("Hi.")
    schema = {"anyOf": [{"properties": {"path": {"type": "string"}}}, {"properties": {"url": {}}}]}
    await get_reply(model, tools=[ToolSpec("open", "Open it", schema)])
    tools_json = json.dumps(server.requests[0]["tools"])
    assert "anyOf" not in tools_json and '"path"' in tools_json and '"url"' in tools_json


def test_model_is_reusable_across_event_loops(server):
    model = create_model(OpenDataSciConfig())
    server.queue_replies("One.", "Two.")
    assert [asyncio.run(get_reply(model)).content for _ in range(2)] == ["One.", "Two."]


def test_create_model_imports_no_sdk_and_warm_up_is_cancellable(server):
    script = """
import asyncio, os, sys
from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.models import create_model, is_configured

models = [create_model(OpenDataSciConfig(provider=name)) for name in ("anthropic", "openai", "local")]
is_configured(OpenDataSciConfig())
print(sorted({"anthropic", "openai", "mistralrs", "genai_prices", "httpx2"} & set(sys.modules)))

async def main():
    task = asyncio.create_task(models[0].warm_up())
    await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    print(task.cancelled(), "genai_prices" in sys.modules, flush=True)
    os._exit(0)

asyncio.run(main())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["[]", "True False"], result.stderr
