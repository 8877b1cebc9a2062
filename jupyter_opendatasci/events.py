"""The events that a running turn emits. Every user interface consumes them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .messages import Change, Message, Output, Question, ToolCall, Usage, WorkerSection
from .selection import build_answer


@dataclass
class AgentStreamEvent:
    type: ClassVar[str]
    content: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


AgentEvent = AgentStreamEvent


class TokenEvent(AgentStreamEvent):
    """`content` is the next fragment of the model's text."""

    type = "token"


class ReasoningEvent(AgentStreamEvent):
    """`content` is the next fragment of the model's reasoning."""

    type = "reasoning"


class ToolInputEvent(AgentStreamEvent):
    """`content` is all the code generated so far for an incomplete tool call."""

    type = "tool_input"


class StatusEvent(AgentStreamEvent):
    """`content` is a transient status, such as download progress, which the next event replaces."""

    type = "status"


class RetryEvent(AgentStreamEvent):
    """The reply is being requested again. Consumers must discard the events streamed for it."""

    type = "retry"


class NoticeEvent(AgentStreamEvent):
    """`content` is a notice for the user that needs no answer."""

    type = "notice"


@dataclass(kw_only=True)
class MessageEvent(AgentStreamEvent):
    """`message` is a completed reply of the model."""

    type = "message"
    message: Message


@dataclass(kw_only=True)
class UsageEvent(AgentStreamEvent):
    """`usage` has the token counts and cost of one model call. `metadata` has the same fields."""

    type = "usage"
    usage: Usage


@dataclass(kw_only=True)
class ToolCallEvent(AgentStreamEvent):
    """The tool named in `content` is starting. It is emitted again when `call` resumes after a question."""

    type = "tool_call"
    call: ToolCall


@dataclass(kw_only=True)
class ToolOutputEvent(AgentStreamEvent):
    """`output` was printed or displayed by the running tool. The tool's result includes it again."""

    type = "tool_output"
    output: Output


@dataclass(kw_only=True)
class ToolResultEvent(AgentStreamEvent):
    """`call` has finished. `content` is the result text that the model receives."""

    type = "tool_result"
    call: ToolCall
    message: Message


@dataclass(kw_only=True)
class WorkerProgressEvent(AgentStreamEvent):
    """`content` is the current status of the worker with index `worker`. `section` has its steps so far."""

    type = "worker_progress"
    worker: int
    task: str
    section: WorkerSection


@dataclass(kw_only=True)
class WorkerDoneEvent(WorkerProgressEvent):
    """A worker has finished. `content` is its report or, if `failed`, its error."""

    type = "worker_done"
    failed: bool = False


@dataclass(kw_only=True)
class ChangesEvent(AgentStreamEvent):
    """`changes` lists the turn's changes to variables and files. `applied` is whether they were applied."""

    type = "changes"
    changes: list[Change]
    applied: bool
    warnings: list[str]
    excluded: list[Change] = field(default_factory=list)
    """The changes that the user did not select. They are not in `changes`."""


@dataclass(kw_only=True)
class InputRequiredEvent(AgentStreamEvent):
    """The turn has paused. Pass the answer to `astream` to resume it."""

    type = "input_required"
    question: Question

    def __post_init__(self) -> None:
        self.content = self.question.text
        self.metadata |= {"choices": self.choices, "kind": self.question.kind, "code": self.question.code}

    @property
    def choices(self) -> list[str]:
        return self.question.choices

    def select_changes(self, names: Collection[str]) -> str:
        """Return the answer that applies only `names`. Raise `ConfigError` if that is not possible."""
        return build_answer(self.question, [names] if isinstance(names, str) else names)


class ResponseEvent(AgentStreamEvent):
    """`content` is the turn's answer. This is the last event of a successful turn."""

    type = "response"


class ErrorEvent(AgentStreamEvent):
    """`content` is the error message. This is the last event of a failed turn; nothing was applied."""

    type = "error"
