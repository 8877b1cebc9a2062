"""A strict fake model server on loopback, for the Messages, chat completions and Responses APIs."""

from .replies import Reply, parallel_reply, python_reply, text_reply, tool_reply
from .server import FakeServer

__all__ = ["FakeServer", "Reply", "parallel_reply", "python_reply", "text_reply", "tool_reply"]
