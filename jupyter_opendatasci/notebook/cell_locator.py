"""Matches `%%agent` cells to their recorded turns, and orders turns by cell position."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..redaction import redact
from ..turns import Turn
from .cells import Cell
from .flags import parse_prompt

_CELL_ID_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True)
class CellLocation:
    """The position of a `%%agent` cell. Without cell ids, a turn is matched by prompt and occurrence."""

    prompt: str
    cell_id: str | None
    occurrence: int | None
    index: int | None

    @property
    def key(self) -> str:
        return self.cell_id or f"#{self.occurrence}"

    def owns_turn(self, turn: Turn) -> bool:
        """Return whether this cell created `turn`, with its current prompt or an earlier one."""
        return turn.key == self.cell_id or (turn.key == f"#{self.occurrence}" and self.matches_prompt(turn))

    def matches_prompt(self, turn: Turn) -> bool:
        return redact(turn.prompt) == redact(self.prompt)


def find_agent_cells(cells: Sequence[Cell]) -> list[CellLocation]:
    occurrences: Counter[str] = Counter()
    locations = []
    for index, cell in enumerate(cells):
        if cell.kind == "code" and (prompt := parse_prompt(cell.source)) is not None:
            occurrences[prompt] += 1
            locations.append(CellLocation(prompt, cell.id or None, occurrences[prompt], index))
    return locations


class CellLocator:
    """Locates the running cell, whether the frontend sends a stable id, a temporary id or none."""

    def __init__(self) -> None:
        self._run_ids: dict[str, list[object]] = {}

    def locate(self, prompt: str, cell_id: str | None, cells: Sequence[Cell] | None) -> CellLocation:
        agent_cells = find_agent_cells(cells or ())
        if cell_id and _CELL_ID_PATTERN.fullmatch(cell_id):
            match = next((cell for cell in agent_cells if cell.cell_id == cell_id), None)
            occurrence = match.occurrence if match and match.prompt == prompt else None
            return CellLocation(prompt, cell_id, occurrence, match.index if match else None)
        # VS Code's ids are temporary, but they distinguish a rerun from another cell with the same prompt.
        run_ids, run_id = self._run_ids.setdefault(prompt, []), cell_id or object()
        if run_id not in run_ids:
            run_ids.append(run_id)
        occurrence = run_ids.index(run_id) + 1
        matches = (cell for cell in agent_cells if (cell.prompt, cell.occurrence) == (prompt, occurrence))
        return next(matches, CellLocation(prompt, None, occurrence, None))


def select_preceding_turns(
    turns: Sequence[Turn], cells: Sequence[Cell] | None, location: CellLocation | None = None
) -> list[Turn]:
    """Return the `turns` above `location` in notebook order. Without `location`, all cells are above.

    `cells` must be the current cells or None, because a turn whose cell is missing counts as deleted.
    """
    own_turn = next((turn for turn in turns if location and location.owns_turn(turn)), None)
    others = [turn for turn in turns if not (location and location.owns_turn(turn))]
    earlier = [turn for turn in others if own_turn is None or turn.created < own_turn.created]
    if cells is None or (location and location.index is None):
        return earlier
    limit = location.index if location and location.index is not None else len(cells)
    indexes = {(cell.cell_id, ""): cell.index for cell in find_agent_cells(cells)}
    indexes |= {(f"#{cell.occurrence}", cell.prompt): cell.index for cell in find_agent_cells(cells)}
    indexed_turns: list[tuple[int, Turn]] = []
    max_index, earlier_ids = -1, {turn.id for turn in earlier}
    for turn in others:
        # A chat turn follows the lowest cell that had a turn when the chat turn was created.
        prompt = turn.prompt if turn.key.startswith("#") else ""
        index = indexes.get((turn.key, prompt)) if turn.key else max_index
        if index is not None:
            max_index = max(max_index, index)
            if index < limit and (turn.key or turn.id in earlier_ids):
                indexed_turns.append((index, turn))
    return [turn for _, turn in sorted(indexed_turns, key=lambda pair: pair[0])]
