"""A real MCP server. With a listening socket's descriptor as its argument it serves HTTP, otherwise stdio."""

import asyncio
import base64
import os
import socket
import sys

from mcp.server.mcpserver import Context, Image, MCPServer

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
server = MCPServer("warehouse")
calls = []


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    calls.append((a, b))
    return a + b


@server.tool()
def about() -> dict:
    return {"pid": os.getpid(), "calls": len(calls), "cwd": os.getcwd(), "environment": sorted(os.environ)}


@server.tool()
def team(ctx: Context) -> str:
    return ctx.headers["x-team"]


@server.tool(name="charts.draw")
def draw() -> list:
    return [Image(data=base64.b64decode(PIXEL), format="png"), Image(data=b"not a picture", format="png")]


@server.tool()
async def stall() -> str:
    await asyncio.sleep(600)


@server.tool()
def crash() -> str:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
        web.run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
