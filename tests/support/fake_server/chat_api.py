"""OpenAI's chat completions, with the deviations of compatible servers selected by `server.quirks`:

stop_with_calls    `finish_reason` is "stop" although there are calls
index_zero         every call has index 0
dict_arguments     arguments come whole, as an object
no_ids             calls have no id
same_ids           every reply numbers its calls from call_0
reasoning          thinking comes as `reasoning`, not `reasoning_content`
signatures         calls carry `extra_content`, which must come back (Gemini)
no_usage           usage is never reported
no_stream_options  `stream_options` is refused
text_only          an image gets a 500 (llama.cpp)
no_tool_parser     tools get a 400 (vLLM without its flags)
cuts_context       a prompt past `context_limit` is cut silently (Ollama)
"""

import json
import re
import uuid

from .billing import Tokens, hash_prefixes
from .replies import RejectedRequestError, require, require_known_fields, split_into_chunks

NAMED_EVENTS = False
FIELDS = {
    *("model", "messages", "tools", "tool_choice", "stream", "stream_options", "max_tokens", "stop", "n"),
    *("max_completion_tokens", "temperature", "top_p", "parallel_tool_calls", "reasoning_effort", "seed"),
    *("response_format", "user", "store", "metadata", "prompt_cache_key", "prediction"),
}
MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal", "reasoning_content"}


def build_error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def format_overflow_message(tokens, limit):
    return f"This model's maximum context length is {limit} tokens. Your messages came to {tokens} tokens."


def validate_request(body, server):
    require_known_fields(
        body, FIELDS - ({"stream_options"} if "no_stream_options" in server.quirks else set()), ""
    )
    require(body.get("model") and body.get("messages"), "model and messages are required")
    require(body.get("tools") != [], "tools: empty array")
    if "no_tool_parser" in server.quirks and body.get("tools"):
        raise RejectedRequestError(
            '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'
        )
    require(body["messages"][-1]["role"] in ("user", "tool"), "The last message must be the user's")
    used_ids, pending_ids = set(), set()
    for message in body["messages"]:
        require_known_fields(message, MESSAGE_FIELDS, "messages.")
        role, content = message["role"], message.get("content")
        require(role in ("system", "developer", "user", "assistant", "tool"), f"Unexpected role {role}")
        require(content or message.get("tool_calls"), "messages: content must not be empty")
        if isinstance(content, list) and any(part["type"] == "image_url" for part in content):
            require(role == "user", "Image URLs are only allowed for messages with role 'user'")
            if "text_only" in server.quirks:
                raise RejectedRequestError(
                    "image input is not supported - hint: you may need to provide the mmproj", 500
                )
        if role == "tool":
            require(message["tool_call_id"] in pending_ids, "A tool message must answer a preceding call")
            pending_ids.remove(message["tool_call_id"])
            continue
        require(not pending_ids, "'tool_calls' must be followed by a tool message for each")
        for call in message.get("tool_calls") or []:
            require(
                0 < len(call["id"]) <= 40 and call["id"] not in used_ids, "tool_calls.id: long or repeated"
            )
            require(re.fullmatch(r"[\w-]+", call["function"]["name"], re.ASCII), "function.name: bad pattern")
            require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments: not an object")
            require("signatures" not in server.quirks or "extra_content" in call, "missing thought_signature")
            used_ids.add(call["id"])
            pending_ids.add(call["id"])
    require(not pending_ids, "'tool_calls' must be followed by a tool message for each")


def measure_request(body, server):
    chain = hash_prefixes(body["model"], [*body.get("tools", []), *body["messages"]])
    if "cuts_context" in server.quirks:
        return Tokens(uncached=min(chain[-1][1], server.context_limit)), ""
    require(chain[-1][1] <= server.context_limit, format_overflow_message(chain[-1][1], server.context_limit))
    return server.cache.charge_automatic(chain), ""


def _build_usage(tokens):
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
    }


def _get_finish_reason(reply, quirks=()):
    default_reason = "tool_calls" if reply.calls and "stop_with_calls" not in quirks else "stop"
    return reply.stop_reason or {"max_tokens": "length", "refusal": "content_filter"}.get(
        reply.fault, default_reason
    )


def _build_call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}


def build_events(body, reply, tokens, prefix, server):
    quirks = server.quirks
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": body["model"]}

    def build_chunk(finish_reason=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield build_chunk(role="assistant", content=""), False
    for fragment in split_into_chunks(reply.thinking):
        yield build_chunk(**{"reasoning" if "reasoning" in quirks else "reasoning_content": fragment}), True
    for fragment in split_into_chunks(reply.text):
        yield build_chunk(content=fragment), True
    for number, (name, arguments) in enumerate(reply.serialize_calls()):
        index = {"index": 0 if "index_zero" in quirks else number}
        opening = index | _build_call(name, json.loads(arguments) if "dict_arguments" in quirks else "")
        if "no_ids" in quirks:
            del opening["id"]
        if "same_ids" in quirks:
            opening["id"] = f"call_{number}"
        if "signatures" in quirks:
            opening["extra_content"] = {"google": {"thought_signature": uuid.uuid4().hex}}
        yield build_chunk(tool_calls=[opening]), False
        for fragment in [] if "dict_arguments" in quirks else split_into_chunks(arguments):
            yield build_chunk(tool_calls=[index | {"function": {"arguments": fragment}}]), True
    yield build_chunk(_get_finish_reason(reply, quirks)), False
    if body.get("stream_options", {}).get("include_usage") and "no_usage" not in quirks:
        yield head | {"choices": [], "usage": _build_usage(tokens)}, False
    yield "[DONE]", False


def build_response(body, reply, tokens, prefix):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [_build_call(name, arguments) for name, arguments in reply.serialize_calls()]
    choice = {"index": 0, "message": message, "finish_reason": _get_finish_reason(reply)}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": body["model"]}
    return head | {"choices": [choice], "usage": _build_usage(tokens)}
