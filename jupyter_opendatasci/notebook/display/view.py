"""The base class of turn views. The background loop enqueues events, and the main thread renders them."""

import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Any

from ...events import AgentStreamEvent
from ...messages import Question
from ...turns import Turn

# Each update resends a display's full content, so a higher rate would flood the frontend.
_RENDER_INTERVAL_SECONDS = 0.1


class TurnView(ABC):
    def __init__(self) -> None:
        self.thread = ""
        self.turn: Turn | None = None
        self.record: Turn | None = None
        """The stored turn. During a replay it is a different object from `turn`."""
        self.replayed = False
        self._events: deque[AgentStreamEvent] = deque()
        self._last_render_time = time.monotonic() - _RENDER_INTERVAL_SECONDS / 2

    def begin_turn(self, thread: str, turn: Turn, *, replayed: bool) -> None:
        self.thread, self.turn, self.record, self.replayed = thread, turn, turn, replayed

    def enqueue_event(self, event: AgentStreamEvent) -> None:
        self._events.append(event)

    def drain_events(self) -> None:
        while self._events:
            self.handle_event(self._events.popleft())

    def get_warnings(self, question: Question) -> list[str]:
        """Return the data check warnings to display with `question`, if it asks about changes."""
        return list(self.turn.warnings) if self.turn and question.changes else []

    def render_if_due(self) -> None:
        if time.monotonic() - self._last_render_time >= _RENDER_INTERVAL_SECONDS:
            self.drain_events()
            self.render()
            self._last_render_time = time.monotonic()

    @abstractmethod
    def handle_event(self, event: AgentStreamEvent) -> None: ...

    @abstractmethod
    def render(self) -> None: ...

    @abstractmethod
    def show_question(self, question_id: str, question: Question) -> None:
        """Show `question` without its buttons."""

    def show_widget(self, widget: Any) -> None:  # noqa: B027
        """Show a question's button `widget`, or remove it if None. A terminal ignores this."""

    @abstractmethod
    def show_markdown(self, markdown: str) -> None:
        """Show `markdown`, the reply of a command."""

    @abstractmethod
    def end_turn(self) -> None:
        """Render the final output, which must display without a kernel once saved."""
