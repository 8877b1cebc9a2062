"""Runs the scripted model in a separate process, so that it shares no GIL with the timed code."""

import json
import multiprocessing
import os
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

import pytest

from tests.conftest import PRIVATE_DIRECTORY_VARIABLES, PROVIDER_PREFIXES
from tests.support.fake_server import FakeServer, Reply, messages_api, text_reply, tool_reply

Body = dict[str, Any]
CODE_TOOLS = ("run_python", "execute_python_code")
SUMMARY = "The user asked about the sales table; the assistant ran code on it and reported what it found. "
SUMMARY_PRICES = {"input": 0.10, "output": 0.50, "cache_read": 0.01}
"""The prices of claude-haiku-5-5, in dollars per million tokens."""


class ScriptedModel:
    """Answers requests that offer a code tool from the script, and all other requests with a summary."""

    def __init__(self) -> None:
        self._server = FakeServer(strict=False).__enter__()
        self._server.responder = self._build_reply
        self._scripts: dict[str, deque[Reply]] = {}

    def get_environment(self) -> dict[str, str]:
        return self._server.env

    def reset(self) -> None:
        self._server.reset()
        self._server.responder = self._build_reply
        self._scripts.clear()

    def add_replies(self, replies: Sequence[Reply], task: str = "") -> None:
        """Queue `replies` for the conversation whose first message contains `task`."""
        self._scripts.setdefault(task, deque()).extend(replies)

    def count_requests(self) -> int:
        return len(self._server.requests)

    def get_request_times(self, count: int) -> list[float]:
        """Return the arrival times of the last `count` scripted requests, on the `perf_counter` clock."""
        pairs = zip(self._server.times, self._server.requests, strict=False)
        return [time for time, body in pairs if _find_code_tool(body)][-count:]

    def get_tool_results(self, count: int) -> list[str]:
        """Return the last `count` tool results. Raise if a reply is unused or a request was rejected."""
        if self._server.rejected or any(self._scripts.values()):
            raise RuntimeError(f"The script did not complete. Rejected requests: {self._server.rejected}")
        body = next(body for body in reversed(self._server.requests) if _find_code_tool(body))
        blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
        return [json.dumps(block) for block in blocks if block["type"] == "tool_result"][-count:]

    def measure_prefix_bytes(self) -> int:
        """Return the size of the first request's system prompt and tools as compact JSON."""
        body = next(body for body in self._server.requests if _find_code_tool(body))
        return len(json.dumps([body["system"], body["tools"]], separators=",:", ensure_ascii=False).encode())

    def compute_cost(self) -> float:
        """Return the dollars spent since `reset`. Cache rules are applied here, outside the timed code."""
        total = 0.0
        for body, usage in zip(self._server.requests, self._server.usage, strict=True):
            tokens = replace(messages_api.measure_request(body, self._server)[0], output=usage.output)
            total += tokens.compute_cost(**(SUMMARY_PRICES if "haiku" in body["model"] else {}))
        return total

    def _build_reply(self, body: Body) -> Reply:
        if not (tool := _find_code_tool(body)):
            if summary_tool := next(iter(body.get("tools", ())), None):
                return tool_reply(summary_tool["name"], **_fill_schema(summary_tool["input_schema"]))
            return text_reply(SUMMARY * 8)
        first_message = json.dumps(body["messages"][0]) if len(self._scripts) > 1 else ""
        reply = self._scripts[
            max((task for task in self._scripts if task in first_message), key=len)
        ].popleft()
        # A peer's code tool has another name and may have more required parameters.
        defaults = {name: "Running code" for name in tool["input_schema"]["required"] if name != "code"}
        calls = [(tool["name"], defaults | args) if "code" in args else (n, args) for n, args in reply.calls]
        return replace(reply, calls=calls)


def _fill_schema(schema: Body) -> Any:
    """Build a value for a peer's structured summary: one sentence per string and one item per array."""
    if "properties" in schema:
        return {name: _fill_schema(field) for name, field in schema["properties"].items()}
    return [_fill_schema(schema["items"])] if "items" in schema else SUMMARY


def _find_code_tool(body: Body) -> Body | None:
    return next((tool for tool in body.get("tools", ()) if tool["name"] in CODE_TOOLS), None)


class _Manager(BaseManager):
    pass


_Manager.register("ScriptedModel", ScriptedModel)


@contextmanager
def start_scripted_model() -> Iterator[tuple[ScriptedModel, Path]]:
    """Yield the model and an empty directory. Child processes use that model and no user settings."""
    with (
        _Manager(ctx=multiprocessing.get_context("spawn")) as manager,
        tempfile.TemporaryDirectory(prefix="ods-") as root,
        pytest.MonkeyPatch.context() as patch,
    ):
        model = manager.ScriptedModel()
        for name in [name for name in os.environ if name.startswith(PROVIDER_PREFIXES)]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        private = {name: str(Path(root, name.lower())) for name in PRIVATE_DIRECTORY_VARIABLES}
        for name, value in (private | model.get_environment()).items():
            patch.setenv(name, value)
        profile = Path(private["IPYTHONDIR"], "profile_default")
        profile.mkdir(parents=True)
        # Otherwise each kernel prints a transport warning between the rows of the table.
        (profile / "ipython_kernel_config.py").write_text("c.IPKernelApp.log_level = 'ERROR'")
        directory = Path(root, "work")
        directory.mkdir()
        yield model, directory
