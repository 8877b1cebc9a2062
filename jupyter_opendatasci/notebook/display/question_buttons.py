"""Displays a question's choices as buttons under the cell that waits for the answer."""

import functools
import logging
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from ...messages import Question
from ...redaction import redact_value
from ..change_rows import build_question_rows
from ..frontend import comm_interceptor
from ..session import NotebookSession
from .view import TurnView

MAX_ANSWER_CHARACTERS = 100_000
_BUNDLE_PATH = Path(__file__).parent.parent / "static" / "buttons.js"
_READY_TIMEOUT_SECONDS = 2.0
_LAB_READY_TIMEOUT_SECONDS = 15.0
_clients_without_widgets: set[str] = set()
_logger = logging.getLogger(__name__)


def ask_with_buttons(session: NotebookSession, question_id: str, view: TurnView) -> bool:
    """Show the buttons of `question_id`, on the main thread. Return False if no widget becomes ready."""
    request = comm_interceptor.get_current_request()
    question = session.questions.open.get(question_id)
    if question is None:
        return True
    supports_widgets = request.client not in _clients_without_widgets and comm_interceptor.can_intercept()
    if not (request.allows_stdin and supports_widgets):
        return False
    widget_class = _get_widget_class()
    rows = build_question_rows(redact_value(question)) if question.requirements else []
    widget = widget_class(
        text=question.text,
        choices=question.choices,
        accepts_text=question.accepts_text,
        changes=msgspec.to_builtins(rows),
        warnings=redact_value(view.get_warnings(question)),
    )
    ready, closed = threading.Event(), threading.Event()

    def handle_message(message: dict[str, Any]) -> bool:
        data = message["content"].get("data")
        if message["msg_type"] == "comm_close":
            closed.set()
        elif not isinstance(data, dict) or data.get("method") != "custom":
            return False
        elif data.get("content") == {"type": "ready"}:
            ready.set()
        elif (answer := _parse_answer(data.get("content"), question)) is not None:
            session.questions.submit_answer(question_id, answer)
        return True

    def close_if_resolved() -> None:
        if question_id not in session.questions.open:
            cleanup.close()

    cleanup = ExitStack()
    # The job runs on the main thread, after the caller has replaced the widget with static text.
    cleanup.callback(session.executor.post_job, widget.close)
    cleanup.callback(closed.set)
    cleanup.callback(comm_interceptor.intercept_comm(widget.model_id, handle_message))
    cleanup.callback(session.questions.changed.connect(close_if_resolved))
    close_if_resolved()
    view.show_widget(widget)
    timeout = _LAB_READY_TIMEOUT_SECONDS if session.client.is_connected else _READY_TIMEOUT_SECONDS
    deadline = time.monotonic() + timeout
    while not (ready.is_set() or closed.is_set()) and time.monotonic() < deadline:
        ready.wait(0.01)
    if ready.is_set() or question_id not in session.questions.open:
        return True
    _logger.info("No widget became ready within %s s, so this client's questions use stdin", timeout)
    _clients_without_widgets.add(request.client)
    cleanup.close()
    return False


def _parse_answer(content: Any, question: Question) -> str | None:
    answer = content.get("answer") if isinstance(content, dict) else None
    if not isinstance(answer, str) or len(answer) > MAX_ANSWER_CHARACTERS:
        return None
    is_free_text = question.accepts_text or bool(question.requirements)  # `submit_answer` checks a selection.
    return answer if answer in question.choices or (is_free_text and answer.strip()) else None


@functools.cache
def _get_widget_class() -> Any:
    import anywidget
    import traitlets

    class QuestionButtons(anywidget.AnyWidget):
        _esm = _BUNDLE_PATH.read_text(encoding="utf-8")
        text = traitlets.Unicode().tag(sync=True)
        choices = traitlets.List(traitlets.Unicode()).tag(sync=True)
        accepts_text = traitlets.Bool().tag(sync=True)
        changes = traitlets.List(traitlets.Dict()).tag(sync=True)
        warnings = traitlets.List(traitlets.Unicode()).tag(sync=True)

        def __repr__(self) -> str:
            return " / ".join(self.choices)

    return QuestionButtons
