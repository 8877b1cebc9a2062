"""Builds the section that shows one worker's code, outputs and report to the user."""

from collections.abc import Sequence

from msgspec import structs

from ..messages import Message, Output, WorkerSection, WorkerStep
from ..turns import Turn


def list_worker_steps(turn: Turn, live_outputs: Sequence[Output] = ()) -> list[WorkerStep]:
    """Return the started steps of a worker's `turn`. The running one has `live_outputs`."""
    results = {message.tool_call_id: message for message in turn.messages if message.role == "tool"}
    steps: list[WorkerStep] = []
    for call in turn.calls:
        code = str(call.arguments.get("code", ""))
        if (result := results.get(call.id)) is None:
            return [*steps, WorkerStep(code, list(live_outputs))]
        errors = [Output("error", result.content)] if result.is_error else []
        steps.append(WorkerStep(code, result.outputs or errors, result.is_error))
    return steps


def merge_recorded_sections(
    repeated: Sequence[WorkerSection], recorded: Message, *, has_same_outputs: bool
) -> list[WorkerSection]:
    """Return the `repeated` sections of a replay, with the `recorded` workers and reports that still hold."""
    sections = {section.index: section for section in recorded.workers}
    for section in repeated:
        if has_same_outputs and (original := sections.get(section.index)):
            section = structs.replace(section, report=original.report)
        sections[section.index] = section
    return [section for _, section in sorted(sections.items())]
