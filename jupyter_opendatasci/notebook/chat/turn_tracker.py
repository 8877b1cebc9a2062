"""Tracks a kernel's running and queued turns for all of its chat views. Runs on the background loop."""

import _thread
import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from ...errors import TurnError
from ...events import AgentStreamEvent
from ...turn_setup import TurnOptions
from ...turns import Turn
from ..model_setup import needs_setup
from ..session import NotebookSession
from ..signals import Signal
from .live_turn import LiveTurn
from .protocol import QuestionPart
from .rendering import render_pending_question

Task = asyncio.Task[Any] | None
_POLL_INTERVAL_SECONDS = 0.1


class TurnTracker:
    def __init__(self, session: NotebookSession) -> None:
        self.changed: Signal[[]] = Signal()
        self.notices: dict[str, list[tuple[int, str]]] = {}
        self.queued_prompts: dict[Task, tuple[str, str]] = {}
        """The thread name and text of each prompt whose turn has not started."""
        self._session = session
        self._live_turns: dict[str, LiveTurn] = {}
        self._tasks: set[Task] = set()
        self._resuming_threads: set[str] = set()
        self._thread_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        session.turns.event_published.connect(self._on_turn_event)
        session.questions.changed.connect(self.changed.emit)
        session.settings.changed.connect(self.changed.emit)
        session.threads.changed.connect(lambda _: self.changed.emit())

    @property
    def live_turns(self) -> dict[str, LiveTurn]:
        """The running and paused turns, by id."""
        self._live_turns = {
            key: live for key, live in self._live_turns.items() if live.turn.state in ("running", "paused")
        }
        return self._live_turns

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks) or any(live.in_cell for live in self.live_turns.values())

    @contextmanager
    def track_task(self) -> Iterator[None]:
        """Register the current task, so that `stop_turns` cancels it."""
        task = asyncio.current_task()
        self._tasks.add(task)
        self.changed.emit()
        try:
            yield
        finally:
            self._tasks.discard(task)
            self.queued_prompts.pop(task, None)
            self.changed.emit()

    @asynccontextmanager
    async def acquire_thread(self, thread: str, text: str) -> AsyncIterator[None]:
        """Queue the prompt `text` until `thread` is idle. A paused turn would treat it as an answer."""
        with self.track_task():
            self.queued_prompts[asyncio.current_task()] = thread, text
            async with self._thread_locks[thread]:
                while (
                    needs_setup(self._session.settings)
                    or thread in self._resuming_threads
                    or await self._find_pending_question(thread)
                ):
                    await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                yield

    async def submit_prompt(self, thread: str, text: str, options: TurnOptions | None = None) -> None:
        async with self.acquire_thread(thread, text):
            await self._session.turns.run_chat_turn(text, thread, options)

    async def submit_answer(self, thread: str, question_id: str, text: str) -> None:
        """Answer `question_id` with `text`. The answer is ignored if that question is no longer open."""
        if self._session.questions.submit_answer(question_id, text):
            return
        question = await self._find_pending_question(thread)
        if question and question.id == question_id and thread not in self._resuming_threads:
            self._resuming_threads.add(thread)
            try:
                with self.track_task():
                    await self._session.turns.run_chat_turn(text, thread)
            finally:
                self._resuming_threads.discard(thread)

    async def stop_turns(self, thread: str) -> None:
        session = self._session
        for task in filter(None, self._tasks):
            task.cancel()
        if any(live.in_cell for live in self.live_turns.values()):
            # Equivalent to a kernel interrupt, so the cell fails and Run All stops.
            _thread.interrupt_main()
            return
        if not self._tasks:
            for question_id in session.questions.open:
                session.questions.reject(question_id, TurnError("Stopped."))
        await session.turns.cancel_paused_turn(thread)

    async def load_turns(self, thread: str) -> list[Turn]:
        """Return the stored and live turns of `thread`. A running replay replaces its record."""
        session = self._session
        turns = {turn.id: turn for turn in await session.threads.load(thread)}
        for turn in turns.values():
            has_open_question = turn.pause and turn.pause in session.questions.open.values()
            if (has_open_question or turn.state == "running") and turn.id not in self._live_turns:
                # A cell started this turn before the tracker existed.
                self._track_turn(thread, turn, in_cell=True)
        for live in self.live_turns.values():
            if live.thread == thread and live.notebook in ("", session.client.transport.notebook_id):
                turns[live.turn.id] = live.turn
        return list(turns.values())

    def _track_turn(self, thread: str, turn: Turn, *, in_cell: bool) -> LiveTurn:
        notebook_id = self._session.client.transport.notebook_id
        live = self.live_turns[turn.id] = LiveTurn(turn, thread, notebook_id, in_cell=in_cell)
        self.notices[turn.id] = live.notices
        return live

    async def _find_pending_question(self, thread: str) -> QuestionPart | None:
        turns = await self.load_turns(thread)
        questions = (render_pending_question(turn, self._live_turns.get(turn.id)) for turn in reversed(turns))
        return next(filter(None, questions), None)

    def _on_turn_event(self, thread: str, turn: Turn, event: AgentStreamEvent) -> None:
        live = self._live_turns.get(turn.id)
        if turn.state in ("running", "paused") and (live is None or live.turn is not turn):
            task = asyncio.current_task()
            self.queued_prompts.pop(task, None)
            live = self._track_turn(thread, turn, in_cell=task not in self._tasks)
        if live:
            live.handle_event(event)
        self.changed.emit()
