"""Displays a turn in terminal IPython, whose output is append-only."""

import re
import textwrap

from ... import events
from ...agent.declined_turns import can_review_again
from ...messages import Question
from ...redaction import redact
from .. import labels
from .view import TurnView
from .workers import format_worker

# Control characters are removed, so that model text and data cannot send escape sequences.
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_EMPHASIS_PATTERN = re.compile(r"\\(.)|\*\*")


class TerminalView(TurnView):
    def __init__(self) -> None:
        super().__init__()
        self._partial_word = ""
        self._is_mid_line = False
        self._has_streamed_output = False
        self._status = self._last_call_id = self._last_code = ""
        self._question_change_lines: list[str] = []

    def handle_event(self, event: events.AgentStreamEvent) -> None:
        match event:
            case events.TokenEvent():
                # Buffer the last word, because the redactor matches only complete API keys.
                text = self._partial_word + event.content
                word_start = max(text.rfind(" "), text.rfind("\n")) + 1
                self._write(text[:word_start])
                self._partial_word = text[word_start:]
            case events.ToolCallEvent(call=call):
                self._has_streamed_output = False
                if call.id != self._last_call_id:  # The event repeats when a paused call resumes.
                    self._last_call_id, self._last_code = call.id, labels.get_call_code(call)
                    code = textwrap.indent(self._last_code, "│ ")
                    self._write_line(f"── {labels.get_call_title(call)}\n{code}".strip())
            case events.ToolOutputEvent(output=output):
                self._has_streamed_output = True
                write = self._write if output.kind in ("stdout", "stderr") else self._write_line
                write(output.text.replace("\r", "\n"))
            case events.ToolResultEvent(message=message) if not self._has_streamed_output:
                text = "\n".join(output.text for output in message.outputs)
                self._write_line(text or message.content * message.is_error)
            case events.ChangesEvent(changes=changes):
                title = labels.get_card_title(changes, event.applied, self.turn)
                # After a question, only its outcome is new.
                has_diffs = not self._question_change_lines
                lines = labels.format_change_lines(
                    changes, event.warnings, event.excluded, with_diffs=has_diffs
                )
                outcome = "Applied." if event.applied else title
                self._write_line(
                    "\n".join([title, *lines]) if lines != self._question_change_lines else outcome
                )
                if self.turn and can_review_again(self.turn):
                    self._write_line("%agent review asks again.")
            case events.WorkerDoneEvent():
                self._has_streamed_output = True
                self._write_line(format_worker(event.section))
            case events.StatusEvent() if event.content[:20] != self._status:
                self._status = event.content[:20]
                self._write_line(event.content)
            case events.NoticeEvent() | events.RetryEvent() if event.content:
                self._write_line(f"({event.content})")
            case events.MessageEvent():
                self._write_line("")

    def render(self) -> None:
        print(end="", flush=True)

    def show_question(self, question_id: str, question: Question) -> None:
        self.drain_events()
        warnings = self.get_warnings(question)
        self._question_change_lines = labels.format_change_lines(question.changes, warnings)
        changes = labels.format_change_lines(question.changes, warnings, with_diffs=True)
        is_shown = (question.kind == "plan" and not self.replayed) or question.code == self._last_code
        lines = ["" if is_shown else question.code, *changes, question.text]
        self._write_line("\n".join(filter(None, lines)))

    def show_markdown(self, markdown: str) -> None:
        self._write_line(markdown if "```" in markdown else _EMPHASIS_PATTERN.sub(r"\1", markdown))

    def _write_line(self, text: str) -> None:
        self._write(self._partial_word)
        self._partial_word = ""
        self._write("\n" * self._is_mid_line + text + "\n" * bool(text))

    def end_turn(self) -> None:
        self.drain_events()
        if turn := self.turn:
            if self.replayed and turn.state == "done":
                self._write_line(labels.format_outdated_note(turn.outdated) if turn.outdated else turn.answer)
            if turn.unbacked:
                self._write_line(labels.format_unbacked_note(turn.unbacked))
            self._write_line(labels.format_footer(turn, replayed=self.replayed))
            if turn.can_continue and not self.replayed:
                self._write_line(f"{labels.CONTINUE_HINT}.")

    def _write(self, text: str) -> None:
        if text:
            print(_CONTROL_CHARACTER_PATTERN.sub("", redact(text)), end="")
            self._is_mid_line = not text.endswith("\n")
