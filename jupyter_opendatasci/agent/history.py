"""Derives the model's message history from the turns of a thread."""

from collections.abc import Iterable, Sequence

from ..messages import Message
from ..redaction import redact
from ..tools.context import compute_digest
from ..turns import Turn

_CHARACTERS_PER_TOKEN = 3.5
_TOKENS_PER_IMAGE = 1_500


def estimate_tokens(messages: Iterable[Message]) -> int:
    """Estimate the token count of `messages` without a tokenizer."""
    characters = images = 0
    for message in messages:
        calls = sum(len(str(call.arguments)) for call in message.tool_calls)
        characters += len(message.content) + len(message.thinking_content) + calls
        images += len(message.images)
    return int(characters / _CHARACTERS_PER_TOKEN) + images * _TOKENS_PER_IMAGE


def get_visible_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Return completed or partly answered `turns`, excluding hidden turns and summaries."""
    unhidden = (turn for turn in turns if not (turn.hidden or turn.compaction))
    return [t for t in unhidden if t.state == "done" or (t.state in ("failed", "stopped") and t.messages[1:])]


def get_context_turns(turns: Sequence[Turn], privacy: str) -> list[Turn]:
    """Return the visible turns, with the latest valid summary replacing the turns that it covers."""
    visible = get_visible_turns(turns)
    visible_ids = {turn.id for turn in visible}
    for summary in reversed(turns):
        # A summary is invalid if it covers a replaced or undone turn, or has another privacy setting.
        if summary.compaction and summary.privacy == privacy:
            covered_ids = set(summary.compaction.turn_ids)
            if covered_ids <= visible_ids:
                return [summary, *(turn for turn in visible if turn.id not in covered_ids)]
    return visible


def build_history(turns: Sequence[Turn], privacy: str) -> list[Message]:
    """Return the messages that precede a new turn in a request."""
    messages: list[Message] = []
    for turn in get_context_turns(turns, privacy):
        if not _is_readable(turn, privacy):
            # Its code, outputs and answer may all contain data values.
            messages += [Message("user", turn.prompt), Message("assistant", "(withheld for privacy)")]
        elif turn.compaction:
            messages.append(Message("system", f"Summary of the conversation so far:\n{turn.compaction.text}"))
        else:
            messages += turn.messages
            if turn.outdated:
                messages.append(Message("system", "That answer is out of date: the data has changed since."))
    return messages


def get_current_plan(turns: Sequence[Turn], privacy: str) -> str:
    plans = [turn.plan for turn in get_visible_turns(turns) if turn.plan and _is_readable(turn, privacy)]
    return plans[-1] if plans else ""


def hash_last_exchange(turns: Sequence[Turn]) -> str:
    """Return a hash of the latest prompt and answer, with which a replay detects that they changed."""
    last = next((turn for turn in reversed(turns) if turn.state == "done" and not turn.compaction), None)
    return compute_digest(redact(last.prompt), redact(last.answer))[:12] if last else ""


def _is_readable(turn: Turn, privacy: str) -> bool:
    return privacy == "full" or turn.privacy == "schema"
