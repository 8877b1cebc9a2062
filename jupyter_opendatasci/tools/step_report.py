"""Builds a step's report for the model, and the output fingerprint that a replay compares."""

import re
from collections.abc import Iterable

import xxhash
from msgspec import structs

from ..formatting import truncate_middle
from ..messages import NO_OUTPUT_MESSAGE, Message, Output
from ..workspace.step_result import StepResult
from .base import ToolResult
from .context import TurnContext

MAX_CHARACTERS = 12_000
MAX_CHARACTERS_SMALL = 2_000
MAX_IMAGES = 4

_DURATION = r"\d[\d.,:]*(?:e-?\d+)? ?(?:[nµμum]?s|secs?|seconds?|min(?:utes?)?)\b"
_VOLATILE_PATTERN = re.compile(
    r"0x[0-9a-f]{6,}"
    r"|^(?:CPU times|Wall time):.*|^.*per loop \(mean.*"
    rf"|\b(?:elapsed|took|runtime|(?:total|run|fit|train(?:ing)?|execution) time|time taken|(?:done|finished|"
    rf"completed|trained|fitted|loaded|ran) in|^time)\b[^\d\n]{{0,20}}{_DURATION}"
    r"|\belapsed\b[^\d\n]{0,20}\d[\d.:]*(?:e-?\d+)?"
    r"|\b(?:fit|score)_time['\"]?: array\([^)]{0,2000}\)"
    # The header of a statsmodels summary.
    r"|^Date: +\w{3}, \d\d \w{3} \d{4}|^Time: +\d\d:\d\d:\d\d"
    r"|/(?:var/folders|tmp)/\S+|memory usage: .*",
    re.I | re.M,
)
# Multithreaded sums, as with `n_jobs`, differ from run to run in their last digits.
_FULL_PRECISION_PATTERN = re.compile(r"(?<![\w.])(?=[\d.]{16})\d+\.\d+")


def fingerprint_outputs(outputs: Iterable[Output]) -> str:
    """Return a hash of `outputs` that ignores memory addresses, timings, warnings and progress bars."""
    text = "".join(
        (output.image.data_fingerprint or output.image.data) if output.image else output.text
        for output in outputs
        if output.kind not in ("stderr", "error")
    )
    text = _FULL_PRECISION_PATTERN.sub(lambda number: repr(float(f"{float(number[0]):.12g}")), text)
    normalized = " ".join(_VOLATILE_PATTERN.sub("", text).split())
    return xxhash.xxh3_64_hexdigest(normalized.encode(errors="replace"))


def get_last_error(outputs: Iterable[Output]) -> str:
    """Return the last line of the last error in `outputs`, which has its type and message."""
    lines = [line for item in outputs if item.kind == "error" for line in item.text.strip().splitlines()]
    return lines[-1][:300] if lines else "it failed"


def build_step_report(step: StepResult, context: TurnContext) -> ToolResult:
    execution = step.execution
    failed = execution.status != "ok"
    images = []
    if context.config.privacy == "schema":
        parts = [step.schema]
    else:
        parts = ["[a plot, shown to the user]" if o.image else o.text.strip("\n") for o in execution.outputs]
        # The API rejects images in an error result.
        if not failed and not context.is_small_model:
            images = [output.image for output in execution.outputs if output.image][-MAX_IMAGES:]
    parts += [f"Data warning: {warning}" for warning in step.warnings] + step.notes
    text = "\n".join(filter(None, parts)) or NO_OUTPUT_MESSAGE
    return ToolResult(text, failed, images, execution.outputs)


def truncate_message(message: Message, *, is_small_model: bool) -> Message:
    max_characters = MAX_CHARACTERS_SMALL if is_small_model else MAX_CHARACTERS
    text = truncate_middle(message.content, max_characters, "; print less")
    return message if text is message.content else structs.replace(message, content=text)
