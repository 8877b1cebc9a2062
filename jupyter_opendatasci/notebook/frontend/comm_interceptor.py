"""Intercepts this package's comm messages before the kernel's queue, so that they arrive during a cell.

This is the only module that uses private attributes of ipykernel's shell stream. If they are missing,
nothing is intercepted and messages arrive between cells.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from IPython.core.getipython import get_ipython

CommHandler = Callable[[dict[str, Any]], bool]
_logger = logging.getLogger(__name__)
_handlers: dict[str, CommHandler] = {}


@dataclass(frozen=True)
class ExecuteRequest:
    """The frontend's properties, as reported by the latest execute request."""

    client: str = ""
    cell_id: str = ""
    allows_stdin: bool = False
    from_lab: bool = False


def get_kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)


def get_current_request() -> ExecuteRequest:
    kernel = get_kernel()
    parent = (kernel and kernel.get_parent("shell")) or {}
    metadata = parent.get("metadata") or {}
    return ExecuteRequest(
        client=str(parent.get("header", {}).get("session", "")),
        cell_id=str(metadata.get("cellId") or metadata.get("colab", {}).get("cell_id", "")),
        allows_stdin=bool(parent.get("content", {}).get("allow_stdin")),
        from_lab="deletedCells" in metadata and "cellId" in metadata,
    )


def can_intercept() -> bool:
    kernel = get_kernel()
    stream = getattr(kernel, "shell_stream", None)
    return (
        callable(getattr(stream, "_recv_callback", None))
        and getattr(stream, "_recv_copy", None) is False
        and getattr(kernel, "shell_channel_thread", None) is not None
    )


def intercept_comm_data(comm_id: str, handler: Callable[[dict[str, Any]], None]) -> Callable[[], None]:
    """Call `handler` with the `data` of each custom message of `comm_id`, as `intercept_comm` does.

    Other widget messages, such as trait updates, stay in the kernel's queue.
    """

    def handle_message(message: dict[str, Any]) -> bool:
        data = message["content"].get("data")
        if message["msg_type"] != "comm_msg" or not isinstance(data, dict):
            return False
        if is_custom := data.get("method", "custom") == "custom":
            handler(data)
        return bool(is_custom)

    return intercept_comm(comm_id, handle_message)


def intercept_comm(comm_id: str, handler: CommHandler) -> Callable[[], None]:
    """Pass each `comm_msg` and `comm_close` of `comm_id` to `handler`. Return the unregister function.

    `handler` runs on the shell channel thread, must not block, and returns whether it consumed the message.
    """
    if can_intercept():
        stream = get_kernel().shell_stream
        if not isinstance(stream._recv_callback, _CommInterceptor):
            stream._recv_callback = _CommInterceptor(get_kernel().session, stream._recv_callback)
        _handlers[comm_id] = handler
    else:
        _logger.debug("Interception is unavailable, so comm messages arrive only between cells")

    def unregister() -> None:
        if _handlers.get(comm_id) is handler:
            del _handlers[comm_id]

    return unregister


def publish_message(message_type: str, content: dict[str, Any]) -> None:
    """Broadcast a comm message without a parent cell. Any thread may call this."""
    kernel, payload = get_kernel(), msgspec.json.encode(content)
    kernel.session.send(kernel.iopub_socket, message_type, payload, ident=b"comm-opendatasci")


class _CommAddress(msgspec.Struct):
    comm_id: str


class _CommInterceptor:
    def __init__(self, session: Any, kernel_callback: Callable[[list[Any]], Any]) -> None:
        self._session = session
        self._kernel_callback = kernel_callback

    def __call__(self, frames: list[Any]) -> Any:
        return None if _handlers and self._try_handle(frames) else self._kernel_callback(frames)

    def _try_handle(self, frames: list[Any]) -> bool:
        try:
            _, parts = self._session.feed_identities(frames, copy=False)
            if b'"comm_' not in parts[1].bytes:
                return False
            handler = _handlers[msgspec.json.decode(parts[4].buffer, type=_CommAddress).comm_id]
            # `content=False` verifies the signature without recording it, so the kernel can verify it again.
            message = self._session.deserialize(parts, content=False, copy=False)
            message["content"] = self._session.unpack(message["content"])
        except ValueError, TypeError, LookupError, RecursionError:
            return False
        try:
            if message["msg_type"] not in ("comm_msg", "comm_close") or not handler(message):
                return False
        except Exception:
            _logger.exception("The handler of a frontend message failed")
        if self._session.auth:
            self._session._add_digest(parts[0].bytes)
        return True
