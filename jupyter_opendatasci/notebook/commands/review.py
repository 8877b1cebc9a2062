"""The command that offers a turn's declined changes again, without calling the model."""

from ...agent.declined_turns import can_review_again
from ...errors import WorkspaceError
from ...formatting import format_list
from ...turns import Turn
from ..display.record_outputs import RecordOutputs
from ..markdown import escape_markdown, quote_prompt
from ..session import NotebookSession
from ..undo_service import describe_losses


async def handle_review(session: NotebookSession, turn_id: str = "") -> str:
    declined = [
        (thread, turn)
        for thread, turn in session.threads.iter_turns()
        if turn.state == "done" and can_review_again(turn)
        if (turn.id == turn_id if turn_id else thread == session.thread)
    ]
    if not declined:
        return f"{'That turn has' if turn_id else 'This thread has'} no declined changes to review."
    thread, record = max(declined, key=lambda item: item[1].updated)
    workspace, redo = session.workspace, None
    if record.applied:
        await _require_lossless_undo(session, record)
        _, redo = await workspace.revert(record.id)
    revised = None
    try:
        revised = await session.turns.review_turn(thread, record)
    finally:
        if redo and not revised and not await workspace.redo(redo):
            # The user changed a reverted name during the question, so the record must not claim it.
            record.changes, record.excluded, record.applied = [*record.changes, *record.excluded], [], False
            await session.threads.save(thread, record)
        await session.turns.cards_invalidated.emit_async(True)
    if revised is None:
        return "Nothing more was applied." if record.applied else "Nothing was applied."
    if output := session.get_component(RecordOutputs).outputs.get(record.id):
        output.turn = revised
    names = [change.name for change in revised.changes if change.action != "kept"]
    reply = f"Applied the changes to {format_list(names)}."
    if revised.excluded:
        reply += f" Not applied: {format_list([change.name for change in revised.excluded])}."
    return escape_markdown(reply)


async def _require_lossless_undo(session: NotebookSession, record: Turn) -> None:
    """Raise unless the applied part of `record` can be reverted, so that its code sees the same data."""
    prefix = f"{quote_prompt(record)} is partly applied, and reviewing it again starts by undoing it."
    if not session.workspace.can_undo(record.id):
        raise WorkspaceError(f"{prefix} This kernel has no backup from before it.")
    if losses := describe_losses(
        await session.workspace.plan_undo(record.id), await session.threads.load_all()
    ):
        raise WorkspaceError(f"{prefix} {losses} Nothing was changed.")
