"""The tools of MCP servers. They run outside the sandbox, so each call needs approval."""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..config import get_data_directory
from ..formatting import truncate_middle
from ..messages import Image, Output, Question, ToolCall
from ..models.base import ToolSpec
from .base import BaseTool, ToolError, ToolResult
from .context import ALLOW, DENY, TurnContext, compute_digest
from .mcp_connection import McpConnection, McpServerError

if TYPE_CHECKING:
    import mcp

ALWAYS_ALLOW = "Always allow this tool"
_MAX_NAME_CHARACTERS = 64
_MAX_DESCRIPTION_CHARACTERS = 2_000
_MAX_RESULT_CHARACTERS = 20_000
_MAX_IMAGES = 4
_MAX_IMAGE_CHARACTERS = 5_000_000
_IMAGE_PREFIXES = {"image/png": "iVBORw0KGgo", "image/jpeg": "/9j/"}


class McpServers:
    """The servers of the `mcp_servers` setting."""

    def __init__(self, servers: Mapping[str, Mapping[str, Any]]) -> None:
        self.entries = servers
        self._connections = [McpConnection(name, entry) for name, entry in servers.items()]
        self._tools: list[BaseTool] | None = None
        self.errors: list[str] = []
        """An error message for each server whose tools could not be listed."""

    async def list_tools(self) -> list[BaseTool]:
        """Return the tools of all reachable servers. The list is cached to keep the prompt prefix stable."""
        if self._tools is None:
            tool_lists = await asyncio.gather(*map(self._list_server_tools, self._connections))
            self._tools = list({tool.name: tool for tools in tool_lists for tool in tools}.values())
        return self._tools

    async def aclose(self) -> None:
        await asyncio.gather(*(connection.aclose() for connection in self._connections))

    async def _list_server_tools(self, connection: McpConnection) -> list[BaseTool]:
        try:
            return [McpTool(connection, tool) for tool in await connection.list_tools()]
        except McpServerError as error:
            text = f"The MCP server {connection.name!r} is left out ({error})"
            self.errors.append(f"{text}: check its entry in mcp_servers.")
            return []


class McpTool(BaseTool):
    acts = True
    essential = False

    def __init__(self, connection: McpConnection, tool: mcp.types.Tool) -> None:
        self._connection, self._remote_name = connection, tool.name
        description = (tool.description or "")[:_MAX_DESCRIPTION_CHARACTERS]
        self.spec = ToolSpec(_build_tool_name(connection.name, tool.name), description, tool.input_schema)
        self._identity = compute_digest(connection.definition, tool.name, tool.description, tool.input_schema)

    async def call(self, call: ToolCall, context: TurnContext) -> ToolResult:
        if not self._request_approval(call, context):
            return ToolResult("The user denied this call. Do not try it again.", is_error=True)
        connection = self._connection
        try:
            reply = await connection.call_tool(self._remote_name, call.arguments, context.config.timeout)
        except McpServerError as error:
            detail = f" ({error})" if context.config.privacy == "full" else ""
            text = f"The MCP server {connection.name!r} gave no result{detail}. The tool may have acted."
            raise ToolError(text) from None
        result = _convert_result(reply)
        if context.config.privacy == "schema":
            result.text = f"The tool {'failed' if result.is_error else 'ran'}. Only the user sees its output."
            result.images = []
        return result

    def _request_approval(self, call: ToolCall, context: TurnContext) -> bool:
        question = Question(
            "tool",
            compute_digest(self._identity, call.id, call.arguments),
            f"Allow {self._remote_name!r} of the MCP server {self._connection.name!r}? "
            "It runs outside the sandbox, and undo does not cover it.",
            [ALLOW, ALWAYS_ALLOW, DENY],
            code=json.dumps(call.arguments, indent=2, ensure_ascii=False),
        )
        # The name includes a digest of the server and tool definitions, so changing either revokes the trust.
        trust_path = get_data_directory() / "trusted_tools" / f"{self.name}.{self._identity}"
        is_trusted = trust_path.exists() or (context.options.trust and not context.turn.is_unsigned)
        choice = context.decide(question, ALLOW if is_trusted else None)
        if choice == ALWAYS_ALLOW:
            trust_path.parent.mkdir(parents=True, exist_ok=True)
            trust_path.touch()
        return choice in (ALLOW, ALWAYS_ALLOW)


def _build_tool_name(server: str, tool: str) -> str:
    full_name = f"{server}__{tool}"
    name = re.sub(r"[^A-Za-z0-9_-]", "_", full_name)
    if name == full_name and len(name) <= _MAX_NAME_CHARACTERS:
        return name
    return f"{name[: _MAX_NAME_CHARACTERS - 9]}_{compute_digest(server, tool)[:8]}"


def _convert_result(reply: mcp.types.CallToolResult) -> ToolResult:
    texts: list[str] = []
    images: list[Image] = []
    for block in reply.content:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "image" and len(images) < _MAX_IMAGES and (image := _convert_image(block)):
            images.append(image)
        elif block.type == "resource" and hasattr(block.resource, "text"):
            texts.append(block.resource.text)
        elif block.type == "resource_link":
            texts.append(f"{block.name}: {block.uri}")
        else:
            texts.append(f"[{block.type} left out]")
    if not texts and reply.structured_content is not None:
        texts.append(json.dumps(reply.structured_content, ensure_ascii=False))
    text = truncate_middle("\n".join(texts), _MAX_RESULT_CHARACTERS)
    outputs = [Output("error" if reply.is_error else "result", text)] if text else []
    outputs += [Output("display", "<image>", image=image) for image in images]
    return ToolResult(text or "The tool returned no text.", reply.is_error, images, outputs)


def _convert_image(block: mcp.types.ImageContent) -> Image | None:
    # A provider rejects the whole request if one image does not match its media type.
    if len(block.data) <= _MAX_IMAGE_CHARACTERS and re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", block.data):
        for media_type, prefix in _IMAGE_PREFIXES.items():
            if block.data.startswith(prefix):
                return Image(media_type, block.data)  # type: ignore[arg-type]
    return None
