"""The result of a turn, collected from its event stream."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

from ..errors import TurnError
from ..events import AgentStreamEvent, InputRequiredEvent, MessageEvent, ToolResultEvent, UsageEvent
from ..messages import Message, ToolCall, Usage
from .guardrails import GuardrailError
from .loop import FINAL_EVENT_TYPES

_TRANSIENT_EVENT_TYPES = ("token", "reasoning", "tool_input", "tool_output", "status")


@dataclass
class Step:
    """One reply of the model, with the results of the tools that it called."""

    text: str
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_results: list[Message] = field(default_factory=list)
    thinking: str = ""


@dataclass
class InvokeResult:
    steps: list[Step]
    text: str
    """The text of the last terminal step, or an empty string."""
    usage: Usage
    question: InputRequiredEvent | None = None
    """The open question of a paused turn. The next message answers it."""
    notices: list[str] = field(default_factory=list)
    """Informational messages for the user, such as an unreachable MCP server."""
    unbacked: list[str] = field(default_factory=list)
    """Numbers in the answer that no output backs."""
    conversation_id: uuid.UUID | None = None


async def collect_result(
    stream: AsyncIterator[AgentStreamEvent], is_terminal: Callable[[Step], bool]
) -> InvokeResult:
    """Consume `stream` and return the result. Raise `TurnError` if the turn fails."""
    events = [event async for event in stream if event.type not in _TRANSIENT_EVENT_TYPES]
    final_event = next((e for e in reversed(events) if e.type in FINAL_EVENT_TYPES), None)
    if final_event and final_event.type == "error":
        is_blocked = final_event.metadata.get("kind") == GuardrailError.__name__
        raise (GuardrailError if is_blocked else TurnError)(final_event.content)
    steps = _build_steps(events)
    if final_event and final_event.type == "response" and not steps:
        # The turn resumed at its final approval, so it called no model.
        steps = [Step(final_event.content)]
    return InvokeResult(
        steps,
        next((step.text for step in reversed(steps) if is_terminal(step)), ""),
        sum((event.usage for event in events if isinstance(event, UsageEvent)), Usage()),
        question=final_event if isinstance(final_event, InputRequiredEvent) else None,
        notices=[event.content for event in events if event.type == "notice"],
        unbacked=final_event.metadata.get("unbacked", []) if final_event else [],
    )


def _build_steps(events: Sequence[AgentStreamEvent]) -> list[Step]:
    steps: list[Step] = []
    for event in events:
        if isinstance(event, MessageEvent):
            message = event.message
            steps.append(Step(message.content, list(message.tool_calls), thinking=message.thinking_content))
        elif isinstance(event, ToolResultEvent):
            # A resumed turn begins with the remaining calls of an earlier reply.
            steps = steps or [Step("")]
            if event.call.id not in (call.id for call in steps[-1].tool_calls):
                steps[-1].tool_calls.append(event.call)
            steps[-1].tool_results.append(event.message)
    return steps
