"""Determines whether the variables and files that a recorded turn changed still contain its changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec import structs

from ..messages import Change
from ..turns import Turn
from ..workspace.base import BaseWorkspace
from ..workspace.files import FILE_KEY_PREFIX
from ..workspace.write_log import Write, WriteStatus, get_key, get_write_status
from .legacy_records import upgrade_records


def get_read_key(change: Change) -> str:
    return FILE_KEY_PREFIX + change.name if change.target == "file" else change.name


@dataclass(frozen=True)
class ChangeStatus:
    change: Change
    status: WriteStatus
    is_input: bool
    """Whether the new value derives from the old one, so that a rerun would apply the change twice."""
    fingerprint: str
    """The current fingerprint of the variable or file."""


async def get_change_statuses(
    workspace: BaseWorkspace, record: Turn, other_turns: Sequence[Turn], reassigned: Collection[str]
) -> list[ChangeStatus]:
    """Return the status of each change of `record`.

    `other_turns` are the notebook's records. `reassigned` names the variables that the user has
    since assigned from data that does not depend on the results of `record`.
    """
    record, *other_turns = await upgrade_records(workspace.root, record, other_turns)
    changes = _get_net_changes(record)
    current, root = await workspace.compute_fingerprints(changes), workspace.root
    recorded_writes = _get_recorded_writes(record, changes, other_turns)
    statuses = []
    for key, change in changes.items():
        writes = workspace.undo_stack.log.writes.get(get_key(root, change), ())
        is_input = key in record.reads and change.action != "created"
        if record_writes := [write for write in writes if write.turn_id == record.id]:
            status = get_write_status(writes, record.id, current[key])
            is_input |= change.action != "created" and any(write.is_derived for write in record_writes)
            if status == "edited" and key in reassigned:
                status = "absent"
        else:
            status = get_write_status(recorded_writes.get(key, []), record.id, current[key])
            # Only files persist across kernels, so a variable with no logged write holds new data.
            is_new_data = change.target == "variable" or current[key] == record.reads.get(key)
            if status == "edited" and (is_new_data or change.action == "deleted"):
                status = "absent"
        statuses.append(ChangeStatus(change, status, is_input, current[key]))
    return statuses


def get_input_names(statuses: Sequence[ChangeStatus], *accepted: WriteStatus) -> list[str]:
    """Return the names of the inputs whose status is in `accepted`."""
    return [item.change.name for item in statuses if item.is_input and item.status in accepted]


def _get_net_changes(record: Turn) -> dict[str, Change]:
    """Return the changes of `record` by read key. A file that it inherited counts as created by it."""
    # A variable that was only bound to an equal object cannot be changed twice.
    rebound = [
        c for c in record.changes if c.target == "variable" and not c.runs_code and c.before == c.after
    ]
    changes = {get_read_key(c): c for c in record.changes if c.action != "kept" and c not in rebound}
    for inherited in record.inherited_changes:
        key = get_read_key(inherited)
        change = changes.pop(key, None)
        if not (change and record.applied):
            changes[key] = inherited
        elif change.action != "deleted":
            changes[key] = structs.replace(inherited, after=change.after)
    return changes


def _get_recorded_writes(
    record: Turn, changes: Mapping[str, Change], other_turns: Sequence[Turn]
) -> dict[str, list[Write]]:
    """Return the applied `changes` of `record`, each followed by the writes that continue from its result."""

    def build_write(turn: Turn, change: Change) -> Write:
        return Write(turn.id, change.name, change.before, change.after, get_read_key(change) in turn.reads)

    is_applied = record.applied and record.state == "done"
    applied_keys = changes if is_applied else map(get_read_key, record.inherited_changes)
    writes = {key: [build_write(record, changes[key])] for key in applied_keys if key in changes}
    later = sorted((turn for turn in other_turns if turn.created > record.created), key=lambda t: t.created)
    for turn in later:
        for change in turn.changes if turn.applied and turn.state == "done" else ():
            key = get_read_key(change)
            if change.target == "file" and key in writes and writes[key][-1].after == change.before:
                writes[key].append(build_write(turn, change))
    return writes
