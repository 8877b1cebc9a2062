"""Inserts the `%%agent` cell of a chat turn at a position where Run All reproduces the turn's inputs."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..code_analysis.effects import analyze_effects
from ..turns import Turn, get_timestamp
from ..workspace.files import FILE_KEY_PREFIX
from .cells import Cell
from .execution_log import ExecutionLog
from .flags import format_cell_source, parse_prompt
from .frontend.client import FrontendClient
from .frontend.transport import FrontendError
from .step_selection import extract_steps, find_free_names, get_exportable_turns
from .thread_store import NotebookThreads

_LOAD_EXT_PATTERN = re.compile(r"^[^#\n]*%(?:re)?load_ext +(?:jupyter_)?opendatasci\b", re.M)
_logger = logging.getLogger(__name__)


@dataclass
class CellInserter:
    client: FrontendClient
    threads: NotebookThreads
    execution_log: ExecutionLog

    async def add_cell(self, thread: str, turn: Turn) -> bool:
        """Insert cells for `turn` and the chat turns that it depends on. Return False without a frontend."""
        if not self.client.is_connected:
            return False
        for each in [*_find_dependencies(turn, await self.threads.load(thread)), turn]:
            cells = await self.client.get_cells() or []
            anchor_id = await self.find_anchor_cell(each, cells)
            above = cells[: next((i + 1 for i, cell in enumerate(cells) if cell.id == anchor_id), len(cells))]
            sources = [format_cell_source(each, thread)]
            # The sidebar loads the extension itself, but a restarted kernel needs this line.
            if not any(_LOAD_EXT_PATTERN.search(cell.source) for cell in above):
                sources.insert(0, "%load_ext opendatasci")
            *_, each.key = await self.client.insert_cells(list(map(_build_code_cell, sources)), anchor_id)
            self.execution_log.record_run(each.key, each.updated)  # The cell counts as run with its turn.
            each.updated = get_timestamp()
            await self.threads.save(thread, each)
        return True

    async def remove_cell(self, thread: str, turn: Turn) -> bool:
        """Delete the cell of an undone chat `turn` unless it was edited: running it would call the model."""
        if not (turn.origin == "chat" and turn.key and self.client.is_connected):
            return False
        try:
            await self.client.remove_cell(turn.key, format_cell_source(turn, thread))
        except FrontendError:
            _logger.info("The frontend did not remove the cell of undone turn %s", turn.id)
            return False
        return True

    async def find_anchor_cell(self, turn: Turn, cells: Sequence[Cell]) -> str | None:
        """Return the id of the last cell that ran before `turn`, or of a lower one that wrote its inputs."""
        indexes = {cell.id: index for index, cell in enumerate(cells)}
        run_order = self.execution_log.get_run_order(cells, until=turn.updated)
        turns_by_cell = {other.key: other for other in await self.threads.load_all()}
        candidates, unresolved = run_order[-1:], _get_read_names(turn)
        # The log has no runs for a turn from before a restart, so notebook order is the fallback.
        for cell_id in dict.fromkeys(reversed([*indexes, *run_order])):
            if not unresolved:
                break
            writes, reads = _get_cell_effects(cells[indexes[cell_id]], turns_by_cell.get(cell_id))
            if unresolved & writes:
                candidates.append(cell_id)
                # A cell that also reads a name depends on the previous writer of that name.
                unresolved -= writes - reads
        return max(candidates, key=indexes.__getitem__, default=None)


def _build_code_cell(source: str) -> dict[str, Any]:
    return {"cell_type": "code", "source": source, "outputs": [], "execution_count": None}


def _find_dependencies(turn: Turn, thread: Sequence[Turn]) -> list[Turn]:
    """Return the earlier turns without a cell whose results or retained objects `turn` reads."""
    dependencies, reads = [], _get_read_names(turn)
    for other in reversed(get_exportable_turns(thread)):
        if other.created < turn.created and not other.key and reads & _get_written_names(other):
            dependencies.append(other)
            reads |= _get_read_names(other)
    return dependencies[::-1]


def _get_read_names(turn: Turn) -> set[str]:
    free_names, _ = find_free_names(extract_steps([turn]))
    return {*free_names, *(name.removeprefix(FILE_KEY_PREFIX) for name in turn.reads)}


def _get_written_names(turn: Turn) -> set[str]:
    bindings = (step.effects.bindings for step in extract_steps([turn]))
    return {change.name for change in turn.changes}.union(*bindings)


def _get_cell_effects(cell: Cell, turn: Turn | None) -> tuple[set[str], set[str]]:
    """Return the names that `cell` writes and those that it reads. `turn` is its recorded turn, if any."""
    if cell.kind != "code" or parse_prompt(cell.source) is not None:
        return (_get_written_names(turn), _get_read_names(turn)) if turn else (set(), set())
    effects = analyze_effects(re.sub(r"\A\s*%%(?:time|capture)\b.*", "", cell.source))
    return effects.bindings | effects.mutations, effects.reads
