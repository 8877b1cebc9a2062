"""The interface of a tool."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from ..messages import Image, Output, ToolCall, WorkerSection
from ..models.base import ToolSpec
from .context import TurnContext


class ToolError(Exception):
    """A tool failure whose message is sent to the model verbatim."""


@dataclass
class ToolResult:
    """The result of a call. The model receives `text` and `images`; the user sees `outputs`."""

    text: str
    is_error: bool = False
    images: list[Image] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    workers: list[WorkerSection] = field(default_factory=list)


class BaseTool(ABC):
    spec: ToolSpec
    acts: bool = False
    """Whether the tool has side effects outside the sandbox. Plan mode and self-review reject such tools."""
    essential: bool = True
    """Whether the tool is also offered to a small model."""

    @property
    def name(self) -> str:
        return self.spec.name

    @abstractmethod
    async def call(self, call: ToolCall, context: TurnContext) -> ToolResult:
        """Execute `call`. Its `arguments` have not been validated."""
