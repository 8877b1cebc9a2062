"""Tools that let the model read the open notebook, and propose a new cell or an edit."""

import difflib
from collections.abc import Awaitable
from typing import Literal

from ..config import OpenDataSciConfig
from ..formatting import truncate_middle
from ..messages import Question, ToolCall
from ..redaction import MASK
from ..tools.base import ToolError, ToolResult
from ..tools.context import TurnContext, compute_digest
from ..tools.function import tool
from ..tools.step_report import MAX_CHARACTERS
from .cell_text import format_outputs, format_source
from .cells import Cell
from .frontend.client import NO_FRONTEND_MESSAGE, FrontendClient, get_running_cell_id
from .frontend.transport import FrontendError

ACCEPT, REJECT = "Accept", "Reject"
MAX_CELLS = 12
MAX_LISTED_CELLS = 40
MAX_IMAGES = 4
MAX_PROPOSAL_CHARACTERS = 100_000
_HEADING_CHARACTERS = 120
_REJECTED_MESSAGE = "The user rejected it. The notebook is unchanged."
_STALE_MESSAGE = "The cell has changed since you proposed this, so the edit was refused. Read the cell again."


def describe_notebook(cells: list[Cell], config: OpenDataSciConfig) -> str:
    """Describe the user's position in `cells` for the model."""
    # Shift+Enter activates the next cell immediately, so the running cell takes precedence.
    running_id = get_running_cell_id()
    lines = [f"The notebook is open, with {len(cells)} cells."]
    for number, cell in enumerate(cells, 1):
        if cell.id == running_id and cell.source.lstrip().startswith("%%agent"):
            return f"{lines[0]} This request is cell {number}, id {cell.id[:64]}."
        if cell.active:
            lines.append(_format_cell(number, cell, config, 1500))
    return "\n".join(lines)


class CellTools:
    def __init__(self, client: FrontendClient) -> None:
        self._client = client

    @tool(acts=False, essential=False)
    async def read_cells(self, context: TurnContext, ids: tuple[str, ...] = (), first: int = 0) -> ToolResult:
        """List the notebook's cells, from number `first`; or, given ids, read those and their outputs."""
        cells, config = await self._require_cells(), context.config
        if not ids:
            return ToolResult(_format_listing(cells, first, config))
        requested = [_find_cell(cells, cell_id) for cell_id in list(dict.fromkeys(ids))[:MAX_CELLS]]
        limit = MAX_CHARACTERS // (2 * len(requested)) - _HEADING_CHARACTERS
        result = ToolResult("")
        for number, cell in requested:
            result.text += f"{_format_cell(number, cell, config, limit)}\n"
            if outputs := await _convert_errors(self._client.get_outputs(cell.id)):
                result.text += f"Its outputs:\n{format_outputs(outputs, config, limit)}\n"
                if config.privacy == "full":
                    result.images += [output.image for output in outputs if output.image]
        del result.images[MAX_IMAGES:]
        if len(set(ids)) > MAX_CELLS:
            result.text += f"Only the first {MAX_CELLS} cells were read."
        return result

    @tool(essential=False)
    async def propose_cell(
        self,
        context: TurnContext,
        call: ToolCall,
        source: str,
        kind: Literal["code", "markdown"] = "code",
        after: str = "",
    ) -> str:
        """Offer the user a new notebook cell, below the cell with id `after` or else the current one."""
        cells = await self._require_cells()
        position = f" below cell {_find_cell(cells, after)[0]}" if after else ""
        key = compute_digest(context.turn.id, call.id, source, kind, after)
        if context.decide(_build_proposal(key, f"Add this {kind} cell{position}?", "", source)) != ACCEPT:
            return _REJECTED_MESSAGE
        cell = {"id": key[:16], "cell_type": kind, "source": source}
        await _convert_errors(self._client.insert_cells([cell], after or None))
        return f"Added as the cell with id {key[:16]}. It has not been run."

    @tool(essential=False)
    async def edit_cell(self, context: TurnContext, call: ToolCall, id: str, old: str, new: str) -> str:
        """Offer the user an edit of a notebook cell: `old`, which must occur once in it, becomes `new`."""
        number, cell = _find_cell(await self._require_cells(), id)
        # The decision key includes the source that the user saw in the diff.
        proposal_digest = compute_digest(call.id, id, old, new)
        key = f"{proposal_digest}:{compute_digest(cell.source)}"
        if any(d.key.startswith(proposal_digest) and d.key != key for d in context.turn.decisions):
            raise ToolError(_STALE_MESSAGE)
        if MASK in new:
            raise ToolError(f"{MASK} stands for a secret. Leave that part of the cell out of the edit.")
        if old not in format_source(cell, context.config) or cell.source.count(old) != 1:
            raise ToolError(
                "`old` must occur exactly once in the cell, and hold nothing hidden. Read it again."
            )
        edited = cell.source.replace(old, new)
        if edited == cell.source:
            raise ToolError("That edit changes nothing.")
        question = _build_proposal(key, f"Make this edit to cell {number}?", cell.source, edited)
        if context.decide(question) != ACCEPT:
            return _REJECTED_MESSAGE
        await _convert_errors(self._client.edit_cell(id, cell.source, edited))
        return "The cell is edited. It has not been run."

    async def _require_cells(self) -> list[Cell]:
        if (cells := await _convert_errors(self._client.get_cells())) is None:
            raise ToolError(f"{NO_FRONTEND_MESSAGE} Put the code in your answer instead.")
        return cells


async def _convert_errors[T](request: Awaitable[T]) -> T:
    try:
        return await request
    except FrontendError as error:
        raise ToolError(str(error)) from None


def _format_cell(number: int, cell: Cell, config: OpenDataSciConfig, limit: int) -> str:
    attributes = ", ".join([cell.kind, *["active"] * cell.active, *["failed"] * cell.failed])
    source = truncate_middle(format_source(cell, config), limit)
    return f"Cell {number}, id {cell.id[:64]} ({attributes}):\n{source}"


def _find_cell(cells: list[Cell], cell_id: str) -> tuple[int, Cell]:
    for number, cell in enumerate(cells, 1):
        if cell.id == cell_id:
            return number, cell
    raise ToolError(f"The notebook has no cell with the id {cell_id[:64]!r}. List its cells again.")


def _format_listing(cells: list[Cell], first: int, config: OpenDataSciConfig) -> str:
    active_index = next((index for index, cell in enumerate(cells) if cell.active), 0)
    start = first - 1 if first else active_index - MAX_LISTED_CELLS // 2
    start = max(0, min(start, len(cells) - MAX_LISTED_CELLS))
    listed = cells[start : start + MAX_LISTED_CELLS]
    limit = MAX_CHARACTERS // max(1, len(listed)) - _HEADING_CHARACTERS
    lines = [_format_cell(number, cell, config, limit) for number, cell in enumerate(listed, start + 1)]
    if len(listed) < len(cells):
        lines.append(f"The notebook has {len(cells)} cells. Pass `first` to list others.")
    return "\n".join(lines)


def _build_proposal(key: str, text: str, before: str, after: str) -> Question:
    if len(after) - len(before) > MAX_PROPOSAL_CHARACTERS:
        raise ToolError(f"A proposal can add at most {MAX_PROPOSAL_CHARACTERS:,} characters.")
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))
    return Question("edit", key, text, [ACCEPT, REJECT], code="\n".join(lines[2:]))
