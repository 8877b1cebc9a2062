"""Matches a replay's changes against those that the user approved in release 0.1.0.

The key of a decision is a digest of the changes that needed approval. That release fingerprinted databases
by their bytes, listed no directories and did not ask about a rename's target, so its keys can differ.
"""

from collections.abc import Sequence

from ..execution.proposal import Proposal
from ..messages import Change
from ..turns import Turn
from ..workspace.databases.access import detect_format
from ..workspace.file_transaction import list_ancestors
from .context import APPLY


def get_approved_changes(record: Turn) -> list[Change]:
    """Return the changes of `record` if release 0.1.0 stored it with this user's approval."""
    is_approved = any((decision.kind, decision.choice) == ("apply", APPLY) for decision in record.decisions)
    return (
        record.changes
        if record.is_legacy and record.applied and is_approved and not record.is_unsigned
        else []
    )


def are_changes_approved(
    changes: Sequence[Change], approved: Sequence[Change], proposal: Proposal, has_same_inputs: bool
) -> bool:
    """Return whether `approved` covers all of `changes`, which are part of `proposal`."""
    if not (approved and proposal.outputs):
        return False
    contents, root = proposal.outputs.contents, proposal.outputs.transaction.root
    recorded_changes = {(change.target, change.name): change for change in approved}
    deleted = (change.name for change in approved if (change.target, change.action) == ("file", "deleted"))
    emptied_directories = {parent for name in deleted for parent in list_ancestors(name)}

    def is_approved(change: Change) -> bool:
        is_file = change.target == "file"
        recorded = recorded_changes.get((change.target, change.name))
        if recorded is None:  # Each entry of a deleted directory is a change of its own.
            is_emptied = is_file and change.action == "deleted" and change.name in emptied_directories
            return is_emptied and (root / change.name).is_dir()
        # The bytes of a database contain the version of the library that wrote it.
        is_rebuilt = is_file and has_same_inputs and bool(detect_format(contents[change.name].content))
        return recorded.before == change.before and (recorded.after == change.after or is_rebuilt)

    return all(map(is_approved, changes))
