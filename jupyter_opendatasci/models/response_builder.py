"""Accumulates a streamed response into a `Message`, independently of the protocol."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import jiter

from ..errors import ContextOverflowError, ModelError
from ..events import AgentStreamEvent, ReasoningEvent, TokenEvent, ToolInputEvent
from ..messages import Message, ToolCall, Usage
from .normalization import allocate_call_id
from .request_cache import Json, hash_reply
from .request_errors import OVERFLOW_MESSAGE, RequestError

type Events = Iterator[AgentStreamEvent]
type FinishReason = Literal["done", "length", "refusal", "overflow"]


@dataclass
class PartialToolCall:
    id: str
    name: str
    buffer: bytearray = field(default_factory=bytearray)
    extra: Any = None
    _parsed_length: int = 0
    _code: str = ""

    def append_arguments(self, fragment: str, *, last: bool = False) -> Events:
        self.buffer += fragment.encode(errors="replace")
        # Reparsing only after 2% growth keeps the total work linear in the length of the code.
        if len(self.buffer) <= self._parsed_length + (0 if last else self._parsed_length // 50):
            return
        self._parsed_length = len(self.buffer)
        try:
            partial = jiter.from_json(bytes(self.buffer), partial_mode="trailing-strings")
        except ValueError:
            return
        code = partial.get("code") if isinstance(partial, dict) else None
        if isinstance(code, str) and code != self._code:
            self._code = code
            yield ToolInputEvent(code, {"name": self.name})

    @property
    def is_complete(self) -> bool:
        try:
            return self.buffer.rstrip().endswith(b"}") and self.parse_arguments() is not None
        except RequestError:
            return False

    def parse_arguments(self) -> Json:
        try:
            parsed = jiter.from_json(bytes(self.buffer).strip() or b"{}", allow_inf_nan=False)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            raise RequestError("invalid_response", "the arguments of a tool call were not valid JSON")
        return parsed


@dataclass
class ResponseBuilder(ABC):
    parts: list[list[str] | PartialToolCall | Json] = field(default_factory=list)
    """Runs of text, tool calls and provider-specific blocks, in stream order."""
    thinking: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    cache_write_1h_tokens: int = 0
    finish_reason: FinishReason | None = None
    _calls_by_index: dict[int, PartialToolCall] = field(default_factory=dict)

    @abstractmethod
    def parse_event(self, event: Json) -> Events:
        """Add the provider's stream `event` to the response, and yield the resulting agent events."""

    @property
    def calls(self) -> list[PartialToolCall]:
        return [part for part in self.parts if isinstance(part, PartialToolCall)]

    @property
    def text(self) -> str:
        return "".join("".join(part) for part in self.parts if isinstance(part, list))

    def append_text(self, text: str) -> Events:
        if text:
            if not (self.parts and isinstance(run := self.parts[-1], list)):
                self.parts.append(run := [])
            run.append(_replace_surrogates(text))
            yield TokenEvent(run[-1])

    def append_reasoning(self, text: str) -> Events:
        if text:
            self.thinking.append(_replace_surrogates(text))
            yield ReasoningEvent(self.thinking[-1])

    def begin_call(self, index: int, call_id: str | None, name: str) -> PartialToolCall:
        call = self._calls_by_index[index] = PartialToolCall(call_id or generate_call_id(), name)
        self.parts.append(call)
        return call

    def build_message(self, prefix_hash: str, used_ids: dict[str, None]) -> Message:
        """Return the complete response, with its provider-specific blocks bound to `prefix_hash`."""
        if self.finish_reason is None:
            raise RequestError("interrupted", "the stream ended early")
        check_finish_reason(self.finish_reason, has_calls=bool(self.calls))
        ids = used_ids.copy()
        calls = [ToolCall(allocate_call_id(c.id, ids), c.name, c.parse_arguments()) for c in self.calls]
        message = Message("assistant", self.text, calls, "".join(self.thinking), self.usage)
        if any(isinstance(part, dict) for part in self.parts):
            # Text is stored as a length and a call as None, so that resent content comes from `message`.
            layout = [
                sum(map(len, part)) if isinstance(part, list) else part if isinstance(part, dict) else None
                for part in self.parts
            ]
            message.native = {"seal": hash_reply(prefix_hash, message.content, calls), "layout": layout}
        return message


def check_finish_reason(reason: FinishReason, *, has_calls: bool = False) -> None:
    """Raise `ModelError` unless `reason` is "done"."""
    if reason == "overflow":
        raise ContextOverflowError(OVERFLOW_MESSAGE)
    if reason == "refusal":
        raise ModelError("The model declined this request. Reword it, or choose another model.")
    if reason == "length":
        consequence = ", so its unfinished call was not run" if has_calls else ""
        raise ModelError(
            f"The model's reply reached its length limit{consequence}. "
            "Ask for less at once, or raise the max_tokens setting."
        )


def generate_call_id() -> str:
    return uuid.uuid4().hex[:9]


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
