"""The base agent: tools, lifecycle hooks and guardrails, without a sandbox."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from msgspec import structs

from ..config import OpenDataSciConfig, can_keep_api_key, parse_setting
from ..errors import ConfigError, TurnError
from ..events import AgentStreamEvent, InputRequiredEvent
from ..messages import MAX_PROMPT_CHARACTERS, Message, Usage
from ..models.base import BaseChatModel
from ..models.pool import ModelPool
from ..redaction import register_environment_secrets
from ..storage.base import BaseCheckpointSaver, Thread
from ..storage.sessions import BaseSessionManager
from ..tools.base import BaseTool
from ..tools.context import Ask, TurnContext, explain_invalid_answer, parse_answer
from ..tools.function import collect_tools, to_tool
from ..turn_setup import TurnOptions
from ..turns import Turn
from . import runner
from .compaction import Compactor, SummaryTask
from .cost_notices import CostNotices
from .guardrails import Guardrail, run_guardrails
from .history import build_history, hash_last_exchange
from .invoke_result import InvokeResult, Step, collect_result
from .loop import Events, TurnHooks, TurnInputs
from .threads import resume_or_start_turn
from .truncation import TruncatingModel

MetadataValue = str | int | float | bool | list[Any] | dict[str, Any] | None
StreamWrapper = Callable[[AsyncIterator[AgentStreamEvent]], AsyncIterator[AgentStreamEvent]]
Hook = Callable[[Any, Turn], Any]
_invocation_context: ContextVar[Any] = ContextVar("invocation", default=None)


@dataclass
class _Invocation:
    """A turn of `BaseAgent.stream` with its arguments, retained while the turn is paused."""

    turn: Turn
    messages: list[Message]
    context: Any
    options: TurnOptions
    config: OpenDataSciConfig

    def is_answered_by(self, messages: Sequence[Message], context: Any) -> bool:
        # A "yes" from another conversation must not approve this question.
        is_continuation = len(messages) == 1 or list(messages[:-1][: len(self.messages)]) == self.messages
        return is_continuation and (context is self.context or context == self.context)


class BaseAgent[TContext = None]:
    """An agent with custom tools. Subclass it, set `system_prompt`, and decorate methods with `@tool`."""

    system_prompt: str = "You are a helpful assistant."
    guardrails: Sequence[Guardrail] = ()
    _custom_tools: Sequence[BaseTool | Callable[..., Any]] | None = None

    def __init__(
        self,
        name: str | None = None,
        skip_guardrails: bool = False,
        lifecycle_before_hooks: Sequence[Hook] | None = None,
        lifecycle_after_hooks: Sequence[Hook] | None = None,
        *,
        config: OpenDataSciConfig | None = None,
        system_prompt: str | None = None,
        guardrails: Sequence[Guardrail] | None = None,
        **settings: Any,
    ) -> None:
        """Create an agent. `settings` are fields of `OpenDataSciConfig` that override `config`."""
        self._name = name or type(self).__name__
        self.skip_guardrails = skip_guardrails
        self.lifecycle_before_hooks = list(lifecycle_before_hooks or ())
        self.lifecycle_after_hooks = list(lifecycle_after_hooks or ())
        self.config = _override_settings(config, settings)
        self.system_prompt = system_prompt or self.system_prompt
        self.guardrails = self.guardrails if guardrails is None else guardrails
        if not all(isinstance(guardrail, Guardrail) for guardrail in self.guardrails):
            raise ConfigError("Wrap each guardrail's function, as in guardrails=[Guardrail(check)].")
        self.cost_notices = CostNotices()
        """Shared with copies of the agent, so that a web application gets each notice once."""
        self._reset_runtime_state()

    def _reset_runtime_state(self) -> None:
        """Initialize the attributes that copies of the agent must not share."""
        self.last_model: BaseChatModel | None = None
        """The model of the latest turn, which holds the last request body."""
        self._event_loop: asyncio.AbstractEventLoop | None = None
        """The event loop of the enclosing `async with`, if any."""
        self._model_pool = ModelPool()
        self._summary_tasks: set[SummaryTask] = set()
        self._last_turn: Turn | None = None
        self._paused_invocation: _Invocation | None = None

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone.lifecycle_before_hooks = list(self.lifecycle_before_hooks)
        clone.lifecycle_after_hooks = list(self.lifecycle_after_hooks)
        clone._reset_runtime_state()
        return clone

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def context(self) -> TContext | None:
        """The `context` argument of the running invocation, for hooks, guardrails and tools."""
        return _invocation_context.get()  # type: ignore[no-any-return]

    @property
    def tools(self) -> Sequence[BaseTool | Callable[..., Any]]:
        """The `@tool` methods. A subclass may set a list of tools or of `@tool` functions instead."""
        return collect_tools(self) if self._custom_tools is None else self._custom_tools

    @tools.setter
    def tools(self, tools: Sequence[BaseTool | Callable[..., Any]]) -> None:
        self._custom_tools = tools

    def get_chat_model(self, config: OpenDataSciConfig | None = None) -> BaseChatModel:
        return self._model_pool.get_model(config or self.config)

    async def __aenter__(self) -> Self:
        self._event_loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._event_loop = None
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel running summaries and close the model connections. The next turn reopens them."""
        tasks = [task for task in self._summary_tasks if task.get_loop() is asyncio.get_running_loop()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._model_pool.aclose()

    def on_session_start(self) -> dict[str, Any]:
        """Return the agent's name, provider, model and tool names for logging. They contain no secret."""
        config, tools = self.config, [to_tool(tool).name for tool in self.tools]
        return {"name": self.name, "provider": config.provider, "model": config.model, "tools": tools}

    def turn_metadata(self) -> dict[str, MetadataValue]:
        """Return the latest turn's statistics and the metadata that hooks and guardrails recorded."""
        if (turn := self._last_turn) is None:
            return {}
        usage = {name: getattr(turn.usage, name) for name in ("input_tokens", "output_tokens", "cost")}
        return {"model": turn.model, "state": turn.state, "seconds": turn.seconds, **usage, **turn.metadata}

    def reset(self) -> None:
        """Discard the latest turn and any open question. An agent that stores a thread starts a new one."""
        self._last_turn = self._paused_invocation = None
        self._start_thread()

    def _start_thread(self) -> None:
        """Start a new thread. This class has none, since the caller stores the messages."""

    def _set_thread_store(self, store: BaseCheckpointSaver, sessions: BaseSessionManager) -> None:
        """Store threads in `store`, and select the current one with `sessions`. This class has none."""

    def is_terminal_step(self, step: Step) -> bool:
        return not step.tool_calls

    async def stream(self, messages: Sequence[Message], config: Mapping[str, Any] | None = None) -> Events:
        """Run one turn. The last of `messages` is the user's prompt, or the answer to an open question.

        `config` may contain `context`, the flags of a cell, and settings for this turn only. A resumed turn
        keeps its flags and settings, except those that the answer's `config` overrides.
        """
        if not (messages and all(isinstance(m, Message) for m in messages) and messages[-1].role == "user"):
            raise ConfigError('Pass a list of Message that ends with one whose role is "user".')
        overrides = dict(config or {})
        context, text = overrides.pop("context", None), messages[-1].content
        flags = {name: overrides.pop(name) for name in TurnOptions.__struct_fields__ if name in overrides}
        run = self._paused_invocation
        if not (run and run.turn.pause and run.is_answered_by(messages, context)):
            run = _Invocation(Turn.new(text, "library"), list(messages), context, TurnOptions(), self.config)
        settings, options = _override_settings(run.config, overrides), structs.replace(run.options, **flags)
        run.config, run.options, run.turn.setup = settings, options, runner.create_setup(settings, options)
        previous = Turn.new("", "library", state="done", messages=run.messages[:-1], privacy=settings.privacy)
        events = self.run_turn(run.turn, [previous], text, options=options, config=settings, context=context)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, InputRequiredEvent):
                    self._paused_invocation = run
                yield event

    async def invoke(
        self,
        messages: Sequence[Message],
        stream_wrapper: StreamWrapper | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> InvokeResult:
        """Run one turn until it ends or asks a question. Raise `TurnError` if it fails."""
        return await self._collect_result(self.stream(messages, config), stream_wrapper)

    async def run(self, messages: Sequence[Message]) -> str:
        """Run one turn and return its answer. Raise `TurnError` if it fails or asks a question."""
        result = await self.invoke(messages)
        if question := result.question:
            raise TurnError(f"The agent asks: {question.content} Use invoke to see and answer questions.")
        return result.text

    async def _collect_result(self, events: Events, stream_wrapper: StreamWrapper | None) -> InvokeResult:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(events.aclose)
            wrapped = stream_wrapper(events) if stream_wrapper else events
            if isinstance(wrapped, AsyncGenerator):
                stack.push_async_callback(wrapped.aclose)
            return await collect_result(wrapped, self.is_terminal_step)

    async def continue_thread(self, thread: Thread, text: str, context: Any = None) -> Events:
        """Answer the open question of `thread` with `text`, or else start a turn with that prompt."""
        turn, earlier = resume_or_start_turn(await thread.load(), text, "library")
        async with aclosing(self.run_turn(turn, earlier, text, thread=thread, context=context)) as events:
            async for event in events:
                yield event

    async def run_turn(
        self,
        turn: Turn,
        earlier: Sequence[Turn],
        answer: str = "",
        *,
        options: TurnOptions | None = None,
        config: OpenDataSciConfig | None = None,
        context: Any = None,
        thread: Thread | None = None,
        ask_during_step: Ask | None = None,
    ) -> Events:
        """Run a new `turn`, or resume a paused one with `answer` and its original options and model."""
        is_valid_answer = isinstance(answer, str) and len(answer) <= MAX_PROMPT_CHARACTERS
        if not (is_valid_answer and 0 < len(turn.prompt.strip()) <= MAX_PROMPT_CHARACTERS):
            raise ConfigError(f"A prompt must be text of 1 to {MAX_PROMPT_CHARACTERS:,} characters.")
        if turn.pause and parse_answer(turn.pause, answer) is None:
            reason = explain_invalid_answer(turn.pause, answer)
            yield InputRequiredEvent(metadata={"repeated": True, "reason": reason}, question=turn.pause)
            return
        register_environment_secrets()
        self._last_turn = turn
        turn_context = runner.create_turn_context(turn, config or self.config, options or TurnOptions())
        turn_context.ask_during_step = ask_during_step
        events = self._stream_turn(turn_context, earlier, answer, thread)
        try:
            while event := await _run_in_context(context, anext(events, None)):
                yield event
        finally:
            await _run_in_context(context, events.aclose())

    async def _stream_turn(
        self, context: TurnContext, earlier: Sequence[Turn], answer: str, thread: Thread | None
    ) -> Events:
        turn, config = context.turn, context.config
        model = self.last_model = self.get_chat_model(config)
        context.is_small_model = model.small
        compactor = self._create_compactor(thread, config, model) if thread else None
        hooks = self._create_hooks(earlier, compactor)
        tools = [tool for tool in map(to_tool, self.tools) if tool.essential or not model.small]
        inputs = TurnInputs(self.system_prompt, tools)
        compact_history = partial(compactor.force_compaction, earlier, context) if compactor else None
        model = TruncatingModel(model, context, compact_history)
        if not turn.pause:
            turn.privacy, turn.previous_fingerprint = config.privacy, hash_last_exchange(earlier)
        guardrails = self._active_guardrails
        events = runner.run_turn(context, model, inputs, hooks, self.cost_notices, answer, thread, guardrails)
        async with aclosing(events):
            async for event in events:
                if compactor and event.type in ("response", "error") and not turn.pause:
                    await compactor.schedule_compaction([*earlier, turn], turn)
                yield event

    @property
    def _active_guardrails(self) -> Sequence[Guardrail]:
        return () if self.skip_guardrails else self.guardrails

    def _create_hooks(self, earlier: Sequence[Turn], compactor: Compactor | None) -> TurnHooks:
        return TurnHooks(
            before=[partial(hook, self) for hook in self.lifecycle_before_hooks],
            prepare=partial(self._prepare_turn, earlier, compactor),
            after=[partial(hook, self) for hook in self.lifecycle_after_hooks],
        )

    async def _prepare_turn(
        self, earlier: Sequence[Turn], compactor: Compactor | None, context: TurnContext, inputs: TurnInputs
    ) -> TurnInputs:
        if not context.turn.messages:
            await run_guardrails(self._active_guardrails, "before", context.turn.prompt, context.turn)
        if compactor:
            return replace(inputs, history=await compactor.load_history(earlier, context))
        return replace(inputs, history=build_history(earlier, context.config.privacy))

    def _create_compactor(self, thread: Thread, config: OpenDataSciConfig, model: BaseChatModel) -> Compactor:
        return Compactor(
            thread, config, model, self._summary_tasks, self._on_summary_usage, self.cost_notices
        )

    def _on_summary_usage(self, usage: Usage) -> None:
        """Receive the `usage` of a summary. No event reports it, since summaries run outside turns."""


async def _run_in_context[T](context: Any, step: Awaitable[T]) -> T:
    # The variable is set for each step, because a generator runs in its consumer's context.
    token = _invocation_context.set(context)
    try:
        return await step
    finally:
        _invocation_context.reset(token)


def _override_settings(config: OpenDataSciConfig | None, settings: Mapping[str, Any]) -> OpenDataSciConfig:
    changes = {name: parse_setting(name, value) for name, value in settings.items()}
    if config is None:
        return OpenDataSciConfig(**changes)
    if not can_keep_api_key(vars(config), changes):
        changes.setdefault("api_key", None)
    return replace(config, **changes) if changes else config
