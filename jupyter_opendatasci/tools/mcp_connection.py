"""The connection to one MCP server, through the official SDK."""

import asyncio
import contextlib
import importlib
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec

from ..config import PositiveFloat
from ..errors import ConfigError
from ..redaction import is_secret_name, redact, register_secret

if TYPE_CHECKING:
    import mcp

MAX_TOOLS = 500
_LOG_TAIL_BYTES = 300


class ServerDefinition(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of the `mcp_servers` setting."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    """Accepted for compatibility with other clients. `command` or `url` selects the transport."""
    connect_timeout: PositiveFloat = 30.0

    @classmethod
    def parse(cls, name: str, entry: Mapping[str, Any]) -> ServerDefinition:
        try:
            definition = msgspec.convert(entry, cls)
        except msgspec.ValidationError as error:
            raise ConfigError(f"The MCP server {name!r} is invalid in mcp_servers: {error}.") from None
        if bool(definition.command) == bool(definition.url):
            raise ConfigError(f"The MCP server {name!r} needs either a command or a url in mcp_servers.")
        for key, value in (definition.env | definition.headers).items():
            if is_secret_name(key):
                register_secret(value.removeprefix("Bearer "))
        return definition


class McpServerError(Exception):
    """A connection or request failure. The message is a clause that callers embed in a sentence."""


class McpConnection:
    """A client that connects on first use and reconnects after a disconnection."""

    def __init__(self, name: str, entry: Mapping[str, Any]) -> None:
        self.name, self.definition = name, ServerDefinition.parse(name, entry)
        self._owner_task: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[mcp.Client | McpServerError]
        self._closing: asyncio.Event

    async def list_tools(self) -> list[mcp.types.Tool]:
        tools: list[mcp.types.Tool] = []
        cursor = None
        async with self._use_client(self.definition.connect_timeout) as client:
            while len(tools) <= MAX_TOOLS:
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
        if len(tools) > MAX_TOOLS:
            raise McpServerError(f"it offers more than {MAX_TOOLS} tools")
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], timeout: float
    ) -> mcp.types.CallToolResult:
        async with self._use_client(timeout) as client:
            return await client.call_tool(name, arguments)

    async def aclose(self) -> None:
        if task := self._owner_task:
            self._closing.set()
            if not self._opened.done():
                task.cancel()
            await asyncio.wait([task])

    @contextlib.asynccontextmanager
    async def _use_client(self, timeout: float) -> AsyncIterator[mcp.Client]:
        if self._owner_task is None or self._owner_task.done() or self._closing.is_set():
            await self.aclose()
            self._opened, self._closing = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._owner_task = asyncio.create_task(self._run_client())
        client = await asyncio.shield(self._opened)
        if isinstance(client, McpServerError):
            raise client
        import mcp

        try:
            async with asyncio.timeout(timeout):
                yield client
        except Exception as error:
            if not isinstance(error, mcp.MCPError) or error.code == mcp.types.CONNECTION_CLOSED:
                self._closing.set()
            raise McpServerError(_format_error(error, timeout)) from error

    async def _run_client(self) -> None:
        """Keep the client open until `_closing` is set. The SDK requires one task to enter and exit it."""
        opened, closing, timeout = self._opened, self._closing, self.definition.connect_timeout
        reason = "it was closed"
        # Capture the server's stderr, which would otherwise appear in the notebook.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                await asyncio.to_thread(importlib.import_module, "mcp")
                async with contextlib.AsyncExitStack() as stack:
                    deadline = await stack.enter_async_context(asyncio.timeout(timeout))
                    client = await self._open_client(stack, log)
                    deadline.reschedule(None)
                    opened.set_result(client)
                    await closing.wait()
            except ImportError:
                reason = "the mcp package is missing; install this package with its `mcp` extra"
            except Exception as error:
                reason = _format_error(error, timeout) + _format_log_tail(log)
            finally:
                if not opened.done():
                    opened.set_result(McpServerError(reason))

    async def _open_client(self, stack: contextlib.AsyncExitStack, log: Any) -> mcp.Client:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        server = self.definition
        if server.url:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=server.headers, timeout=None))
            transport = streamable_http_client(server.url, http_client=http)
        else:
            # The default is not the workspace, because `python -m` and `npx` would load code from it.
            cwd = Path(server.cwd or "~").expanduser()
            parameters = mcp.StdioServerParameters(
                command=server.command, args=server.args, env=server.env, cwd=cwd
            )
            transport = mcp.stdio_client(parameters, errlog=log)
        return await stack.enter_async_context(mcp.Client(transport, validate_tool_results=False))


def _format_error(error: BaseException, timeout: float) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer within {timeout:g} s"
    return redact(str(error).partition("\n")[0] or type(error).__name__)[:300].rstrip(".")


def _format_log_tail(log: IO[str]) -> str:
    log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
    last_line = log.read().strip().rpartition("\n")[2]
    return f"; its last log line was: {redact(last_line)}" if last_line else ""
