"""Routes messages between the sidebar of each browser tab and its `ChatController`."""

from typing import TYPE_CHECKING, Any

from ..frontend.transport import ChatMessage, Disconnect, IncomingMessage, OpenChat
from ..session import NotebookSession

if TYPE_CHECKING:
    from .controller import ChatController


class SidebarRouter:
    def __init__(self, session: NotebookSession) -> None:
        self._session = session
        self._transport = session.client.transport
        self._chats: dict[str, tuple[str, ChatController]] = {}
        """The view id and the controller, by tab."""
        self._transport.message_received.connect(self._on_message)
        session.closed.connect(self._close_all_chats)

    def _on_message(self, tab: str, incoming: IncomingMessage) -> None:
        view_id, controller = self._chats.get(tab, ("", None))
        if isinstance(incoming, Disconnect):
            self._close_chat(tab)
        elif isinstance(incoming, OpenChat):
            if incoming.view != view_id:
                self._open_chat(tab, incoming.view)
            self._transport.send(tab, {"type": "opened", "view": incoming.view})
        elif isinstance(incoming, ChatMessage) and controller and incoming.view == view_id != "":
            controller.receive(incoming.message)

    def _open_chat(self, tab: str, view_id: str) -> None:
        from .controller import ChatController  # `%load_ext` imports this module, and must stay fast.

        def send_message(message: dict[str, Any]) -> None:
            self._transport.send(tab, {"type": "chat", "view": view_id, "message": message})

        self._close_chat(tab)
        self._chats[tab] = view_id, ChatController(self._session, send_message)

    def _close_chat(self, tab: str) -> None:
        if chat := self._chats.pop(tab, None):
            chat[1].close()

    def _close_all_chats(self) -> None:
        for tab in list(self._chats):
            self._close_chat(tab)
