"""Requests approval for a turn's pending changes, commits them atomically, and records the outcome."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from ..errors import TurnError
from ..events import ChangesEvent
from ..execution.proposal import Proposal, StaleProposalError
from ..formatting import format_list
from ..messages import Change, Question
from ..selection import get_selected_changes
from .context import APPLY, KEEP_MINE, TurnContext, compute_digest
from .legacy_approval import are_changes_approved
from .object_approval import find_approved_names, record_delivered
from .run_python import SandboxTools


@dataclass(frozen=True)
class PreviousRun:
    """The results of an earlier run of the same turn, which a replay may replace without approval."""

    results: Collection[tuple[str, str]] = ()
    """Pairs of name and fingerprint."""
    inputs: Mapping[str, str] | None = None
    """Fingerprints of the inputs of `results`."""
    legacy_changes: Sequence[Change] = ()
    """The changes that the user approved in release 0.1.0."""


NO_PREVIOUS_RUN = PreviousRun()


async def commit_changes(
    sandbox: SandboxTools, context: TurnContext, previous: PreviousRun = NO_PREVIOUS_RUN
) -> None:
    """Request approval if the pending changes need it, then apply or discard them."""
    working_copy, turn, required_outputs = sandbox.working_copy, context.turn, context.options.out
    if turn.mode == "plan":
        turn.reads = (await working_copy.propose_changes()).reads
        await working_copy.discard()
        return
    while True:
        proposal = await working_copy.propose_changes(required_outputs, [*turn.requested, *turn.pulled])
        if missing := ", ".join(proposal.missing_outputs):
            raise TurnError(f"The turn did not make {missing}, which --out requires.")
        record_warnings(proposal, context)
        build_question = partial(build_apply_question, proposal, context, previous, sandbox.unsigned_code)
        question = build_question(find_approved_names(proposal, context))
        if question and context.get_decision(question.kind, question.key) is None:
            # An object that the user accepted in the recorded run is approved for other data too.
            question = build_question(find_approved_names(proposal, context, includes_delivered=True))
        offered = {change.name for change in proposal.changes}
        is_approved = not question or _request_approval(question, proposal, context)
        try:
            await (working_copy.apply(proposal) if is_approved else working_copy.discard())
            break
        except StaleProposalError:
            continue
    if is_approved:
        record_delivered(proposal, context, offered)
        record_applied(proposal, context)
        return
    turn.reads = proposal.reads
    if turn.applied:
        turn.declined = [change.name for change in proposal.changes if change.action != "kept"]
    else:
        turn.changes = proposal.changes
    context.emit(ChangesEvent(changes=proposal.changes, applied=False, warnings=turn.warnings))
    if required_outputs:
        raise TurnError(f"The changes were declined, so {', '.join(required_outputs)} was not made.")


def _request_approval(question: Question, proposal: Proposal, context: TurnContext) -> bool:
    """Reduce `proposal` to the changes that the user selects. Return False if there are none."""
    if context.options.apply == "never":
        return False
    question.requirements = proposal.find_requirements()
    if selected := get_selected_changes(question, context.decide(question)):
        proposal.keep_only(selected)
    return bool(selected)


def build_apply_question(
    proposal: Proposal,
    context: TurnContext,
    previous: PreviousRun,
    unsigned_code: Sequence[str],
    approved_names: Collection[str] = (),
) -> Question | None:
    """Return the question that `proposal` needs, or None if flags and defaults cover all of its changes.

    Variables in `approved_names` are approved in advance, like those that `--out` names.
    """
    turn, options = context.turn, context.options
    same_inputs = previous.inputs is not None and previous.inputs.items() <= proposal.reads.items()

    def is_flag_sufficient(change: Change) -> bool:
        """Return whether a flag can approve `change`. No flag covers unsigned code's objects or files."""
        if change.runs_code:
            return not (turn.is_unsigned or unsigned_code)
        return change.target == "variable" or not turn.is_unsigned

    def needs_approval(change: Change) -> bool:
        if options.require_approval and change.action != "kept":
            return True
        if change.action == "kept" or not (change.needs_approval or change.runs_code):
            return False
        if change.target == "variable" and change.name in (*options.out, *approved_names):
            return not is_flag_sufficient(change)
        # PDF and SVG files contain timestamps, so the same code and inputs produce different bytes.
        rewritten = same_inputs and change.target == "file" and change.action == "replaced"
        if change.runs_code and not (rewritten and is_flag_sufficient(change)):
            return True
        return (change.name, change.before) not in previous.results

    unapproved = list(filter(needs_approval, proposal.changes))
    if not unapproved or (options.apply == "always" and all(map(is_flag_sufficient, unapproved))):
        return None
    is_legacy_valid = options.apply != "never" and all(map(is_flag_sufficient, unapproved))
    if is_legacy_valid and are_changes_approved(unapproved, previous.legacy_changes, proposal, same_inputs):
        return None
    text, preview = f"Apply the changes to {format_names(unapproved)}?", ""
    if executable := [change for change in unapproved if change.runs_code]:
        text += f" {format_names(executable)} can run code outside the sandbox."
        preview = "\n\n".join(unsigned_code)
    code = [step.code for step in turn.steps if not step.lost]
    key = compute_digest(code, preview, sorted((c.target, c.name, c.before, c.after) for c in unapproved))
    return Question("apply", key, text, [APPLY, KEEP_MINE], preview, proposal.changes)


def format_names(changes: Sequence[Change]) -> str:
    return format_list([change.name for change in changes])


def record_warnings(proposal: Proposal, context: TurnContext) -> None:
    """Add the warnings of `proposal` to the turn, so that its question shows them."""
    turn = context.turn
    turn.warnings += [warning for warning in proposal.warnings if warning not in turn.warnings]


def record_applied(proposal: Proposal, context: TurnContext) -> None:
    """Add the applied `proposal` to the turn's record, and emit all that the turn has applied so far."""
    turn = context.turn
    turn.reads, turn.changes = proposal.reads, merge_changes(turn.changes, proposal.changes)
    turn.applied = turn.applied or bool(proposal.changes)
    turn.excluded = proposal.excluded
    if proposal.changes or turn.warnings:
        changes, excluded = turn.changes, turn.excluded
        context.emit(
            ChangesEvent(changes=changes, applied=turn.applied, warnings=turn.warnings, excluded=excluded)
        )


def merge_changes(earlier: Sequence[Change], later: Sequence[Change]) -> list[Change]:
    """Return the net effect of applying `earlier` and then `later`, with one change for each name."""
    merged = {(change.target, change.name): change for change in earlier}
    for change in later:
        key = change.target, change.name
        first = merged.get(key)
        if first is None or first.action == "kept":
            merged[key] = change
        elif (first.action, change.action) == ("created", "deleted"):
            del merged[key]
        elif change.action != "kept":
            net = merged[key] = structs.replace(
                change, before=first.before, new_directory=first.new_directory, diff=None
            )
            net.needs_approval |= first.needs_approval
            net.runs_code |= first.runs_code
            if change.action != "deleted":
                net.action = "created" if first.action == "created" else "replaced"
                net.summary = "; then ".join(filter(None, [first.summary, change.summary]))
    return list(merged.values())
