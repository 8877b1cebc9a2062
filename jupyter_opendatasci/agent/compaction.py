"""Keeps the history within its limits by replacing the oldest turns with summaries. The store keeps both."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .. import models
from ..config import OpenDataSciConfig
from ..errors import TurnError
from ..events import NoticeEvent, StatusEvent
from ..messages import Message, Usage
from ..models.base import BaseChatModel
from ..redaction import redact
from ..storage.base import Thread
from ..tools.context import TurnContext
from ..turns import ChatHistoryCompaction, Turn, get_timestamp
from .context_blocks import find_missing_blocks
from .cost_notices import CostNotices
from .history import build_history, estimate_tokens, get_context_turns, get_visible_turns
from .summarizer import Summarizer, format_transcript, get_summary_config

SUMMARY_TIMEOUT_SECONDS = 2.0
"""After this timeout, a turn proceeds with the unsummarized history."""
_MAX_HISTORY_TOKENS_SMALL = 2_000
_MAX_SUMMARY_CHARACTERS = 12_000
_logger = logging.getLogger(__name__)

SummaryTask = asyncio.Task[str]
"""A task that writes and saves one summary. Its result is an error message, or "" on success."""
_task_threads: dict[SummaryTask, Thread] = {}
"""The registry is process-wide, because a web application creates an agent for each request."""


def _get_thread_tasks(thread: Thread) -> list[SummaryTask]:
    return [task for task, task_thread in list(_task_threads.items()) if task_thread == thread]


def cancel_summaries(thread: Thread) -> None:
    """Cancel the running summaries of `thread`. This function is thread-safe."""
    for task in _get_thread_tasks(thread):
        if not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)


@dataclass
class Compactor:
    thread: Thread
    config: OpenDataSciConfig
    model: BaseChatModel
    """The model that receives the history."""
    tasks: set[SummaryTask]
    """The caller's set, which holds each task started here while it runs."""
    on_usage: Callable[[Usage], None]
    """Receives the usage of each summary, including failed ones."""
    cost_notices: CostNotices

    async def load_history(self, earlier: Sequence[Turn], context: TurnContext) -> list[Message]:
        """Return the messages of the `earlier` turns, summarizing them first if they exceed a limit."""
        if not self.config.auto_summarize:
            excess_ids = {turn.id for turn in self._find_excess_turns(self._get_verbatim_turns(earlier), 1)}
            return self._build_history([t for t in earlier if t.id not in excess_ids], context.turn, earlier)
        turns, task = await self.schedule_compaction(earlier, context.turn)
        if task:
            turns = await self._wait_for_summary(task, turns, context, self._exceeds_limits(turns, 2))
        return self._build_history(turns, context.turn, turns)

    async def force_compaction(self, earlier: Sequence[Turn], context: TurnContext) -> list[Message]:
        """Return the shortest possible history, for a retry after a context overflow."""
        if not self.config.auto_summarize:
            return self._build_history([], context.turn, earlier)
        if task := self._find_running_task():
            await asyncio.wait([task])
        earlier = await self._reload_summaries(earlier)
        if verbatim := self._get_verbatim_turns(earlier):
            task = self._start_task(earlier, verbatim, context.turn)
            earlier = await self._wait_for_summary(task, earlier, context, is_required=True)
        return self._build_history(earlier, context.turn, earlier)

    async def schedule_compaction(
        self, turns: Sequence[Turn], parent_turn: Turn
    ) -> tuple[Sequence[Turn], SummaryTask | None]:
        """Return `turns` with the latest summaries, and the task for the next summary if one is needed.

        A new task counts toward the `max_cost` of `parent_turn`.
        """
        if not (self.config.auto_summarize and self._exceeds_limits(turns, 1)):
            return turns, None
        running = self._find_running_task()
        turns = await self._reload_summaries(turns)
        if not self._exceeds_limits(turns, 1):
            return turns, None
        verbatim = self._get_verbatim_turns(turns)
        # Reduce to half the limits, since each summary invalidates the provider's prompt cache.
        keeps_last = not self._find_excess_turns(verbatim[-1:], 1)
        oldest = self._find_excess_turns(verbatim, 0.5)[: len(verbatim) - keeps_last]
        running = running or self._find_running_task()
        if running or parent_turn.has_reached_cost(self.config.max_cost):
            return turns, running
        return turns, self._start_task(turns, oldest, parent_turn)

    async def compact(self) -> str:
        """Merge all finished turns and earlier summaries into one summary, and return its text."""
        cancel_summaries(self.thread)
        turns = await self.thread.load()
        if not get_visible_turns(turns):
            return "There is nothing to compact yet."
        # No turn is running, so the compaction has a `max_cost` of its own.
        parent_turn = Turn.new("", "library")
        return await self._write_summary(turns, self._get_verbatim_turns(turns), parent_turn, merge=True)

    @property
    def _token_limit(self) -> int:
        limit = self.config.history_tokens
        return min(limit, _MAX_HISTORY_TOKENS_SMALL) if self.model.small else limit

    def _get_verbatim_turns(self, turns: Sequence[Turn]) -> list[Turn]:
        return [turn for turn in get_context_turns(turns, self.config.privacy) if not turn.compaction]

    def _exceeds_limits(self, turns: Sequence[Turn], fraction: float) -> bool:
        return bool(self._find_excess_turns(self._get_verbatim_turns(turns), fraction))

    def _find_excess_turns(self, turns: list[Turn], fraction: float) -> list[Turn]:
        """Return the oldest `turns` to omit so that the remainder fits in `fraction` of both limits."""
        max_messages, max_tokens = fraction * self.config.max_history, fraction * self._token_limit
        message_count = token_count = 0
        for end in range(len(turns), 0, -1):
            message_count += len(turns[end - 1].messages)
            token_count += estimate_tokens(turns[end - 1].messages)
            if message_count > max_messages or token_count > max_tokens:
                return turns[:end]
        return []

    def _build_history(self, retained: Sequence[Turn], turn: Turn, earlier: Sequence[Turn]) -> list[Message]:
        privacy = self.config.privacy
        messages = build_history(retained, privacy)
        has_new_summary = any(other.compaction and other.updated > turn.created for other in retained)
        if turn.messages and (has_new_summary or len(retained) < len(earlier)):
            # The turn's first message omitted context blocks that only the removed messages contained.
            full_history = build_history(get_visible_turns(earlier), privacy)
            if missing := find_missing_blocks(full_history, [*messages, turn.messages[0]]):
                messages.append(Message("system", missing))
        return messages

    async def _reload_summaries(self, turns: Sequence[Turn]) -> list[Turn]:
        saved = [turn for turn in await self.thread.load() if turn.compaction]
        return [*(turn for turn in turns if not turn.compaction), *saved]

    async def _wait_for_summary(
        self, task: SummaryTask, turns: Sequence[Turn], context: TurnContext, is_required: bool
    ) -> list[Turn]:
        context.emit(StatusEvent("Summarising earlier turns"))
        await asyncio.wait([task], timeout=None if is_required else SUMMARY_TIMEOUT_SECONDS)
        if not task.done():
            _logger.info("The summary is not ready, so the turn proceeds with the unsummarized history.")
        elif not task.cancelled() and (error := task.result()):
            text = f"Earlier turns are sent in full, as no summary could be made: {error}"
            context.emit(NoticeEvent(f"{text} If this persists, check the summary_model setting."))
        return await self._reload_summaries(turns)

    def _find_running_task(self) -> SummaryTask | None:
        loop, tasks = asyncio.get_running_loop(), _get_thread_tasks(self.thread)
        return next((task for task in tasks if task.get_loop() is loop and not task.done()), None)

    def _start_task(self, turns: Sequence[Turn], oldest: list[Turn], parent_turn: Turn) -> SummaryTask:
        async def run_summary() -> str:
            try:
                await self._write_summary(turns, oldest, parent_turn, merge=False)
            except Exception as error:
                _logger.info("A summary failed with %s.", type(error).__name__)
                return redact(str(error) or type(error).__name__)
            return ""

        task = asyncio.create_task(run_summary())
        _task_threads[task] = self.thread
        self.tasks.add(task)
        task.add_done_callback(_task_threads.pop)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _write_summary(
        self, turns: Sequence[Turn], oldest: list[Turn], parent_turn: Turn, *, merge: bool
    ) -> str:
        """Append a summary of `oldest` to the current one, which is rewritten if too long or if `merge`."""
        privacy, config = self.config.privacy, get_summary_config(self.config)
        previous = get_context_turns(turns, privacy)[0].compaction or ChatHistoryCompaction("", [])
        transcript = format_transcript(oldest, privacy)
        # A second embedded model would not fit in memory. Others get a connection that outlives the agent.
        model = self.model if config.provider == "local" else models.create_model(config)
        summarizer = Summarizer(model, self.config.max_cost, parent_turn)
        try:
            if merge:
                text = await summarizer.summarize(f"{previous.text}\n\n{transcript}".strip())
            else:
                text = f"{previous.text}\n\n{await summarizer.summarize(transcript)}".strip()
            if len(text) > min(_MAX_SUMMARY_CHARACTERS, self._token_limit):
                text = await summarizer.summarize(text)
        finally:
            self.on_usage(summarizer.usage)
            self.cost_notices.record_usage(model.name, summarizer.usage, self.config)
            if model is not self.model:
                await model.aclose()
        compaction = ChatHistoryCompaction(text, [*previous.turn_ids, *(turn.id for turn in oldest)])
        summary = Turn.new("", "library", state="done", model=model.name, privacy=privacy)
        summary.compaction, summary.usage = compaction, summarizer.usage
        await self._save_summary(summary, set(compaction.turn_ids))
        return text

    async def _save_summary(self, summary: Turn, covered_ids: set[str]) -> None:
        turns = await self.thread.load()
        visible_ids = {turn.id for turn in get_visible_turns(turns)}
        if not covered_ids <= visible_ids:
            raise TurnError("The thread changed while it was being summarised.")
        summaries = [(turn, set(turn.compaction.turn_ids)) for turn in turns if turn.compaction]
        replaced = [turn for turn, ids in summaries if ids <= covered_ids or not ids <= visible_ids]
        summary.usage = sum((turn.usage for turn in replaced), summary.usage)
        summary.updated = get_timestamp()
        await self.thread.save(summary)
        await self.thread.store.remove(self.thread.id, [turn.id for turn in replaced])
