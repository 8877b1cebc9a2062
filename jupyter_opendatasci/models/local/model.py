"""The `BaseChatModel` implementation for the embedded model."""

import asyncio
import contextlib
import itertools
import os
import re
from collections.abc import AsyncGenerator

from ...config import OpenDataSciConfig
from ...errors import ConfigError, ModelError
from ...events import AgentStreamEvent, MessageEvent, RetryEvent, UsageEvent
from ...messages import HINT_PREFIX, NO_OUTPUT_MESSAGE, Message
from ..base import BaseChatModel, Request
from ..defaults import LOCAL_MODEL
from ..request_cache import encode_json
from ..tool_call_parser import CALL_TAG, recover_calls
from .answer_format import get_format_prefill
from .engine import Engine
from .prompt_builder import FENCE, RESULT_FOLLOW_UP, build_chat_request, has_python_tool
from .response_parser import BLOCK_END, ResponseParser

_INVALID_CALL_FEEDBACK = "Your call was not valid JSON. Write it again."
_REPEAT_FEEDBACK = "You have already run that code. Do not run it again."
# After this many failed steps a reply without code is accepted, since the task may be impossible.
_MAX_CONSECUTIVE_FAILURES = 3
_MAX_EXPLANATION_TOKENS = 60


class LocalModel(BaseChatModel):
    small = True

    def __init__(self, config: OpenDataSciConfig) -> None:
        self.name = config.model or LOCAL_MODEL.name
        # The engine caches a prompt only if it ends the generation itself, as it does at a stop sequence.
        self.stop_sequences = ["</tool_call>"]
        self._max_tokens = config.max_tokens or 1024
        self._engine = Engine.get_shared(_resolve_model_name(config.model) if config.model else self.name)
        self._engine.users.add(self)

    async def aclose(self) -> None:
        self._engine.users.discard(self)
        if not self._engine.users:
            await asyncio.to_thread(self._engine.stop)

    async def stream(self, request: Request) -> AsyncGenerator[AgentStreamEvent]:
        self._engine.users.add(self)
        attempt, prefill = request, ""
        for is_last_attempt in (False, True):
            parser = ResponseParser(prefill=prefill) if prefill else _create_parser(attempt)
            async with contextlib.aclosing(self._run_job(attempt, parser)) as events:
                async for event in events:
                    yield event
            message = parser.build_message()
            for event in recover_calls(message, request, small=True):
                yield event
            is_answer = is_last_attempt and message.content and _has_last_step_succeeded(request)
            if is_answer and _is_repeated_step(message, request):
                message.tool_calls = []  # The answer only quotes the code that produced it.
            prefill = "" if is_last_attempt else _get_prefill(message, request)
            if CALL_TAG in parser.text and not message.tool_calls:
                problem = "wrote a tool call that cannot be parsed"
                messages, prefill = [*request.messages, Message("user", _INVALID_CALL_FEEDBACK)], ""
            elif _is_repeated_step(message, request):
                problem, messages = "repeated its last step", _build_repeat_feedback(request)
            elif prefill and not message.tool_calls:
                problem, messages = "did not follow the requested format", list(request.messages)
            else:
                yield MessageEvent(message=message)
                return
            yield UsageEvent(usage=parser.usage)
            yield RetryEvent(f"The model {problem}.")
            # Decoding is greedy, so the retry must differ in its messages or its prefill.
            attempt = Request(request.system, request.tools, messages)
        raise ModelError(f"The model {problem}. Reword the request, or choose a larger model.")

    async def _run_job(self, request: Request, parser: ResponseParser) -> AsyncGenerator[AgentStreamEvent]:
        """Generate continuations of `parser.text` until `parser` reports that the reply is finished."""
        stops = [*self.stop_sequences, BLOCK_END] if has_python_tool(request) else self.stop_sequences
        job = build_chat_request(request) | {"stop": stops, "max_tokens": self._max_tokens}
        short_job = job | {"stop": [*stops, ". ", ".\n"], "max_tokens": _MAX_EXPLANATION_TOKENS}
        while not parser.is_finished:
            self._body = encode_json((short_job if parser.is_explaining else job) | {"prefill": parser.text})
            async with contextlib.aclosing(self._engine.stream_reply(self._body)) as lines:
                async for line in lines:
                    for event in parser.parse_line(line):
                        yield event


def _resolve_model_name(name: str) -> str:
    """Return the absolute path if `name` is a directory, or `name` itself if it is a valid hub name."""
    if os.path.isdir(path := os.path.expanduser(name)):
        return os.path.abspath(path)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ConfigError(f"Model {name!r} is neither a directory nor a hub name such as {LOCAL_MODEL.name}.")
    return name


def _get_step_messages(request: Request) -> list[Message]:
    """Return the assistant and tool messages after the last user message, newest first."""
    return list(itertools.takewhile(lambda message: message.role != "user", reversed(request.messages)))


def _get_failed_step_messages(request: Request) -> list[Message]:
    """Return the assistant and tool messages after the last successful tool result, newest first."""
    return list(itertools.takewhile(lambda m: m.role != "tool" or m.is_error, _get_step_messages(request)))


def _create_parser(request: Request) -> ResponseParser:
    """Return a parser for `request`, prefilled where the model would describe code without running it."""
    if not has_python_tool(request):
        return ResponseParser(parse_code=False)
    steps = _get_step_messages(request)
    failure_count = sum(message.is_error for message in _get_failed_step_messages(request))
    if 0 < failure_count < _MAX_CONSECUTIVE_FAILURES:
        _, has_hint, hint = steps[0].content.rpartition(f"\n{HINT_PREFIX}")
        return ResponseParser(requires_code=True, prefill=f"{hint}\n\n{FENCE}\n" if has_hint else "")
    results = [message.content for message in steps if message.role == "tool" and not message.is_error]
    has_no_output = results == [NO_OUTPUT_MESSAGE] and not steps[0].is_error
    return ResponseParser(prefill=f"{FENCE}\nprint(" if has_no_output else "")


def _has_last_step_succeeded(request: Request) -> bool:
    return any(not message.is_error for message in _get_step_messages(request)[:1])


def _get_prefill(reply: Message, request: Request) -> str:
    """Return the answer format's prefill, but only after a successful step, or the model invents values."""
    if not (has_python_tool(request) and _has_last_step_succeeded(request)):
        return ""
    prompt = request.messages[-len(_get_step_messages(request)) - 1]
    return get_format_prefill(prompt.content, "" if reply.tool_calls else reply.content)


def _build_repeat_feedback(request: Request) -> list[Message]:
    last = request.messages[-1]
    if not last.is_error:
        return [*request.messages, Message("user", f"{_REPEAT_FEEDBACK} {RESULT_FOLLOW_UP}")]
    # A small model copies any code in its context, so the failed steps are replaced by their last error.
    retained = request.messages[: len(request.messages) - len(_get_failed_step_messages(request))]
    error = last.content.rpartition("\n")[2]
    return [*retained, Message("user", f"A first try failed, so take another way. {error}")]


def _is_repeated_step(reply: Message, request: Request) -> bool:
    """Return whether `reply` makes the same tool calls as the last step of `request`."""
    last_calls = next((m.tool_calls for m in _get_step_messages(request) if m.role == "assistant"), [])
    current, previous = ([(c.name, c.arguments) for c in calls] for calls in (reply.tool_calls, last_calls))
    return bool(current) and current == previous
