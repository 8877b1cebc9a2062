"""Sends requests to the browser tabs that show this kernel's notebook and run the extension.

Every tab listens on one fixed comm id, so a page reload breaks no connection.
"""

import asyncio
import contextlib
import logging
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from ...concurrency import get_background_loop
from ...errors import OpenDataSciError
from ...turns import generate_id
from ..signals import Signal
from . import comm_interceptor

COMM_ID = "opendatasci"
PROTOCOL = 2
MAX_REPLY_CHARACTERS = 200_000_000
REPLY_TIMEOUT_SECONDS = 15.0
PROBE_TIMEOUT_SECONDS = 0.3
_logger = logging.getLogger(__name__)


class FrontendError(OpenDataSciError):
    """The notebook in the browser could not be read or changed."""


class Hello(msgspec.Struct, tag="hello"):
    notebook: str
    protocol: int


class Disconnect(msgspec.Struct, tag="disconnect"):
    pass


class Reply(msgspec.Struct, tag="reply"):
    id: str
    notebook: str
    text: str = ""
    """One chunk of JSON. A Jupyter server closes a connection that sends a message over 10 MB."""
    more: bool = False
    error: str = ""


class OpenChat(msgspec.Struct, tag="open"):
    notebook: str
    view: str


class ChatMessage(msgspec.Struct, tag="chat"):
    view: str
    message: dict[str, Any]


class Regenerate(msgspec.Struct, tag="regenerate"):
    notebook: str
    cell: str
    resume: bool = False
    """Whether the cell's next run continues its interrupted turn instead of starting a new one."""


IncomingMessage = Hello | Disconnect | Reply | OpenChat | ChatMessage | Regenerate


@dataclass
class _PendingRequest:
    tab: str
    future: asyncio.Future[Reply | None]
    chunks: list[str] = field(default_factory=list)
    size: int = 0


sidebar_tab: ContextVar[str] = ContextVar("sidebar_tab", default="")
"""The tab whose sidebar started the current task."""
_pinned_tab: ContextVar[str] = ContextVar("pinned_tab", default="")


class FrontendTransport:
    comm_id = target_name = COMM_ID

    def __init__(self) -> None:
        self.message_received: Signal[[str, IncomingMessage]] = Signal()
        self._notebooks: dict[str, str] = {}
        """The notebook id of each tab that has ever connected, ordered by last message."""
        self._disconnected: set[str] = set()
        self._pending: dict[str, _PendingRequest] = {}
        self._kernel = comm_interceptor.get_kernel()

    def open(self) -> None:
        self._unregister = comm_interceptor.intercept_comm(COMM_ID, self.handle_msg)
        if hasattr(self._kernel, "comm_manager"):
            self._kernel.comm_manager.register_comm(self)
            self._open_comm()

    def close(self) -> None:
        self._unregister()
        if hasattr(self._kernel, "comm_manager"):
            self._kernel.comm_manager.comms.pop(COMM_ID, None)

    def pin_origin(self) -> None:
        """Bind the current task to the tab that started it, regardless of later execute requests."""
        _pinned_tab.set(sidebar_tab.get() or comm_interceptor.get_current_request().client)

    @property
    def notebook_id(self) -> str:
        """The server's id of the current task's notebook, or an empty string if no tab has connected."""
        if (origin := self._get_origin_tab()) in self._notebooks:
            return self._notebooks[origin]
        return next(reversed(list(self._notebooks.values())), "")

    @property
    def current_tab(self) -> str:
        """The tab that started the current task, else the notebook's latest tab, else an empty string."""
        notebook_id, origin = self.notebook_id, self._get_origin_tab()
        tabs = [tab for tab, notebook in list(self._notebooks.items()) if notebook == notebook_id]
        tabs = [tab for tab in tabs if tab not in self._disconnected]
        return origin if origin in tabs else next(reversed(tabs), "")

    def send(self, tab: str, message: dict[str, Any]) -> None:
        data = message | {"to": tab, "protocol": PROTOCOL}
        comm_interceptor.publish_message("comm_msg", {"comm_id": COMM_ID, "data": data})

    async def discover_tab(self) -> str:
        """Return `current_tab`, after probing the requesting frontend if it has not connected yet."""
        request = comm_interceptor.get_current_request()
        tab = self._get_origin_tab()
        is_unknown = tab not in self._notebooks and tab not in self._disconnected
        if is_unknown and tab == request.client and request.allows_stdin and comm_interceptor.can_intercept():
            self._open_comm()
            timeout = REPLY_TIMEOUT_SECONDS if request.from_lab else PROBE_TIMEOUT_SECONDS
            with contextlib.suppress(FrontendError):  # An error reply also registers the tab.
                await self._send_request(tab, {"type": "ping"}, timeout)
        return self.current_tab

    async def request[T](self, request: dict[str, Any], reply_type: type[T], tab: str = "") -> T | None:
        """Send `request` to `tab`, by default the current one. Return the reply, or None without one."""
        while target_tab := tab or await self.discover_tab():
            if reply := await self._send_request(target_tab, request, REPLY_TIMEOUT_SECONDS):
                try:
                    return msgspec.json.decode(reply.text, type=reply_type)
                except (ValueError, RecursionError) as error:
                    raise FrontendError(f"JupyterLab's answer cannot be read ({error}).") from None
            if tab:
                break
        return None

    async def _send_request(self, tab: str, request: dict[str, Any], timeout: float) -> Reply | None:
        request_id = generate_id()
        pending = self._pending[request_id] = _PendingRequest(tab, asyncio.get_running_loop().create_future())
        try:
            self.send(tab, request | {"id": request_id, "notebook": self._notebooks.get(tab, "")})
            await asyncio.wait([pending.future], timeout=timeout)
        finally:
            del self._pending[request_id]
        reply = pending.future.result() if pending.future.done() else None
        if reply is None:
            _logger.info("Tab %s did not reply to %r and counts as disconnected", tab, request["type"])
            self._disconnected.add(tab)
        elif reply.error:
            raise FrontendError(reply.error[:1000])
        return reply

    def handle_msg(self, message: dict[str, Any]) -> bool:
        """Dispatch `message` to the background loop. The interceptor and ipykernel both call this."""
        is_closing = message["msg_type"] == "comm_close"
        data = {"type": "disconnect"} if is_closing else message["content"].get("data")
        try:
            incoming = msgspec.convert(data, IncomingMessage)
        except msgspec.ValidationError:
            _logger.debug("Ignored a malformed frontend message")
            return True
        tab = str(message["header"].get("session"))
        get_background_loop().call_soon_threadsafe(self._dispatch_message, tab, incoming, context=Context())
        return True

    def handle_close(self, message: dict[str, Any]) -> None:
        self._kernel.comm_manager.register_comm(self)
        self.handle_msg(message)

    def _dispatch_message(self, tab: str, incoming: IncomingMessage) -> None:
        if isinstance(incoming, Hello) and incoming.protocol != PROTOCOL:
            incoming = Disconnect()
        if isinstance(incoming, Disconnect):
            self._disconnected.add(tab)
            for pending in self._pending.values():
                if pending.tab == tab and not pending.future.done():
                    pending.future.set_result(None)
        else:
            self._disconnected.discard(tab)
            if not isinstance(incoming, ChatMessage):
                self._notebooks.pop(tab, None)
                self._notebooks[tab] = incoming.notebook
        if isinstance(incoming, Reply):
            self._append_reply_chunk(tab, incoming)
        else:
            sidebar_tab.set(tab)
            self.message_received.emit(tab, incoming)

    def _append_reply_chunk(self, tab: str, reply: Reply) -> None:
        pending = self._pending.get(reply.id)
        if pending is None or pending.tab != tab or pending.future.done():
            return
        pending.chunks.append(reply.text)
        pending.size += len(reply.text)
        if pending.size > MAX_REPLY_CHARACTERS:
            pending.future.set_result(replace(reply, error="The notebook is too large to read."))
        elif not reply.more:
            pending.future.set_result(replace(reply, text="".join(pending.chunks)))

    def _get_origin_tab(self) -> str:
        return sidebar_tab.get() or _pinned_tab.get() or comm_interceptor.get_current_request().client

    def _open_comm(self) -> None:
        """Open the comm. JupyterLab replies with `Hello` if it has the extension, and otherwise closes it."""
        if comm_interceptor.get_current_request().from_lab:
            content = {"comm_id": COMM_ID, "target_name": COMM_ID, "data": {"protocol": PROTOCOL}}
            comm_interceptor.publish_message("comm_open", content)
