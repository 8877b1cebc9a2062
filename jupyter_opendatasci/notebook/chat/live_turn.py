"""The streamed state of a running turn that is not yet in its record."""

import time
from dataclasses import dataclass, field

from ... import events
from ...messages import Output, WorkerSection
from ...sandbox.output.live import append_live_output
from ...turns import Turn


@dataclass
class PartialMessage:
    """The message being streamed: the model's next reply, or the result of the running tool call."""

    index: int
    """The index that the message will have in `Turn.messages`."""
    start_time: float = field(default_factory=time.monotonic)
    text: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    code: str = ""
    outputs: list[Output] = field(default_factory=list)
    workers: dict[int, WorkerSection] = field(default_factory=dict)


class LiveTurn:
    def __init__(self, turn: Turn, thread: str, notebook: str, *, in_cell: bool) -> None:
        self.turn = turn
        self.thread = thread
        self.notebook = notebook
        self.in_cell = in_cell
        """Whether a cell runs the turn and asks its questions, regardless of the turn's origin."""
        self.notices: list[tuple[int, str]] = []
        """The message index and the text of each notice."""
        self._status = ""
        self._partial = PartialMessage(len(turn.messages))

    @property
    def partial(self) -> PartialMessage:
        """The streamed message. It is reset once the record contains it, so that it is not rendered twice."""
        if self._partial.index != len(self.turn.messages):
            self._partial = PartialMessage(len(self.turn.messages))
        return self._partial

    @property
    def elapsed_seconds(self) -> float:
        return round(time.monotonic() - self.partial.start_time, 1)

    @property
    def status_text(self) -> str:
        """The progress text of a running turn, or "" while streamed content shows its progress."""
        turn, partial = self.turn, self.partial
        if turn.state != "running" or self._status:
            return self._status if turn.state == "running" else ""
        if partial.text or partial.code or turn.open_calls:
            return ""
        # Variables are read and applied on the main thread, between the user's cells.
        needs_main_thread = not turn.messages or turn.messages[-1].role == "assistant"
        return "Waiting for the kernel…" if needs_main_thread and self.elapsed_seconds > 1 else "Working…"

    def handle_event(self, event: events.AgentStreamEvent) -> None:
        partial = self.partial
        self._status = event.content if isinstance(event, events.StatusEvent) else ""
        match event:
            case events.TokenEvent():
                partial.text.append(event.content)
            case events.ReasoningEvent():
                partial.thinking.append(event.content)
            case events.ToolInputEvent():
                partial.code = event.content
            case events.ToolOutputEvent():
                partial.outputs = append_live_output(partial.outputs, event.output)
            case events.WorkerProgressEvent():
                partial.workers[event.worker] = event.section
            case events.NoticeEvent():
                self.notices.append((partial.index, event.content))
            case events.RetryEvent():
                self._partial, self._status = PartialMessage(partial.index), event.content
            case events.ToolCallEvent():
                self._partial = PartialMessage(partial.index)
