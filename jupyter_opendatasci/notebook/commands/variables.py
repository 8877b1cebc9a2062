"""Commands that change the user's variables."""

from functools import partial

from ...errors import WorkspaceError
from ...messages import Change, Question
from ...tools.approval import format_names
from ...tools.context import ALLOW, APPLY, DENY, KEEP_MINE
from ...turns import generate_id
from ..markdown import escape_markdown
from ..session import NotebookSession


async def handle_undo(session: NotebookSession, turn_id: str = "") -> str:
    try:
        return await session.turns.undo.undo_turn(turn_id)
    finally:
        await session.turns.cards_invalidated.emit_async(True)


async def handle_pull(session: NotebookSession, first_name: str, *other_names: str) -> str:
    names = [first_name, *other_names]
    sandbox, lines = session.agent.executors.sandbox, []
    working_copy = sandbox.working_copy
    if sandbox.unsigned_code and not working_copy.retained_objects.keys().isdisjoint(names):
        text = f"Load {', '.join(names)}? Loading can run code, and this unsigned code helped create it."
        await _confirm_load(session, text, "\n\n".join(sandbox.unsigned_code))
    for name in names:
        pull_id, retained = generate_id(), working_copy.retained_objects
        changes = await working_copy.pull_object(name, pull_id, partial(_select_changes, session, name))
        if not changes:
            lines.append(f"You already have `{name}`, and it was left as it is.")
            continue
        helpers = (retained[change.name] for change in changes if change.name in retained)
        turn_ids = {retained[name].turn_id, *(item.turn_id for item in helpers if not item.is_temporary)}
        await session.turns.undo.register_pull(session.thread, pull_id, turn_ids, changes)
        await session.turns.cards_invalidated.emit_async(True)
        lines += [f"`{c.name}` is now in your kernel: {escape_markdown(c.summary)}" for c in changes]
    return "\n\n".join(lines)


async def _confirm_load(session: NotebookSession, text: str, code: str = "") -> None:
    if await session.questions.ask(Question("load", "", text, [ALLOW, DENY], code)) != ALLOW:
        raise WorkspaceError("Nothing was pulled.")


async def _select_changes(
    session: NotebookSession, name: str, changes: list[Change], diverged: list[str]
) -> list[Change]:
    """Return the approved `changes` of the pull of `name`. Ask only about what the user cannot expect."""
    if diverged:
        text = f"Load {', '.join(diverged)} from the sandbox? The recorded source alone does not reproduce it"
        await _confirm_load(session, f"{text}, and loading the sandbox's copy can run other code.")
    if not (replaced := [change for change in changes if change.before]):
        return changes
    replaces_object = any(change.name == name for change in replaced)
    text = f"Pulling {name} replaces your {format_names(replaced)}."
    text += "" if replaces_object else f" With {KEEP_MINE}, it is pulled and uses yours."
    if await session.questions.ask(Question("load", "", text, [APPLY, KEEP_MINE], changes=changes)) == APPLY:
        return changes
    return [] if replaces_object else [change for change in changes if not change.before]
