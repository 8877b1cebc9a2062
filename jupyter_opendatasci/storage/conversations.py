"""The read-only view of a stored conversation that applications use."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from ..errors import OpenDataSciError
from ..messages import Message, Question, Usage
from ..turns import Turn


class UnknownConversationError(OpenDataSciError, LookupError):
    """The database has no conversation with the requested id."""

    def __init__(self, conversation_id: object) -> None:
        super().__init__(
            f"There is no conversation {str(conversation_id)[:60]!r} in this database. "
            "Use the id that start_conversation returned."
        )


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A snapshot of a conversation at the time it was read."""

    id: uuid.UUID = field(default_factory=uuid.uuid4)
    agent_class: str
    provider: str
    model: str
    metadata: dict[str, Any]
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    messages: list[Message] = field(default_factory=list)
    """The complete transcript, including summarised messages."""
    summary: str = ""
    """The summary that replaces the oldest messages in requests."""
    question: Question | None = None
    """The pending question, which the next message answers."""
    cost: float | None = 0.0
    """The cost in US dollars, or None if a price is unknown."""
    input_tokens: int = 0
    output_tokens: int = 0

    def with_turns(self, turns: Sequence[Turn]) -> Conversation:
        usage = sum((turn.usage for turn in turns), Usage())
        return replace(
            self,
            messages=[message for turn in turns if turn.messages for message in _build_transcript(turn)],
            summary=next((turn.compaction.text for turn in reversed(turns) if turn.compaction), ""),
            question=next((turn.pause for turn in reversed(turns) if turn.pause), None),
            cost=usage.cost,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
        )


def _build_transcript(turn: Turn) -> list[Message]:
    """Return the messages of `turn`, with generated `user` messages relabelled as `system`."""
    rest = (Message("system", m.content) if m.role == "user" else m for m in turn.messages[1:])
    return [Message("user", turn.prompt), *rest]
