"""Protocol-independent scripted replies, and request validation helpers."""

import json
import re
import threading
from dataclasses import dataclass, field


@dataclass
class Reply:
    text: str = ""
    thinking: str = ""
    calls: list = field(default_factory=list)
    """`(tool name, arguments)` pairs, or replies from `python_reply` and `tool_reply`."""
    fault: int | str | None = None
    """An HTTP status, or one of:

    error_event  an error in the middle of a 200 stream
    drop         the connection is cut in the middle
    early_end    the stream ends cleanly in the middle
    empty        a 200 with no events
    bad_json     the arguments of the calls are not JSON
    max_tokens   the length limit is reached, inside the last call if there is one
    refusal      the model declines
    overflow     the 400 for a prompt that is too long
    """
    delay: float = 0
    """Seconds of silence before the first byte."""
    gate: threading.Event | None = None
    """Blocks the stream after its first content chunk until the event is set."""
    error: str = "Scripted fault"
    retry_after: float | None = 0
    stop_reason: str | None = None
    output_tokens: int | None = None

    def __post_init__(self):
        self.calls = [pair for c in self.calls for pair in (c.calls if isinstance(c, Reply) else [c])]

    def serialize_calls(self):
        """Return each call's name and JSON arguments, corrupted as `fault` specifies."""
        written = [(name, json.dumps(arguments)) for name, arguments in self.calls]
        if self.fault == "bad_json":
            return [(name, text.replace(":", "", 1)) for name, text in written]
        if self.fault == "max_tokens" and written:
            name, text = written.pop()
            written.append((name, text[: len(text) * 2 // 3]))
        return written


def text_reply(text, **options):
    return Reply(text=text, **options)


def python_reply(code, text="", **options):
    return Reply(text=text, calls=[("run_python", {"code": code})], **options)


def tool_reply(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def parallel_reply(*replies, text="", **options):
    return Reply(text=text, calls=list(replies), **options)


def split_into_chunks(text):
    """Split `text` into stream fragments of 24 characters."""
    return re.findall(r".{1,24}", text, re.DOTALL)


class RejectedRequestError(Exception):
    """The real server would refuse this request."""

    def __init__(self, reason, status=400):
        super().__init__(reason)
        self.status = status


def require(condition, reason):
    if not condition:
        raise RejectedRequestError(reason)


def require_known_fields(fields, known_fields, path_prefix):
    for name in fields:
        require(name in known_fields, f"{path_prefix}{name}: Extra inputs are not permitted")
