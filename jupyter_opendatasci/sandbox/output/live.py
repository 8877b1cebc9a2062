"""Accumulates the outputs of a running step for display."""

from ...messages import Output
from .collector import strip_terminal_codes

MAX_TAIL_CHARACTERS = 4_000
_MAX_LIVE_OUTPUTS = 20


def append_live_output(outputs: list[Output], output: Output) -> list[Output]:
    """Return `outputs` plus `output`, truncated to the tail. The step's result contains the rest.

    A line that ends in a carriage return, such as a progress bar, is replaced by the stream's next text.
    """
    if output.kind not in ("stdout", "stderr"):
        return [*outputs, output][-_MAX_LIVE_OUTPUTS:]
    outputs = [_remove_redrawn_line(other) if other.kind == output.kind else other for other in outputs]
    outputs = [other for other in outputs if other.text or other.kind != output.kind]
    text = strip_terminal_codes(output.text) + "\r" * output.text.endswith("\r")
    if outputs and outputs[-1].kind == output.kind:
        text = outputs.pop().text + text
    return [*outputs, Output(output.kind, text[-MAX_TAIL_CHARACTERS:])][-_MAX_LIVE_OUTPUTS:]


def _remove_redrawn_line(output: Output) -> Output:
    text = output.text
    return Output(output.kind, text[: text.rfind("\n") + 1]) if text.endswith("\r") else output
