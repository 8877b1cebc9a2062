"""Starts or resumes a turn. Agents, replay and workers all run the loop through `run_turn`."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from ..config import OpenDataSciConfig
from ..errors import TurnError
from ..events import ErrorEvent, NoticeEvent, UsageEvent
from ..models.base import BaseChatModel
from ..storage.base import Thread
from ..tools.context import TurnContext, compute_digest, parse_answer, record_answer
from ..turn_setup import TurnOptions, TurnSetup
from ..turns import Turn
from .cost_notices import CostNotices
from .guardrails import Guardrail, GuardrailModel, run_callback, run_guardrails
from .loop import FINAL_EVENT_TYPES, Events, Loop, TurnHooks, TurnInputs


def create_setup(config: OpenDataSciConfig, options: TurnOptions) -> TurnSetup:
    return TurnSetup(options, compute_digest(config.provider, config.base_url)[:12], config.model)


def _has_server_changed(turn: Turn, config: OpenDataSciConfig) -> bool:
    setup = turn.setup
    return setup is not None and setup.server_digest != create_setup(config, setup.options).server_digest


def create_turn_context(turn: Turn, config: OpenDataSciConfig, options: TurnOptions) -> TurnContext:
    """Return the context for `turn`. A paused turn's stored setup overrides `options` and the model."""
    if (turn.pause or turn.is_reopened) and turn.privacy == "schema":
        config = replace(config, privacy="schema")
    if (turn.pause or turn.is_reopened) and turn.setup:
        options = turn.setup.options
    # A continued turn uses the current model setting, which the user may have changed after a failure.
    # The API key of the previous server is never stored, so its model is unreachable after a change.
    if turn.pause and turn.setup and not _has_server_changed(turn, config):
        config = replace(config, model=turn.setup.model)
    return TurnContext(turn, config, options)


async def run_turn(
    context: TurnContext,
    model: BaseChatModel,
    inputs: TurnInputs,
    hooks: TurnHooks,
    cost_notices: CostNotices,
    answer: str = "",
    thread: Thread | None = None,
    guardrails: Sequence[Guardrail] = (),
    parent_turn: Turn | None = None,
) -> Events:
    """Run `context.turn`, or resume it with `answer` if it is paused, and save it to `thread`."""
    turn = context.turn
    if question := turn.pause:
        try:  # After an error the question stays open.
            if parse_answer(question, answer) not in question.choices:
                await run_guardrails(guardrails, "before", answer, turn)
            if turn.pause is not question or (thread and not await thread.store.claim(thread.id, turn)):
                raise TurnError("The question was already answered elsewhere, so this answer was not used.")
        except TurnError as error:
            yield ErrorEvent(str(error), {"turn_id": turn.id, "kind": type(error).__name__})
            return
        record_answer(turn, answer)
        if _has_server_changed(turn, context.config):
            cause = "The provider or base_url setting changed while this turn was paused"
            yield NoticeEvent(f"{cause}, so it continues with {model.name}.")
    else:
        for hook in hooks.before:
            await run_callback(hook, turn)
    turn.setup = create_setup(context.config, context.options)
    model = GuardrailModel(model, guardrails, turn) if guardrails else model
    final_event = None
    try:
        async with aclosing(Loop(context, model, inputs, hooks, thread, parent_turn).run()) as events:
            async for event in events:
                if event.type in FINAL_EVENT_TYPES:
                    final_event = event  # Deferred, since a consumer may stop iterating at this event.
                else:
                    yield event
                if isinstance(event, UsageEvent):
                    cost_notices.record_usage(turn.model, event.usage, context.config)
                for notice in cost_notices.drain_pending():
                    yield notice
    finally:
        if hooks.after and not turn.pause:
            for hook in hooks.after:
                await run_callback(hook, turn)
            if thread:
                await thread.save(turn)
    if final_event:
        yield final_event
