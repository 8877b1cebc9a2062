"""The command that continues an interrupted turn."""

from ..flags import CellRequest
from ..markdown import escape_markdown, quote_prompt
from ..session import NotebookSession


async def handle_continue(session: NotebookSession, turn_id: str = "") -> str | CellRequest:
    turns = {turn.id: turn for turn in await session.threads.load_all() if not turn.compaction}
    # Only the turn that ran last qualifies, or this command would call the model during Run All.
    latest_id = max(turns, key=lambda each: turns[each].updated, default="")
    turn = turns.get(turn_id or session.turns.last_turn_id or latest_id)
    if turn is None:
        return "There is no turn to continue."
    if not turn.can_continue:
        state = "finished" if turn.state == "done" else turn.state
        advice = " It cannot be restored, so send the prompt again." if state in ("stopped", "failed") else ""
        return f"There is nothing to continue: {escape_markdown(quote_prompt(turn))} is {state}.{advice}"
    return CellRequest(turn.prompt, continued_turn_id=turn.id)
