"""Defines the result of one question and the errors that count against the agent."""

from dataclasses import dataclass

from jupyter_opendatasci.models.request_errors import OVERFLOW_MESSAGE

# The prefixes of the errors that are caused by the model's output.
_AGENT_ERROR_PREFIXES = (
    "The model ",
    "The model's reply reached its length limit",
    "The turn reached its limit",
    "Nobody is here",
    OVERFLOW_MESSAGE,
)


@dataclass
class Attempt:
    answer: str
    steps: int
    """The number of model calls that returned a reply."""
    tokens: int
    cost: float | None
    error: str = ""


def exit_on_infrastructure_error(error: str) -> None:
    """Exit if `error` is not the agent's, such as an invalid key or overload, so that it is not scored."""
    if error and not error.startswith(_AGENT_ERROR_PREFIXES):
        raise SystemExit(f"Stopped: {error}\nGive the same --out to resume.")
