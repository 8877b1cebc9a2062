"""Renders a turn as the list of parts that the chat view displays."""

import base64
import logging
import struct
from collections.abc import Collection, Iterator, Sequence

from ...agent.declined_turns import can_review_again
from ...formatting import truncate_middle
from ...messages import Image, Message, Output, Question, ToolCall, WorkerSection
from ...tools.context import compute_digest
from ...turns import Decision, Turn
from ..change_rows import build_change_rows, build_question_rows
from ..display.cards import describe_overwritten
from ..labels import format_footer, get_call_code, get_call_title
from . import protocol
from .live_turn import LiveTurn
from .protocol import CollapsiblePart, NoticePart, Part, QuestionPart, StepPart, TextPart

MAX_TEXT_CHARACTERS = 20_000
_MAX_HTML_CHARACTERS = 300_000
_THINKING_TITLE = "Thinking"

_logger = logging.getLogger(__name__)


def render_turn(
    turn: Turn,
    live: LiveTurn | None = None,
    notices: Sequence[tuple[int, str]] = (),
    *,
    can_undo: bool = False,
    overwritten: Sequence[str] = (),
    retained_names: Collection[str] = (),
) -> list[Part]:
    """Render `turn` and the partial message of `live`. `retained_names` are the pullable variables."""
    if turn.compaction:
        return [CollapsiblePart("Earlier turns were summarised for the model", turn.compaction.text)]
    parts: list[Part] = [
        protocol.PromptPart(turn.prompt, turn.origin, turn.is_unsigned),
        *_MessageRenderer(turn, live, notices).render(),
    ]
    if turn.state == "running":
        return parts
    if turn.state == "paused":
        question = render_pending_question(turn, live)
        return [*parts, question] if question else parts
    if turn.state == "failed":
        parts.append(protocol.ErrorPart(turn.error, can_retry=turn.origin == "chat"))
    if turn.applied or (turn.state not in ("failed", "stopped") and (turn.changes or turn.warnings)):
        parts.append(_render_change_card(turn, can_undo, retained_names, overwritten))
    if turn.declined:
        parts.append(NoticePart(f"Not applied: the later changes to {', '.join(turn.declined)}."))
    if turn.origin == "chat" and turn.key and turn.state == "done":
        parts.append(NoticePart("Added to the notebook as an %%agent cell, which Run All repeats."))
    if turn.hidden:
        parts.append(NoticePart("The model has forgotten this turn."))
    return [*parts, _render_footer(turn)]


def render_pending_question(turn: Turn, live: LiveTurn | None) -> QuestionPart | None:
    """Render the question that a chat turn is paused on. `session.questions` holds those of cells."""
    if turn.pause is None or turn.origin != "chat" or (live and live.in_cell):
        return None
    # The id is unique to this question, so that a duplicate click cannot answer the next one.
    question_id = compute_digest(turn.id, turn.pause.kind, turn.pause.key)
    return render_question(question_id, turn.pause, turn.warnings)


def render_question(question_id: str, question: Question, warnings: Sequence[str] = ()) -> QuestionPart:
    return QuestionPart(
        question_id,
        question.kind,
        question.text,
        question.choices,
        question.code,
        question.accepts_text,
        build_question_rows(question),
        list(warnings) if question.changes else [],
    )


class _MessageRenderer:
    """Renders a turn's messages, with each decision and notice in chronological order."""

    def __init__(self, turn: Turn, live: LiveTurn | None, notices: Sequence[tuple[int, str]]) -> None:
        self._turn = turn
        self._notices = notices
        self._live = live
        self._results = {message.tool_call_id: message for message in turn.messages if message.role == "tool"}
        self._decisions = {(decision.kind, decision.key): decision for decision in turn.decisions}
        self._running_call = next(iter(turn.open_calls), None) if live and turn.state == "running" else None

    def render(self) -> Iterator[Part]:
        turn, live = self._turn, self._live
        for message_count, message in enumerate(turn.messages, 1):
            if message.role == "assistant":
                yield from self._render_reply(message, message_count)
            yield from (NoticePart(text) for index, text in self._notices if max(index, 1) == message_count)
        yield from map(_render_decision, self._decisions.values())
        if live and turn.state == "running":
            partial = live.partial
            if partial.thinking:
                yield CollapsiblePart(_THINKING_TITLE, "".join(partial.thinking))
            if partial.text:
                yield TextPart("".join(partial.text))
            if partial.code:
                yield StepPart("Python", "writing", partial.code, "python")

    def _render_reply(self, message: Message, message_count: int) -> Iterator[Part]:
        if message.thinking_content.strip():
            yield CollapsiblePart(_THINKING_TITLE, message.thinking_content)
        if message.content.strip():
            yield from self._render_text(message, is_last=message_count == len(self._turn.messages))
        if not message.tool_calls:
            yield from self._pop_decision("plan", message_count, message.content)
        for call in message.tool_calls:
            yield from self._render_call(call)

    def _render_text(self, message: Message, *, is_last: bool) -> Iterator[Part]:
        turn, text = self._turn, message.content
        if message.tool_calls:
            yield CollapsiblePart("An earlier remark", text) if turn.outdated else TextPart(text)
        elif not is_last:
            title = "The approved plan" if text == turn.plan else "A draft that was sent back"
            yield CollapsiblePart(title, text)
        elif turn.outdated:
            yield CollapsiblePart(f"This answer is out of date. {turn.outdated}", text, is_warning=True)
        elif not (turn.pause and turn.pause.kind == "plan"):
            yield TextPart(text, list(turn.unbacked) if turn.state != "running" else [])

    def _render_call(self, call: ToolCall) -> Iterator[Part]:
        if call.name == "ask_user":
            yield from self._pop_decision("ask", call.id, call.arguments.get("question"))
            return
        if call.name == "run_in_kernel":
            yield from self._pop_decision("kernel", call.id, call.arguments.get("code"))
        if result := self._results.get(call.id):
            yield _render_finished_step(call, result)
        elif self._live and call is self._running_call:
            step = _render_step(call, self._live.partial.outputs)
            if workers := self._live.partial.workers:
                step.code, step.workers = "", [_render_worker(workers[index]) for index in sorted(workers)]
            yield step

    def _pop_decision(self, kind: str, *key_values: object) -> Iterator[Part]:
        if decision := self._decisions.pop((kind, compute_digest(*key_values)), None):
            yield _render_decision(decision)


def _render_decision(decision: Decision) -> protocol.DecisionPart:
    return protocol.DecisionPart(decision.question or "You answered:", decision.choice)


def _render_change_card(
    turn: Turn, can_undo: bool, retained_names: Collection[str], overwritten: Sequence[str]
) -> protocol.ChangesPart:
    changes = build_change_rows(
        turn.changes, turn.excluded if turn.state != "undone" else (), retained_names, turn.pulled
    )
    card = protocol.ChangesPart(changes, list(turn.warnings), "none", can_undo=False)
    if turn.state == "undone":
        card.outcome = "undone"
    elif overwritten:
        card.outcome, card.can_undo = "overwritten", can_undo
        card.warnings.append(describe_overwritten(overwritten))
    elif any(change.action != "kept" for change in turn.changes):
        card.outcome = "withheld" if not turn.applied else "partial" if turn.excluded else "applied"
        card.can_undo, card.can_review = turn.applied and can_undo, can_review_again(turn)
    return card


def _render_footer(turn: Turn) -> protocol.FooterPart:
    footer = protocol.FooterPart(format_footer(turn, replayed=False).split(" · "), [])
    if turn.state == "undone":
        footer.items.insert(0, "undone")
    if turn.state == "done":
        footer.actions += ["export", "cell"] if turn.origin == "chat" and not turn.key else ["export"]
    if turn.can_continue:
        footer.actions.append("continue")
    if turn.outdated or (turn.state == "stopped" and turn.origin == "chat"):
        footer.actions.append("retry")
    return footer


def _render_finished_step(call: ToolCall, result: Message) -> StepPart:
    if result.workers:
        return StepPart(get_call_title(call), "done", workers=list(map(_render_worker, result.workers)))
    outputs = result.outputs
    has_error_output = any(output.kind == "error" for output in outputs)
    if not get_call_code(call) or (result.is_error and not has_error_output):
        outputs = [*outputs, Output("error" if result.is_error else "result", result.content)]
    step = _render_step(call, outputs)
    step.state = "failed" if result.is_error else "done"
    return step


def _render_worker(section: WorkerSection) -> protocol.Worker:
    steps = [protocol.WorkerStep(s.code, list(map(_render_output, s.outputs))) for s in section.steps]
    return protocol.Worker(section.index + 1, section.task, section.report, section.state, steps)


def compute_plot_key(image: Image) -> str:
    # Python caches a string's hash, so only the first call reads the image data.
    return f"{hash(image.data):x}"


def _render_step(call: ToolCall, outputs: Sequence[Output]) -> StepPart:
    title, output_parts = get_call_title(call), [_render_output(output) for output in outputs]
    if code := get_call_code(call):
        return StepPart(title, "running", code, "python", output_parts)
    arguments = "\n".join(
        "\n".join(map(str, value)) if isinstance(value, list) else f"{name}: {value}"
        for name, value in call.arguments.items()
    )
    return StepPart(title, "running", truncate_middle(arguments, MAX_TEXT_CHARACTERS), "", output_parts)


def _render_output(output: Output) -> protocol.OutputPart:
    if not output.image and 0 < len(output.html) <= _MAX_HTML_CHARACTERS:
        return protocol.OutputPart(output.kind, "", output.html)
    plot = _render_plot(output.image) if output.image else None
    return protocol.OutputPart(output.kind, truncate_middle(output.text, MAX_TEXT_CHARACTERS), plot=plot)


def _render_plot(image: Image) -> protocol.Plot:
    """Return the key of `image` and the size from its PNG header. The size is zero for other formats."""
    try:
        signature, width, height = struct.unpack(">x3s12xII", base64.b64decode(image.data[:32]))
    except ValueError, struct.error:
        _logger.debug("An image has an invalid header, so the view reserves no space for it")
        signature = None
    return protocol.Plot(compute_plot_key(image), *((width, height) if signature == b"PNG" else (0, 0)))
