"""Serialises a turn for a notebook: prompts, code, answers and decisions, but no step output."""

import math
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from ..messages import Change, Message
from ..redaction import redact_field
from ..turn_setup import TurnSetup
from ..turns import ChatHistoryCompaction, Turn
from . import output_cache, signing
from .migrations import Stored

MAX_DEPTH = 32
OMITTED_OUTPUT = "[This output was not kept with the notebook. Run the code again if you need it.]"
_OMITTED_FEEDBACK = "[That answer was sent back for another look.]"
_UNSIGNED_FIELDS = ("signature", "cell")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_EXACT_INTEGER = 2**53


def serialize_turn(thread: str, turn: Turn) -> Stored:
    """Return the redacted and signed record of `turn`."""
    record = build_record(thread, turn) | {"updated": turn.updated, "seconds": round(turn.seconds, 1)}
    return record | {"signature": signing.compute_signature(record)}


def build_record(thread: str, turn: Turn) -> Stored:
    """Return the record of `turn` without `updated` and `seconds`, for detecting changes worth a write."""
    ask_call_ids = {call.id for call in turn.calls if call.name == "ask_user"}
    code = {call.id: call.arguments.get("code") for call in turn.calls}
    stripped = replace(
        turn,
        messages=[_strip_message(message, ask_call_ids) for message in turn.messages[1:]],
        changes=_strip_summaries(turn.changes),
        excluded=_strip_summaries(turn.excluded),
        pause=turn.pause and replace(turn.pause, changes=_strip_summaries(turn.pause.changes)),
        # A summary derives from outputs, and the user does not review it before sharing the notebook.
        compaction=turn.compaction and replace(turn.compaction, text=""),
        seconds=0.0,
        setup=_get_stored_setup(turn),
        charged_cost=turn.charged_cost if turn.pause or turn.continued_cost else 0.0,
    )
    record: Stored = msgspec.to_builtins(stripped, str_keys=True, enc_hook=str)
    for step in record.get("steps", ()):
        if step["code"] == code.get(step["call_id"]):
            del step["code"]
    header = {"thread": thread, "id": record.pop("id"), "created": record.pop("created")}
    del record["updated"]
    record.pop("seconds", None)
    return header | dict(_to_portable_json(record, MAX_DEPTH - 2))


def parse_record(record: Stored) -> Turn:
    """Convert `record` to a `Turn` without checking its signature. Raises ValueError if it is invalid."""
    turn = msgspec.convert(record | {"steps": []}, Turn)
    code = {call.id: call.arguments.get("code") for call in turn.calls}
    steps = msgspec.convert(record.get("steps", []), list[dict[str, Any]])
    steps = [{"code": code.get(str(step.get("call_id")))} | step for step in steps]
    turn.steps = msgspec.convert(record | {"messages": [], "steps": steps}, Turn).steps
    return turn


def deserialize_turn(record: Stored, *, outputs: bool = True) -> Turn:
    """Return the turn in `record` with valid messages. An unsigned record loses its approvals and plan."""
    turn = parse_record(record)
    signed = is_signed(record)
    turn.key = record.get("cell", turn.key)
    if not signed:
        turn.is_unsigned, turn.pause, turn.plan, turn.setup = True, None, "", None
        turn.decisions = [decision for decision in turn.decisions if decision.kind == "ask"]
    if turn.state == "running" or (turn.state == "paused" and turn.pause is None):
        turn.state = "stopped"
    cached = output_cache.load_turn(record["signature"]) if signed and outputs else None
    if cached:
        turn.changes, turn.pause, turn.compaction = cached.changes, cached.pause, cached.compaction
        turn.excluded = cached.excluded
    elif outputs and turn.compaction:
        # Without its text the summary covers only itself, so the model receives the original turns.
        turn.hidden, turn.compaction = True, ChatHistoryCompaction("", [turn.id])
    if cached and cached.messages:
        first, rest = cached.messages[0], cached.messages[1:]
    else:
        ask_call_ids = {call.id for call in turn.calls if call.name == "ask_user"}
        first = Message("user", turn.prompt.strip() or "(no prompt)")
        rest = [_add_placeholder(_strip_message(message, ask_call_ids)) for message in turn.messages]
    turn.messages = [first, *_normalize_messages(rest, is_paused=turn.state == "paused")]
    return turn


def is_signed(record: Stored) -> bool:
    signed_fields = {name: value for name, value in record.items() if name not in _UNSIGNED_FIELDS}
    return signing.is_signed(signed_fields, record.get("signature", ""))


def _get_stored_setup(turn: Turn) -> TurnSetup | None:
    """Return the setup of a turn that can be resumed or retried, without the note, which quotes outputs."""
    if turn.setup is None or turn.state in ("done", "undone"):
        return None
    return replace(turn.setup, options=replace(turn.setup.options, note=""))


def _strip_message(message: Message, ask_call_ids: set[str]) -> Message:
    if message.role == "assistant":
        return Message("assistant", message.content, message.tool_calls)
    # An `ask_user` result is a decision. Other tool results and generated feedback can quote data.
    content = message.content if message.role == "tool" and message.tool_call_id in ask_call_ids else ""
    return Message(message.role, content, tool_call_id=message.tool_call_id, is_error=message.is_error)


def _add_placeholder(message: Message) -> Message:
    if message.content or message.role == "assistant":
        return message
    return replace(message, content=OMITTED_OUTPUT if message.role == "tool" else _OMITTED_FEEDBACK)


def _strip_summaries(changes: list[Change]) -> list[Change]:
    return [replace(change, summary="", diff=None) for change in changes]


def _normalize_messages(messages: list[Message], *, is_paused: bool) -> list[Message]:
    """Return `messages` with unique call ids and one result per call, except calls pending if `is_paused`."""
    result: list[Message] = []
    seen_ids: set[str] = set()
    open_ids: dict[str, None] = {}

    def close_open_calls() -> None:
        result.extend(Message("tool", OMITTED_OUTPUT, tool_call_id=call, is_error=True) for call in open_ids)
        open_ids.clear()

    for message in messages:
        if message.role == "tool" and message.tool_call_id in open_ids:
            del open_ids[message.tool_call_id]
            result.append(message)
        elif message.role in ("user", "assistant"):
            close_open_calls()
            calls = {call.id: call for call in message.tool_calls if call.id and call.id not in seen_ids}
            seen_ids.update(calls)
            open_ids.update(dict.fromkeys(calls))
            if calls or message.content.strip():
                result.append(replace(message, tool_calls=list(calls.values())))
    if not is_paused:
        close_open_calls()
    return result


def _to_portable_json(value: Any, depth: int, field_name: object = "") -> Any:
    """Convert `value` to redacted JSON data that survives a round trip through JavaScript unchanged."""
    if isinstance(value, str):
        return redact_field(field_name, value if value.isascii() else _SURROGATE.sub("\ufffd", value))
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None
    if isinstance(value, int):
        return value if abs(value) <= _MAX_EXACT_INTEGER else str(value)
    if isinstance(value, dict | list | tuple) and depth <= 0:
        return None
    if isinstance(value, dict):
        items = (item for item in value.items() if item[0] != "__proto__")
        return {_to_portable_json(k, 0): _to_portable_json(v, depth - 1, k) for k, v in items}
    if isinstance(value, list | tuple):
        return [_to_portable_json(item, depth - 1) for item in value]
    return value
