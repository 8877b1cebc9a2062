"""Displays a turn in a cell as ordinary outputs that are updated in place and need no kernel once saved."""

import time
from typing import Any

from ... import events
from ...messages import Question
from ...redaction import redact_value
from ...tools.timeout_question import TIMEOUT_QUESTION_KEY
from ...turns import Turn, generate_id
from .. import labels
from ..session import NotebookSession
from . import html
from .cards import CARD_KEY, Card, ChangeCards, get_outcome, render_change_card
from .output_sync import CellOutput, OutputSynchronizer
from .parts import MimeBundle, Part, QuestionPart, ReplyPart, StaticPart, StepPart, build_bundle
from .record_outputs import RecordOutput, RecordOutputs
from .recorded_events import iter_recorded_events
from .view import TurnView

_UNVERIFIED_TITLE = "Recorded text, not yet checked against this run"
_STATUS_DELAY_SECONDS = 0.25


class CellView(TurnView):
    def __init__(self, session: NotebookSession) -> None:
        super().__init__()
        self._session = session
        self._parts: list[Part] = []
        self._rendered: dict[Part, MimeBundle] = {}
        self._displays: list[tuple[str, MimeBundle]] = []
        self._reply: ReplyPart | None = None
        self._step: StepPart | None = None
        self._question: QuestionPart | None = None
        self._widget_part: StaticPart | None = None
        self._card: StaticPart | None = None
        self._synchronizer: OutputSynchronizer | None = None
        self._status = ""
        self._last_event_time = time.monotonic()

    def begin_turn(self, thread: str, turn: Turn, *, replayed: bool) -> None:
        super().begin_turn(thread, turn, replayed=replayed)
        self._synchronizer = OutputSynchronizer(self._session.client)
        if turn.is_reopened:
            for event in iter_recorded_events(turn):
                self.enqueue_event(event)

    def handle_event(self, event: events.AgentStreamEvent) -> None:
        self._status = event.content if isinstance(event, events.StatusEvent) else ""
        self._record_answer()
        match event:
            case events.TokenEvent():
                self._edit_reply().text += event.content
            case events.ReasoningEvent():
                self._edit_reply().thinking += event.content
            case events.ToolInputEvent():
                self._edit_step().code = event.content
            case events.RetryEvent():
                self._parts = [part for part in self._parts if part not in (self._reply, self._step)]
                self._reply = self._step = None
            case events.MessageEvent(message=message):
                self._replace_reply(message.content, message.thinking_content)
            case events.ToolCallEvent(call=call) if call.name != "ask_user":
                self._edit_step().start(call)
            case events.ToolOutputEvent():
                self._edit_step().add_output(event.output)
            case events.WorkerProgressEvent():
                self._edit_step().workers[event.worker] = event.section
            case events.ToolResultEvent(message=message) if event.call.name != "ask_user":
                self._edit_step().finish(message)
                self._step = None
                for output in () if message.workers else message.outputs:
                    if image := output.image:
                        data = {"text/plain": output.text, image.media_type: image.data}
                        self._parts.append(StaticPart(data))
            case events.ChangesEvent():
                self._add_card(event)
            case events.NoticeEvent() if "check" in event.metadata:
                self._collapse_draft(event.content)
            case events.NoticeEvent():
                self._add_static(event.content, html.render_warning(event.content))
        if not isinstance(event, events.StatusEvent):
            self._last_event_time = time.monotonic()

    def _add_static(self, text: str, markup: str) -> StaticPart:
        self._parts.append(part := StaticPart(build_bundle(text, markup)))
        return part

    def _edit_reply(self) -> ReplyPart:
        """Return the current reply, creating it if needed, and invalidate its cached rendering."""
        if self._reply is None:
            self._reply = ReplyPart(collapsed_title=_UNVERIFIED_TITLE * self.replayed)
            self._parts.append(self._reply)
        self._rendered.pop(self._reply, None)
        return self._reply

    def _replace_reply(self, text: str, thinking: str) -> None:
        """Replace the streamed reply with the final one, in which code text may have become a tool call."""
        if text.strip() or thinking or self._reply:
            reply = self._edit_reply()
            reply.text, reply.thinking = text, thinking * (not self.replayed)
            if not (reply.text.strip() or reply.thinking):
                self._parts.remove(reply)
        self._reply = None

    def _edit_step(self) -> StepPart:
        if self._step is None:
            self._step = StepPart()
            self._parts.append(self._step)
        self._rendered.pop(self._step, None)
        return self._step

    def _collapse_draft(self, reason: str) -> None:
        if replies := [part for part in self._parts if isinstance(part, ReplyPart)]:
            replies[-1].collapsed_title = f"First draft. {reason}"
            self._rendered.pop(replies[-1], None)

    def _add_card(self, event: events.ChangesEvent) -> None:
        self._parts = [
            p for p in self._parts if not (isinstance(p, QuestionPart) and p.question.kind == "apply")
        ]
        card = StaticPart(render_change_card(self._session, self.turn, event))
        # An applied event lists all applied changes of the turn, so it replaces an earlier card.
        if event.applied or not self._card:
            self._parts = [part for part in self._parts if part is not self._card]
            self._card = card
            card.metadata = {CARD_KEY: self.turn.id} if self.turn else {}
        self._parts.append(card)

    def show_question(self, question_id: str, question: Question) -> None:
        self.drain_events()
        self._record_answer()
        warnings = redact_value(self.get_warnings(question))
        self._question = QuestionPart(question_id, redact_value(question), warnings)
        self._parts.append(self._question)
        self.render()

    def _record_answer(self, *, is_final: bool = False) -> None:
        part, answers = self._question, self._session.questions.answers
        is_closed = part and part.question_id not in self._session.questions.open
        if part and is_closed and part.question.key == TIMEOUT_QUESTION_KEY:
            # The step's result shows the outcome, also if the step ended before an answer.
            self._parts.remove(part)
            self._question = self._widget_part = None
        elif (
            part
            and part.question.key != TIMEOUT_QUESTION_KEY
            and (answer := answers.get(part.question_id) or "No answer" * is_final)
        ):
            part.answer, self._question, self._widget_part = redact_value(answer), None, None
            self._rendered.pop(part, None)

    def show_widget(self, widget: Any) -> None:
        data = widget and self._session.shell.display_formatter.format(widget)[0]  # type: ignore[union-attr]
        self._widget_part = StaticPart(data) if data else None
        if part := self._question:
            part.has_widget_card = bool(data and part.question.requirements)
            self._rendered.pop(part, None)
        self.render()

    def show_markdown(self, markdown: str) -> None:
        self._record_answer(is_final=True)
        if markdown:
            self._add_static(markdown, html.render_text_block(markdown))
        self._publish_parts(self._parts)

    def render(self) -> None:
        self._record_answer()
        is_paused = self._question and self._question.question.key != TIMEOUT_QUESTION_KEY
        if self._step and self._step.start_time and not is_paused:
            self._rendered.pop(self._step, None)
        last_part, idle_seconds = self._widget_part, time.monotonic() - self._last_event_time
        is_idle = self.turn and not (self._question or self._step or self._reply)
        if last_part is None and (self._status or (is_idle and idle_seconds > _STATUS_DELAY_SECONDS)):
            text = f"{self._status or 'Working'}… {idle_seconds:.0f} s"
            last_part = StaticPart(build_bundle(text, html.render_muted(text)))
        self._publish_parts([*self._parts, *filter(None, [last_part])])
        version = len(self._parts), self._question, self._step
        if self._synchronizer and self._synchronizer.is_outdated(version):
            text = "Answer in the OpenDataSci sidebar." if self._question else "Working…"
            status = StaticPart(build_bundle(text, html.render_muted(text)))
            self._synchronizer.send_progress(self._build_outputs([*self._parts, status]), version)

    def end_turn(self) -> None:
        self.drain_events()
        self._record_answer(is_final=True)
        metadata: dict[str, Any] = {}
        if self._step:
            self._edit_step().stop()
        if self.turn and self.record:
            self._finalize_replies(self.turn, self.record)
            text = labels.format_footer(self.turn, replayed=self.replayed)
            can_export = self._session.client.is_connected and self.turn.state == "done" and self.turn.steps
            button = html.render_action_button("export", self.turn.id) if can_export else ""
            if self.turn.can_continue and not self.replayed:
                if self._session.client.is_connected:
                    button = html.render_action_button("continue", self.turn.id)
                else:
                    text += f" · {labels.CONTINUE_HINT}"
            metadata = self._session.threads.build_output_metadata(self.thread, self.record)
            self._add_static(text, html.render_muted(text, button)).metadata = metadata
        self._publish_parts(self._parts)
        if self.turn and self._synchronizer:
            self._synchronizer.close()
            errors = [f"TurnError: {self.turn.error}"] if self.turn.state == "failed" else []
            notes = [StaticPart(build_bundle(error, html.render_warning(error))) for error in errors]
            turn_cell_id = self.turn.key if self.turn.continued_at is not None else ""
            self._synchronizer.send_result(self._build_outputs([*self._parts, *notes]), turn_cell_id)
        if self.turn and self._card:
            display_id, data = self._displays[self._parts.index(self._card)]
            card = Card(display_id, data, data, get_outcome(self.record or self.turn))
            self._session.get_component(ChangeCards).cards[self.turn.id] = card
        if self.record and metadata:
            display_id, data = self._displays[len(self._parts) - 1]
            output = RecordOutput(display_id, data, metadata, self.thread, self.record)
            self._session.get_component(RecordOutputs).outputs[self.record.id] = output

    def _finalize_replies(self, turn: Turn, record: Turn) -> None:
        replies = [part for part in self._parts if isinstance(part, ReplyPart)]
        if turn.state != "done":
            return
        drafts = {m.content for m in turn.messages[:-1] if m.role == "assistant" and not m.tool_calls}
        for reply in replies:
            if self.replayed:
                is_draft = reply is not replies[-1] and reply.text in drafts and not turn.plan
                reply.collapsed_title = "First draft" if is_draft else "Out of date" * bool(turn.outdated)
            self._rendered.pop(reply, None)
        if replies:
            replies[-1].unverified_numbers = turn.unbacked
        if turn.outdated:
            note = labels.format_outdated_note(turn.outdated)
            if self._session.client.is_connected:
                button = html.render_button("Ask again", "ask-again", cellId=record.key)
                self._add_static(note, html.render_warning(f"Out of date: {turn.outdated}", button))
            else:
                self._add_static(note, html.render_warning(note))

    def _render_part(self, part: Part) -> tuple[MimeBundle, dict[str, Any]]:
        """Return the data and the metadata of `part`."""
        if isinstance(part, StaticPart):
            return part.data, part.metadata
        data = self._rendered[part] = self._rendered.get(part) or part.render()
        return data, {}

    def _build_outputs(self, parts: list[Part]) -> list[CellOutput]:
        rendered = map(self._render_part, parts)
        return [{"output_type": "display_data", "data": d, "metadata": metadata} for d, metadata in rendered]

    def _publish_parts(self, parts: list[Part]) -> None:
        """Publish the `parts` that changed. A display cannot be removed, so surplus displays are emptied."""
        publish = self._session.shell.display_pub.publish
        blank = StaticPart(build_bundle("", ""))
        for index, part in enumerate([*parts, *[blank] * (len(self._displays) - len(parts))]):
            data, metadata = self._render_part(part)
            is_update = index < len(self._displays)
            display_id, displayed_data = self._displays[index] if is_update else (generate_id(), None)
            if data != displayed_data:
                publish(data, metadata, transient={"display_id": display_id}, update=is_update)
                self._displays[index : index + 1] = [(display_id, data)]
