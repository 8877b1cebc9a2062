"""Application-defined checks on prompts and answers."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Literal

from ..concurrency import run_on_caller_thread
from ..errors import ConfigError, TurnError
from ..events import AgentStreamEvent, MessageEvent, ReasoningEvent, TokenEvent, UsageEvent
from ..models.base import BaseChatModel, Request
from ..turns import Turn
from .wrapper_model import WrapperModel


class GuardrailError(TurnError):
    """Raised when a blocking guardrail rejects a prompt or an answer."""


@dataclass(frozen=True)
class Guardrail:
    check: Callable[[str], str | Awaitable[str | None] | None]
    """Receives the prompt or the answer, and returns the reason for rejecting it, or None."""
    when: Literal["before", "after"] = "before"
    blocking: bool = True
    """If False, the reason is only recorded in the turn's metadata."""

    def __post_init__(self) -> None:
        if self.when not in ("before", "after"):
            raise ConfigError(f"A guardrail runs 'before' or 'after', not {self.when!r}.")


async def await_if_needed(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def run_callback(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the application's `function`; during a blocking call, on the caller thread, as Django needs."""
    context = copy_context()
    return await await_if_needed(await run_on_caller_thread(lambda: context.run(function, *arguments)))


async def run_guardrails(guardrails: Sequence[Guardrail], when: str, text: str, turn: Turn) -> None:
    for guardrail in guardrails:
        if guardrail.when != when:
            continue
        objection = await run_callback(guardrail.check, text)
        # A bool is ambiguous, and misreading it would disable the guardrail.
        if not isinstance(objection, str | None):
            raise ConfigError(f"A guardrail must return its objection as text, or None, not {objection!r}.")
        if objection:
            entry = {"when": when, "objection": objection, "blocked": guardrail.blocking}
            turn.metadata.setdefault("guardrails", []).append(entry)
            if guardrail.blocking:
                raise GuardrailError(f"A guardrail blocked this: {objection}")


class GuardrailModel(WrapperModel):
    """Runs the "after" guardrails on the model's stream, so a blocked answer is never emitted or stored."""

    def __init__(self, wrapped: BaseChatModel, guardrails: Sequence[Guardrail], turn: Turn) -> None:
        super().__init__(wrapped)
        self._guardrails, self._turn = guardrails, turn

    async def stream(self, request: Request) -> AsyncGenerator[AgentStreamEvent]:
        is_buffered = any(guardrail.blocking and guardrail.when == "after" for guardrail in self._guardrails)
        async with aclosing(self.wrapped.stream(request)) as events:
            async for event in events:
                if isinstance(event, MessageEvent) and not event.message.tool_calls:
                    try:
                        await run_guardrails(self._guardrails, "after", event.message.content, self._turn)
                    except GuardrailError:
                        if event.message.usage:
                            yield UsageEvent(usage=event.message.usage)
                        raise
                    if is_buffered:
                        yield TokenEvent(event.message.content)
                if not (is_buffered and isinstance(event, TokenEvent | ReasoningEvent)):
                    yield event
