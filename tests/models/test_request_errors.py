"""Tests that each provider retries a failed request or raises an actionable error."""

import socket

import pytest

from jupyter_opendatasci.errors import ContextOverflowError, ModelError
from jupyter_opendatasci.models import Request
from tests.models.helpers import TOOLS, collect_events, get_event_contents, get_reply, user_message
from tests.support.fake_server import Reply, python_reply, text_reply

CODE = "df = df.drop(columns=['a', 'b'])\ndf.to_csv('out.csv')\nprint(len(df))"


async def test_transient_status_is_retried(model, server):
    server.queue_replies(*(Reply(fault=status) for status in (408, 409, 429, 529)), "Here.")
    events = await collect_events(model)
    assert [event.type for event in events] == ["status"] * 4 + ["token", "message"]


async def test_retries_are_bounded(model, server):
    server.responder = lambda body: Reply(fault=503, error="Overloaded")
    with pytest.raises(ModelError, match=r"busy.*Overloaded"):
        await get_reply(model)
    assert len(server.requests) == 5


async def test_long_retry_after_raises_instead_of_waiting(model, server):
    server.queue_replies(Reply(fault=429, retry_after=3600))
    with pytest.raises(ModelError, match="60 minutes"):
        await get_reply(model)


@pytest.mark.parametrize("fault", ["error_event", "drop", "early_end", "bad_json"])
async def test_interrupted_reply_is_retracted_and_its_call_discarded(model, server, fault):
    server.queue_replies(python_reply(CODE, "Dropping.", fault=fault), python_reply("1"))
    events = await collect_events(model)
    assert [event.type for event in events][-4:] == ["retry", "status", "tool_input", "message"]
    assert [call.arguments for call in events[-1].message.tool_calls] == [{"code": "1"}]
    assert events[-1].message.content == ""


async def test_empty_stream_is_retried(model, server):
    server.queue_replies(Reply(fault="empty"), "Here.")
    events = await collect_events(model)
    assert not get_event_contents(events, "retry")
    assert events[-1].message.content == "Here."


async def test_truncated_call_raises_and_reports_usage(model, server):
    server.queue_replies(python_reply(CODE, fault="max_tokens", output_tokens=30_000))
    events = []
    with pytest.raises(ModelError, match=r"not run.*max_tokens"):
        async for event in model.stream(Request("", TOOLS, [user_message()])):
            events.append(event)
    assert events[-1].type == "usage"
    assert events[-1].usage.cost > 0.25


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (text_reply("Half an", fault="max_tokens"), "length limit"),
        (Reply(fault="refusal"), "declined"),
        (Reply(fault=401, error="Incorrect key: dummy-***-tests"), "did not accept the key. Check"),
        (Reply(fault=403, error="dummy-key-for-tests may not\ndo that"), "may not do that"),
        (Reply(fault=404), "does not serve"),
        (Reply(fault=429, error="insufficient_quota"), "no credit"),
    ],
)
async def test_permanent_error_is_one_line_without_key(model, server, reply, expected):
    server.queue_replies(reply)
    with pytest.raises(ModelError, match=expected) as caught:
        await get_reply(model)
    assert "dummy" not in str(caught.value) and "\n" not in str(caught.value)
    assert caught.value.__context__ is None
    assert len(server.requests) == 1


async def test_overflow_raises_context_overflow_error(model, server):
    server.context_limit = 100
    with pytest.raises(ContextOverflowError):
        await get_reply(model, user_message("word " * 200))
    assert len(server.requests) == 1


async def test_unresponsive_server_times_out(open_model, provider, server):
    server.responder = lambda body: text_reply("Late.", delay=60)
    with pytest.raises(ModelError, match="request_timeout"):
        await get_reply(open_model(provider, request_timeout=0.05))


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_unreachable_server_error_names_host(open_model, provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"{host} cannot be reached"):
            await get_reply(open_model(provider, base_url=f"http://{host}"))


@pytest.mark.parametrize("reason", ["end_turn", "pause_turn", "schema_enforcement_failed"])
async def test_anthropic_calls_require_tool_use_stop_reason(open_model, server, reason):
    server.queue_replies(python_reply(CODE, stop_reason=reason), "No call.")
    reply = await get_reply(open_model())
    assert not reply.tool_calls
    assert reply.cost == pytest.approx(server.compute_cost())


async def test_overflow_during_reply_raises_context_overflow_error(open_model, server):
    server.queue_replies(text_reply("Half an", stop_reason="model_context_window_exceeded"))
    with pytest.raises(ContextOverflowError):
        await get_reply(open_model())
