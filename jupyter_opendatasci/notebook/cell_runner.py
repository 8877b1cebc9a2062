"""Blocks the main thread during a magic: renders events, prompts the user and handles interrupts."""

import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from ..concurrency import defer_interrupts
from ..errors import TurnError
from ..messages import Question
from ..redaction import redact
from ..tools.context import explain_invalid_answer
from .commands import run_command
from .display import TurnView, create_view
from .display.question_buttons import ask_with_buttons
from .display.record_outputs import RecordOutputs
from .flags import parse_cell
from .frontend.client import is_interactive
from .frontend.comm_interceptor import get_current_request
from .session import NotebookSession

_NON_INTERACTIVE_HINTS = {
    "ask": "Give the answer with --answer TEXT.",
    "plan": "Give the answer with --answer Approve.",
    "apply": "Add --apply always or --apply never, or name the variable with --out.",
    "kernel": "Add --trust to allow it for this cell.",
    "read": "Add the directory to the read_paths setting.",
    "unconfined": "Set allow_unconfined=true to run code without confinement.",
}
_UNSIGNED_HINT = (
    "No flag answers for a record that you have not signed: run the cell by hand once, or use --fresh."
)


def _handle_interrupt[**P](run_magic: Callable[P, None]) -> Callable[P, None]:
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            return run_magic(*args, **kwargs)
        # IPython retains the last exception, and the frames of the original one can reference a turn's data.
        interrupt = KeyboardInterrupt()
        interrupt._render_traceback_ = lambda: ["Stopped."]  # type: ignore[attr-defined]
        raise interrupt

    return wrapper


@_handle_interrupt
def run_cell_magic(session: NotebookSession, line: str, body: str) -> None:
    request, cell_id = parse_cell(line, body), get_current_request().cell_id
    session.settings.reload()
    view = create_view(session)
    _display_turn(session, session.turns.run_cell_turn(request, cell_id, session.thread, view), view)


@_handle_interrupt
def run_line_magic(session: NotebookSession, line: str) -> None:
    session.settings.reload()
    view = create_view(session)
    reply = _wait_and_render(session, run_command(session, line), view)
    if isinstance(reply, str):
        view.show_markdown(reply)
        session.get_component(RecordOutputs).update_outputs()
    else:
        view = create_view(session)
        _display_turn(session, session.turns.run_command_turn(reply, session.thread, view), view)


def _display_turn(session: NotebookSession, coroutine: Coroutine[Any, Any, None], view: TurnView) -> None:
    with defer_interrupts():
        try:
            _wait_and_render(session, coroutine, view)
        finally:
            view.end_turn()
    if view.turn and view.turn.state == "failed":
        raise TurnError(view.turn.error)


def _wait_and_render[T](session: NotebookSession, coroutine: Coroutine[Any, Any, T], view: TurnView) -> T:
    handled_ids = set(session.questions.open)  # Questions that are already open belong to the chat.

    def poll_updates() -> None:
        for question_id, question in session.questions.open.items():
            if question_id not in handled_ids:
                handled_ids.add(question_id)
                _prompt_user(session, question_id, question, view)
        view.render_if_due()

    return session.executor.run_until_complete(coroutine, poll_updates)


def _prompt_user(session: NotebookSession, question_id: str, question: Question, view: TurnView) -> None:
    """Ask `question` with buttons or else on stdin. Reject it if neither is available."""
    questions = session.questions
    view.show_question(question_id, question)
    if session.client.is_cell_detached:  # No page receives this cell's prompts, so the sidebar asks.
        return
    if is_interactive() and session.kernel and ask_with_buttons(session, question_id, view):
        return
    view.show_widget(None)
    choices = dict(enumerate(question.choices, 1))
    menu = ", ".join(f"{number} = {choice}" for number, choice in choices.items())
    menu += ", or your own words" if question.accepts_text and menu else ""
    menu += ', or "apply NAME ..." for only some' * (len(question.requirements) > 1)
    with contextlib.suppress(EOFError):
        while is_interactive() and question_id in questions.open:
            text = input(f"{menu or 'Your answer'}: ").strip()
            choice = text not in question.choices and text.isdecimal() and choices.get(int(text))
            if questions.submit_answer(question_id, choice or text):
                return
            if question.requirements and question_id in questions.open:
                print(redact(explain_invalid_answer(question, text)))
    is_unsigned = question.kind in ("apply", "kernel") and view.turn and view.turn.is_unsigned
    hint = (
        _UNSIGNED_HINT if is_unsigned else _NON_INTERACTIVE_HINTS.get(question.kind, "Run the cell by hand.")
    )
    questions.reject(question_id, TurnError(f"Nobody is here to answer: {question.text} {hint}"))
