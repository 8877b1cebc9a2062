"""The `ask_user` tool, with which the model asks the user a question."""

from ..messages import Question, ToolCall
from .context import TurnContext, compute_digest
from .function import tool

MAX_CHOICES = 12


@tool(acts=False, essential=False)
async def ask_user(question: str, choices: list[str], call: ToolCall, context: TurnContext) -> str:
    """Ask the user to decide something that the data cannot settle and that changes the result.
    Offer two to four short choices; they can also type their own answer."""
    unique_choices = list(dict.fromkeys(filter(None, map(str.strip, choices))))[:MAX_CHOICES]
    user_question = Question("ask", compute_digest(call.id, question), question, unique_choices)
    return f"The user answered: {context.decide(user_question, context.options.answer)}"
