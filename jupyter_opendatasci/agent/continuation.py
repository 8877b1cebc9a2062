"""Continues a stopped or failed turn after its last finished step."""

from msgspec import structs

from ..config import OpenDataSciConfig
from ..errors import TurnError
from ..events import NoticeEvent
from ..messages import Message
from ..tools.context import TurnContext
from ..turns import Turn
from .created_files import list_hidden_paths
from .replay import CodeExecutors
from .restoration import restore_turn

_CONTINUE_NOTE = (
    "The turn was interrupted, and the user asks you to continue it. You have more calls now. The variables "
    "and files of the finished steps are in place, so do not repeat those steps."
)
_RERUN_NOTE = (
    "The finished steps were run again on the user's current data, and their outputs differ from those "
    "above. Print again each result that you rely on."
)
_RERUN_NOTICE = (
    "The finished steps run again on your current data, with no model call, because their inputs have "
    "changed or their results are no longer kept."
)


def reopen_turn(turn: Turn, config: OpenDataSciConfig) -> None:
    """Prepare the interrupted `turn` to run again, with a new allowance of `max_steps` and `max_cost`."""
    if not turn.can_continue:
        raise TurnError(f"The turn is {turn.state} and cannot be continued. Send the prompt again.")
    if turn.privacy == "full" and config.privacy == "schema" and turn.messages:
        raise TurnError(
            "The turn contains data values, which privacy=schema does not send. Send the prompt again."
        )
    turn.charged_cost = turn.continued_cost = max(turn.charged_cost, turn.usage.cost or 0.0)
    turn.continued_at = len(turn.messages)


async def restore_interrupted_turn(executors: CodeExecutors, context: TurnContext) -> None:
    """Reopen the transaction of `context.turn` as its last finished step left it, and tell the model."""
    turn, working_copy = context.turn, executors.sandbox.working_copy
    has_new_outputs = False
    if not await working_copy.resume_suspended(turn.id, context.config):
        has_new_outputs = await _repeat_finished_steps(executors, context)
    if has_new_outputs:
        context.emit(NoticeEvent("The outputs above are from before the change. The model has been told."))
        turn.messages.append(Message("user", f"{_CONTINUE_NOTE} {_RERUN_NOTE}"))
    elif turn.messages[-1].role != "assistant":  # A turn that has its answer only needs to commit.
        turn.messages.append(Message("user", _CONTINUE_NOTE))


async def _repeat_finished_steps(executors: CodeExecutors, context: TurnContext) -> bool:
    """Run the recorded steps in a new transaction. Return whether any output differs from the record."""
    turn, working_copy = context.turn, executors.sandbox.working_copy
    kernel_call_ids = {call.id for call in turn.calls if call.name == "run_in_kernel"}
    if turn.applied and kernel_call_ids - {step.call_id for step in turn.steps}:
        # No step records which changes were applied for that call, so a rerun could apply them twice.
        raise TurnError("The turn ended inside a kernel step and cannot be restored. Send the prompt again.")
    if turn.get_pending_steps():
        context.emit(NoticeEvent(_RERUN_NOTICE))
    try:
        hidden_paths = list_hidden_paths(working_copy.workspace.root, turn.inherited_changes)
        await working_copy.begin(turn.id, context.config, hidden_paths)
        repeated = await restore_turn(executors, context)
    except BaseException:
        await working_copy.discard()  # A partly restored transaction must not be suspended.
        raise
    outputs = {(step.call_id, step.worker, step.code): step.output for step in repeated}
    recorded = turn.steps
    turn.steps = [
        structs.replace(step, output=outputs.get((step.call_id, step.worker, step.code), step.output))
        for step in recorded
    ]
    return turn.steps != recorded
