"""The interface that every model provider implements."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any

from ..events import AgentStreamEvent
from ..messages import Message


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]

    @property
    def object_schema(self) -> dict[str, Any]:
        """`schema` without top-level combinators, which servers reject. Their properties become optional."""
        schema: dict[str, Any] = {"properties": {}} | self.schema | {"type": "object"}
        for keyword in ("anyOf", "oneOf", "allOf"):
            for alternative in schema.pop(keyword, []):
                schema["properties"] = alternative.get("properties", {}) | schema["properties"]
        return schema

    @property
    def as_function(self) -> dict[str, Any]:
        """The tool in the Chat Completions format, which chat templates also use."""
        function = {"name": self.name, "description": self.description, "parameters": self.object_schema}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class Request:
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    """Messages in any role order that ends in `user` or `tool`. A `system` message is sent as `user`."""


class BaseChatModel(ABC):
    name: str
    """The model id that is displayed under its answers."""
    small: bool = False
    """Whether the model is slow and text-only, and needs a short prompt, few tools and short outputs."""
    _body: bytes | None = None

    @property
    def last_request(self) -> dict[str, Any] | None:
        """The body of the last request, exactly as it was sent."""
        return json.loads(self._body) if self._body else None

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[AgentStreamEvent]:
        """Yield token, reasoning, tool-input, status and retry events, then one `MessageEvent`.

        The message is a complete reply with its usage, and never has a truncated tool call. Raises
        `ModelError` if retrying cannot succeed, after a `UsageEvent` for the tokens of the failed attempts.
        """

    async def warm_up(self) -> None:  # noqa: B027
        """Run the initialisation that needs no download, key or network, such as slow imports."""

    @abstractmethod
    async def aclose(self) -> None:
        """Release connections and processes."""
