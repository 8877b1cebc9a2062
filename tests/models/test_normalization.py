"""Tests that edited histories give valid requests, and that only valid thinking blocks are resent."""

import json
import random

import pytest
from msgspec.structs import replace

from jupyter_opendatasci.messages import Message, ToolCall
from tests.models.helpers import TOOLS, create_image, get_reply, tool_message, user_message
from tests.support.fake_server import Reply, parallel_reply, python_reply, text_reply

signing_providers = pytest.mark.parametrize("provider", ["anthropic", "openai-responses"])


def generate_message(rng):
    ids = ["a", "a", "b", "functions.run:0", "", "x" * 90, "é"]
    text = rng.choice(["", " \n", "text", "lone \udc80 surrogate", '"}]}'])
    images = [create_image(rng.randrange(99)) for _ in range(rng.choice([0, 0, 1, 9]))]
    role = rng.choice(["system", "user", "assistant", "assistant", "tool", "tool"])
    names = ["run_python", "gone", "mcp.server/tool"]
    calls = [ToolCall(rng.choice(ids), rng.choice(names), {"code": text}) for _ in range(rng.randrange(3))]
    fields = {"tool_call_id": rng.choice(ids), "is_error": rng.random() < 0.3, "images": images}
    return Message(role, text, calls if role == "assistant" else [], **fields)


async def test_randomly_edited_history_gives_valid_request(open_model, provider, model, server):
    rng, history = random.Random(1), []
    server.responder = lambda body: rng.choice(
        [text_reply("Hi.", thinking="Hm."), python_reply("1", "So.", thinking="Hm.")]
    )
    for _ in range(60):
        index = rng.choice([len(history), len(history), rng.randint(0, len(history))])
        history[index : index + rng.randrange(4)] = [generate_message(rng) for _ in range(rng.randrange(3))]
        history = history[-30:]
        history.append(await get_reply(model, *history, tools=rng.choice([TOOLS, TOOLS, TOOLS, ()])))
    assert not server.rejected
    await get_reply(model, *history)
    await get_reply(open_model(provider), *history)
    assert server.requests[-1] == server.requests[-2], "the request cache must not change the request body"


async def test_thread_is_valid_after_switching_providers(open_model, server):
    history = [user_message()]
    server.responder = lambda body: parallel_reply(python_reply("1"), python_reply("2"), thinking="Hm.")
    for provider in ("anthropic", "openai", "openai-responses", "anthropic", "openai-responses"):
        reply = await get_reply(open_model(provider), *history)
        history += [reply, tool_message(reply, index=1), tool_message(reply)]
    assert not server.rejected


async def build_thinking_history(model, server):
    history = [user_message()]
    for number in range(3):
        server.queue_replies(python_reply("1", thinking=f"thought {number}"))
        reply = await get_reply(model, *history)
        history += [reply, tool_message(reply)]
    server.responder = lambda body: text_reply("Done.")
    return history


def get_sent_thinking(server):
    return [number for number in range(4) if f"thought {number}" in json.dumps(server.requests[-1])]


@signing_providers
async def test_thinking_is_resent_only_before_first_edit(open_model, provider, model, server):
    history = await build_thinking_history(model, server)
    await get_reply(open_model(provider), *history)
    assert get_sent_thinking(server) == [0, 1, 2]
    await get_reply(model, *history, system="Another prompt.")
    assert get_sent_thinking(server) == []
    await get_reply(open_model(provider, model="another"), *history)
    assert get_sent_thinking(server) == []
    history[2] = replace(history[2], content="(dropped)")
    server.queue_replies(text_reply("Then.", thinking="thought 3"))
    history += [await get_reply(model, *history), user_message()]
    await get_reply(model, *history)
    assert get_sent_thinking(server) == [0, 3]
    assert not server.rejected


@signing_providers
async def test_rejected_thinking_is_dropped_permanently(model, server):
    history = await build_thinking_history(model, server)
    block = history[-2].native["layout"][0]
    block["signature" if "signature" in block else "encrypted_content"] = "from another account"
    await get_reply(model, *history)
    await get_reply(model, *history, user_message())
    assert (get_sent_thinking(server), len(server.rejected)) == ([], 1)


@signing_providers
async def test_masked_reply_is_sent_without_original_text(model, server):
    server.queue_replies(python_reply("key = 'hunter2'", "Using hunter2.", thinking="Hm."), "Done.")
    reply = await get_reply(model)
    masked = replace(reply, content="Using it.", tool_calls=[replace(reply.tool_calls[0], arguments={})])
    await get_reply(model, user_message(), masked, tool_message(reply))
    assert "hunter2" not in json.dumps(server.requests[1])


@signing_providers
async def test_thinking_only_reply_can_be_continued(model, server):
    server.queue_replies(Reply(thinking="Hm."), "Done.")
    reply = await get_reply(model)
    assert (await get_reply(model, user_message(), reply, user_message())).content == "Done."


@pytest.mark.parametrize(
    ("count", "size", "retained"), [(20, 0, 20), (21, 0, 10), (25, 0, 14), (6, 3_000_000, 3)]
)
async def test_oldest_images_are_evicted_first(open_model, server, count, size, retained):
    server.queue_replies("Seen.")
    images = [create_image(number, side=2400, size=size) for number in range(count)]
    await get_reply(open_model(), *(user_message(images=[image]) for image in images))
    blocks = server.requests[0]["messages"][0]["content"]
    assert [b["source"]["data"] for b in blocks if b["type"] == "image"] == [
        i.data for i in images[-retained:]
    ]


async def test_rejected_image_is_omitted_from_later_requests(open_model, server):
    model, history, valid_image = (
        open_model(),
        [user_message(images=[create_image(side=9000)])],
        create_image(),
    )
    server.queue_replies("Unseen.", "Seen.")
    history += [await get_reply(model, *history), user_message(images=[valid_image])]
    await get_reply(model, *history)
    assert len(server.rejected) == 1
    assert valid_image.data in json.dumps(server.requests[-1])
