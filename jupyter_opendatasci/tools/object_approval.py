"""Determines which objects a flag, an earlier answer or a recorded pull has already approved."""

from collections.abc import Set

from ..execution.proposal import Proposal
from .context import TurnContext


def find_approved_names(
    proposal: Proposal, context: TurnContext, *, includes_delivered: bool = False
) -> list[str]:
    """Return the variables of `proposal` that are pulled or delivered, or that those or `--out` need.

    Such an approval never covers a value of the user's, except the one that a recorded pull replaced.
    """
    if proposal.outputs is None:
        return []
    pulled = {} if context.turn.is_unsigned else context.turn.pulled
    accepted = context.turn.delivered if includes_delivered and not context.turn.is_unsigned else []
    closures = proposal.outputs.object_plan.closures
    names = {
        name for root in (*context.options.out, *accepted, *pulled) for name in closures.get(root, [root])
    }
    undo_stack = proposal.outputs.transaction.workspace.undo_stack
    return [
        change.name
        for change in proposal.changes
        if change.target == "variable" and change.name in names and change.action != "deleted"
        if change.before in ("", pulled.get(change.name))
        or undo_stack.is_agent_owned(change.name, change.before)
    ]


def record_delivered(proposal: Proposal, context: TurnContext, offered: Set[str]) -> None:
    """Record the requested objects of the applied `proposal`, except deselected ones in `offered`."""
    exported = proposal.outputs.object_plan.closures if proposal.outputs else {}
    deselected = offered - {change.name for change in proposal.changes if change.action != "kept"}
    context.turn.delivered = [n for n in context.turn.requested if n in exported and n not in deselected]
