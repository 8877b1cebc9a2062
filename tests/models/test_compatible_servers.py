"""Tests the quirks of Chat Completions servers and the recovery of small models' tool calls."""

import json
import random

import pytest

from jupyter_opendatasci.errors import ModelError
from jupyter_opendatasci.messages import Message, ToolCall
from jupyter_opendatasci.models.tool_call_parser import is_small_model, repair_code
from tests.models.helpers import (
    collect_events,
    create_image,
    get_event_contents,
    get_reply,
    tool_message,
    user_message,
)
from tests.support.fake_server import Reply, parallel_reply, python_reply, text_reply

CODE = 'mean = df["fare"].mean()\nprint(f"{mean}\\n")'
CALL = json.dumps({"name": "run_python", "arguments": {"code": CODE}})
FENCED = f"```python\n{CODE}\n```"
SMALL, LARGE = "qwen2.5-coder:7b", "house-blend"


@pytest.mark.parametrize(
    "quirks",
    [
        *("stop_with_calls", "index_zero", "dict_arguments", "no_ids", "same_ids", "reasoning", "signatures"),
        *("no_usage", "no_stream_options", "index_zero no_ids", "index_zero no_ids dict_arguments"),
    ],
)
async def test_parallel_calls_are_parsed_despite_server_quirks(open_model, server, quirks):
    server.quirks.update(quirks.split())
    server.responder = lambda body: parallel_reply(python_reply(CODE), python_reply("{}"), thinking="Hm.")
    model, history = open_model("openai"), [user_message()]
    for _ in range(2):
        reply = await get_reply(model, *history)
        assert [call.arguments["code"] for call in reply.tool_calls] == [CODE, "{}"]
        assert reply.thinking_content == "Hm."
        assert (reply.cost is None) == (quirks in ("no_usage", "no_stream_options"))
        history += [reply, tool_message(reply), tool_message(reply, index=1)]
    assert len({call.id for message in history for call in message.tool_calls}) == 4
    assert len(server.rejected) == (quirks == "no_stream_options")


async def test_unsigned_calls_get_placeholder_signature(open_model, server):
    server.quirks.add("signatures")
    server.queue_replies("Fine.")
    reply = Message("assistant", tool_calls=[ToolCall("a", "run_python", {})])
    assert (
        await get_reply(open_model("openai"), user_message(), reply, tool_message(reply))
    ).content == "Fine."


async def test_request_to_text_only_model_is_retried_without_images(open_model, server):
    server.quirks.add("text_only")
    server.queue_replies(python_reply("df.plot()"), "Unseen.")
    model = open_model("openai")
    reply = await get_reply(model)
    events = await collect_events(model, user_message(), reply, tool_message(reply, images=[create_image()]))
    assert [event.type for event in events] == ["notice", "token", "message"]
    assert "image is not shown" in server.requests[-1]["messages"][-1]["content"]


async def test_vllm_without_tool_parser_raises_actionable_error(open_model, server):
    server.quirks.add("no_tool_parser")
    with pytest.raises(ModelError, match="Start vLLM with --enable-auto-tool-choice"):
        await get_reply(open_model("openai"))


async def test_silent_context_truncation_emits_one_notice(open_model, server):
    server.quirks.add("cuts_context")
    server.context_limit = 4096
    server.responder = lambda body: text_reply("Hi.")
    model = open_model("openai")
    events = [
        await collect_events(model, user_message("word " * word_count))
        for word_count in (3000, 20_000, 20_000)
    ]
    assert [len(get_event_contents(turn_events, "notice")) for turn_events in events] == [0, 1, 0]


async def test_repetition_detector_rejects_loop_and_accepts_long_table(open_model, server):
    table = "".join(f"| {row} | 0 | 0 | 0 |\n" for row in range(500))
    server.queue_replies(table, "The mean is 5. Let me check. " * 500)
    model = open_model("openai")
    assert (await get_reply(model)).content == table
    with pytest.raises(ModelError, match="repeating"):
        await get_reply(model)


@pytest.mark.parametrize(
    ("name", "reply", "prose"),
    [
        (SMALL, text_reply(f"Let me see.\n{FENCED}\nThe output is 99."), "Let me see."),
        (LARGE, text_reply(CALL), ""),
        (LARGE, text_reply(f"```json\n[{CALL.replace('arguments', 'parameters')}]\n```"), ""),
        (LARGE, text_reply(f"Let me see.\n<tool_call>\n{CALL}\n</tool_call>\nIt is 99."), "Let me see."),
        (LARGE, text_reply(f"<tool_call>{CALL[:-1]}"), ""),
        (LARGE, text_reply("<tool_call>" + CALL.replace('\\"', '"')), ""),
        (SMALL, text_reply("<tool_call>" + CALL.replace('"}}', "}}")), ""),
        (
            SMALL,
            text_reply(f"Repaired:\n\n{json.dumps({'name': 'run_python', 'arguments': CODE})}\nSo."),
            "Repaired:",
        ),
        (LARGE, python_reply(f'"{CODE}"'), ""),
        (LARGE, python_reply(json.dumps(CODE)), ""),
        (LARGE, python_reply(json.dumps(CODE)[1:-1]), ""),
        (LARGE, python_reply(FENCED), ""),
    ],
)
async def test_malformed_call_is_recovered(open_model, server, name, reply, prose):
    server.queue_replies(reply)
    events = await collect_events(open_model("openai", model=name))
    message = events[-1].message
    assert [(call.name, call.arguments) for call in message.tool_calls] == [("run_python", {"code": CODE})]
    assert message.content == prose
    assert get_event_contents(events, "retry") == ([""] if reply.text else [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (LARGE, FENCED),
        ("llama-3.3-70b", f"You could write:\n{FENCED}"),
        (LARGE, f"A call looks like {CALL}."),
        (LARGE, f"It looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```"),
        (LARGE, f"It looks like `<tool_call>{CALL}</tool_call>`."),
        (LARGE, f"Some models write <tool_call>{CALL}</tool_call>"),
        (SMALL, '{"name": "Ada", "arguments": {}}'),
        (SMALL, "```sql\nSELECT 1\n```"),
        (SMALL, "```python\n42\n```"),
    ],
)
async def test_quoted_code_is_not_parsed_as_call(open_model, server, name, text):
    server.queue_replies(text)
    reply = await get_reply(open_model("openai", model=name))
    assert (reply.content, reply.tool_calls) == (text, [])


async def test_small_model_code_block_is_call_only_without_successful_result(open_model, server):
    server.queue_replies(python_reply("1"), FENCED, FENCED, FENCED)
    model = open_model("openai", model=SMALL)
    reply = await get_reply(model)
    assert (await get_reply(model, user_message(), reply, tool_message(reply, is_error=True))).tool_calls
    assert not (await get_reply(model, user_message(), reply, tool_message(reply))).tool_calls
    assert not (
        await get_reply(
            model, user_message(), reply, tool_message(reply), user_message("Check the numbers."), tools=()
        )
    ).tool_calls


async def test_max_tokens_falls_back_to_max_completion_tokens(open_model, server):
    server.queue_replies(Reply(fault=400, error="Use 'max_completion_tokens' instead."), "Hi.")
    await get_reply(open_model("openai", max_tokens=50))
    assert server.requests[0]["max_tokens"] == server.requests[1]["max_completion_tokens"] == 50


def test_is_small_model_requires_small_parameter_count():
    small = [
        "qwen2.5:7b",
        "HuggingFaceTB/SmolLM3-3B",
        "SmolLM2-135M",
        "gemma3n:e4b",
        "granite-3.3-2b-instruct",
    ]
    other = ["gpt-5", "Qwen3-235B-A22B", "Qwen3-30B-A3B", "mixtral-8x7b", "glm-4-1m", "model-4bit", "llama3"]
    assert list(filter(is_small_model, small + other)) == small


def test_repair_code_preserves_valid_code_and_never_raises():
    rng = random.Random(2)
    fragments = [
        "x",
        " = ",
        "1",
        '"',
        "'",
        "\\n",
        "\n",
        "print(",
        ")",
        "\\",
        "```",
        "#",
        "%time ",
        "\0",
        '"a\\nb"',
    ]
    for _ in range(2000):
        code = "".join(rng.choices(fragments, k=rng.randrange(7)))
        assert isinstance(repair_code(code), str)
        valid_code = f"print({code!r})"
        assert repair_code(valid_code) == valid_code
        assert repair_code(json.dumps(valid_code)) == valid_code
    assert [repair_code(code) for code in ('"two words"', "%time f('\\n')")] == [
        '"two words"',
        "%time f('\\n')",
    ]
