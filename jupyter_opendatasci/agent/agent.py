"""The data-science agent, which runs the turn loop on a workspace and its sandbox."""

import asyncio
import logging
import os
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from ..config import OpenDataSciConfig
from ..errors import OpenDataSciError, TurnError, WorkspaceError
from ..events import NoticeEvent, ToolInputEvent
from ..execution.working_copy import WorkingCopy
from ..sandbox.base import BaseSandboxFactory
from ..sandbox.local import LocalSandboxFactory
from ..skills.store import BaseSkillStore, LocalSkillStore
from ..storage.base import BaseCheckpointSaver, InMemorySaver, Thread
from ..storage.sessions import BaseSessionManager, InMemorySessionManager, LocalSessionManager
from ..tools.approval import commit_changes
from ..tools.ask_user import ask_user
from ..tools.base import BaseTool
from ..tools.context import TurnContext
from ..tools.function import FunctionTool, collect_tools, to_tool
from ..tools.mcp import McpServers
from ..tools.profile_file import ProfileTools
from ..tools.run_in_kernel import KernelTools
from ..tools.run_python import SandboxTools
from ..tools.skills_and_notes import KnowledgeTools
from ..turns import Turn
from ..workspace.base import BaseWorkspace
from ..workspace.context_store import BaseContextStore, LocalContextStore
from ..workspace.kernel import KernelWorkspace
from .answer_checks import check_not_empty, check_numbers, check_required_outputs
from .base import BaseAgent
from .compaction import Compactor, cancel_summaries
from .context_message import ContextSources, build_context_message
from .continuation import reopen_turn, restore_interrupted_turn
from .created_files import build_hidden_notes, list_hidden_paths
from .history import get_visible_turns
from .loop import AnswerCheck, Events, TurnHooks, TurnInputs
from .modes import check_plan, request_self_review, set_mode
from .prompts import load_prompt
from .replay import CodeExecutors
from .restoration import restore_turn
from .threads import rewind_thread
from .workers import WorkerTools

_logger = logging.getLogger(__name__)


class Agent[TContext = None](BaseAgent[TContext]):
    """Answers questions about a workspace by running code. `async with` starts and stops its sandbox."""

    system_prompt = ""

    def __init__(
        self,
        workspace: BaseWorkspace,
        context_store: BaseContextStore | None = None,
        skill_store: BaseSkillStore | None = None,
        sandbox_factory: BaseSandboxFactory | None = None,
        checkpointer: BaseCheckpointSaver | None = None,
        tools: Sequence[BaseTool | Callable[..., Any]] | None = None,
        session_id: str | None = None,
        session_manager: BaseSessionManager | None = None,
        config: OpenDataSciConfig | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(config=config, **kwargs)
        self.workspace = workspace
        self.context_store = context_store or LocalContextStore(workspace.root)
        self.skill_store = skill_store or LocalSkillStore(workspace.root)
        self.checkpointer = checkpointer or InMemorySaver()
        self.session_id = session_id or str(uuid.uuid4())
        if not session_manager and not os.access(workspace.root, os.W_OK):
            _logger.info("The workspace is read-only, so the session is stored in memory.")
            session_manager = InMemorySessionManager()
        self.session_manager = session_manager or LocalSessionManager(workspace.root, self.session_id)
        self.sandbox_factory = sandbox_factory or LocalSandboxFactory()
        self._custom_tools = tools

    def _reset_runtime_state(self) -> None:
        super()._reset_runtime_state()
        self._reset_sandbox_state()

    def _reset_sandbox_state(self) -> None:
        """Release the objects scoped to one `async with`. They are recreated on first use."""
        self._executors: CodeExecutors | None = None
        self._mcp = McpServers({})
        self._tools: list[BaseTool] | None = None
        self._stream: Any = None
        self._stream_lock = asyncio.Lock()
        """Serializes closing an abandoned stream, which both asyncio's finalizer and the next call do."""

    @property
    def executors(self) -> CodeExecutors:
        if self._executors is None:
            workspace = self.workspace
            sandbox = SandboxTools(
                WorkingCopy(workspace, self.sandbox_factory, self.config), is_interactive=self._is_interactive
            )
            kernel = KernelTools(workspace, sandbox) if isinstance(workspace, KernelWorkspace) else None
            self._executors = CodeExecutors(sandbox, WorkerTools(sandbox, self.get_chat_model), kernel)
        return self._executors

    def _is_interactive(self) -> bool:
        """Return whether someone can answer the running turn's questions."""
        return True

    @property
    def working_copy(self) -> WorkingCopy:
        return self.executors.sandbox.working_copy

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        # Each warm-up takes about a second, and overlaps with the first request.
        self._warm_up_tasks = [asyncio.create_task(_run_warm_up(start)) for start in self.get_warm_ups()]
        return self

    def get_warm_ups(self) -> list[Callable[[], Awaitable[object]]]:
        return [self.working_copy.start, lambda: self.get_chat_model().warm_up()]

    async def __aexit__(self, *exception: object) -> None:
        self._event_loop = None
        try:
            for task in self._warm_up_tasks:
                task.cancel()
            await asyncio.gather(*self._warm_up_tasks, return_exceptions=True)
            with suppress(TurnError):
                await self._close_stream()
            await self._save_paused_results()
        finally:
            await asyncio.gather(self.working_copy.close(), self._mcp.aclose(), self.aclose())
            self._reset_sandbox_state()

    async def _save_paused_results(self) -> None:
        """Save the changes that an open question shows, so that the answer applies exactly those."""
        turn = self._last_turn
        if turn and turn.pause and turn.pause.changes and self.working_copy.turn_id == turn.id:
            try:
                await self.working_copy.save_results([step.call_id for step in turn.steps])
            except OpenDataSciError as error:
                _logger.warning("The results of a paused turn were not saved: %s", type(error).__name__)

    @property
    def tools(self) -> Sequence[BaseTool]:
        if self._tools is None:
            custom = self._custom_tools
            self._tools = self.create_default_tools() if custom is None else list(map(to_tool, custom))
        return self._tools

    @tools.setter
    def tools(self, tools: Sequence[BaseTool | Callable[..., Any]]) -> None:
        self._custom_tools, self._tools = tools, None

    def create_default_tools(self) -> list[BaseTool]:
        sandbox, kernel, workers = self.executors.sandbox, self.executors.kernel, self.executors.workers
        owners = [sandbox, kernel, ProfileTools(sandbox, self.context_store), workers, self]
        return [
            *(tool for owner in owners if owner for tool in collect_tools(owner)),
            FunctionTool(ask_user),
            FunctionTool(set_mode),
            *collect_tools(KnowledgeTools(self.skill_store, self.context_store)),
        ]

    async def astream(self, user_input: str, *, context: TContext | None = None) -> Events:
        """Stream a turn. After an `input_required` event, `user_input` is the answer to it."""
        await self._close_stream()
        stream = self.continue_thread(self._get_thread(), user_input, context)
        async with aclosing(self._save_plan_on_response(stream)) as events:
            async for event in events:
                yield event

    async def continue_turn(self, *, context: TContext | None = None) -> Events:
        """Resume the last turn after its last finished step. Raise `TurnError` if it is not interrupted."""
        await self._close_stream()
        thread = self._get_thread()
        turns = await thread.load()
        turn = next((turn for turn in reversed(turns) if not turn.compaction), None)
        if turn is None:
            raise TurnError("There is no turn to continue. Start one with astream.")
        reopen_turn(turn, self.config)
        stream = self.run_turn(turn, [t for t in turns if t is not turn], thread=thread, context=context)
        async with aclosing(self._save_plan_on_response(stream)) as events:
            async for event in events:
                yield event

    async def _save_plan_on_response(self, events: Events) -> Events:
        async with aclosing(events):
            async for event in events:
                if event.type == "response" and (turn := self._last_turn) and turn.plan:
                    try:
                        self.context_store.save_plan(self.session_id, turn.plan, self.config.privacy)
                    except WorkspaceError:
                        _logger.info("The plan file is not writable, so only the thread stores the plan.")
                yield event

    async def rewind_turn(self) -> None:
        """Remove the last turn from the history. Variables and files are unchanged."""
        await self._close_stream()
        removed = await rewind_thread(self._get_thread(), keep_record=False)
        if removed and removed.plan:
            self.context_store.delete_plan(self.session_id)

    async def clear_chat_history(self) -> None:
        """Start a thread with no plan, skills, mode, summary or open question, in the same sandbox."""
        await self._close_stream()
        self.reset()

    def _start_thread(self) -> None:
        with suppress(LookupError):
            cancel_summaries(Thread(self.checkpointer, str(self.session_manager.get_current_thread())))
        self.context_store.delete_plan(self.session_id)
        self.session_manager.create_thread()

    def _set_thread_store(self, store: BaseCheckpointSaver, sessions: BaseSessionManager) -> None:
        self.checkpointer, self.session_manager = store, sessions
        self.session_id = str(sessions.get_current_thread())

    async def compact_chat_history(self) -> str:
        """Merge all finished turns into one summary, and return its text."""
        return await self.compact_thread(self._get_thread(), self.config)

    async def compact_thread(self, thread: Thread, config: OpenDataSciConfig) -> str:
        return await self._create_compactor(thread, config, self.get_chat_model(config)).compact()

    def _get_thread(self) -> Thread:
        return Thread(self.checkpointer, str(self.session_manager.get_or_create_thread()))

    async def _close_stream(self) -> None:
        """Stop a turn whose consumer abandoned its stream."""
        async with self._stream_lock:
            if self._stream and self._stream.ag_running:
                raise TurnError("This agent is still in a turn. Wait for it, or use one agent for each task.")
            if self._stream:
                await self._stream.aclose()

    def _create_hooks(self, earlier: Sequence[Turn], compactor: Compactor | None) -> TurnHooks:
        if not self._event_loop:
            raise TurnError("The agent has no sandbox yet. Use `async with create_agent(path) as agent:`.")
        checks: list[AnswerCheck] = [
            check_not_empty,
            partial(check_plan, self.working_copy),
            partial(check_required_outputs, self.working_copy),
            request_self_review,
            partial(check_numbers, get_visible_turns(earlier)),
        ]
        hooks = super()._create_hooks(earlier, compactor)
        commit = partial(commit_changes, self.executors.sandbox)
        return replace(hooks, checks=checks, commit=commit, rollback=self.working_copy.suspend)

    async def run_turn(self, *args: Any, **kwargs: Any) -> Events:
        await self._close_stream()
        events = self._stream = super().run_turn(*args, **kwargs)
        try:
            async for event in events:
                if isinstance(event, ToolInputEvent) and event.metadata["name"] == "run_python":
                    self.working_copy.prefetch(event.content)
                yield event
        finally:
            async with self._stream_lock:
                await events.aclose()

    async def get_extra_context(self) -> dict[str, str]:
        """Return additional blocks for the context message, by tag."""
        return {}

    async def _prepare_turn(
        self, earlier: Sequence[Turn], compactor: Compactor | None, context: TurnContext, inputs: TurnInputs
    ) -> TurnInputs:
        turn, inputs = context.turn, await super()._prepare_turn(earlier, compactor, context, inputs)
        prompts = [load_prompt("system_small" if context.is_small_model else "system"), inputs.system_prompt]
        tools = [*inputs.tools, *await self._list_mcp_tools(context)]
        inputs = TurnInputs("\n\n".join(filter(None, prompts)), tools, inputs.history)
        if self.working_copy.resume(turn.id, context.config):
            return inputs
        if turn.messages and turn.is_reopened:
            await restore_interrupted_turn(self.executors, context)
            return inputs
        hidden_paths = list_hidden_paths(self.workspace.root, turn.inherited_changes)
        notes = await self.working_copy.begin(turn.id, context.config, hidden_paths)
        if turn.messages:
            try:
                await restore_turn(self.executors, context)
            except BaseException:
                await self.working_copy.discard()  # A partly restored transaction must not be suspended.
                raise
            return inputs
        turn.mode = "plan" if context.options.plan else "work"
        notes += build_hidden_notes(hidden_paths, context.config.privacy)
        sources = ContextSources(
            self.workspace,
            self.context_store,
            self.skill_store,
            self.session_id,
            ProfileTools(self.executors.sandbox, self.context_store),
            self.get_extra_context,
        )
        turn.messages.append(await build_context_message(sources, context, earlier, inputs.history, notes))
        return inputs

    async def _list_mcp_tools(self, context: TurnContext) -> list[BaseTool]:
        if self._custom_tools is not None or context.is_small_model:
            return []
        if self._mcp.entries != context.config.mcp_servers:
            await self._mcp.aclose()
            self._mcp = McpServers(context.config.mcp_servers)
        tools = await self._mcp.list_tools()
        while self._mcp.errors:
            context.emit(NoticeEvent(self._mcp.errors.pop()))
        return tools


async def _run_warm_up(start: Callable[[], Awaitable[object]]) -> None:
    try:
        await start()
    except OpenDataSciError as error:
        _logger.info("A warm-up failed with %s; the first turn will report it.", type(error).__name__)
