"""The provider for the Chat Completions API of Ollama, vLLM, llama.cpp and other compatible servers."""

from dataclasses import dataclass, field
from typing import ClassVar

from ..events import NoticeEvent
from ..messages import Image, Message, Usage
from .base import Request
from .normalization import Exchange
from .openai_client import OpenAIModel, to_data_url
from .repetition import RepetitionDetector
from .request_cache import Json, Part, encode_json, encode_with_list
from .request_errors import RequestError
from .response_builder import Events, ResponseBuilder
from .tool_call_parser import is_small_model, recover_calls

# No tokeniser averages this many bytes per token, so a lower token count means that the prompt was truncated.
_MAX_BYTES_PER_TOKEN = 10
# Gemini accepts this as the signature of a tool call that another model generated.
_PLACEHOLDER_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@dataclass
class _ChatCompletionsBuilder(ResponseBuilder):
    _repetition: RepetitionDetector = field(default_factory=RepetitionDetector)

    def parse_event(self, event: Json) -> Events:
        if usage := event.get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            self.usage = Usage(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0, cached)
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {}
            reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
            self._repetition.check_text(reasoning + (delta.get("content") or ""))
            yield from self.append_reasoning(reasoning)
            yield from self.append_text(delta.get("content") or "")
            for fragment in delta.get("tool_calls") or []:
                yield from self._extend_call(fragment)
            if reason := choice.get("finish_reason"):
                if reason in ("error", "abort", "canceled"):
                    raise RequestError("interrupted", f"unexpected finish_reason {reason}")
                if reason in ("length", "model_length"):
                    self.finish_reason = "length"
                else:
                    self.finish_reason = "refusal" if reason == "content_filter" else "done"
                for call in self.calls:
                    yield from call.append_arguments("", last=True)

    def _extend_call(self, fragment: Json) -> Events:
        index, function = fragment.get("index") or 0, fragment.get("function") or {}
        call, call_id, name = self._calls_by_index.get(index), fragment.get("id"), function.get("name")
        arguments = function.get("arguments")
        arguments_text = encode_json(arguments).decode() if isinstance(arguments, dict) else arguments or ""
        # Some servers give every call index 0, some omit the id, and some repeat the name in each fragment.
        if call is None or (name and (call_id != call.id if call_id else call.is_complete)):
            call = self.begin_call(index, call_id, name or "")
        call.name = call.name or name or ""
        call.extra = fragment.get("extra_content") or call.extra
        self._repetition.check_text(arguments_text)
        yield from call.append_arguments(arguments_text)


class ChatCompletionsModel(OpenAIModel):
    path = "/chat/completions"
    builder_class = _ChatCompletionsBuilder
    compatibility_fallbacks: ClassVar = {
        "omit_stream_options": r"stream_options",
        "rename_max_tokens": r"max_completion_tokens",
        "resend_reasoning": r"reasoning_content",
        "sign_calls": r"thought_signature",
    }
    _truncation_reported = False

    def build_parameters(self, request: Request) -> Json:
        body: Json = {"model": self.name, "stream": True}
        if "omit_stream_options" not in self.active_fallbacks:
            body["stream_options"] = {"include_usage": True}
        if self.config.max_tokens:
            name = "max_completion_tokens" if "rename_max_tokens" in self.active_fallbacks else "max_tokens"
            body[name] = self.config.max_tokens
        if request.tools:
            body["tools"] = [tool.as_function for tool in request.tools]
        return body

    def render_exchange(self, exchange: Exchange, reply: list[Part]) -> list[Json]:
        messages = [self._render_reply(exchange.reply, exchange)] if exchange.reply else []
        messages += [{"role": "tool", "tool_call_id": r.call_id, "content": r.text} for r in exchange.results]
        # A tool message accepts only text, so its images follow in a user message.
        images = [image for result in exchange.results for image in result.images]
        parts = ["The images that the tool showed:", *images, *exchange.prompt] if images else exchange.prompt
        texts = [part for part in parts if isinstance(part, str)]
        if parts:
            content = "\n\n".join(texts) if texts == parts else [_build_content_part(part) for part in parts]
            messages.append({"role": "user", "content": content})
        return messages

    def _render_reply(self, reply: Message, exchange: Exchange) -> Json:
        message: Json = {"role": "assistant", "content": exchange.text}
        extras = reply.native.get("extras", {}) if reply.native.get("model") == self.name else {}
        default_extra = _PLACEHOLDER_SIGNATURE if "sign_calls" in self.active_fallbacks else None
        for call in exchange.calls:
            function = {"name": call.name, "arguments": encode_json(call.arguments).decode()}
            entry: Json = {"id": call.id, "type": "function", "function": function}
            if extra := extras.get(call.id) or default_extra:
                entry["extra_content"] = extra
            message.setdefault("tool_calls", []).append(entry)
        if "resend_reasoning" in self.active_fallbacks:
            message["reasoning_content"] = reply.thinking_content
        return message

    def encode_body(self, request: Request, parameters: Json, exchanges: list[bytes]) -> bytes:
        if request.system.strip():
            exchanges = [encode_json({"role": "system", "content": request.system}), *exchanges]
        return encode_with_list(parameters, "messages", exchanges)

    def finalize_message(self, request: Request, builder: ResponseBuilder, message: Message) -> Events:
        pairs = zip(message.tool_calls, builder.calls, strict=True)
        if extras := {call.id: partial.extra for call, partial in pairs if partial.extra}:
            message.native = {"model": self.name, "extras": extras}
        recent_size = sum(len(m.content) - m.content.count(" ") for m in request.messages[-50:])
        min_tokens = (len(request.system) + recent_size) / _MAX_BYTES_PER_TOKEN
        if 0 < message.input_tokens < min_tokens and not self._truncation_reported:
            self._truncation_reported = True
            yield NoticeEvent(
                f"The server counted only {message.input_tokens:,} input tokens, so it seems to truncate the "
                "conversation. Increase its context length (for Ollama, OLLAMA_CONTEXT_LENGTH=32768)."
            )
        yield from recover_calls(message, request, small=is_small_model(self.name))


def _build_content_part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": to_data_url(part)}}
