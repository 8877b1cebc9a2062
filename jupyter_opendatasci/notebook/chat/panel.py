"""The inline panel of `%agent chat`: the chat view as a widget in a cell's output."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
from IPython.display import publish_display_data

from ...errors import ConfigError
from ..frontend import comm_interceptor
from ..frontend.client import is_interactive
from ..session import NotebookSession
from .controller import ChatController

_BUNDLE_PATH = Path(__file__).parent.parent / "static" / "widget.js"
_CELL_MAGIC_HINT = "ask in a cell that begins with %%agent, on the lines below it"
_FALLBACK_TEXT = (
    f"If no chat panel shows here, run this cell again. Where there are no widgets, {_CELL_MAGIC_HINT}."
)
_close_callbacks: dict[str, Callable[[], None]] = {}
"""The function that closes each cell's panel, by cell id."""


class ChatPanel(anywidget.AnyWidget):
    """A widget whose only state is its loader. Turns are sent as messages, which notebooks do not save."""

    _esm = Path(__file__).with_name("loader.js").read_text(encoding="utf-8")

    def __repr__(self) -> str:
        return ""


def display_panel(session: NotebookSession) -> None:
    if session.kernel is None:
        print(f"The chat panel needs a notebook in a browser. Here, {_CELL_MAGIC_HINT}.")
        return
    if is_interactive():
        _display_widget(session)
    # The extension's style sheet hides this text while the widget is visible.
    markup = f'<small class="ods-panel-note">{_FALLBACK_TEXT}</small>'
    publish_display_data({"text/plain": _FALLBACK_TEXT, "text/html": markup})


def _display_widget(session: NotebookSession) -> None:
    if not _BUNDLE_PATH.exists():
        raise ConfigError("The chat view has not been built. Install the package again, with pip.")
    panel = ChatPanel()
    controller = ChatController(session, panel.send)

    def receive_message(content: Any) -> None:
        if content == {"type": "load"}:
            panel.send({"type": "bundle", "source": _BUNDLE_PATH.read_text(encoding="utf-8")})
        else:
            controller.receive(content)

    def close_panel() -> None:
        del _close_callbacks[cell_id]
        disconnect()
        stop_intercepting()
        controller.close()
        panel.close()

    stop_intercepting = comm_interceptor.intercept_comm_data(
        panel.model_id, lambda data: receive_message(data.get("content"))
    )
    panel.on_msg(lambda _, content, buffers: receive_message(content))
    cell_id = comm_interceptor.get_current_request().cell_id
    if cell_id in _close_callbacks:
        _close_callbacks[cell_id]()
    _close_callbacks[cell_id] = close_panel
    disconnect = session.closed.connect(close_panel)
    publish_display_data(*panel._repr_mimebundle_() or ({},))
