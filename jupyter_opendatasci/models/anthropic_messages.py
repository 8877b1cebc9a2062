"""The provider for Anthropic's Messages API."""

import time
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar

from ..config import OpenDataSciConfig
from ..errors import ModelError
from ..messages import Image, ToolCall, Usage
from .base import Request
from .defaults import DEFAULT_MODEL
from .hosted import PLACEHOLDER_KEY, HostedModel
from .normalization import Exchange
from .request_cache import Json, Part, encode_json, encode_with_list
from .request_errors import RequestError
from .response_builder import Events, FinishReason, ResponseBuilder

_FINISH_REASONS: dict[str, FinishReason] = {
    "end_turn": "done",
    "tool_use": "done",
    "stop_sequence": "done",
    "max_tokens": "length",
    "refusal": "refusal",
    "model_context_window_exceeded": "overflow",
}


@dataclass
class CacheLifetime:
    """Selects the prompt cache's TTL: five minutes, or one hour once two requests were further apart.

    The one-hour TTL costs an extra 0.75 times the input price for each token, once. An expired cache
    costs 1.25 times the input price for the whole conversation, after every pause.
    """

    _last_request_time: float | None = None
    _use_long_ttl: bool = False

    def get_cache_control(self, now: float) -> Json:
        if self._last_request_time is not None and 300 < now - self._last_request_time < 3600:
            self._use_long_ttl = True
        self._last_request_time = now
        return {"type": "ephemeral", "ttl": "1h"} if self._use_long_ttl else {"type": "ephemeral"}


@dataclass
class _MessagesBuilder(ResponseBuilder):
    _token_counts: Json = field(default_factory=dict)
    _thinking_blocks: dict[int, tuple[Json, list[str]]] = field(default_factory=dict)

    def parse_event(self, event: Json) -> Events:
        match event["type"]:
            case "content_block_delta":
                yield from self._extend_block(event["index"], event["delta"])
            case "content_block_start":
                yield from self._start_block(event["index"], event["content_block"])
            case "content_block_stop" if event["index"] in self._calls_by_index:
                yield from self._calls_by_index[event["index"]].append_arguments("", last=True)
            case "content_block_stop" if event["index"] in self._thinking_blocks:
                block, fragments = self._thinking_blocks[event["index"]]
                block["thinking"] = "".join(fragments)
            case "message_start":
                self._update_usage(event["message"].get("usage"))
            case "message_delta":
                self._update_usage(event.get("usage"))
                if (stop_reason := event["delta"].get("stop_reason")) is not None:
                    self._set_finish_reason(stop_reason)

    def _start_block(self, index: int, block: Json) -> Events:
        match block["type"]:
            case "text":
                yield from self.append_text(block["text"])
            case "tool_use":
                call = self.begin_call(index, block["id"], block["name"])
                if block.get("input"):  # Some gateways send the complete input here.
                    yield from call.append_arguments(encode_json(block["input"]).decode())
            case "thinking":
                self.parts.append(block)
                self._thinking_blocks[index] = (block, [block["thinking"]])
                yield from self.append_reasoning(("\n\n" if self.thinking else "") + block["thinking"])
            case "redacted_thinking":
                self.parts.append(block)

    def _extend_block(self, index: int, delta: Json) -> Events:
        match delta["type"]:
            case "text_delta":
                yield from self.append_text(delta["text"])
            case "input_json_delta":
                yield from self._calls_by_index[index].append_arguments(delta["partial_json"])
            case "thinking_delta":
                self._thinking_blocks[index][1].append(delta["thinking"])
                yield from self.append_reasoning(delta["thinking"])
            case "signature_delta":
                self._thinking_blocks[index][0]["signature"] = delta["signature"]

    def _update_usage(self, usage: Json | None) -> None:
        counts = self._token_counts
        counts |= {name: count for name, count in (usage or {}).items() if count}
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        total = counts.get("input_tokens", 0) + read + written
        self.usage = Usage(total, counts.get("output_tokens", 0), read, written)
        self.cache_write_1h_tokens = counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens", 0)

    def _set_finish_reason(self, stop_reason: str) -> None:
        reason = _FINISH_REASONS.get(stop_reason)
        if reason is None or (reason == "done" and self._calls_by_index and stop_reason != "tool_use"):
            raise RequestError("invalid_response", f"unexpected stop_reason {stop_reason}")
        self.finish_reason = reason


class AnthropicModel(HostedModel):
    package = "anthropic"
    default_base_url = "https://api.anthropic.com"
    path = "/v1/messages"
    builder_class = _MessagesBuilder
    compatibility_fallbacks: ClassVar = {
        "omit_thinking": r"adaptive|thinking\.(type|display)|^thinking: |does not support thinking",
        "omit_eager_input": r"eager_input_streaming",
        "omit_ttl": r"\bttl\b",
        "omit_cache_control": r"cache_control|prompt caching",
    }

    def __init__(self, config: OpenDataSciConfig) -> None:
        super().__init__(config, config.model or DEFAULT_MODEL)
        self._cache_lifetime = CacheLifetime()

    def create_client(self, sdk: ModuleType, **options: Any) -> Any:
        key = self.api_key or (PLACEHOLDER_KEY if self.uses_custom_endpoint else None)
        client = sdk.AsyncAnthropic(api_key=key, **options)
        if not (client.api_key or client.auth_token or client.credentials):
            if str(client.base_url).startswith(self.default_base_url):
                raise ModelError("There is no Anthropic key. Set ANTHROPIC_API_KEY or the api_key setting.")
            return sdk.AsyncAnthropic(api_key=PLACEHOLDER_KEY, **options)
        return client

    def build_parameters(self, request: Request) -> Json:
        body: Json = {"model": self.name, "max_tokens": self.config.max_tokens or 32_000, "stream": True}
        if "omit_thinking" not in self.active_fallbacks:
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        eager = {} if "omit_eager_input" in self.active_fallbacks else {"eager_input_streaming": True}
        for tool in request.tools:
            spec = {"name": tool.name, "description": tool.description, "input_schema": tool.object_schema}
            body.setdefault("tools", []).append(spec | eager)
        return body

    def render_exchange(self, exchange: Exchange, reply: list[Part]) -> list[Json]:
        user_blocks: list[Json] = []
        error_images: list[Image] = []
        for result in exchange.results:
            block: Json = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
            if result.is_error:  # An error result accepts only text, so its images follow it.
                block["is_error"] = True
                error_images += result.images
            elif result.images:
                block["content"] = [_build_block(part) for part in result.parts]
            user_blocks.append(block)
        user_blocks += [_build_block(part) for part in (*error_images, *exchange.prompt)]
        messages = [{"role": "assistant", "content": [_build_block(part) for part in reply]}] if reply else []
        return [*messages, {"role": "user", "content": user_blocks}]

    def encode_body(self, request: Request, parameters: Json, exchanges: list[bytes]) -> bytes:
        cache_fields = {"cache_control": self._cache_lifetime.get_cache_control(time.time())}
        if "omit_ttl" in self.active_fallbacks:
            cache_fields = {"cache_control": {"type": "ephemeral"}}
        # A single request without tools, such as a summary, is never continued, so caching only adds cost.
        if "omit_cache_control" in self.active_fallbacks or (not request.tools and len(exchanges) == 1):
            cache_fields = {}
        if request.system.strip():
            # All threads share this cache entry, and it survives a compaction.
            parameters = parameters | {"system": [_build_block(request.system) | cache_fields]}
        # The last breakpoint writes the new prefix. The one before it reads the previous request's prefix
        # at any distance, whereas the server itself looks back only 20 blocks.
        recent = [_add_cache_control(exchange, cache_fields) for exchange in exchanges[-2:]]
        return encode_with_list(parameters, "messages", exchanges[:-2] + recent)


def _build_block(part: Part | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if isinstance(part, Image):
        source = {"type": "base64", "media_type": part.media_type, "data": part.data}
        return {"type": "image", "source": source}
    return part


def _add_cache_control(exchange: bytes, cache_fields: Json) -> bytes:
    """Splice `cache_fields` into the last block of the encoded `exchange`, which ends in `}]}`."""
    return b"%s,%s]}" % (exchange[:-3], encode_json(cache_fields)[1:]) if cache_fields else exchange
