"""Commands that read or create notebook cells."""

from ...agent.prompts import load_prompt
from ...concurrency import run_on_caller_thread
from ...errors import ConfigError
from ...turn_setup import TurnOptions
from ...turns import Turn
from ..cell_text import format_outputs, format_source
from ..flags import CellRequest
from ..markdown import format_code_block
from ..session import NotebookSession

_MAX_ERROR_CHARACTERS = 4_000


async def handle_chat(session: NotebookSession) -> str:
    await run_on_caller_thread(lambda: session.open_chat_panel(session))
    return ""


async def handle_fix(session: NotebookSession, cell_id: str = "") -> str | CellRequest:
    config = session.config
    if cell_id:
        cell = next((cell for cell in await session.client.get_cells() or () if cell.id == cell_id), None)
        outputs = await session.client.get_outputs(cell_id) if cell else []
    else:
        cell, outputs = session.execution_log.failed_cell or (None, [])
    errors = [output for output in outputs if output.kind == "error"]
    if not (cell and errors):
        return "That cell shows no error." if cell_id else "No cell has failed in this kernel."
    is_editable = cell.id and session.client.is_connected
    note = load_prompt("fix").format(
        source=format_code_block(format_source(cell, config), "python"),
        error=format_code_block(format_outputs(errors, config, _MAX_ERROR_CHARACTERS)),
        way=f"Propose it as an edit of cell {cell.id}." if is_editable else "Show it in a code block.",
    )
    options = TurnOptions(apply="never", note=note, require_approval=True)
    return CellRequest("Fix the cell that failed.", options)


def _find_completed_turn(session: NotebookSession, turn_id: str) -> tuple[str, Turn]:
    for thread, turn in session.threads.iter_turns():
        if turn.id == turn_id and turn.state == "done":
            return thread, turn
    raise ConfigError("That turn is no longer in this notebook, or did not finish.")


async def handle_cell(session: NotebookSession, turn_id: str) -> str:
    if not await session.turns.cell_inserter.add_cell(*_find_completed_turn(session, turn_id)):
        raise ConfigError("Cells can be added only in JupyterLab and Notebook 7. Use `export FILE` instead.")
    return ""  # The chat's rendering of the turn shows that it has a cell.


async def handle_export(session: NotebookSession, *arguments: str) -> str:
    from ..export.exporter import export_thread

    if arguments[:1] == ("--turn",) and len(arguments) in (2, 3):
        thread, turn = _find_completed_turn(session, arguments[1])
        return await export_thread(session, thread, turn, *arguments[2:])
    if len(arguments) > 1:
        raise ConfigError("Use it as: export [FILE]. Put a name with spaces in quotes.")
    return await export_thread(session, session.thread, None, *arguments)
