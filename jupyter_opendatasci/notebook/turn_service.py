"""Runs the notebook's turns one at a time: new and replayed cell turns, command turns and chat turns."""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Protocol

from ..agent.continuation import reopen_turn
from ..agent.declined_turns import forget_declines
from ..agent.legacy_records import upgrade_records
from ..agent.loop import Events
from ..agent.replay import Replay
from ..agent.threads import find_paused_turn, resume_or_start_turn
from ..errors import OpenDataSciError, TurnError
from ..events import AgentStreamEvent, InputRequiredEvent, NoticeEvent, StatusEvent, UsageEvent
from ..storage.base import Thread
from ..turn_setup import TurnOptions
from ..turns import Turn, get_timestamp
from .agent import NotebookAgent
from .cell_insertion import CellInserter
from .cell_locator import CellLocation, CellLocator, find_agent_cells, select_preceding_turns
from .execution_log import ExecutionLog
from .flags import CellRequest
from .frontend.client import FrontendClient, get_running_cell_id, is_interactive
from .model_setup import needs_setup, prompt_for_model
from .questions import OpenQuestions
from .reruns import Reruns
from .settings import KernelSettings
from .signals import Signal
from .thread_store import NotebookThreads
from .undo_service import UndoService

_NO_CELL_NOTICE = (
    "No cell could be added here, so Run All will not repeat this change. `/export` gives its code."
)


class TurnObserver(Protocol):
    """Displays one turn. Its methods are called on the background loop."""

    record: Turn | None

    def begin_turn(self, thread: str, turn: Turn, *, replayed: bool) -> None: ...

    def enqueue_event(self, event: AgentStreamEvent) -> None: ...


class _ChatObserver:
    """Observes a cell's turn that the chat continues. The chat displays the published events instead."""

    record: Turn | None = None

    def begin_turn(self, thread: str, turn: Turn, *, replayed: bool) -> None:
        """Do nothing."""

    def enqueue_event(self, event: AgentStreamEvent) -> None:
        """Do nothing."""


class TurnService:
    def __init__(
        self,
        agent: NotebookAgent,
        threads: NotebookThreads,
        client: FrontendClient,
        questions: OpenQuestions,
        settings: KernelSettings,
        execution_log: ExecutionLog,
    ) -> None:
        self.agent, self._threads, self._client = agent, threads, client
        self._questions, self._settings = questions, settings
        self.lock = asyncio.Lock()
        self.event_published: Signal[[str, Turn, AgentStreamEvent]] = Signal()
        self.output_cleared: Signal[[str]] = Signal()
        """Emitted with a turn's id after a new run of its cell has cleared its output."""
        self.cards_invalidated: Signal[[bool]] = Signal()
        """Awaited when change cards may be stale. With True, the frontend needs all revised cards again."""
        self.cell_inserter = CellInserter(client, threads, execution_log)
        self.undo = UndoService(agent.workspace, threads, questions, self.cell_inserter)
        self._locator = CellLocator()
        self._cell_options: dict[str, TurnOptions] = {}
        """The flags of each turn that a cell has run or replayed in this kernel."""
        self._reruns = Reruns(agent.workspace, threads, questions, execution_log)
        self.last_turn_id = ""
        """The turn that ran or replayed last in this kernel."""
        questions.changed.connect(
            lambda: client.announce_question(get_running_cell_id(), is_waiting=bool(questions.open))
        )

    async def run_cell_turn(
        self, request: CellRequest, cell_id: str | None, default_thread: str, view: TurnObserver
    ) -> None:
        """Replay the cell's recorded turn if it matches `request`. Otherwise call the model."""
        threads = self._threads
        async with self._acquire_lock(view):
            await threads.refresh()
            if threads.error:
                view.enqueue_event(NoticeEvent(threads.error))
            location = self._locator.locate(request.prompt, cell_id, threads.cells)
            owned = [(name, old) for name, old in threads.iter_turns() if location.owns_turn(old)]
            thread = request.thread or next((name for name, _ in owned), default_thread)
            records = [old for name, old in owned if name == thread]
            earlier = await self.get_preceding_turns(thread, location)
            run_request = self._client.pop_run_request(location.key)
            if run_request == "continue":
                interrupted = [old for old in records if old.can_continue and location.matches_prompt(old)]
                if interrupted:
                    await self._continue_cell_turn(interrupted[-1], thread, location, view)
                    return
            is_fresh = run_request == "fresh" or request.fresh
            replayable = (old for old in reversed(records) if _is_replayable(old, location, request))
            if not is_fresh and (record := next(replayable, None)):
                await self._replay_turn(record, thread, earlier, request.options, view)
                return
            turn = Turn.new(request.prompt, "cell", key=location.key, requested_model=request.model or "")
            turn.created = records[0].created if records else turn.created
            if records and is_interactive() and request.options.apply != "never":
                # Later cells use what was pulled. The code is new, so the objects need a new approval.
                turn.requested = [*records[-1].requested, *records[-1].pulled]
            await self._replace_cell_turns(owned, turn, thread, earlier, request, view)

    async def _replace_cell_turns(
        self,
        owned: list[tuple[str, Turn]],
        turn: Turn,
        thread: str,
        earlier: list[Turn],
        request: CellRequest,
        view: TurnObserver,
    ) -> None:
        """Run `turn` in place of the cell's `owned` turns, which are paired with their threads."""
        try:
            async with self._reruns.replace_turn([t for _, t in owned], turn, request, view.enqueue_event):
                await self._run_new_turn(turn, thread, earlier, request, view)
        finally:
            for name, old in owned:
                # A failed attempt does not replace the cell's completed turn.
                if turn.state == "done" or old.state != "done":
                    await self._threads.remove(name, [old.id])
                self.output_cleared.emit(old.id)
            await self.cards_invalidated.emit_async(False)

    async def continue_turn(self, turn_id: str, view: TurnObserver | None = None) -> None:
        """Continue the interrupted turn `turn_id` in `view`, or else from the chat."""
        async with self._acquire_lock(view or _ChatObserver()):
            await self._threads.refresh()
            matches = (pair for pair in self._threads.iter_turns() if pair[1].id == turn_id)
            thread, turn = next(matches, ("", None))
            if not (turn and turn.can_continue):
                raise TurnError(f"Turn {turn_id} has been continued or removed in the meantime.")
            if turn.key:
                location = next(
                    (c for c in find_agent_cells(self._threads.cells or ()) if c.owns_turn(turn)), None
                )
                if not view and location and location.matches_prompt(turn) and self._client.is_connected:
                    await self._client.regenerate_cell(location.key, resume=True)
                    return
                location = location or CellLocation(turn.prompt, turn.key, None, None)
                await self._continue_cell_turn(turn, thread, location, view or _ChatObserver())
                return
            earlier = [old for old in await self.get_preceding_turns(thread) if old.created < turn.created]
            request = self._reopen_turn(turn)
            if view is None:
                await self._stream_chat_turn(turn, thread, earlier, request, "")
                return
            await self._run_new_turn(turn, thread, earlier, request, view)
            if turn.state == "done":
                await self._finish_chat_turn(thread, turn)

    async def _continue_cell_turn(
        self, turn: Turn, thread: str, location: CellLocation, view: TurnObserver
    ) -> None:
        owned = [
            (n, old) for n, old in self._threads.iter_turns() if location.owns_turn(old) and old is not turn
        ]
        earlier = await self.get_preceding_turns(thread, location)
        await self._replace_cell_turns(owned, turn, thread, earlier, self._reopen_turn(turn), view)

    def _reopen_turn(self, turn: Turn) -> CellRequest:
        reopen_turn(turn, self._settings.config)
        options = turn.setup.options if turn.setup else TurnOptions()
        return CellRequest(turn.prompt, options, model=turn.requested_model or None)

    async def run_command_turn(self, request: CellRequest, thread: str, view: TurnObserver) -> None:
        """Run the turn that a command requested. It is displayed in the cell but never replayed."""
        if request.continued_turn_id:
            await self.continue_turn(request.continued_turn_id, view)
            return
        async with self._acquire_lock(view):
            earlier = await self.get_preceding_turns(thread)
            await self._run_new_turn(Turn.new(request.prompt, "chat"), thread, earlier, request, view)
            await self.cards_invalidated.emit_async(False)

    async def run_chat_turn(self, text: str, thread: str, options: TurnOptions | None = None) -> None:
        """Resume the paused chat turn of `thread` with `text` as the answer, or start a turn with it."""
        async with self.lock:
            await self._threads.refresh()
            turn, earlier = resume_or_start_turn(await self.get_preceding_turns(thread), text.strip(), "chat")
            request = CellRequest(turn.prompt, options or TurnOptions())
            await self._stream_chat_turn(turn, thread, earlier, request, text)

    async def _stream_chat_turn(
        self, turn: Turn, thread: str, earlier: list[Turn], request: CellRequest, answer: str
    ) -> None:
        if turn.pause:
            self._client.announce_question("", is_waiting=False)
        stream = self._stream_turn(turn, thread, earlier, request, answer, can_ask=True)
        async with aclosing(self._publish_events(stream, thread, turn)) as events:
            async for event in events:
                if event.type == "response":
                    await self._finish_chat_turn(thread, turn)
                elif event.type == "input_required":
                    self._client.announce_question("", is_waiting=True)

    async def _finish_chat_turn(self, thread: str, turn: Turn) -> None:
        if _replaces_variable(turn) and not await self.cell_inserter.add_cell(thread, turn):
            self.event_published.emit(thread, turn, NoticeEvent(_NO_CELL_NOTICE))
        await self.cards_invalidated.emit_async(False)

    async def review_turn(self, thread: str, record: Turn) -> Turn | None:
        """Replay `record` and ask about its changes again. Return the new record if any were applied.

        The caller holds `lock`.
        """
        turns = await self.get_preceding_turns(thread)
        earlier = list(itertools.takewhile(lambda turn: turn.id != record.id, turns))
        replay = await self._create_replay(record, earlier, asks_again=True)
        turn, answer = replay.turn, ""
        options = TurnOptions(self._cell_options.get(record.id, TurnOptions()).out)
        try:
            while True:
                async with aclosing(replay.run(self._settings.config, options, answer)) as events:
                    async for _ in events:
                        pass
                if turn.pause is None:
                    break
                answer = await self._questions.ask(turn.pause)
        finally:
            if turn.pause:
                await self.agent.working_copy.discard()
            elif turn.applied:
                self._register_for_undo(thread, turn)
                await self._threads.save(thread, record := replay.build_revised_record(record))
        if turn.state == "failed":
            raise TurnError(turn.error)
        if turn.applied and not record.key:
            await self._finish_chat_turn(thread, record)
        return record if turn.applied else None

    async def cancel_paused_turn(self, thread: str) -> None:
        if turn := find_paused_turn(await self._threads.load(thread), "chat"):
            self._client.announce_question("", is_waiting=False)
            await self._cancel_turn(thread, turn)

    async def get_preceding_turns(self, thread: str, location: CellLocation | None = None) -> list[Turn]:
        """Return the turns of `thread` above `location`, by default all of them, in notebook order."""
        # In an editor without the extension, the saved file can be older than the displayed cells.
        cells = self._threads.cells if self._client.is_connected or not is_interactive() else None
        return select_preceding_turns(await self._threads.load(thread), cells, location)

    @asynccontextmanager
    async def _acquire_lock(self, view: TurnObserver) -> AsyncIterator[None]:
        if self.lock.locked():
            view.enqueue_event(StatusEvent("Waiting for the chat's turn to end"))
        async with self.lock:
            yield

    def _stream_turn(
        self,
        turn: Turn,
        thread: str,
        earlier: list[Turn],
        request: CellRequest,
        answer: str,
        *,
        can_ask: bool,
    ) -> Events:
        config = self._settings.config
        return self.agent.run_turn(
            turn,
            earlier,
            answer=answer,
            options=request.options,
            config=replace(config, model=request.model) if request.model else config,
            thread=Thread(self._threads, thread),
            ask_during_step=self._questions.ask if can_ask else None,
        )

    async def _run_new_turn(
        self, turn: Turn, thread: str, earlier: list[Turn], request: CellRequest, view: TurnObserver
    ) -> None:
        if needs_setup(self._settings) and not request.model:
            await prompt_for_model(self._settings, self._questions)
        view.begin_turn(thread, turn, replayed=False)
        self._cell_options[turn.id] = request.options
        try:
            can_ask = isinstance(view, _ChatObserver) or is_interactive()
            resume_turn = functools.partial(
                self._stream_turn, turn, thread, earlier, request, can_ask=can_ask
            )
            await self._run_to_completion(thread, turn, resume_turn, view)
        finally:
            if turn.pause:
                await self._cancel_turn(thread, turn)

    async def _replay_turn(
        self, record: Turn, thread: str, earlier: list[Turn], options: TurnOptions, view: TurnObserver
    ) -> None:
        self.output_cleared.emit(record.id)
        # The first run in a kernel repeats a decline, so that Run All does not stop. A second run asks again.
        asks_again = record.id in self._cell_options and not record.applied and is_interactive()
        self._cell_options[record.id] = options
        replay = await self._create_replay(record, earlier, asks_again=asks_again)
        turn, resume_turn = replay.turn, functools.partial(replay.run, self._settings.config, options)
        view.begin_turn(thread, turn, replayed=True)
        view.record = record
        try:
            await self._run_to_completion(thread, turn, resume_turn, view)
        finally:
            if turn.pause:
                turn.stop()
                self._register_for_undo(thread, turn)
                await self.agent.working_copy.discard()
            elif turn.state == "done":
                view.record = revised = replay.build_revised_record(record)
                await self._threads.save(thread, revised)
            await self.cards_invalidated.emit_async(False)

    async def _create_replay(self, record: Turn, earlier: list[Turn], *, asks_again: bool) -> Replay:
        upgraded, *_ = await upgrade_records(
            self.agent.workspace.root, record, await self._threads.load_all()
        )
        source = forget_declines(upgraded) if asks_again else upgraded
        return Replay(source, earlier, self.agent.executors, lambda: self._reruns.get_statuses(record))

    async def _run_to_completion(
        self, thread: str, turn: Turn, resume_turn: Callable[[str], Events], view: TurnObserver
    ) -> None:
        """Call `resume_turn` with the answer to each question until `turn` ends."""
        answer = ""
        while True:
            async with aclosing(self._publish_events(resume_turn(answer), thread, turn)) as events:
                async for event in events:
                    view.enqueue_event(event)
            if not isinstance(event, InputRequiredEvent):
                return
            try:
                answer = await self._questions.ask(event.question)
            except OpenDataSciError as error:
                turn.state, turn.error = "failed", str(error)
                raise

    async def _publish_events(self, events: Events, thread: str, turn: Turn) -> Events:
        self.last_turn_id = turn.id
        self.event_published.emit(thread, turn, StatusEvent())
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, UsageEvent):
                        self.agent.total_usage += event.usage
                    elif event.type == "response":
                        self._register_for_undo(thread, turn)
                    self.event_published.emit(thread, turn, event)
                    yield event
        finally:
            self._register_for_undo(thread, turn)  # An interrupt can arrive between commit and response.
            if turn.state == "stopped":
                self.event_published.emit(thread, turn, StatusEvent())

    def _register_for_undo(self, thread: str, turn: Turn) -> None:
        # A failed or stopped turn may have applied changes before a kernel step.
        if turn.state == "done" or (turn.applied and not turn.pause):
            self.undo.register_turn(thread, turn.id)
            self._reruns.record_applied(turn)

    async def _cancel_turn(self, thread: str, turn: Turn) -> None:
        turn.stop()
        turn.updated = get_timestamp()
        self._register_for_undo(thread, turn)
        if self.agent.working_copy.turn_id == turn.id:
            await self.agent.working_copy.suspend()
        await self._threads.save(thread, turn)
        self.event_published.emit(thread, turn, StatusEvent())


def _is_replayable(turn: Turn, location: CellLocation, request: CellRequest) -> bool:
    has_same_flags = request.model in (None, turn.model) and turn.is_plan_only == request.options.plan
    return turn.state == "done" and has_same_flags and location.matches_prompt(turn)


def _replaces_variable(turn: Turn) -> bool:
    actions = {change.action for change in turn.changes if change.target == "variable"}
    return turn.applied and bool(actions & {"replaced", "deleted"})
