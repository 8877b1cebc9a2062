"""Displays a turn in a cell's output or in a terminal."""

from ..session import NotebookSession
from .view import TurnView

__all__ = ["TurnView", "create_view"]


def create_view(session: NotebookSession) -> TurnView:
    if session.kernel is None:
        from .terminal import TerminalView

        return TerminalView()
    from .cell import CellView

    return CellView(session)
