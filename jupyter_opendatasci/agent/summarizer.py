"""Summarizes turns with a model."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from ..config import OpenDataSciConfig
from ..errors import ContextOverflowError, ModelError, TurnError
from ..events import MessageEvent, UsageEvent
from ..formatting import truncate_middle
from ..messages import Message, Usage
from ..models import SUMMARY_MODEL
from ..models.base import BaseChatModel, Request
from ..redaction import redact, redact_value
from ..turns import Turn
from .history import build_history
from .prompts import load_prompt

_MAX_CHUNK_CHARACTERS = 200_000
_MAX_CHUNK_CHARACTERS_SMALL = 8_000
_MIN_CHUNK_CHARACTERS = 2_000
_OVERLAP_CHARACTERS = 200
_MAX_OUTPUT_CHARACTERS = 2_000


def get_summary_config(config: OpenDataSciConfig) -> OpenDataSciConfig:
    """Return `config` with `summary_model` as its model, or by default a cheaper model if one is known."""
    is_claude = config.provider == "anthropic" and (config.model or "claude-").startswith("claude-")
    default_model = SUMMARY_MODEL if is_claude and config.client is None else config.model
    return replace(config, model=config.summary_model or default_model)


def format_transcript(turns: Sequence[Turn], privacy: str) -> str:
    lines = []
    for turn in turns:
        # Skip the first message's workspace state, since later turns receive it again.
        lines.append(f"user: {redact(turn.prompt)}")
        for message in redact_value(build_history([turn], privacy)[1:]):
            text = message.content
            text = truncate_middle(text, _MAX_OUTPUT_CHARACTERS) if message.role == "tool" else text
            calls = "".join(f"\n{call.name}: {call.arguments}" for call in message.tool_calls)
            lines.append(f"{'system' if message.role == 'user' else message.role}: {text}{calls}")
    return "\n\n".join(lines)


class Summarizer:
    def __init__(self, model: BaseChatModel, max_cost: float, parent_turn: Turn) -> None:
        """Every call counts toward the `max_cost` of `parent_turn`, and none starts once that is reached."""
        self.usage = Usage()
        self._model, self._max_cost, self._parent_turn = model, max_cost, parent_turn

    async def summarize(self, text: str) -> str:
        """Return a summary of `text`. Text that is too long for the model is split, never truncated."""
        if len(text) <= (_MAX_CHUNK_CHARACTERS_SMALL if self._model.small else _MAX_CHUNK_CHARACTERS):
            try:
                return await self._request_summary(text)
            except ContextOverflowError:
                if len(text) < _MIN_CHUNK_CHARACTERS:
                    raise
        middle = len(text) // 2
        first_half = await self.summarize(text[: middle + _OVERLAP_CHARACTERS])
        return f"{first_half}\n\n{await self.summarize(text[middle:])}"

    async def _request_summary(self, text: str) -> str:
        if self._parent_turn.has_reached_cost(self._max_cost):
            cause = f"The summary reached the limit of ${self._max_cost:g} in cost"
            raise TurnError(f"{cause}. Raise max_cost to allow more.")
        request, summary = Request(load_prompt("compact"), [], [Message("user", text)]), ""
        async with aclosing(self._model.stream(request)) as events:
            async for event in events:
                if isinstance(event, MessageEvent):
                    summary = event.message.content.strip()
                    self._charge_usage(event.message.usage or Usage())
                elif isinstance(event, UsageEvent):
                    self._charge_usage(event.usage)
        if not summary:
            raise ModelError(f"{self._model.name} wrote an empty summary.")
        return summary

    def _charge_usage(self, usage: Usage) -> None:
        # The summary's record stores the usage, so `parent_turn.usage` must not count it again.
        self.usage += usage
        self._parent_turn.charged_cost += usage.cost or 0.0
