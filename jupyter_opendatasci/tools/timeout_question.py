"""The question whether to keep waiting for a step that has reached its timeout."""

from ..errors import TurnError
from ..execution.timeout_extension import WaitConfirmation
from ..messages import Question
from .context import TurnContext

KEEP_WAITING, STOP_STEP = "Keep waiting", "Stop the step"
TIMEOUT_QUESTION_KEY = "timeout"


def create_wait_confirmation(context: TurnContext) -> WaitConfirmation | None:
    """Return the callback that asks the user, or None if nobody can be asked during a step."""
    if (ask := context.ask_during_step) is None:
        return None

    async def confirm_wait(elapsed_seconds: float, max_seconds: float) -> bool:
        context.turn.step_timeout = max(context.turn.step_timeout, round(max_seconds))
        text = (
            f"This step has run for {elapsed_seconds:.0f} s and is still running. Keep waiting for another "
            f"{context.config.timeout:g} s? Without an answer it is stopped at {max_seconds:.0f} s."
        )
        question = Question("confirm", TIMEOUT_QUESTION_KEY, text, [KEEP_WAITING, STOP_STEP])
        try:
            return await ask(question) == KEEP_WAITING
        except TurnError:  # The interface could not ask.
            return False

    return confirm_wait
