"""Reconstructs the events of a stored turn, so that a continued turn shows its earlier steps."""

from collections.abc import Iterator

from ...events import AgentStreamEvent, ChangesEvent, MessageEvent, ToolCallEvent, ToolResultEvent
from ...turns import Turn


def iter_recorded_events(turn: Turn) -> Iterator[AgentStreamEvent]:
    calls = {call.id: call for call in turn.calls}
    for message in turn.messages:
        if message.role == "assistant":
            yield MessageEvent(message=message)
        elif call := calls.get(message.tool_call_id):
            yield ToolCallEvent(call.name, call=call)
            yield ToolResultEvent(message.content, call=call, message=message)
    if turn.applied:
        yield ChangesEvent(changes=turn.changes, applied=True, warnings=turn.warnings)
