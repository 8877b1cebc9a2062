"""Runs one tool call and streams the events that it emits."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing

from ..errors import OpenDataSciError
from ..events import AgentStreamEvent, ToolCallEvent, ToolResultEvent
from ..messages import Message, ToolCall
from ..redaction import redact_value
from ..tools.base import BaseTool, ToolError, ToolResult
from ..tools.context import TurnContext
from ..tools.step_report import truncate_message


async def stream_progress(
    function: Callable[[], Awaitable[None]], context: TurnContext
) -> AsyncGenerator[AgentStreamEvent]:
    """Yield the events that `function` emits until it returns. Closing the stream cancels it."""
    events: asyncio.Queue[AgentStreamEvent | None] = asyncio.Queue()
    context.emit = events.put_nowait
    task = asyncio.ensure_future(function())
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield event
        task.result()
    except asyncio.CancelledError:
        # Events emitted before the cancellation are still delivered.
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        while not events.empty():
            if event := events.get_nowait():
                yield event
        raise
    finally:
        if task.cancel():
            await asyncio.gather(task, return_exceptions=True)


async def run_tool_call(
    call: ToolCall, tools: Sequence[BaseTool], context: TurnContext
) -> AsyncGenerator[AgentStreamEvent]:
    """Run `call` and append its result to the turn. A tool's exception becomes an error result."""

    async def execute_call() -> None:
        try:
            result = await _get_permitted_tool(call, tools, context).call(call, context)
        except OpenDataSciError:
            raise
        except Exception as error:
            text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            result = ToolResult(text, is_error=True)
        message = Message(
            "tool",
            result.text or "(no output)",
            tool_call_id=call.id,
            is_error=result.is_error,
            images=result.images,
            outputs=result.outputs,
            workers=result.workers,
        )
        # Redaction comes first, since it cannot recognize a truncated secret.
        message = truncate_message(redact_value(message), is_small_model=context.is_small_model)
        context.turn.messages.append(message)
        context.emit(ToolResultEvent(message.content, {"name": call.name}, call=call, message=message))

    yield ToolCallEvent(call.name, {"id": call.id, "arguments": call.arguments}, call=call)
    async with aclosing(stream_progress(execute_call, context)) as events:
        async for event in events:
            yield event


def _get_permitted_tool(call: ToolCall, tools: Sequence[BaseTool], context: TurnContext) -> BaseTool:
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None:
        raise ToolError(f"There is no tool {call.name}. Use one of: {', '.join(t.name for t in tools)}.")
    if tool.acts and context.turn.mode != "work":
        raise ToolError(f"{call.name} is not available in {context.turn.mode} mode.")
    return tool
