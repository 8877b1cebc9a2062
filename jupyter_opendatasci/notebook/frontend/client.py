"""Reads and edits the cells of the open notebook through the JupyterLab extension."""

import sys
from typing import Any, Literal

from ...messages import Output
from ...turns import generate_id
from ..cells import Cell
from ..flags import parse_prompt
from ..signals import Signal
from .comm_interceptor import get_current_request, get_kernel
from .transport import FrontendError, FrontendTransport, Hello, IncomingMessage, Regenerate, sidebar_tab

NO_FRONTEND_MESSAGE = (
    "The notebook's cells cannot be reached from here. That takes JupyterLab or Jupyter Notebook with"
    " jupyter-opendatasci installed beside it, and the notebook open."
)


def is_interactive() -> bool:
    """Return whether the running cell can read an answer from the user."""
    if get_kernel() is None:
        return sys.stdin is not None and not sys.stdin.closed
    return get_current_request().allows_stdin


def get_running_cell_id() -> str:
    """Return the id of the cell that started the current task, or "" if the sidebar started it."""
    return "" if sidebar_tab.get() else get_current_request().cell_id


class FrontendClient:
    def __init__(self) -> None:
        self.connected: Signal[[str]] = Signal()
        """Emitted with a tab's id, in that tab's context, when it connects or reconnects."""
        self._run_requests: dict[str, Literal["fresh", "continue"]] = {}
        self.transport = FrontendTransport()
        self.transport.message_received.connect(self._on_message)

    @property
    def is_connected(self) -> bool:
        return bool(self.transport.current_tab)

    @property
    def is_cell_detached(self) -> bool:
        """Whether the page that runs the current cell has been reloaded or replaced by another tab."""
        request = get_current_request()
        return request.from_lab and self.transport.current_tab not in ("", request.client)

    def announce_question(self, cell_id: str, *, is_waiting: bool) -> None:
        """Tell the frontend that a question of `cell_id`, or of the chat if it is "", opened or closed."""
        if tab := self.transport.current_tab:
            self.transport.send(tab, {"type": "question_changed", "cell": cell_id, "is_waiting": is_waiting})

    async def get_cells(self) -> list[Cell] | None:
        """Return the current cells, including unsaved edits, or None without a frontend."""
        return await self.transport.request({"type": "cells"}, list[Cell])

    async def get_outputs(self, cell_id: str) -> list[Output]:
        """Return the outputs of `cell_id`, with long text truncated and images downscaled, not redacted."""
        return await self._require_reply({"type": "outputs", "cell": cell_id}, list[Output])

    async def insert_cells(self, cells: list[dict[str, Any]], after: str | None = None) -> list[str]:
        """Insert nbformat `cells` in one undoable step, by default below the running or the active cell."""
        cells = [{"id": generate_id(), "metadata": {}} | cell for cell in cells]
        request = {"type": "insert", "cells": cells, "after": after, "running": get_running_cell_id()}
        return await self._require_reply(request, list[str])

    async def edit_cell(self, cell_id: str, old: str, new: str) -> None:
        """Replace the source of `cell_id` by `new`. Raise `FrontendError` if it is no longer `old`."""
        await self._require_reply({"type": "edit", "cell": cell_id, "old": old, "new": new}, bool)

    async def remove_cell(self, cell_id: str, old: str) -> None:
        """Delete `cell_id`. Raise `FrontendError` if its source is no longer `old`."""
        await self._require_reply({"type": "remove", "cell": cell_id, "old": old}, bool)

    async def regenerate_cell(self, cell_id: str, *, resume: bool = False) -> None:
        """Make the frontend run the `%%agent` cell `cell_id` with a new turn, or `resume` its turn."""
        cells = await self.get_cells()
        if cells is None:
            raise FrontendError("Add `--fresh` to that turn's `%%agent` cell, and run it.")
        if not any(cell.id == cell_id and parse_prompt(cell.source) for cell in cells):
            raise FrontendError("That turn's `%%agent` cell is no longer in the notebook.")
        self.transport.send(
            self.transport.current_tab, {"type": "regenerate", "cell": cell_id, "resume": resume}
        )

    def pop_run_request(self, cell_id: str) -> Literal["fresh", "continue"] | None:
        """Return and clear what the frontend requested for the next run of `cell_id`."""
        return self._run_requests.pop(cell_id, None)

    async def _require_reply[T](self, request: dict[str, Any], reply_type: type[T]) -> T:
        if (reply := await self.transport.request(request, reply_type)) is None:
            raise FrontendError(NO_FRONTEND_MESSAGE)
        return reply

    def _on_message(self, tab: str, incoming: IncomingMessage) -> None:
        if isinstance(incoming, Hello):
            self.connected.emit(tab)
        elif isinstance(incoming, Regenerate):
            self._run_requests[incoming.cell] = "continue" if incoming.resume else "fresh"
