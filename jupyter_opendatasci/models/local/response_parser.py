"""Parses the worker's output: prose streams as text, and the first Python block becomes a tool call."""

import re

from ...errors import ModelError
from ...events import NoticeEvent, StatusEvent, TokenEvent, ToolInputEvent
from ...messages import Message, ToolCall, Usage
from ..repetition import RepetitionDetector
from ..request_cache import Json
from ..response_builder import Events, FinishReason, check_finish_reason, generate_call_id
from ..tool_call_parser import CALL_TAG, PYTHON_TOOL
from .prompt_builder import FENCE

BLOCK_END = "```\n\n"
"""The stop sequence that keeps the model from inventing the output of its code."""
_MAX_GENERATIONS = 10
_CLOSING_FENCE = re.compile(r"\n *(?:```.*|`{0,2})\Z", re.S)


class ResponseParser:
    def __init__(self, *, parse_code: bool = True, requires_code: bool = False, prefill: str = "") -> None:
        """With `requires_code`, a code block is forced after one sentence that explains the failed step."""
        self.text = prefill
        self.usage = Usage()
        self.is_finished = False
        self._finish_reason: FinishReason | None = None
        self._requires_code = requires_code
        self._generation_count = 0
        self._call_markers = [CALL_TAG, FENCE] if parse_code else [CALL_TAG]
        self._repetition = RepetitionDetector(window=900)
        self._emitted_length = 0

    @property
    def is_explaining(self) -> bool:
        return self._requires_code and self._is_prose

    @property
    def _is_prose(self) -> bool:
        return FENCE in self._call_markers and not any(marker in self.text for marker in self._call_markers)

    @property
    def code(self) -> str | None:
        _, fence, rest = self.text.partition(FENCE)
        if not fence or FENCE not in self._call_markers:
            return None
        return _CLOSING_FENCE.sub("", rest).partition("\n")[2].rstrip()

    def parse_line(self, line: Json) -> Events:
        if "status" in line:
            yield StatusEvent(line["status"])
        elif "notice" in line:
            yield NoticeEvent(line["notice"])
        elif "text" in line:
            self._repetition.check_text(line["text"])
            self.text += line["text"]
            yield from self._emit_events()
        else:
            self._finish_reason = line.get("finish_reason")
            self.usage += Usage(*line.get("usage", ()))
            self._generation_count += 1
            self.text += (continuation := self._get_continuation())
            self.is_finished = not continuation
            yield from self._emit_events(flush=True)

    def _get_continuation(self) -> str:
        """Return the text to append before generating again, or "" if the reply is finished."""
        if self.is_explaining and self._finish_reason in ("done", "length"):
            return "." * self.text[-1:].isalnum() + f"\n\n{FENCE}\n"
        if not self._is_prose or self._finish_reason != "done" or self._generation_count == _MAX_GENERATIONS:
            return ""
        # `BLOCK_END` also ends a non-Python block, either before or after its closing fence is emitted.
        if self.text.count("```") % 2:
            return BLOCK_END
        return "\n\n" if self.text.endswith("```") else ""

    def _emit_events(self, *, flush: bool = False) -> Events:
        offsets = [self.text.index(marker) for marker in self._call_markers if marker in self.text]
        # A suffix that could start a marker is buffered until the next token.
        prefixes = (marker[:n] for marker in self._call_markers for n in range(1, len(marker)) if not flush)
        buffered_length = max((len(prefix) for prefix in prefixes if self.text.endswith(prefix)), default=0)
        end = min(offsets, default=len(self.text) - buffered_length)
        if end > self._emitted_length:
            yield TokenEvent(self.text[self._emitted_length : end])
            self._emitted_length = end
        if code := self.code:
            yield ToolInputEvent(code, {"name": PYTHON_TOOL})

    def build_message(self) -> Message:
        if self._finish_reason is None:
            raise ModelError("The embedded model's reply was interrupted. Try again.")
        check_finish_reason(self._finish_reason)
        content = self.text if self.code is None else self.text[: self._emitted_length].strip()
        calls = [ToolCall(generate_call_id(), PYTHON_TOOL, {"code": self.code})] if self.code else []
        return Message("assistant", content, calls, usage=self.usage)
