"""OpenAI's Responses API. It stores nothing, so reasoning must come back in its encrypted form."""

import hashlib
import re
import uuid

from .billing import hash_prefixes
from .chat_api import build_error
from .replies import require, require_known_fields, split_into_chunks

__all__ = [
    "NAMED_EVENTS",
    "build_error",
    "build_events",
    "build_response",
    "format_overflow_message",
    "measure_request",
    "validate_request",
]

NAMED_EVENTS = True
FIELDS = {
    *("model", "input", "instructions", "tools", "tool_choice", "stream", "store", "include", "reasoning"),
    *("max_output_tokens", "parallel_tool_calls", "prompt_cache_key", "text", "metadata", "truncation"),
}
ITEM_FIELDS = {
    "message": {"role", "content", "status", "phase"},
    "reasoning": {"summary", "encrypted_content", "content", "status"},
    "function_call": {"call_id", "name", "arguments", "status"},
    "function_call_output": {"call_id", "output", "status"},
}


def format_overflow_message(tokens, limit):
    return "Your input exceeds the context window of this model. Please adjust your input and try again."


def _get_items(body):
    return [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]


def _encrypt_reasoning(model, item_id):
    return hashlib.sha256(f"{model}{item_id}".encode()).hexdigest()


def validate_request(body, server):
    require_known_fields(body, FIELDS, "")
    require(body.get("model") and body.get("input"), "model and input are required")
    for tool in body.get("tools", []):
        require_known_fields(tool, {"type", "name", "description", "parameters", "strict"}, "tools.")
    used_ids, pending_ids, items = set(), set(), _get_items(body)
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        require(kind in ITEM_FIELDS, f"input: unknown type {kind}")
        require_known_fields(item, ITEM_FIELDS[kind] | {"type", "id"}, "input.")
        if kind == "message":
            require(item["content"], "input: content must not be empty")
            allowed = {"output_text"} if item["role"] == "assistant" else {"input_text", "input_image"}
            parts = [] if isinstance(item["content"], str) else item["content"]
            require(all(part["type"] in allowed for part in parts), f"content must be of {allowed}")
        elif kind == "reasoning":
            verified = item.get("encrypted_content") == _encrypt_reasoning(body["model"], item["id"])
            require(verified, f"The encrypted content for item {item['id']} could not be verified")
            followed = following.get("role") == "assistant" or following.get("type") in (
                kind,
                "function_call",
            )
            require(followed, "Item of type 'reasoning' was provided without its required following item")
        elif kind == "function_call":
            require(
                0 < len(item["call_id"]) <= 64 and item["call_id"] not in used_ids,
                "call_id: long or repeated",
            )
            require(re.fullmatch(r"[\w-]+", item["name"], re.ASCII), "name: does not match pattern")
            used_ids.add(item["call_id"])
            pending_ids.add(item["call_id"])
        else:
            require(item["call_id"] in pending_ids, "No tool call found for function call output")
            pending_ids.remove(item["call_id"])
    require(not pending_ids, "No tool output found for function call")


def measure_request(body, server):
    chain = hash_prefixes(
        body["model"], [*body.get("tools", []), body.get("instructions", ""), *_get_items(body)]
    )
    require(chain[-1][1] <= server.context_limit, format_overflow_message(chain[-1][1], server.context_limit))
    return server.cache.charge_automatic(chain), ""


def build_response(body, reply, tokens, prefix):
    output = []
    if reply.thinking:
        item = {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}"}
        item["summary"] = [{"type": "summary_text", "text": reply.thinking}]
        output.append(item | {"encrypted_content": _encrypt_reasoning(body["model"], item["id"])})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": content}
        output.append(
            item | {"status": "completed", "phase": "commentary" if reply.calls else "final_answer"}
        )
    for name, arguments in reply.serialize_calls():
        ids = {"id": f"fc_{uuid.uuid4().hex}", "call_id": f"call_{uuid.uuid4().hex[:24]}"}
        output.append({"type": "function_call", "name": name, "arguments": arguments} | ids)
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.fault)
    usage = {
        "input_tokens": tokens.input,
        "input_tokens_details": {"cached_tokens": tokens.cache_read},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens.input + tokens.output,
    }
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 0,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": usage,
    }


def build_events(body, reply, tokens, prefix, server):
    response = build_response(body, reply, tokens, prefix)
    in_progress = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": in_progress}, False
    for index, item in enumerate(response["output"]):
        stream, text, empty = {
            "reasoning": ("reasoning_summary_text", reply.thinking, {"summary": []}),
            "message": ("output_text", reply.text, {"content": []}),
            "function_call": ("function_call_arguments", item.get("arguments"), {"arguments": ""}),
        }[item["type"]]
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}, False
        location = {"output_index": index, "item_id": item["id"], "content_index": 0}
        if item["type"] == "message":
            part = {"type": "output_text", "text": "", "annotations": []}
            yield {"type": "response.content_part.added", "part": part} | location, False
        for fragment in split_into_chunks(text):
            yield {"type": f"response.{stream}.delta", "delta": fragment} | location, True
        yield {"type": "response.output_item.done", "output_index": index, "item": item}, False
    yield {"type": f"response.{response['status']}", "response": response}, False
