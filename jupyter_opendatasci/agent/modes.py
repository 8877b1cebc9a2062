"""Plan mode and self-review. A mode leaves the tool list unchanged; the loop rejects forbidden calls."""

from typing import Literal

from ..events import NoticeEvent
from ..execution.working_copy import WorkingCopy
from ..messages import Question
from ..tools.base import ToolError
from ..tools.context import TurnContext, compute_digest, parse_answer
from ..tools.function import tool
from .answer_checks import request_revision
from .created_files import list_hidden_paths
from .prompts import load_prompt

APPROVE, REJECT = "Approve", "Reject"


@tool(acts=False, essential=False)
async def set_mode(mode: Literal["plan", "review"], context: TurnContext) -> str:
    """`plan`: before long or risky work, agree on a plan with the user first.
    `review`: after involved work, check it before you answer."""
    if context.turn.mode == "plan":
        raise ToolError("You are in plan mode until the user has decided. Reply with your plan.")
    context.turn.mode = mode
    context.turn.checks.append(mode)
    return load_prompt(mode)


async def check_plan(working_copy: WorkingCopy, context: TurnContext) -> str | None:
    """In plan mode, ask the user to approve, reject or revise the answer, which is the plan."""
    turn = context.turn
    if turn.mode != "plan":
        return None
    key = compute_digest(len(turn.messages), turn.answer)
    question = Question("plan", key, "Approve this plan?", [APPROVE, REJECT], turn.answer)
    by_flag = parse_answer(question, context.options.answer or "")
    # The same feedback on every revised plan would loop until the step limit.
    is_repeated = any((d.kind, d.choice) == ("plan", by_flag) for d in turn.decisions)
    choice = context.decide(question, None if is_repeated and by_flag not in question.choices else by_flag)
    if choice.casefold() == REJECT.casefold():
        return None
    if choice.casefold() != APPROVE.casefold():
        return f"The user wants the plan changed: {choice}\nReply with the whole new plan."
    turn.plan = turn.answer
    if turn.is_plan_only:
        text = "The plan is approved and nothing was changed. Ask for it to be carried out."
        context.emit(NoticeEvent(text))
        return None
    # The model, not the user, entered plan mode, so the turn continues and executes the plan.
    carryover = working_copy.transaction.carryover
    await working_copy.discard()
    hidden_paths = list_hidden_paths(working_copy.workspace.root, turn.inherited_changes)
    await working_copy.begin(turn.id, context.config, hidden_paths, carryover)
    for step in turn.get_pending_steps():
        step.lost = step.location == "sandbox"
    turn.mode, turn.warnings = "work", []
    return load_prompt("plan_approved")


async def request_self_review(context: TurnContext) -> str | None:
    turn = context.turn
    needs_review = context.config.self_review and turn.mode == "work" and turn.steps
    if needs_review and request_revision(context, "review", "Reviewing the work."):
        turn.mode = "review"
        return load_prompt("review")
    return None
