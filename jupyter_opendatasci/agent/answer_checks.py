"""Checks that can request a revision of the answer, each at most once in a turn."""

from collections.abc import Iterator, Sequence

from ..events import NoticeEvent
from ..execution.working_copy import WorkingCopy
from ..tools.context import TurnContext
from ..turns import Turn
from .number_check import find_unbacked_numbers
from .prompts import load_prompt


def request_revision(context: TurnContext, check: str, notice: str) -> bool:
    """Record that `check` requests a revision. Return False if it already has, or a limit is reached."""
    if check in context.turn.checks or context.get_limit_error():
        return False
    context.turn.checks.append(check)
    context.emit(NoticeEvent(notice, {"check": check}))
    return True


async def check_not_empty(context: TurnContext) -> str | None:
    if not context.turn.answer.strip() and request_revision(context, "empty", "The reply was empty."):
        return "Your reply was empty. Give your answer."
    return None


async def check_required_outputs(working_copy: WorkingCopy, context: TurnContext) -> str | None:
    if not context.options.out or context.turn.mode == "plan":
        return None
    missing = ", ".join((await working_copy.propose_changes(context.options.out)).missing_outputs)
    if missing and request_revision(context, "out", f"Asking for {missing}, which --out names."):
        feedback = f"The user needs these variables, which you have not made: {missing}."
        return f"{feedback} Assign them, then answer."
    return None


async def check_numbers(earlier: Sequence[Turn], context: TurnContext) -> str | None:
    turn = context.turn
    if not context.config.check_answers or turn.mode == "plan":
        return None
    turns = [turn, *reversed(earlier)]
    evidence = _iter_evidence(turns, context.config.privacy)
    turn.unbacked = find_unbacked_numbers(turn.answer, evidence, _iter_inputs(turns))
    numbers = ", ".join(turn.unbacked)
    if numbers and request_revision(context, "numbers", f"Checking {numbers}, which no output shows."):
        return load_prompt("unbacked").format(numbers=numbers)
    return None


def _iter_evidence(turns: Sequence[Turn], privacy: str) -> Iterator[str]:
    """Yield code outputs, newest first. Worker reports and summaries are model text, so are excluded."""
    for turn_index, turn in enumerate(turns):
        # Matching against private outputs would reveal to the model which guesses are correct.
        if privacy == "schema" and turn.privacy != "schema":
            continue
        worker_call_ids = {call.id for call in turn.calls if call.name == "spawn_workers"}
        for message_index, message in reversed(list(enumerate(turn.messages))):
            if message.tool_call_id in worker_call_ids:
                yield from (output.text for output in message.outputs if privacy == "full")
            elif message.role == "tool" or message_index == 0:
                yield message.content
        # A verified answer substitutes for outputs that a reopened notebook no longer has.
        if turn_index and turn.steps and not (turn.unbacked or turn.outdated or turn.is_unsigned):
            yield turn.answer


def _iter_inputs(turns: Sequence[Turn]) -> Iterator[str]:
    for turn in turns:
        yield turn.prompt
        yield from (step.code for step in turn.steps)
        yield from (decision.choice for decision in turn.decisions if decision.kind in ("ask", "plan"))
