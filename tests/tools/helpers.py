"""Helpers that call a tool as the loop does."""

import pytest

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.messages import ToolCall
from jupyter_opendatasci.tools.context import Paused, TurnContext
from jupyter_opendatasci.turn_setup import TurnOptions
from jupyter_opendatasci.turns import Decision, Turn, generate_id


def create_context(options=None, **settings):
    return TurnContext(Turn.new("Go", "library"), OpenDataSciConfig(**settings), options or TurnOptions())


async def call_tool(tool, arguments, context=None, answer=None):
    """Call `tool`, asserting that it asks a question if and only if `answer` is given."""
    context, call = context or create_context(), ToolCall(generate_id(), tool.name, arguments)
    if answer:
        with pytest.raises(Paused) as pause:
            await tool.call(call, context)
        question = pause.value.question
        assert answer in question.choices
        context.turn.decisions.append(Decision(question.kind, question.key, answer))
    return await tool.call(call, context)
