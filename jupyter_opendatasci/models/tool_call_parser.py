"""Recovers tool calls that a model emitted as text or as malformed JSON.

Fenced code counts as a call only from a small model that has no successful result to report. In any
other reply it is part of the answer and must not run.
"""

import ast
import json
import re
import warnings
from typing import Any

from ..events import RetryEvent, TokenEvent
from ..messages import Message, ToolCall
from .base import Request
from .response_builder import Events, generate_call_id

PYTHON_TOOL = "run_python"
CALL_TAG = "<tool_call>"
_MAX_SMALL_MODEL_PARAMETERS = 14e9
_PARAMETER_COUNT = re.compile(r"(?:^|[-_:/ ])e?(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.I)
_FENCE = re.compile(r"^ {0,3}```[ \t]*(\w*)[ \t]*\n(.*?)\n? *```", re.M | re.S)
_CODE_OR_TAG = re.compile(r"```.*?(?:```|$)|`[^`\n]*`|(?P<tag><tool_call>)", re.S)
_CODE_CALL = re.compile(r'\{\s*"name":\s*"run_python",\s*"arguments":\s*\{\s*"code":\s*"(.*)', re.S)
_BARE_CALL = re.compile(r'(?<=\n\n)\{"name": "run_python", .*')
_CLOSING_CHARACTERS = '"}] \n)'
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "'": "'", "\\": "\\"}


def is_small_model(model: str) -> bool:
    """Return whether the name `model` states a small parameter count, as `qwen2.5:7b` does."""
    sizes = [float(n) * (1e9 if unit in "bB" else 1e6) for n, unit in _PARAMETER_COUNT.findall(model)]
    # The lower bound excludes context lengths such as "1m", and names without a size.
    return 5e7 < max(sizes, default=0) <= _MAX_SMALL_MODEL_PARAMETERS


def recover_calls(message: Message, request: Request, *, small: bool) -> Events:
    """Repair the tool calls of `message` in place, and yield events that retract calls streamed as text."""
    tool_names = {tool.name for tool in request.tools}
    if tool_names and not message.tool_calls:
        prose, calls = _extract_json_calls(message.content, tool_names, small)
        if not calls and small and PYTHON_TOOL in tool_names:
            prose, calls = _extract_fenced_call(message.content, request)
        if calls:
            # Text after a call is discarded, because it is an invented result.
            message.content, message.tool_calls = prose.strip(), calls
            yield RetryEvent()
            if message.content:
                yield TokenEvent(message.content)
    for call in message.tool_calls:
        if call.name == PYTHON_TOOL and isinstance(code := call.arguments.get("code"), str):
            call.arguments["code"] = repair_code(code)


def repair_code(code: str) -> str:
    """Remove a fence, extra quotes or doubled escapes from `code`, if the result has valid statements."""
    if _has_statements(code):
        return code
    stripped = code.strip()
    if fenced := _FENCE.fullmatch(stripped):
        return fenced[2]
    quoted = re.fullmatch(r"(\"\"\"|'''|[\"'`])(.*)\1", stripped, re.S)
    inner = quoted[2] if quoted else stripped
    # A valid JSON string implies a second level of escapes. Other quoted code may have none.
    escaped_twice = quoted and "\n" not in stripped and isinstance(_parse_lenient_json(stripped), str)
    candidates = (_unescape(inner), inner) if escaped_twice else (inner, _unescape(inner))
    return next((candidate for candidate in candidates if _has_statements(candidate)), code)


def _has_statements(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return False
    return any(not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)) for node in body)


def _extract_json_calls(text: str, tool_names: set[str], small: bool) -> tuple[str, list[ToolCall]]:
    """Split `text` into prose and calls: unquoted tags that start a line, or a reply that is only a call."""
    tags = [match.start() for match in _CODE_OR_TAG.finditer(text) if match["tag"]]
    first = next((offset for offset in tags if small or offset == 0 or text[offset - 1] == "\n"), None)
    if first is None and small and (bare := _BARE_CALL.search(text)):
        return text[: bare.start()], _convert_calls(_parse_call(bare[0]))
    if first is None:
        fenced = _FENCE.fullmatch(text.strip())
        calls = _convert_calls(_parse_lenient_json(fenced[2] if fenced else text))
        return "", calls if all(call.name in tool_names for call in calls) else []
    bodies = [part.partition("</tool_call>")[0] for part in text[first:].split(CALL_TAG)[1:]]
    return text[:first], _convert_calls([_parse_call(part) for part in bodies])


def _convert_calls(parsed: Any) -> list[ToolCall]:
    """Convert the JSON value `parsed` to tool calls. Return none if any item is not a valid call."""
    calls = []
    for value in parsed if isinstance(parsed, list) else [parsed]:
        match value.get("function", value) if isinstance(value, dict) else None:
            case {"name": str(name), "arguments": raw} | {"name": str(name), "parameters": raw}:
                arguments = _parse_lenient_json(raw) if isinstance(raw, str) else raw
                if arguments is None and name == PYTHON_TOOL and raw:
                    arguments = {"code": raw}
            case _:
                return []
        if not isinstance(arguments, dict):
            return []
        calls.append(ToolCall(generate_call_id(), name, arguments))
    return calls


def _parse_call(text: str) -> Any:
    """Parse `text` as JSON, or else as a `run_python` call with unescaped quotes or wrong delimiters."""
    if parsed := _parse_lenient_json(text):
        return parsed
    match = _CODE_CALL.fullmatch(text.strip())
    # Without a closing brace the call may be truncated, and truncated code must not run.
    escaped = match[1] if match and match[1].rstrip(' \n")]').endswith("}") else ""
    ends = range(len(escaped), max(len(escaped.rstrip(_CLOSING_CHARACTERS)), len(escaped) - 12) - 1, -1)
    code = next(filter(_has_statements, (_unescape(escaped[:end]) for end in ends)), None)
    return code and {"name": PYTHON_TOOL, "arguments": {"code": code}}


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text)


def _parse_lenient_json(text: str) -> Any:
    try:
        # Small models emit literal newlines in strings, and escape single quotes.
        escaped = re.sub(r"\\(.)", lambda match: "'" if match[1] == "'" else match[0], text)
        return json.loads(escaped, strict=False, parse_constant=str)
    except ValueError, RecursionError:
        return None


def _extract_fenced_call(text: str, request: Request) -> tuple[str, list[ToolCall]]:
    blocks = [match for match in _FENCE.finditer(text) if match[1].lower() in ("python", "py", "python3")]
    code = "\n".join(block[2] for block in blocks)
    follows_result = any(m.role == "tool" and not m.is_error for m in request.messages[-1:])
    if follows_result or not _has_statements(code):
        return text, []
    return text[: blocks[0].start()], [ToolCall(generate_call_id(), PYTHON_TOOL, {"code": code})]
