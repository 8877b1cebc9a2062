"""Operations on a stored thread, shared by the magic, the chat and the library."""

from collections.abc import Sequence
from typing import Literal

from ..storage.base import Thread
from ..turns import Turn, get_timestamp
from .compaction import cancel_summaries


def find_paused_turn(turns: Sequence[Turn], origin: str) -> Turn | None:
    return next((turn for turn in reversed(turns) if turn.pause and turn.origin == origin), None)


def resume_or_start_turn(
    turns: Sequence[Turn], prompt: str, origin: Literal["chat", "library"]
) -> tuple[Turn, list[Turn]]:
    """Return the paused turn of `origin`, or else a new turn for `prompt`, and the other `turns`."""
    turn = find_paused_turn(turns, origin) or Turn.new(prompt, origin)
    return turn, [other for other in turns if other.id != turn.id]


async def rewind_thread(thread: Thread, *, keep_record: bool) -> Turn | None:
    """Delete and return the last turn. With `keep_record`, only hide it from the model, unless paused."""
    turns = await thread.load()
    last = next((t for t in reversed(turns) if not (t.hidden or t.compaction or t.state == "undone")), None)
    if last and keep_record:
        await _hide_turns(thread, [last])
    elif last:
        summary_ids = [turn.id for turn in turns if turn.compaction and last.id in turn.compaction.turn_ids]
        await thread.store.remove(thread.id, [last.id, *summary_ids])
    return last


async def clear_thread(thread: Thread) -> bool:
    """Hide all turns from the model except paused ones, and return whether any is paused."""
    cancel_summaries(thread)
    turns = await thread.load()
    await _hide_turns(thread, turns)
    return any(turn.pause for turn in turns)


async def _hide_turns(thread: Thread, turns: Sequence[Turn]) -> None:
    for turn in turns:
        if not (turn.hidden or turn.pause):
            turn.hidden, turn.updated = True, get_timestamp()
            await thread.save(turn)
