"""Rebuilds the state of a paused turn in a new sandbox, and in a new kernel if the old one has ended."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from ..code_analysis.name_usage import parse_cell
from ..errors import TurnError
from ..execution.transaction import Carryover
from ..execution.working_copy import WorkingCopy
from ..messages import Question
from ..storage.masked_code import restore_step
from ..tools.approval import NO_PREVIOUS_RUN, format_names, merge_changes
from ..tools.base import ToolError
from ..tools.context import Paused, TurnContext
from ..tools.run_in_kernel import KERNEL_WARNING, KernelTools
from ..tools.step_report import get_last_error
from ..turns import CodeStep
from .created_files import is_created_file, list_hidden_paths
from .reapplication import get_read_key
from .replay import RUN_AGAIN, SKIP, CodeExecutors

_QUESTION_KEY = "resume"


async def restore_turn(executors: CodeExecutors, context: TurnContext) -> list[CodeStep]:
    """Repeat and return the steps of `context.turn` whose results are lost. No change is applied twice."""
    turn, kernel, working_copy = context.turn, executors.kernel, executors.sandbox.working_copy
    await working_copy.workspace.register_secrets()
    rerun = structs.replace(turn, steps=[], warnings=[])
    rerun_context = replace(context, turn=rerun, emit=lambda _: None)
    steps = [step for step in turn.steps if not step.lost]
    if kernel and await _should_repeat_kernel_steps(working_copy, kernel, context):
        rerun.changes, rerun.applied, rerun.reads = [], False, {}
        files = [change for change in turn.changes if change.target == "file"]
        created = [*turn.inherited_changes, *filter(is_created_file, files)]
        await working_copy.begin(
            turn.id, context.config, list_hidden_paths(working_copy.workspace.root, created)
        )
        try:
            await _repeat_steps(executors, steps, rerun_context)
        except Paused, ToolError:
            raise _build_resume_error("its steps now make changes that you have not approved") from None
        finally:
            turn.changes = merge_changes(files, rerun.changes)
            turn.applied = bool(turn.changes)
        return rerun.steps
    if applied_steps := steps[: len(steps) - len(turn.get_pending_steps())]:
        changes = [change for change in turn.changes if change.action != "kept"]
        names = [c.name for c in changes if c.target == "variable" and c.action in ("created", "replaced")]
        applied: set[tuple[str, str]] = {(change.target, change.name) for change in changes}
        carryover = Carryover(working_copy.workspace.revision, turn.reads, applied, names)
        await working_copy.begin(turn.id, context.config, carryover=carryover)
        if imports := _extract_imports(applied_steps):
            await executors.sandbox.run_step(imports, "", rerun_context)
    sandbox_steps = [step for step in turn.get_pending_steps() if step.location == "sandbox"]
    await _repeat_steps(executors, sandbox_steps, rerun_context)
    await working_copy.restore_results([step.call_id for step in turn.steps])
    return rerun.steps


async def _should_repeat_kernel_steps(
    working_copy: WorkingCopy, kernel: KernelTools, context: TurnContext
) -> bool:
    """Ask whether to run the turn's kernel steps again, if this kernel lacks their results."""
    turn = context.turn
    steps = [step for step in turn.steps if step.location == "kernel"]
    if all(kernel.has_run(step.call_id, step.code, context) for step in steps):
        return False
    changes = [change for change in turn.changes if change.action != "kept"]
    current = await working_copy.workspace.compute_fingerprints(map(get_read_key, changes))
    present = [change for change in changes if current[get_read_key(change)] == change.after]
    missing = [change for change in changes if change not in present]
    has_variables = any(change.target == "variable" for change in present)
    if not missing and (has_variables or not any(step.revised for step in steps)):
        return False
    if irreversible := [change for change in present if change.action != "created"]:
        raise _build_resume_error(f"only its changes to {format_names(irreversible)} are still in place")
    if edited := [c for c in missing if c.target == "file" and current[get_read_key(c)] != c.before]:
        raise _build_resume_error(f"{format_names(edited)} changed after the turn wrote it")
    text = (
        "This turn ran code in your kernel before it paused, and a restart may have lost the results. Run "
        f"that code again, with the changes that were applied before it? {KERNEL_WARNING}"
    )
    code = "\n\n".join(step.code for step in steps)
    try:
        choice = context.decide(Question("confirm", _QUESTION_KEY, text, [RUN_AGAIN, SKIP], code))
    except Paused:
        await working_copy.discard()  # The next resumption must start here again.
        raise
    # The approval is valid for this resumption only, so another restart asks again.
    turn.decisions[:] = [d for d in turn.decisions if not d.key.startswith(f"{_QUESTION_KEY}:")]
    if choice != RUN_AGAIN and missing:
        raise _build_resume_error(f"its changes to {format_names(missing)} are gone")
    return choice == RUN_AGAIN


async def _repeat_steps(executors: CodeExecutors, steps: Sequence[CodeStep], context: TurnContext) -> None:
    for call in context.turn.calls:
        if not (call_steps := [restore_step(step) for step in steps if step.call_id == call.id]):
            continue
        step_count = len(context.turn.steps)
        result = await executors.repeat_steps(call, call_steps, context, NO_PREVIOUS_RUN)
        repeated = context.turn.steps[step_count:]
        if sum(step.failed for step in repeated) > sum(step.failed for step in call_steps):
            raise _build_resume_error(f"one of its steps now fails ({get_last_error(result.outputs)})")


def _extract_imports(steps: Sequence[CodeStep]) -> str:
    """Return the import statements of the sandbox `steps`. A commit does not transfer imports."""
    succeeded = (step for step in steps if step.location == "sandbox" and not step.failed)
    statements = (statement for step in succeeded for statement in parse_cell(step.code).body)
    return "\n".join(ast.unparse(s) for s in statements if isinstance(s, ast.Import | ast.ImportFrom))


def _build_resume_error(reason: str) -> TurnError:
    return TurnError(f"The turn cannot be resumed, because {reason}. Send the prompt again.")
