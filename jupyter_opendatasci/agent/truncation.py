"""Keeps the requests of a long turn within the model's context window."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from msgspec import structs

from ..errors import ContextOverflowError, TurnError
from ..events import AgentStreamEvent, StatusEvent
from ..messages import Message
from ..models.base import BaseChatModel, Request
from ..redaction import redact_value
from ..tools.context import TurnContext
from .history import estimate_tokens
from .wrapper_model import WrapperModel

OMITTED_OUTPUT = "[This output is left out to make room. The call did run.]"
_MIN_OMITTED_TOKENS = 100
_logger = logging.getLogger(__name__)


class TruncatingModel(WrapperModel):
    """Omits the turn's oldest tool outputs from a request that is too long. The turn record keeps them."""

    def __init__(
        self,
        wrapped: BaseChatModel,
        context: TurnContext,
        compact_history: Callable[[], Awaitable[list[Message]]] | None,
    ) -> None:
        """`compact_history` returns a shorter history. It is called once, at the first context overflow."""
        super().__init__(wrapped)
        self._context, self._compact_history = context, compact_history
        self._history: Sequence[Message] | None = None
        self._omitted: dict[int, Message] = {}

    async def stream(self, request: Request) -> AsyncGenerator[AgentStreamEvent]:
        start = len(request.messages) - len(self._context.turn.messages)
        full_history, turn_messages = request.messages[:start], request.messages[start:]
        if sum(self._measure_outputs(turn_messages).values()) > self._context.config.history_tokens:
            self._omit_oldest_half(turn_messages)
        while True:
            history = full_history if self._history is None else self._history
            messages = [*history, *(self._omitted.get(i, message) for i, message in enumerate(turn_messages))]
            try:
                async with aclosing(self.wrapped.stream(replace(request, messages=messages))) as events:
                    async for event in events:
                        yield event
                return
            except ContextOverflowError:
                if self._compact_history and full_history and self._history is None:
                    yield StatusEvent("Summarising earlier turns")
                    self._history = redact_value(await self._compact_history())
                    if limit_error := self._context.get_limit_error():
                        raise TurnError(limit_error) from None
                    if estimate_tokens(self._history) < estimate_tokens(full_history):
                        continue
                if not self._omit_oldest_half(turn_messages):
                    raise

    def _measure_outputs(self, messages: Sequence[Message]) -> dict[int, int]:
        """Return token counts, by index, of the long outputs already sent to the model and not omitted."""
        last_reply = max((i for i, message in enumerate(messages) if message.role == "assistant"), default=0)
        indexes = (i for i in range(last_reply) if messages[i].role == "tool" and i not in self._omitted)
        return {i: size for i in indexes if (size := estimate_tokens([messages[i]])) > _MIN_OMITTED_TOKENS}

    def _omit_oldest_half(self, messages: Sequence[Message]) -> bool:
        sizes = self._measure_outputs(messages)
        excess = sum(sizes.values()) / 2
        for index, size in sizes.items():
            if excess > 0:
                _logger.info("Omitting a tool output of %d tokens to fit the context window.", size)
                self._omitted[index] = structs.replace(messages[index], content=OMITTED_OUTPUT, images=[])
                excess -= size
        return bool(sizes)
