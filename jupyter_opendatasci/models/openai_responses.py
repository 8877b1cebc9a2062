"""The provider for OpenAI's Responses API. Requests are stateless and resend reasoning in encrypted form."""

from typing import ClassVar

from ..messages import Image, ToolCall, Usage
from .base import Request
from .normalization import Exchange
from .openai_client import OpenAIModel, to_data_url
from .request_cache import Json, Part, encode_json, encode_with_list
from .request_errors import RequestError, extract_error_message
from .response_builder import Events, ResponseBuilder


class _ResponsesBuilder(ResponseBuilder):
    _has_refusal = False

    def parse_event(self, event: Json) -> Events:
        item = event.get("item") or {}
        match event["type"].removeprefix("response."), item.get("type"):
            case "output_text.delta", _:
                yield from self.append_text(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta", _:
                yield from self.append_reasoning(event["delta"])
            case "reasoning_summary_part.added", _ if self.thinking:
                yield from self.append_reasoning("\n\n")
            case "function_call_arguments.delta", _:
                yield from self._calls_by_index[event["output_index"]].append_arguments(event["delta"])
            case "refusal.delta", _:
                self._has_refusal = True
            case "output_item.added", "message" if self.text:
                yield from self.append_text("\n\n")
            case "output_item.added", "function_call":
                self.begin_call(event["output_index"], item["call_id"], item["name"])
            case "output_item.done", "function_call":
                call = self._calls_by_index[event["output_index"]]
                yield from call.append_arguments("" if call.buffer else item["arguments"], last=True)
            case "output_item.done", "reasoning" if item.get("encrypted_content"):
                self.parts.append({key: item[key] for key in ("type", "id", "summary", "encrypted_content")})
            case "completed" | "incomplete", _:
                self._finish_response(event["response"])
            case "failed" | "error", _:
                raise RequestError("interrupted", extract_error_message(event.get("response") or event))

    def _finish_response(self, response: Json) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
            self.usage = Usage(usage["input_tokens"], usage["output_tokens"], read, written)
        if self._has_refusal or (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            self.finish_reason = "refusal"
        else:
            self.finish_reason = "length" if response.get("status") == "incomplete" else "done"


class ResponsesModel(OpenAIModel):
    path = "/responses"
    builder_class = _ResponsesBuilder
    compatibility_fallbacks: ClassVar = {
        "omit_summary": r"reasoning\.summary|reasoning summaries",
        "omit_reasoning": r"unsupported parameter: 'reasoning|encrypted content is not supported",
    }

    def build_parameters(self, request: Request) -> Json:
        body: Json = {"model": self.name, "stream": True, "store": False}
        if request.system.strip():
            body["instructions"] = request.system
        if "omit_reasoning" not in self.active_fallbacks:
            body["include"] = ["reasoning.encrypted_content"]
            if "omit_summary" not in self.active_fallbacks:
                body["reasoning"] = {"summary": "auto"}
        if self.config.max_tokens:
            body["max_output_tokens"] = self.config.max_tokens
        if request.tools:
            # `strict` defaults to true, which would make every optional argument required.
            functions = (tool.as_function["function"] for tool in request.tools)
            body["tools"] = [{"type": "function", **function, "strict": False} for function in functions]
        return body

    def render_exchange(self, exchange: Exchange, reply: list[Part]) -> list[Json]:
        phase = "commentary" if exchange.calls else "final_answer"
        items = [_build_reply_item(part, phase) for part in reply]
        for result in exchange.results:
            output = [_build_input_part(part) for part in result.parts] if result.images else result.text
            items.append({"type": "function_call_output", "call_id": result.call_id, "output": output})
        if exchange.prompt:
            items.append({"role": "user", "content": [_build_input_part(part) for part in exchange.prompt]})
        return items

    def encode_body(self, request: Request, parameters: Json, exchanges: list[bytes]) -> bytes:
        return encode_with_list(parameters, "input", exchanges)


def _build_reply_item(part: Part, phase: str) -> Json:
    if isinstance(part, str):
        return {"role": "assistant", "content": part, "phase": phase}
    if isinstance(part, ToolCall):
        arguments = encode_json(part.arguments).decode()
        return {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments}
    return part


def _build_input_part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": to_data_url(part), "detail": "auto"}
