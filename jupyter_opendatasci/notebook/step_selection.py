"""Selects the code steps that the answers and results of a set of turns depend on."""

import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ..agent.number_check import find_unbacked_numbers
from ..code_analysis.effects import Effects, analyze_effects, get_executed_prefix
from ..messages import Output
from ..turns import CodeStep, Turn

_PLOT_PATTERN = re.compile(r"\bplt\.|\bsns\.|\.plot\b|\.hist\(|\.boxplot\(")
_FILE_WRITE_PATTERN = re.compile(
    r"\.(?:to_(?:csv|excel|parquet|json|feather|pickle)|write\w*|save\w*|dump|unlink|rename)\("
)


@dataclass(eq=False)
class ExportStep:
    """A code step in its exported form."""

    turn: Turn
    step: CodeStep
    code: str
    effects: Effects
    outputs: list[Output]
    is_complete: bool = True
    """Whether `code` is the step's whole code, and so reproduces the step's outputs."""


def get_exportable_turns(turns: Sequence[Turn]) -> list[Turn]:
    """Return the completed `turns`, excluding summaries and turns whose changes were declined."""
    return [t for t in turns if t.state == "done" and not t.compaction and (t.applied or not t.changes)]


def extract_steps(turns: Sequence[Turn]) -> list[ExportStep]:
    """Return the code of `turns` that had an effect. For a failed step, that is the code before the error."""
    steps = []
    for turn in turns:
        outputs_by_call = {message.tool_call_id: message.outputs for message in turn.messages}
        declined = {id(step) for step in turn.get_pending_steps() if step.location == "sandbox"}
        for step in turn.steps if turn.mode != "plan" else ():
            if turn.declined and id(step) in declined:
                continue
            code = get_executed_prefix(step.code, step.failed_at) if step.failed else step.code
            outputs = outputs_by_call.get(step.call_id, []) if step.worker is None and not step.failed else []
            if code.strip() and not step.lost:
                effects = analyze_effects(code)
                steps.append(ExportStep(turn, step, code.strip("\n"), effects, outputs, not step.failed))
            _isolate_worker_variables(steps, turn, step)
    return steps


def _isolate_worker_variables(steps: list[ExportStep], turn: Turn, step: CodeStep) -> None:
    """Add steps that preserve renamed variables, since the workers of an export share one namespace."""
    if names := [pair for pair in step.renamed.items() if all(map(str.isidentifier, pair))]:
        worker = turn.id, step.call_id, step.worker
        start = len(steps) - sum((s.turn.id, s.step.call_id, s.step.worker) == worker for s in steps)
        save = "\n".join(f"{new} = {old}  # Set aside until the next worker is done." for old, new in names)
        swap = "\n".join(f"{old}, {new} = {new}, {old}" for old, new in names)
        steps.insert(start, ExportStep(turn, step, save, analyze_effects(save), [], False))
        steps.append(ExportStep(turn, step, swap, analyze_effects(swap), [], False))


def select_required_steps(steps: Sequence[ExportStep], turns: Sequence[Turn]) -> list[ExportStep]:
    """Return the `steps` that produce the answers and results of `turns`, with their dependencies."""
    roots = {step for turn in turns for step in _find_root_steps(turn, steps)}
    results = {turn.id: {change.name for change in turn.changes if change.action != "kept"} for turn in turns}
    live_names: set[str] = set()
    required = []
    for step in reversed(steps):
        effects = step.effects
        live_names |= results.pop(step.turn.id, set())
        if step in roots or live_names & (effects.bindings | effects.mutations):
            required.append(step)
            live_names = (live_names - effects.definite_bindings) | effects.reads | effects.query_names
    return required[::-1]


def _find_root_steps(turn: Turn, steps: Sequence[ExportStep]) -> list[ExportStep]:
    """Return each worker's last step and the turn's, and those that plot, write files or back the answer."""
    complete = [step for step in steps if step.turn is turn and step.is_complete]
    files = [PurePath(change.name).name for change in turn.changes if change.target == "file"]
    last_steps = {(s.step.worker, s.step.worker is not None and s.step.call_id): s for s in complete}
    roots = [
        step
        for step in complete
        if step in last_steps.values()
        or step.step.location == "kernel"
        or _PLOT_PATTERN.search(step.code)
        or any(output.image for output in step.outputs)
        or (files and (_FILE_WRITE_PATTERN.search(step.code) or any(name in step.code for name in files)))
    ]

    def count_unbacked(selected: list[ExportStep]) -> int:
        texts = (output.text for step in selected for output in step.outputs)
        return len(find_unbacked_numbers(turn.answer, texts, [turn.prompt]))

    # Without recorded outputs, any step may be the source of a number in the answer.
    parent_outputs = [step.outputs for step in complete if step.step.worker is None]
    lacks_outputs = bool(parent_outputs) and not any(parent_outputs)
    for step in reversed([step for step in complete if step not in roots]):
        if count_unbacked([*roots, step]) < count_unbacked(roots) or (lacks_outputs and not step.outputs):
            roots.append(step)
    return roots


def find_free_names(steps: Sequence[ExportStep]) -> tuple[list[str], list[str]]:
    """Return the free names of `steps`, and the unbound names that occur in their query strings."""
    bound, reads, query_names = set(dir(builtins)) - {"display"} | {"get_ipython"}, set[str](), set[str]()
    for step in steps:
        reads |= step.effects.reads - bound
        bound |= step.effects.bindings
        query_names |= step.effects.query_names - bound
    return sorted(reads), sorted(query_names - reads)
