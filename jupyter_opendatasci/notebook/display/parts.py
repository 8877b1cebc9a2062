"""The parts of a cell's output. Each part is one display, which is republished only when it changes."""

import time
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from ...formatting import truncate
from ...messages import Message, Output, Question, ToolCall, WorkerSection
from ...redaction import redact, redact_code
from ...sandbox.output.live import append_live_output
from .. import labels
from . import html
from .workers import format_worker, render_worker

MimeBundle = dict[str, Any]


def build_bundle(text: str, markup: str) -> MimeBundle:
    return {"text/plain": text, "text/html": markup}


@dataclass(eq=False)
class StaticPart:
    data: MimeBundle
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class ReplyPart:
    text: str = ""
    thinking: str = ""
    collapsed_title: str = ""
    """If not empty, the reply is collapsed under this title."""
    unverified_numbers: list[str] = field(default_factory=list)

    def render(self) -> MimeBundle:
        text = redact(self.text)
        markup = html.render_text_block(text, self.unverified_numbers)
        if title := self.collapsed_title:
            return build_bundle(f"[{title}]", html.render_details(title, markup))
        if self.thinking:
            thinking = html.render_text_block(redact(self.thinking))
            markup = html.render_details("Thinking", thinking, is_open=not text) + markup
        if self.unverified_numbers:
            note = labels.format_unbacked_note(self.unverified_numbers)
            text, markup = f"{text}\n{note}", markup + html.render_warning(note)
        return build_bundle(text, markup)


@dataclass(eq=False)
class StepPart:
    """A tool call and its outputs. The code is expanded until the call finishes."""

    code: str = ""
    call: ToolCall | None = None
    start_time: float = 0.0
    seconds: float = 0.0
    outputs: list[Output] = field(default_factory=list)
    workers: dict[int, WorkerSection] = field(default_factory=dict)
    result: Message | None = None

    def start(self, call: ToolCall) -> None:
        self.call, self.code = call, labels.get_call_code(call)
        self.start_time, self.outputs = time.monotonic(), []

    def add_output(self, output: Output) -> None:
        if not output.image:
            self.outputs = append_live_output(self.outputs, output)

    def stop(self) -> None:
        """Stop the timer of an interrupted call, and end its running workers."""
        self.start_time = 0.0
        for index, section in self.workers.items():
            if section.state == "running":
                self.workers[index] = structs.replace(
                    section, state="failed", report="Stopped before it ended."
                )

    def finish(self, result: Message) -> None:
        self.result, self.seconds = result, time.monotonic() - self.start_time
        self.workers = {section.index: section for section in result.workers}
        self.outputs = [output for output in result.outputs if not (output.image or self.workers)]
        if result.is_error and not result.outputs:
            self.outputs = [Output("error", result.content)]

    def render(self) -> MimeBundle:
        code, name = redact_code(self.code), labels.get_call_title(self.call) if self.call else "Writing code"
        failed = bool(self.result and self.result.is_error)
        if self.result:
            state = ["failed" * failed, f"{self.seconds:.1f} s" * (self.seconds >= 1)]
        else:
            state = [f"running for {time.monotonic() - self.start_time:.0f} s" * bool(self.start_time)]
        statements = (line for line in code.splitlines() if not line.startswith(("import ", "from ")))
        first_line = next(statements, "")
        subject = first_line if code or not self.call else ", ".join(map(str, self.call.arguments.values()))
        subject = "" if self.workers or (code and not self.result) else redact(subject)
        title = " · ".join(filter(None, [name, *state, truncate(subject, 70)]))
        output_html = "".join(map(html.render_output, self.outputs))
        workers = [section for _, section in sorted(self.workers.items())]
        # A failed step's error is collapsed too, because the model usually repairs it in the next step.
        body = (html.render_code(code) if code else "") + output_html * failed
        header = (
            html.render_details(title, body, is_open=not self.result) if body else html.render_muted(title)
        )
        lines = [
            f"── {name}",
            code,
            *map(format_worker, workers),
            *(output.text.strip("\r\n") for output in self.outputs),
        ]
        markup = header + "".join(map(render_worker, workers)) + output_html * (not failed)
        return build_bundle("\n".join(filter(None, lines)), markup)


@dataclass(eq=False)
class QuestionPart:
    question_id: str
    question: Question
    warnings: list[str]
    answer: str = ""
    has_widget_card: bool = False
    """Whether the button widget displays the question and its changes, with checkboxes."""

    def render(self) -> MimeBundle:
        question = self.question
        code, answer = question.code * (question.kind != "plan"), f"→ {self.answer}" * bool(self.answer)
        changes = labels.format_change_lines(question.changes, self.warnings, with_diffs=True)
        lines = [question.text, code, *changes, answer]
        if self.has_widget_card and not self.answer:
            markup = html.render_code(code) if code else ""
        else:
            markup = html.render_question(question, self.warnings, self.answer)
        return build_bundle("\n".join(filter(None, lines)), markup)


Part = StaticPart | ReplyPart | StepPart | QuestionPart
