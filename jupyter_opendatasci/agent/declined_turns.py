"""Decides whether the declined changes of a turn can be offered again."""

from msgspec import structs

from ..tools.context import APPLY
from ..turns import Turn


def can_review_again(turn: Turn) -> bool:
    """Return whether running the code of `turn` again would ask about changes that were not applied."""
    if turn.state in ("failed", "stopped", "undone") or any(step.committed for step in turn.steps):
        return False
    if turn.applied:
        return bool(turn.excluded)
    # Declining a variable that `--out` names fails the turn.
    is_failing = turn.setup is not None and bool(turn.setup.options.out)
    return not is_failing and any(change.needs_approval for change in turn.changes)


def forget_declines(record: Turn) -> Turn:
    """Return `record` without the decisions that declined changes, so that its replay asks again."""
    decisions = [d for d in record.decisions if d.kind != "apply" or d.choice == APPLY]
    return structs.replace(record, decisions=decisions)
