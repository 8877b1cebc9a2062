"""Converts a `Request` to plain chat messages. Code is fenced because a small model cannot escape JSON."""

import json
from importlib.resources import files

from ...messages import ToolCall
from ..base import Request
from ..normalization import IMAGE_PLACEHOLDER, Exchange
from ..request_cache import Json, Part, RequestCache, encode_json
from ..tool_call_parser import CALL_TAG, PYTHON_TOOL
from .answer_format import find_format_instruction

FENCE = "```python"
ERROR_FOLLOW_UP = "That failed. Say why in one sentence, then write the corrected code."
RESULT_FOLLOW_UP = "If that settles my question, reply with the answer now, without code."


def has_python_tool(request: Request) -> bool:
    return any(tool.name == PYTHON_TOOL for tool in request.tools)


def build_chat_request(request: Request) -> Json:
    cache = RequestCache(b"", _Renderer(), bool(request.tools))
    cache.update(request.messages)
    messages = json.loads(b"[%s]" % b",".join(cache.encoded_exchanges))
    code_rules = (files(__package__) / "cells.md").read_text("utf-8") if has_python_tool(request) else ""
    system = f"{request.system.strip()}\n\n{code_rules}".strip()
    tools = [encode_json(tool.as_function).decode() for tool in request.tools if tool.name != PYTHON_TOOL]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages, "tools": tools}


class _Renderer:
    """Renders tool calls and results as text, because some chat templates do not support them."""

    _format_instruction = ""

    def __call__(self, exchange: Exchange, reply: list[Part]) -> list[Json]:
        assistant_text = "\n".join([exchange.text, *map(_format_call, exchange.calls)]).strip()
        user_parts = [f"Output:\n{result.text}\n" for result in exchange.results]
        if exchange.prompt:
            user_parts += [part if isinstance(part, str) else IMAGE_PLACEHOLDER for part in exchange.prompt]
            self._format_instruction = find_format_instruction(user_parts[-1])
        elif exchange.results[-1].is_error:
            user_parts.append(ERROR_FOLLOW_UP)
        else:
            # A small model ignores a format instruction that is several messages back, so it is repeated.
            user_parts += filter(None, [RESULT_FOLLOW_UP, self._format_instruction])
        messages = [{"role": "assistant", "content": assistant_text}] if assistant_text else []
        return [*messages, {"role": "user", "content": "\n".join(user_parts)}]


def _format_call(call: ToolCall) -> str:
    if call.name == PYTHON_TOOL:
        return f"{FENCE}\n{call.arguments.get('code', '')}\n```"
    encoded = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    return f"{CALL_TAG}\n{encoded}\n</tool_call>"
