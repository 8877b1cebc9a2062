"""Keeps stored code whose secrets were masked from running as if it were the original."""

import itertools
import json

from msgspec import structs

from ..errors import TurnError
from ..messages import Message, ToolCall
from ..redaction import MASK, redact_code
from ..redaction.known import KNOWN_SECRETS
from ..turns import CodeStep, Turn
from . import signing

MAX_RESTORE_ATTEMPTS = 2_000


def record_original_code(step: CodeStep) -> None:
    """Store in `step` the mask count and signature that distinguish its original code from a masked copy."""
    step.mask_count = step.code.count(MASK)
    if redact_code(step.code) != step.code:
        step.code_signature = signing.compute_signature(step.code)


def is_masked(step: CodeStep) -> bool:
    """Return whether the code of `step` has a mask that it did not have when it ran."""
    return step.code.count(MASK) > step.mask_count


def restore_step(step: CodeStep) -> CodeStep:
    """Return `step` with its original code, filled in from the secrets that this process knows.

    Raises TurnError if the code is masked and no combination of known secrets matches its signature.
    """
    if not is_masked(step):
        return step
    first, *rest = step.code.split(MASK)
    candidates = [*KNOWN_SECRETS.list_values(), MASK] if step.code_signature else []
    combinations = itertools.chain(
        ([candidate] * len(rest) for candidate in candidates), itertools.product(candidates, repeat=len(rest))
    )
    for secrets in itertools.islice(combinations, MAX_RESTORE_ATTEMPTS):
        code = first + "".join(secret + part for secret, part in zip(secrets, rest, strict=True))
        if signing.is_signed(code, step.code_signature):
            return structs.replace(step, code=code)
    line = next(line.strip() for line in step.code.splitlines() if MASK in line)
    raise TurnError(
        f"The recorded code was stored with a secret masked, so it was not run: {line[:200]}\n"
        "Put the secret in a variable, name it in the prompt, and use --fresh to ask the model again."
    )


def record_open_calls(turn: Turn) -> None:
    """Before a paused `turn` is stored, count the masks that the model itself wrote in its open calls."""
    for call in turn.open_calls:
        call.mask_count = _count_masks(call)


def reject_masked_calls(turn: Turn) -> None:
    """Answer with an error each open call of a resumed `turn` whose arguments were masked in storage."""
    text = "This call did not run: a secret in its arguments was masked when the paused turn was stored."
    turn.messages += [
        Message("tool", text, tool_call_id=call.id, is_error=True)
        for call in turn.open_calls
        if _count_masks(call) > call.mask_count
    ]


def _count_masks(call: ToolCall) -> int:
    return json.dumps(call.arguments, default=str).count(MASK)
