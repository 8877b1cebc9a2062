"""Tests the embedded model's prompts and reply parsing, with a scripted worker process."""

import json
import random

import pytest

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.errors import ModelError
from jupyter_opendatasci.messages import NO_OUTPUT_MESSAGE
from jupyter_opendatasci.models import create_model
from jupyter_opendatasci.models.base import ToolSpec
from tests.models.helpers import (
    SCHEMA,
    TOOLS,
    collect_events,
    get_event_contents,
    get_reply,
    tool_message,
    user_message,
)


class ScriptedProcess:
    def __init__(self, replies, seed):
        self.replies, self.jobs, self.users = list(replies), [], set()
        self._rng = random.Random(seed)

    async def stream_reply(self, request):
        self.jobs.append(json.loads(request))
        text = self.replies.pop(0)
        while text:
            size = self._rng.randint(1, 6)
            yield {"text": text[:size]}
            text = text[size:]
        yield {"done": True, "finish_reason": "done", "usage": [100, 10, 0]}


def create_scripted_model(*replies, seed=0):
    model = create_model(OpenDataSciConfig(provider="local"))
    model._engine = ScriptedProcess(replies, seed)
    return model, model._engine.jobs


def format_code_block(code):
    return f"```python\n{code}\n```"


def get_code(reply):
    return [call.arguments["code"] for call in reply.tool_calls]


@pytest.mark.parametrize("suffix", ["", "\n", "\n```", "\n```\nOutput:\n7\n```python\nmore()\n```"])
async def test_first_code_block_becomes_call_for_any_tokenisation(suffix):
    code = "name = \"it's `x`\"\nprint(f'{name}\\n')"
    for seed in range(20):
        model, _ = create_scripted_model(f"Look at `df`.\n```python\n{code}{suffix}", seed=seed)
        events = await collect_events(model)
        assert (events[-1].message.content, get_code(events[-1].message)) == ("Look at `df`.", [code])
        assert "".join(get_event_contents(events, "token")) == "Look at `df`.\n"
        assert get_event_contents(events, "tool_input")[-1] == code


async def test_code_block_is_text_without_python_tool():
    model, jobs = create_scripted_model(format_code_block("x = 1"))
    reply = await get_reply(model, tools=())
    assert (reply.content, reply.tool_calls) == (format_code_block("x = 1"), [])
    assert jobs[0]["messages"][0]["content"] == "Be brief."


async def test_history_uses_code_blocks_and_repeats_format_instruction():
    model, jobs = create_scripted_model(format_code_block("print(6 * 7)"), "n=42")
    prompt = user_message(
        "How many?\nPlease reply in this format: n=<number>\nwith no spaces.\n\nData is loaded."
    )
    step = await get_reply(model, prompt)
    await get_reply(model, prompt, step, tool_message(step))
    *_, assistant_text, user_text = (message["content"] for message in jobs[1]["messages"])
    assert assistant_text == format_code_block("print(6 * 7)") and user_text.startswith("Output:\n42\n")
    assert user_text.endswith("\nReply in this format: n=<number>\nwith no spaces.")
    assert model.last_request == jobs[1] and jobs[1]["tools"] == []


async def test_code_block_is_forced_after_errors_until_third_failure():
    model, jobs = create_scripted_model(
        format_code_block("a()"), "No a.", "b()\n", format_code_block("c()"), "It cannot be done."
    )
    history = [user_message()]
    for _ in range(3):
        history += [step := await get_reply(model, *history), tool_message(step, "NameError", is_error=True)]
    assert (history[3].content, get_code(history[3]), history[3].input_tokens) == ("No a.", ["b()"], 200)
    assert jobs[2]["prefill"] == "No a.\n\n```python\n"
    assert jobs[1]["max_tokens"] < 100 < jobs[2]["max_tokens"]
    last = await get_reply(model, *history)
    assert (last.content, last.tool_calls) == ("It cannot be done.", [])


async def test_hint_is_prefilled_and_repeated_failed_code_is_removed():
    model, jobs = create_scripted_model(
        format_code_block("read()"), "read()\n", format_code_block("df.mean()")
    )
    step = await get_reply(model)
    reply = await get_reply(
        model, user_message(), step, tool_message(step, "OSError\nHint: Use df.", is_error=True)
    )
    assert jobs[1]["prefill"] == "Use df.\n\n```python\n" and get_code(reply) == ["df.mean()"]
    assert "read()" not in str(jobs[2]) and "Use df." in jobs[2]["messages"][-1]["content"]


async def test_first_step_without_output_prefills_print():
    model, jobs = create_scripted_model(format_code_block("n = len(df)"), "n)\n", "There are none.")
    history = [user_message(), step := await get_reply(model), tool_message(step, NO_OUTPUT_MESSAGE)]
    history += [step := await get_reply(model, *history), tool_message(step, NO_OUTPUT_MESSAGE)]
    assert get_code(step) == ["print(n)"]
    assert (await get_reply(model, *history)).content == "There are none." and not jobs[2]["prefill"]


@pytest.mark.parametrize(
    ("answer_format", "replies", "answer"),
    [
        ("shop=<name>; n=<count>", ["East, 4", "East; n=4"], "shop=East; n=4"),
        ("Total: {amount}", ["It is 4.", " 4"], "Total: 4"),
        ("n[count], m[mean]", ["n[4], m 2", "4], m: 2"], "n[4], m: 2"),
        ("n[count]", ["n[count]: 4", "4]"], "n[4]"),
        ("n[count]", ["n[4]"], "n[4]"),
        ("of df['n'], in [0, 1]", ["0.4"], "0.4"),
    ],
)
async def test_answer_in_wrong_format_is_retried_once_with_prefill(answer_format, replies, answer):
    model, _ = create_scripted_model(format_code_block("print(4)"), *replies)
    prompt = user_message(f"How many? Answer in the format {answer_format}")
    step = await get_reply(model, prompt)
    assert (await get_reply(model, prompt, step, tool_message(step, "4"))).content == answer


async def test_answer_that_quotes_its_code_twice_is_accepted():
    model, _ = create_scripted_model(format_code_block("a()"), *[f"It is 4.\n{format_code_block('a()')}"] * 2)
    step = await get_reply(model)
    reply = await get_reply(model, user_message(), step, tool_message(step, "4"))
    assert (reply.content, reply.tool_calls) == ("It is 4.", [])


@pytest.mark.parametrize("stopped_at", ["", "```"])
async def test_generation_continues_after_non_python_block(stopped_at):
    model, _ = create_scripted_model(f"Run:\n```sql\nselect 1\n{stopped_at}", "It gives one row.")
    assert (await get_reply(model)).content == "Run:\n```sql\nselect 1\n```\n\nIt gives one row."


async def test_repeated_step_is_retried_once():
    model, jobs = create_scripted_model(
        *[format_code_block("print(1)")] * 2, "It is 1.", *[format_code_block("print(1)")] * 2
    )
    step = await get_reply(model)
    events = await collect_events(model, user_message(), step, tool_message(step, "1"))
    assert events[-1].message.content == "It is 1." and "already run" in jobs[2]["messages"][-1]["content"]
    assert [event.usage.input_tokens for event in events if event.type == "usage"] == [100]
    with pytest.raises(ModelError, match="repeated its last step"):
        await get_reply(model, user_message(), step, tool_message(step, "1"))


async def test_other_tools_use_json_and_invalid_call_is_retried():
    call = '<tool_call>\n{"name": "look_up", "arguments": {"code": "DE"}}'
    model, jobs = create_scripted_model(call[:-9], call)
    reply = await get_reply(model, tools=(*TOOLS, ToolSpec("look_up", "Find a country.", SCHEMA)))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("look_up", {"code": "DE"})]
    assert len(jobs[0]["tools"]) == 1 and "not valid JSON" in jobs[1]["messages"][-1]["content"]
