"""Normalises any message list into exchanges that every provider accepts."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import xxhash
from msgspec import structs

from ..messages import Image, Message, ToolCall

IMAGE_PLACEHOLDER = "[An image is not shown here.]"
_VALID_ID = re.compile(r"[\w-]{1,40}", re.ASCII)


@dataclass
class CallResult:
    call_id: str
    text: str
    is_error: bool
    images: list[Image]

    @property
    def parts(self) -> list[str | Image]:
        return [self.text, *self.images]


@dataclass
class Exchange:
    """An assistant `reply` (None in the first exchange), one result per tool call, then the user's prompt."""

    reply: Message | None = None
    calls: list[ToolCall] = field(default_factory=list)
    results: list[CallResult] = field(default_factory=list)
    prompt: list[str | Image] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.reply.content if self.reply and self.reply.content.strip() else ""


def starts_exchange(message: Message) -> bool:
    return message.role == "assistant" and bool(message.tool_calls or message.content.strip())


def build_exchange(messages: list[Message], used_ids: dict[str, None], send_mask: Iterator[bool]) -> Exchange:
    """Normalise a reply and the `messages` up to the next one. `send_mask` selects the images to send."""
    exchange = Exchange(messages[0] if messages and starts_exchange(messages[0]) else None)
    open_calls = []
    for call in exchange.reply.tool_calls if exchange.reply else ():
        call_id = allocate_call_id(call.id, used_ids)
        valid_name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed"
        exchange.calls.append(ToolCall(call_id, valid_name, call.arguments))
        exchange.results.append(CallResult(call_id, "This call was not run.", True, []))
        open_calls.append((call.id, exchange.results[-1]))
    for message in messages:
        if message.role == "assistant":
            continue
        images = [image for image in message.images if next(send_mask)]
        notes = [IMAGE_PLACEHOLDER] if len(images) < len(message.images) else []
        text = "\n".join([message.content, *notes] if message.content.strip() else notes)
        matches = [pair for pair in open_calls if message.role == "tool" and pair[0] == message.tool_call_id]
        if matches:
            open_calls.remove(matches[0])
            result = matches[0][1]
            result.text, result.is_error, result.images = text or "(no output)", message.is_error, images
        else:
            label = "Output of an earlier step:\n" if message.role == "tool" else ""
            exchange.prompt += [label + text, *images] if text else images
    if not exchange.results and not exchange.prompt:
        exchange.prompt.append("Go on.")
    return exchange


def inline_tool_calls(exchange: Exchange) -> Exchange:
    """Return `exchange` with its calls and results as plain text, for a request without tools."""
    if not (exchange.reply and exchange.calls):
        return exchange
    calls = [f"[Called {c.name}: {json.dumps(c.arguments, ensure_ascii=False)}]" for c in exchange.calls]
    reply = structs.replace(exchange.reply, content="\n".join([exchange.text, *calls]).strip(), tool_calls=[])
    outputs: list[str | Image] = []
    for result in exchange.results:
        outputs += [f"Output:\n{result.text}", *result.images]
    return Exchange(reply, prompt=outputs + exchange.prompt)


def allocate_call_id(call_id: str, used_ids: dict[str, None]) -> str:
    """Add `call_id` to `used_ids` and return it, replaced deterministically if it is invalid or in use."""
    while call_id in used_ids or not _VALID_ID.fullmatch(call_id):
        # Nine alphanumeric characters is the strictest format that a server requires (Mistral).
        call_id = xxhash.xxh3_64_hexdigest(f"{call_id!a}{len(used_ids)}".encode())[:9]
    used_ids[call_id] = None
    return call_id
