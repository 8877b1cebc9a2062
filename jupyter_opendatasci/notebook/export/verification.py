"""Runs exported code in a new sandbox on historical data, and compares the results with the record."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...concurrency import run_on_caller_thread
from ...config import OpenDataSciConfig
from ...execution.working_copy import WorkingCopy
from ...messages import Output
from ...redaction import redact_value
from ...tools.run_in_kernel import KernelTools
from ...tools.step_report import fingerprint_outputs, get_last_error
from ...turns import Turn
from ...workspace.base import BaseWorkspace, mark_revised
from ...workspace.undo import UNDEFINED
from ..step_selection import ExportStep


@dataclass
class VerificationResult:
    error: str = ""
    """The reason why the results were not reproduced, or "" if they were."""
    outputs: dict[ExportStep, list[Output]] = field(default_factory=dict)


async def verify_steps(
    copy: WorkingCopy,
    kernel: KernelTools | None,
    steps: Sequence[ExportStep],
    turns: Sequence[Turn],
    config: OpenDataSciConfig,
) -> VerificationResult:
    """Rerun `steps` and compare with `turns`. Kernel steps are not rerun: their results are loaded."""
    result = VerificationResult()
    turn_ids = list(dict.fromkeys(item.turn.id for item in steps))
    snapshot = await copy.create_historical_copy(turn_ids, config)
    try:
        for number, item in enumerate(steps, 1):
            if item.step.location == "kernel":
                if kernel:
                    fingerprints = kernel.get_fingerprints(item.turn.id, item.step)
                    await _load_kernel_results(copy.workspace, snapshot.workspace, fingerprints)
                continue
            execution = (await snapshot.run(item.code, lambda _: None)).execution
            if execution.status != "ok":
                return VerificationResult(f"code cell {number} fails ({get_last_error(execution.outputs)})")
            is_comparable = item.is_complete and not item.turn.outdated
            if is_comparable and fingerprint_outputs(execution.outputs) != item.step.output:
                return VerificationResult(f"code cell {number} shows something else")
            result.outputs[item] = redact_value(execution.outputs)
        produced = {change.name: change.after for change in (await snapshot.propose_changes()).changes}
        excluded = (change for turn in turns for change in turn.excluded)
        if name := next((c.name for c in excluded if produced.get(c.name) == c.after), None):
            return VerificationResult(f"the code also changes {name}, which you did not apply")
        recorded = {item.name: item for turn in turns for item in turn.changes if item.target == "variable"}
        current = await copy.workspace.compute_fingerprints(set(recorded) - set(produced))
        for name, change in recorded.items():
            if (
                change.action != "kept"
                and not change.runs_code
                and (current | produced)[name] != change.after
            ):
                return VerificationResult(f"{name} comes out differently")
    finally:
        await snapshot.close()
    return result


async def _load_kernel_results(
    source: BaseWorkspace, target: BaseWorkspace, fingerprints: dict[str, str]
) -> None:
    """Copy the values with `fingerprints` from the variables or undo stack of `source` to `target`."""

    def load_values() -> None:
        for name, fingerprint in fingerprints.items():
            value = source.undo_stack.find_value(name, fingerprint)
            if value is not UNDEFINED:
                target.variables[name] = value
            elif not fingerprint:
                target.variables.pop(name, None)
            else:
                continue
            mark_revised(target, [name])

    await run_on_caller_thread(load_values)
