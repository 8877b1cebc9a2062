"""The turn as a tool sees it, and the questions that a tool can ask the user."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..config import OpenDataSciConfig
from ..errors import ConfigError
from ..events import AgentStreamEvent
from ..messages import Message, Question
from ..selection import parse_selection
from ..turn_setup import TurnOptions
from ..turns import Decision, Turn

ALLOW, ALLOW_TURN, DENY = "Allow", "Allow for this turn", "Deny"
APPLY, KEEP_MINE = "Apply", "Keep mine"
type Ask = Callable[[Question], Awaitable[str]]


def compute_digest(*parts: Any) -> str:
    """Return a hash of `parts`. It is cryptographic, since it binds approvals to untrusted content."""
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=16).hexdigest()


class Paused(BaseException):
    """Unwinds to the loop, which stores `question`. A tool's `except Exception` does not catch it."""

    def __init__(self, question: Question) -> None:
        self.question = question


@dataclass
class TurnContext:
    turn: Turn
    config: OpenDataSciConfig
    options: TurnOptions = field(default_factory=TurnOptions)
    emit: Callable[[AgentStreamEvent], None] = lambda event: None
    """Adds an event to the turn's stream. The loop sets it."""
    is_small_model: bool = False
    ask_during_step: Ask | None = None
    """Asks the user without pausing the turn. None if the interface cannot."""

    def _list_counted_replies(self) -> list[Message]:
        return [m for m in self.turn.messages[self.turn.continued_at :] if m.role == "assistant"]

    def is_last_call(self, parent_turn: Turn | None = None) -> bool:
        """Return whether the next model call reaches a limit, if it costs as much as the previous one."""
        if not (replies := self._list_counted_replies()):
            return False
        max_cost = self.config.max_cost - (replies[-1].cost or 0.0)
        return len(replies) + 1 >= self.config.max_steps or (parent_turn or self.turn).has_reached_cost(
            max_cost
        )

    def get_limit_error(self, parent_turn: Turn | None = None) -> str:
        """Return an error message if `max_steps` or `max_cost` forbids another model call, else ""."""
        if len(self._list_counted_replies()) >= self.config.max_steps:
            limit, setting = f"{self.config.max_steps} steps", "max_steps"
        elif (parent_turn or self.turn).has_reached_cost(self.config.max_cost):
            limit, setting = f"${self.config.max_cost:g} in cost", "max_cost"
        else:
            return ""
        return f"The turn reached its limit of {limit}. Raise {setting} to allow more."

    def get_decision(self, kind: str, key: str) -> str | None:
        return next((d.choice for d in self.turn.decisions if (d.kind, d.key) == (kind, key)), None)

    def decide(self, question: Question, by_flag: str | None = None) -> str:
        """Return the recorded answer to `question`, else `by_flag`. With neither, pause the turn.

        The tool is called again from its start when the turn resumes, so ask before any side effect.
        """
        if question.kind == "confirm":  # An approval is valid for one text only, even if a tool reuses a key.
            key = f"{question.key}:{compute_digest(question.text, question.code)}"
            question = msgspec.structs.replace(question, key=key)
        if (choice := self.get_decision(question.kind, question.key)) is not None:
            return choice
        if by_flag is None:
            raise Paused(question)
        self.turn.decisions.append(Decision(question.kind, question.key, by_flag, question.text))
        return by_flag


def record_answer(turn: Turn, text: str) -> None:
    """Record `text` as the decision on the open question of `turn`, if it is a valid answer."""
    if (question := turn.pause) and (choice := parse_answer(question, text)):
        turn.decisions.append(Decision(question.kind, question.key, choice, question.text))


def explain_invalid_answer(question: Question, text: str) -> str:
    """Return why `text`, which `parse_answer` rejected, does not answer `question`."""
    try:
        parse_selection(question, text)
    except ConfigError as error:
        return str(error)
    return (
        f"Answer with one of: {', '.join(question.choices)}." if question.choices else "The answer is empty."
    )


def parse_answer(question: Question, text: str) -> str | None:
    """Return the answer in `text`, or None if it is invalid. An approval also accepts yes and no."""
    try:
        if selection := parse_selection(question, text):
            return selection
    except ConfigError:
        return None
    normalized = text.strip().casefold()
    choices = {choice.casefold(): choice for choice in question.choices}
    if question.kind != "ask":
        first, last = question.choices[0], question.choices[-1]
        choices = {"y": first, "yes": first, "n": last, "no": last} | choices
    return choices.get(normalized) or (text.strip() if question.accepts_text and normalized else None)
