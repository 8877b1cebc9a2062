"""Helpers that build messages and send requests to a model."""

import base64
import struct

from jupyter_opendatasci.messages import Image, Message
from jupyter_opendatasci.models.base import Request, ToolSpec

SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOLS = (ToolSpec("run_python", "Run Python code in the notebook and return its output.", SCHEMA),)


def user_message(text="Hello", **fields):
    return Message("user", text, **fields)


def tool_message(reply, text="42", index=0, **fields):
    return Message("tool", text, tool_call_id=reply.tool_calls[index].id, **fields)


async def collect_events(model, *messages, system="Be brief.", tools=TOOLS):
    return [event async for event in model.stream(Request(system, tools, messages or [user_message()]))]


async def get_reply(model, *messages, **options):
    return (await collect_events(model, *messages, **options))[-1].message


def get_event_contents(events, event_type):
    return [event.content for event in events if event.type == event_type]


def create_image(number=0, side=640, size=0):
    """Return a PNG header with dimension `side`, made unique by `number` and padded by `size` bytes."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">III", side, side, number)
    return Image("image/png", base64.b64encode(header + bytes(size)).decode())
