"""Commands on threads."""

from ...agent import history
from ...agent.threads import clear_thread, rewind_thread
from ...errors import TurnError
from ...storage.base import Thread
from ...turns import Turn
from ..flags import validate_thread_name
from ..markdown import escape_markdown, format_table, quote_prompt
from ..session import NotebookSession


def _format_prompt(turn: Turn) -> str:
    return escape_markdown(quote_prompt(turn))


async def handle_rewind(session: NotebookSession) -> str:
    turn = await rewind_thread(Thread(session.threads, session.thread), keep_record=True)
    if turn is None:
        return "The model remembers no turn of this thread."
    if turn.pause:
        raise TurnError(
            f"{_format_prompt(turn)} is waiting for an answer. Answer it, or press Stop in the chat, first."
        )
    return f"The model has forgotten {_format_prompt(turn)}. Variables and files are as they were."


async def handle_clear(session: NotebookSession) -> str:
    has_paused_turn = await clear_thread(Thread(session.threads, session.thread))
    exception = ", except the turn that is waiting for an answer" if has_paused_turn else ""
    return (
        f"The model has forgotten this thread{exception}. Turns and variables stay, and cells still replay."
    )


async def handle_compact(session: NotebookSession) -> str:
    summary = await session.agent.compact_thread(Thread(session.threads, session.thread), session.config)
    notices = (escape_markdown(notice.content) for notice in session.agent.cost_notices.drain_pending())
    return "\n\n".join([summary, *notices])


async def handle_threads(session: NotebookSession, name: str = "") -> str:
    if name:
        session.thread = validate_thread_name(name)
    await session.threads.refresh()
    rows = []
    for each in dict.fromkeys([*session.threads.list_names(), session.thread]):
        turns = history.get_visible_turns(await session.threads.load(each))
        label = f"**{escape_markdown(each)}** (current)" if each == session.thread else escape_markdown(each)
        rows.append([label, str(len(turns)), _format_prompt(turns[-1]) if turns else ""])
    return format_table(["Thread", "Turns", "Latest"], rows)


async def handle_strip(session: NotebookSession) -> str:
    await session.threads.strip()
    return "Removed all threads. Save the notebook; what cells show stays until you clear outputs."
