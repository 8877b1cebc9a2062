"""Caches a conversation in the provider's encoding, so that a request encodes only its new messages.

Signed thinking is valid only after the exact prefix that produced it, and history can be edited. Each
reply therefore stores a hash of that prefix and of itself, and its thinking is resent only if that matches.
"""

import itertools
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import xxhash

from ..messages import Image, Message, ToolCall
from .normalization import Exchange, build_exchange, inline_tool_calls, starts_exchange

# Above 20 images Anthropic lowers its limit on image dimensions. A request is limited to 32 MB.
MAX_IMAGES = 20
MAX_TOTAL_IMAGE_BYTES = 20_000_000
MAX_IMAGE_BYTES = 5 * 2**20

Json = dict[str, Any]
Part = str | ToolCall | Json
"""A part of a reply: text, a tool call or a provider-specific block."""
ExchangeRenderer = Callable[[Exchange, list[Part]], list[Json]]


class EncodedExchange(NamedTuple):
    """An encoded exchange. The counts and `prefix_hash` are cumulative and include this exchange."""

    message_count: int
    id_count: int
    image_count: int
    encoded: bytes
    prefix_hash: str


class RequestCache:
    def __init__(self, preamble: bytes, render: ExchangeRenderer, has_tools: bool) -> None:
        """Create an empty cache. `preamble` encodes all that precedes the messages, including the model."""
        self.used_ids: dict[str, None] = {}
        self._entries = [EncodedExchange(0, 0, 0, b"", xxhash.xxh3_128_hexdigest(preamble))]
        self._render = render
        self._has_tools = has_tools
        self._messages: list[Message] = []
        self._image_mask: list[bool] = []

    @property
    def last_entry(self) -> EncodedExchange:
        return self._entries[-1]

    @property
    def encoded_exchanges(self) -> list[bytes]:
        return [entry.encoded for entry in self._entries[1:]]

    def update(self, messages: Sequence[Message], rejected_images: Collection[int] = ()) -> None:
        """Re-encode `messages` from the first change, omitting images whose hash is in `rejected_images`."""
        messages, entries = list(messages), self._entries
        images = [image for m in messages if m.images and m.role != "assistant" for image in m.images]
        image_mask = _select_images(images, rejected_images)
        same_messages = _count_common_prefix(self._messages, messages)
        same_images = _count_common_prefix(self._image_mask, image_mask)
        # An entry is reusable only if the reply that follows it is also unchanged.
        while len(entries) > 1:
            if entries[-1].message_count < same_messages and entries[-1].image_count <= same_images:
                break
            entries.pop()
        while len(self.used_ids) > entries[-1].id_count:
            self.used_ids.popitem()
        self._messages, self._image_mask = messages, image_mask
        start = entries[-1].message_count
        first = start + 1 if len(entries) > 1 else 0
        ends = [i for i in range(first, len(messages)) if starts_exchange(messages[i])]
        for begin, end in itertools.pairwise([start, *ends, len(messages)]):
            self._append_exchange(messages[begin:end], end)

    def _append_exchange(self, messages: list[Message], end: int) -> None:
        previous = self.last_entry
        image_count = previous.image_count + sum(len(m.images) for m in messages if m.role != "assistant")
        image_mask = iter(self._image_mask[previous.image_count : image_count])
        exchange = build_exchange(messages, self.used_ids, image_mask)
        if not self._has_tools:
            exchange = inline_tool_calls(exchange)
        encoded = encode_json(self._render(exchange, _get_reply_parts(exchange, previous.prefix_hash)))[1:-1]
        prefix_hash = xxhash.xxh3_128_hexdigest(previous.prefix_hash.encode() + encoded)
        self._entries.append(EncodedExchange(end, len(self.used_ids), image_count, encoded, prefix_hash))


def encode_json(value: Any) -> bytes:
    # A lone surrogate, such as one from an undecodable file name, becomes a question mark.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str).encode(errors="replace")


def encode_with_list(fields: Json, name: str, items: Sequence[bytes]) -> bytes:
    """Encode `fields` as a JSON object, with the pre-encoded `items` as a list under `name`."""
    return b'%s,"%s":[%s]}' % (encode_json(fields)[:-1], name.encode(), b",".join(items))


def hash_reply(prefix_hash: str, text: str, calls: Sequence[ToolCall]) -> str:
    call_fields = [(call.id, call.name, call.arguments) for call in calls]
    return xxhash.xxh3_128_hexdigest(encode_json([prefix_hash, text, call_fields]))


def _get_reply_parts(exchange: Exchange, prefix_hash: str) -> list[Part]:
    """Return the reply's original parts if its stored hash matches, otherwise only its text and calls."""
    reply = exchange.reply
    stored_hash = reply and reply.native.get("seal")
    if not (reply and stored_hash and stored_hash == hash_reply(prefix_hash, reply.content, exchange.calls)):
        return [exchange.text, *exchange.calls] if exchange.text else [*exchange.calls]
    parts: list[Part] = []
    calls, text = iter(exchange.calls), reply.content
    for item in reply.native["layout"]:
        if not isinstance(item, int):
            parts.append(item or next(calls))
            continue
        if text[:item].strip():
            parts.append(text[:item])
        text = text[item:]
    while parts and isinstance(parts[-1], dict):
        parts.pop()  # Servers reject a reply that ends in a thinking block.
    return parts


def _select_images(images: Sequence[Image], rejected: Collection[int]) -> list[bool]:
    """Return the mask of `images` to send. The oldest half is evicted at once, to limit cache misses."""
    mask = [len(image.data) <= MAX_IMAGE_BYTES and hash(image.data) not in rejected for image in images]
    retained: list[int] = []
    size = 0
    for newest in itertools.compress(range(len(images)), mask.copy()):
        retained.append(newest)
        size += len(images[newest].data)
        if len(retained) > MAX_IMAGES or size > MAX_TOTAL_IMAGE_BYTES:
            while len(retained) > MAX_IMAGES // 2 or size > MAX_TOTAL_IMAGE_BYTES // 2:
                oldest = retained.pop(0)
                mask[oldest] = False
                size -= len(images[oldest].data)
    return mask


def _count_common_prefix(old: list[Any], new: list[Any]) -> int:
    if old == new[: len(old)]:  # The common case. It is fast because lists compare items by identity first.
        return len(old)
    pairs = enumerate(zip(old, new, strict=False))
    return next((i for i, (a, b) in pairs if a is not b and a != b), len(new))
