"""Anthropic's Messages API."""

import hashlib
import json
import re
import uuid

from .billing import get_png_size, hash_prefixes
from .replies import require, require_known_fields, split_into_chunks

NAMED_EVENTS = True
FIELDS = {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "thinking", "stream", "metadata"),
    *("cache_control", "stop_sequences", "output_config", "service_tier", "container", "diagnostics"),
    *("inference_geo", "speed", "context_management"),
}
TOOL_FIELDS = {
    *("name", "description", "input_schema", "cache_control", "eager_input_streaming", "strict", "type"),
    *("allowed_callers", "defer_loading", "input_examples"),
}
BLOCK_FIELDS = {
    "text": {"text", "citations", "cache_control"},
    "image": {"source", "cache_control"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller", "toolset_name", "cache_control"},
    "tool_result": {"tool_use_id", "content", "is_error", "cache_control"},
}
ROLE_BLOCKS = {
    "user": {"text", "image", "tool_result"},
    "assistant": {"text", "thinking", "redacted_thinking", "tool_use"},
}
ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


def build_error(status, message):
    kind = ERROR_TYPES.get(status, "overloaded_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def format_overflow_message(tokens, limit):
    return f"prompt is too long: {tokens} tokens > {limit} maximum"


def _to_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _iter_blocks(body):
    """Yield each `(section, block)` of the prompt, in caching order."""
    yield from (("tools", tool) for tool in body.get("tools", []))
    yield from (("system", block) for block in _to_blocks(body.get("system") or []))
    yield from ((m["role"], block) for m in body["messages"] for block in _to_blocks(m["content"]))


def _hash_prefixes(body):
    unmarked = (
        [location, {k: v for k, v in b.items() if k != "cache_control"}] for location, b in _iter_blocks(body)
    )
    return hash_prefixes(body["model"], unmarked)


def _sign_thinking(prefix, thinking):
    return hashlib.sha256(f"{prefix}{thinking}".encode()).hexdigest()


def validate_request(body, server):
    require_known_fields(body, FIELDS, "")
    for name in ("model", "max_tokens", "messages"):
        require(body.get(name), f"{name}: Field required")
    require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "tool_choice cannot be forced")
    names = [tool["name"] for tool in body.get("tools", [])]
    require(len(set(names)) == len(names), "tools: Tool names must be unique")
    for tool in body.get("tools", []):
        require_known_fields(tool, TOOL_FIELDS, "tools.")
        require(re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools.name: does not match pattern")
        require(tool["input_schema"].get("type") == "object", "input_schema.type: must be object")
        require(not {"anyOf", "oneOf", "allOf"} & set(tool["input_schema"]), "input_schema: top-level anyOf")
    require(body["messages"][-1]["role"] == "user", "The conversation must end with a user message")
    images = []
    for block in _to_blocks(body.get("system") or []):
        _check_block(block, {"text"}, images)
    _check_messages(body, images)
    require(len(images) <= 100, "Too many images")
    max_side_pixels = 2000 if len(images) > 20 else 8000
    for source in images:
        require(source["media_type"] in [f"image/{t}" for t in ("png", "jpeg", "gif", "webp")], "image type")
        require(len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
        require(
            max(get_png_size(source["data"])) <= max_side_pixels,
            f"image dimensions exceed {max_side_pixels} pixels",
        )


def _check_messages(body, images):
    used_ids, pending_ids = set(), []
    for message in body["messages"]:
        require_known_fields(message, {"role", "content"}, "messages.")
        require(message["role"] in ROLE_BLOCKS, f"messages: Unexpected role {message['role']}")
        blocks = _to_blocks(message["content"])
        require(blocks, "messages: content must not be empty")
        for block in blocks:
            _check_block(block, ROLE_BLOCKS[message["role"]], images)
        require("thinking" not in blocks[-1]["type"], "The final block of a message cannot be `thinking`")
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        require(set(pending_ids) <= set(results), "`tool_use` ids were found without `tool_result` blocks")
        require(sorted(pending_ids) == sorted(results), "unexpected `tool_use_id` in `tool_result` blocks")
        require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), "`tool_result` goes first")
        pending_ids = [b["id"] for b in blocks if b["type"] == "tool_use"]
        require(not pending_ids or body.get("tools"), "`tool_use` blocks need the `tools` parameter")
        for call_id in pending_ids:
            require(re.fullmatch(r"[\w-]+", call_id, re.ASCII), "tool_use.id: does not match pattern")
            require(call_id not in used_ids, "`tool_use` ids must be unique")
            used_ids.add(call_id)


def _check_block(block, allowed, images):
    kind = block.get("type")
    require(kind in allowed, f"content: a {kind} block cannot stand here")
    require_known_fields(block, BLOCK_FIELDS[kind] | {"type"}, f"{kind}.")
    if kind == "text":
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    elif kind == "image":
        images.append(block["source"])
    elif kind == "tool_use":
        require(isinstance(block["input"], dict), "tool_use.input: must be an object")
        require(re.fullmatch(r"[\w-]{1,128}", block["name"], re.ASCII), "tool_use.name: bad pattern")
    elif kind == "tool_result":
        inner = _to_blocks(block.get("content") or [])
        require(inner or not block.get("is_error"), "content cannot be empty if `is_error` is true")
        for part in inner:
            _check_block(part, {"text"} if block.get("is_error") else {"text", "image"}, images)


def measure_request(body, server):
    """Validate signatures and cache markers. Return the token usage and the prompt's hash."""
    chain, markers = _hash_prefixes(body), {}
    for i, (_, block) in enumerate(_iter_blocks(body)):
        if block.get("type") == "thinking":
            bound = block["signature"] == _sign_thinking(chain[i][0], block["thinking"])
            require(bound, "Invalid `signature` in `thinking` block: it is bound to a different conversation")
        if block.get("cache_control"):
            markers[i + 1] = block["cache_control"].get("ttl", "5m")
    if body.get("cache_control"):
        markers[len(chain) - 1] = body["cache_control"].get("ttl", "5m")
    require(len(markers) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    require(list(markers.values()) == sorted(markers.values()), "a 1h cache_control must not follow a 5m one")
    require(chain[-1][1] <= server.context_limit, format_overflow_message(chain[-1][1], server.context_limit))
    return server.cache.charge_with_markers(chain, markers), chain[-1][0]


def _iter_content(reply, prefix):
    """Yield each initial content block of `reply` with its deltas."""
    if reply.thinking:
        deltas = [
            {"type": "thinking_delta", "thinking": fragment} for fragment in split_into_chunks(reply.thinking)
        ]
        signature = {"type": "signature_delta", "signature": _sign_thinking(prefix, reply.thinking)}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]
    if reply.text:
        yield (
            {"type": "text", "text": ""},
            [{"type": "text_delta", "text": p} for p in split_into_chunks(reply.text)],
        )
    for name, arguments in reply.serialize_calls():
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": name, "input": {}}
        written = [""] if arguments == "{}" else split_into_chunks(arguments)
        yield block, [{"type": "input_json_delta", "partial_json": fragment} for fragment in written]


def _get_stop_reason(reply):
    default_reason = "tool_use" if reply.calls else "end_turn"
    return reply.stop_reason or (reply.fault if reply.fault in ("max_tokens", "refusal") else default_reason)


def _build_message(body, tokens, **fields):
    usage = {
        "input_tokens": tokens.uncached,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write_5m + tokens.cache_write_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens.cache_write_5m,
            "ephemeral_1h_input_tokens": tokens.cache_write_1h,
        },
        "output_tokens": tokens.output if fields["stop_reason"] else 1,
    }
    head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": body["model"]}
    return head | {"stop_sequence": None, "usage": usage} | fields


def build_events(body, reply, tokens, prefix, server):
    yield (
        {"type": "message_start", "message": _build_message(body, tokens, content=[], stop_reason=None)},
        False,
    )
    for index, (block, deltas) in enumerate(_iter_content(reply, prefix)):
        yield {"type": "content_block_start", "index": index, "content_block": block}, False
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}, True
        yield {"type": "content_block_stop", "index": index}, False
    final_delta = {"stop_reason": _get_stop_reason(reply), "stop_sequence": None}
    yield {"type": "message_delta", "delta": final_delta, "usage": {"output_tokens": tokens.output}}, False
    yield {"type": "message_stop"}, False


def build_response(body, reply, tokens, prefix):
    content = []
    for block, deltas in _iter_content(reply, prefix):
        for name in set(block) & {"text", "thinking", "signature"}:
            block[name] = "".join(delta.get(name, "") for delta in deltas)
        if block["type"] == "tool_use" and not reply.fault:
            block["input"] = json.loads("".join(delta["partial_json"] for delta in deltas) or "{}")
        content.append(block)
    return _build_message(body, tokens, content=content, stop_reason=_get_stop_reason(reply))
