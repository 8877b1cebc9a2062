"""Tracks the state of one view and computes the minimal update that synchronizes it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from ...redaction import redact
from ...turns import Turn
from ..labels import format_cost
from ..model_setup import SETUP_QUESTION, get_model_name, needs_setup
from ..session import NotebookSession
from .protocol import CollapsiblePart, Part, Patch, Status, TextPart, Update
from .rendering import render_question, render_turn
from .turn_tracker import TurnTracker

PAGE_SIZE = 20


class _RenderedTurn(NamedTuple):
    cache_key: object
    """The inputs from which a finished turn was rendered, or None for a live turn."""
    state: str
    status_text: str
    parts: list[Part]


class ViewSynchronizer:
    def __init__(self, session: NotebookSession, tracker: TurnTracker) -> None:
        self._session = session
        self._tracker = tracker
        self._status: Status | None = None
        self._rendered: dict[str, _RenderedTurn] = {}
        self._requested_turn_count = 0

    def request_earlier_page(self) -> None:
        self._requested_turn_count += PAGE_SIZE

    async def compute_update(self) -> Update | None:
        turns = await self._tracker.load_turns(self._session.thread)
        visible = [turn for turn in turns if not (turn.hidden and turn.compaction)]
        start = self._compute_start_index(visible)
        status = self._build_status(turns, start)
        previous, self._rendered = self._rendered, {}
        patches = [
            patch for turn in visible[start:] if (patch := self._compute_patch(turn, previous.get(turn.id)))
        ]
        turn_ids = list(self._rendered)
        update = Update(
            None if status == self._status else status,
            None if self._status and turn_ids == list(previous) else turn_ids,
            patches,
        )
        self._status = status
        return update if update.status or update.turn_ids is not None or patches else None

    def _compute_start_index(self, turns: Sequence[Turn]) -> int:
        """Return the index of the first turn to send: the last page, or the oldest turn already sent."""
        oldest = next((index for index, turn in enumerate(turns) if turn.id in self._rendered), len(turns))
        start = min(oldest - self._requested_turn_count, len(turns) - PAGE_SIZE)
        self._requested_turn_count = 0
        return max(start, 0)

    def _compute_patch(self, turn: Turn, previous: _RenderedTurn | None) -> Patch | None:
        session, live = self._session, self._tracker.live_turns.get(turn.id)
        can_undo = turn.applied and session.workspace.can_undo(turn.id)
        retained = list(session.retained_names) if turn.changes else []
        overwritten = session.workspace.undo_stack.log.overwritten.get(turn.id, [])
        cache_key = None if live else (id(turn), turn.updated, turn.state, can_undo, retained, overwritten)
        if previous and cache_key and previous.cache_key == cache_key:
            self._rendered[turn.id] = previous
            return None
        notices = self._tracker.notices.get(turn.id, ())
        parts = render_turn(
            turn, live, notices, can_undo=can_undo, overwritten=overwritten, retained_names=retained
        )
        status_text, elapsed_seconds = (live.status_text, live.elapsed_seconds) if live else ("", 0)
        rendered = self._rendered[turn.id] = _RenderedTurn(cache_key, turn.state, status_text, parts)
        if previous and previous[1:] == rendered[1:]:
            return None
        length, appended_text = _find_common_prefix(previous.parts if previous else [], parts)
        return Patch(turn.id, turn.state, length, appended_text, parts[length:], status_text, elapsed_seconds)

    def _build_status(self, turns: Sequence[Turn], earlier_turn_count: int) -> Status:
        session, tracker, config = self._session, self._tracker, self._session.config
        costs = [turn.usage.cost for turn in turns]
        warnings = [
            text for live in tracker.live_turns.values() if live.in_cell for text in live.turn.warnings
        ]
        return Status(
            thread=session.thread,
            threads=list(dict.fromkeys(["main", *sorted({*session.threads.list_names(), session.thread})])),
            provider=config.provider,
            model=get_model_name(config),
            base_url=redact(config.base_url or ""),
            needs_setup=needs_setup(session.settings),
            cost=format_cost(None if None in costs else sum(filter(None, costs))) if any(costs) else "",
            storage_error=session.threads.error,
            is_busy=tracker.is_busy,
            queued_prompts=[text for name, text in tracker.queued_prompts.values() if name == session.thread],
            # The view has its own model selection form, which replaces the setup question.
            questions=[
                render_question(question_id, question, warnings)
                for question_id, question in session.questions.open.items()
                if question is not SETUP_QUESTION
            ],
            earlier_turn_count=earlier_turn_count,
        )


def _find_common_prefix(old: Sequence[Part], new: Sequence[Part]) -> tuple[int, str]:
    """Return the number of leading parts of `old` to keep, and the text appended to the last of them."""
    for index, (before, after) in enumerate(zip(old, new, strict=False)):
        if before == after:
            continue
        if isinstance(before, TextPart | CollapsiblePart) and isinstance(after, TextPart | CollapsiblePart):
            extends = after.text.startswith(before.text) and structs.replace(before, text=after.text) == after
            return (index + 1, after.text[len(before.text) :]) if extends else (index, "")
        return index, ""
    return min(len(old), len(new)), ""
