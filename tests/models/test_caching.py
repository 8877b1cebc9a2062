"""Tests Anthropic's prompt caching against the token counts that the fake server bills."""

import pytest

from jupyter_opendatasci.models.anthropic_messages import CacheLifetime
from tests.models.helpers import get_reply, tool_message, user_message
from tests.support.fake_server import Reply, parallel_reply, python_reply

SYSTEM = "Be careful. " * 500


async def test_request_reads_previous_request_from_cache(open_model, server):
    model, history = open_model(), [user_message()]
    for call_count in (1, 2, 30, 1):  # 30 calls and results exceed the server's 20-block lookback.
        server.queue_replies(parallel_reply(*[python_reply("1")] * call_count, thinking="Hm."))
        reply = await get_reply(model, *history, system=SYSTEM)
        history += [reply, *(tool_message(reply, "row " * 50, index) for index in range(call_count))]
    assert [tokens.cache_read for tokens in server.usage[1:]] == [
        tokens.input for tokens in server.usage[:-1]
    ]
    assert sum(message.cost for message in history) == pytest.approx(server.compute_cost())


async def test_new_thread_reads_system_prompt_from_cache(open_model, server):
    server.queue_replies("One.", "Two.")
    for prompt in ("First", "Second"):
        await get_reply(open_model(), user_message(prompt), system=SYSTEM)
    assert server.usage[1].cache_read > 0.95 * server.usage[1].input


async def test_single_request_without_tools_writes_no_cache(open_model, server):
    server.queue_replies("A summary.")
    await get_reply(open_model(), user_message(SYSTEM), tools=())
    assert server.usage[0].uncached == server.usage[0].input > 1024


def test_cache_ttl_becomes_one_hour_after_a_pause():
    lifetime = CacheLifetime()
    ttls = [lifetime.get_cache_control(now).get("ttl") for now in (0, 200, 9000, 9400, 9401)]
    assert ttls == [None, None, None, "1h", "1h"]


@pytest.mark.parametrize(
    ("error_text", "field"),
    [
        ("adaptive thinking is not supported on this model", "adaptive"),
        ("tools.0.custom.eager_input_streaming: Extra inputs are not permitted", "eager_input_streaming"),
        ("system.0.cache_control: Extra inputs are not permitted", "cache_control"),
    ],
)
async def test_unsupported_option_is_omitted_from_later_requests(open_model, server, error_text, field):
    model = open_model()
    server.queue_replies(Reply(fault=400, error=error_text), "One.", "Two.")
    await get_reply(model)
    await get_reply(model)
    assert [field in str(body) for body in server.requests] == [True, False, False]
