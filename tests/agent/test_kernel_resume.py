"""A library agent on a kernel's namespace pauses at `run_in_kernel`, and another process resumes it."""

import os

import pytest

from tests.support.fake_server import python_reply, text_reply, tool_reply
from tests.support.kernel_client import Kernel

SETUP = """
from jupyter_opendatasci import concurrency
from jupyter_opendatasci.workspace.kernel import KernelWorkspace
from opendatasci import SqlSaver
from opendatasci.agents.agents import Agent
async def _stream(text):
    async with Agent(KernelWorkspace(get_ipython()), checkpointer=SqlSaver(), session_id='one') as agent:
        return [event async for event in agent.astream(text)][-1]
def _send(text):
    global _event
    _event = concurrency.run_sync(_stream(text))
    return _event.question.kind if _event.type == 'input_required' else _event.type
prices = [1]
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    with (
        Kernel(tmp_path_factory.mktemp("first")) as first,
        Kernel(tmp_path_factory.mktemp("second")) as second,
    ):
        yield first, second


@pytest.fixture
def reset_kernels(kernels, server, tmp_path):
    environment = server.env | {"XDG_DATA_HOME": os.environ["XDG_DATA_HOME"]}
    for kernel in kernels:
        kernel.run(f"%reset -f\nimport os; os.chdir({str(tmp_path)!r}); os.environ.update({environment!r})")
        kernel.run(SETUP)
    return kernels


def send_prompt(kernel, text):
    return kernel.evaluate(f"_send({text!r})")


def call_kernel(code):
    return tool_reply("run_in_kernel", code=code, reason="It needs the kernel.")


def test_new_kernel_repeats_applied_steps_after_confirmation(reset_kernels, server):
    first, second = reset_kernels
    server.queue_replies(
        python_reply("prices[0] *= 2"),
        call_kernel("prices.append(5)"),
        python_reply("prices.append(sum(prices))"),
        call_kernel("written = list(prices)"),
        text_reply("Done."),
    )
    assert send_prompt(first, "Go") == "kernel"
    assert send_prompt(second, "Allow") == "kernel"
    assert second.evaluate("prices") == "[2, 5]"
    assert send_prompt(first, "Allow") == "confirm"
    assert first.evaluate("prices") == "[1]"
    assert send_prompt(first, "Run again") == "response"
    assert first.evaluate("written") == "[2, 5, 7]"


def test_new_sandbox_does_not_apply_a_change_twice(reset_kernels, server):
    kernel, _ = reset_kernels
    server.queue_replies(
        python_reply("import math; prices[0] *= 2"),
        call_kernel("prices.append(5)"),
        python_reply("prices.append(math.prod(prices))"),
        text_reply("Done."),
    )
    assert [send_prompt(kernel, text) for text in ("Go", "Allow", "Apply")] == ["kernel", "apply", "response"]
    assert kernel.evaluate("prices") == "[2, 5, 10]"
