"""The turn loop: call the model, run its tool calls, check its answer and commit its changes.

The turn record is the only state. A question for the user ends the stream with the turn stored as
paused; running the loop again on that turn, in any process, resumes it.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from msgspec import structs

from ..errors import OpenDataSciError, TurnError
from ..events import (
    AgentStreamEvent,
    ErrorEvent,
    InputRequiredEvent,
    MessageEvent,
    ResponseEvent,
    StatusEvent,
    UsageEvent,
)
from ..messages import Message, Usage
from ..models.base import BaseChatModel, Request
from ..redaction import redact, redact_value
from ..storage.base import Thread
from ..storage.masked_code import record_open_calls, reject_masked_calls
from ..tools.base import BaseTool
from ..tools.context import Paused, TurnContext
from ..turns import Turn, get_timestamp
from .tool_calls import run_tool_call, stream_progress

FINAL_EVENT_TYPES = ("response", "input_required", "error")
LAST_CALL_NOTE = (
    "This is your last call before the turn reaches its limit. If the outputs so far answer the question, "
    "answer now. Otherwise take the next step: the user can let you continue."
)
type Events = AsyncGenerator[AgentStreamEvent]
type AnswerCheck = Callable[[TurnContext], Awaitable[str | None]]


@dataclass(frozen=True)
class TurnInputs:
    """The parts of each request that precede the turn's own messages."""

    system_prompt: str
    tools: Sequence[BaseTool]
    history: Sequence[Message] = ()


@dataclass(frozen=True)
class TurnHooks:
    before: Sequence[Callable[[Turn], object]] = ()
    """Application callbacks that run once, before a new turn."""
    prepare: Callable[[TurnContext, TurnInputs], Awaitable[TurnInputs]] | None = None
    """Runs when the turn starts or resumes, and returns the inputs to use."""
    checks: Sequence[AnswerCheck] = ()
    """Each can request a revision of the answer by returning feedback for the model."""
    commit: Callable[[TurnContext], Awaitable[None]] | None = None
    """Applies the changes of a turn that has its answer."""
    rollback: Callable[[], Awaitable[None]] | None = None
    """Discards the changes of a turn that failed or was interrupted."""
    after: Sequence[Callable[[Turn], object]] = ()
    """Application callbacks that run once the turn has ended, in any state."""


@dataclass(frozen=True)
class Loop:
    context: TurnContext
    model: BaseChatModel
    inputs: TurnInputs
    hooks: TurnHooks
    thread: Thread | None
    parent_turn: Turn | None
    """For a worker, the turn whose `max_cost` limits it."""

    async def run(self) -> Events:
        """Yield the turn's events. The last is a response, a question or an error."""
        turn, start_time = self.context.turn, time.monotonic()
        turn.state, turn.pause, turn.error, turn.model = "running", None, "", self.model.name
        final_event: AgentStreamEvent
        try:
            if turn.is_reopened:
                yield StatusEvent("Continuing")
            for phase in self._iter_phases():
                async with aclosing(phase) as events:
                    async for event in events:
                        yield event
            metadata = {"turn_id": turn.id, "model": turn.model, "unbacked": turn.unbacked}
            final_event = ResponseEvent(turn.answer, metadata)
        except Paused as pause:
            turn.state, turn.pause = "paused", pause.question
            record_open_calls(turn)
            final_event = InputRequiredEvent(question=pause.question)
        except Exception as error:
            turn.state, turn.error = "failed", redact(str(error))
            if not isinstance(error, OpenDataSciError):
                raise
            final_event = ErrorEvent(turn.error, {"turn_id": turn.id, "kind": type(error).__name__})
        finally:
            turn.seconds = round(turn.seconds + time.monotonic() - start_time, 2)
            if turn.state not in ("done", "paused"):
                turn.stop()
                if self.hooks.rollback:
                    await self.hooks.rollback()
            await self._save_turn()
        yield final_event

    def _iter_phases(self) -> Iterator[Events]:
        context, turn, inputs = self.context, self.context.turn, self.inputs

        async def prepare_inputs() -> None:
            nonlocal inputs
            if self.hooks.prepare:
                inputs = await self.hooks.prepare(context, inputs)

        yield stream_progress(prepare_inputs, context)
        if not turn.messages:
            turn.messages.append(Message("user", turn.prompt))
        reject_masked_calls(turn)
        while True:
            for index, call in enumerate(turn.open_calls):
                if index:
                    yield stream_progress(self._save_turn, context)
                yield run_tool_call(call, inputs.tools, context)
            if turn.messages[-1].role == "assistant":
                yield stream_progress(self._check_answer, context)
            if turn.messages[-1].role == "assistant":
                break
            yield self._call_model(inputs)
        yield stream_progress(self._commit_turn, context)

    async def _call_model(self, inputs: TurnInputs) -> Events:
        turn = self.context.turn
        await self._save_turn()
        if limit_error := self.context.get_limit_error(self.parent_turn):
            raise TurnError(limit_error)
        is_warned = any(m.content == LAST_CALL_NOTE for m in turn.messages[turn.continued_at :])
        if not is_warned and self.context.is_last_call(self.parent_turn):
            turn.messages.append(Message("user", LAST_CALL_NOTE))
        messages = redact_value([*inputs.history, *turn.messages])
        request = Request(redact(inputs.system_prompt), [tool.spec for tool in inputs.tools], messages)
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if isinstance(event, MessageEvent):
                    turn.messages.append(event.message)
                    if event.message.usage:
                        yield self._charge_usage(event.message.usage)
                # A model yields a UsageEvent only for failed attempts.
                yield self._charge_usage(event.usage) if isinstance(event, UsageEvent) else event
        await self._save_turn()

    def _charge_usage(self, usage: Usage) -> UsageEvent:
        for turn in filter(None, (self.context.turn, self.parent_turn)):
            turn.charge_usage(usage)
        return UsageEvent(metadata=structs.asdict(usage), usage=usage)

    async def _check_answer(self) -> None:
        for check in self.hooks.checks:
            if feedback := await check(self.context):
                self.context.turn.messages.append(Message("user", feedback))
                return

    async def _commit_turn(self) -> None:
        if self.hooks.commit:
            await self.hooks.commit(self.context)
        # No await precedes this line, so an interrupt cannot stop a turn whose changes are applied.
        self.context.turn.state = "done"

    async def _save_turn(self) -> None:
        self.context.turn.updated = get_timestamp()
        if self.thread:
            await self.thread.save(self.context.turn)
