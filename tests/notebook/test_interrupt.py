"""Interrupts in each phase of a turn, and kernel termination."""

import os
import signal
import threading
import time

import psutil
import pytest

from tests.notebook.helpers import get_tool_result
from tests.support.fake_server import Reply, python_reply, text_reply
from tests.support.kernel_client import Kernel

START_MARKER_CODE = "df['price'] = 0\nprint('be' + 'gun', flush=True)\n"
PHASES = {
    "waiting for the reply": ([text_reply("Late", delay=20)], lambda cell, server: server.requests),
    "mid-stream": (
        [text_reply("Early words and later ones", gate=threading.Event())],
        lambda cell, _: "Early" in cell.text,
    ),
    "waiting to retry": ([Reply(fault=529, retry_after=10)], lambda cell, server: server.requests),
    "python": ([python_reply(START_MARKER_CODE + "while True: pass")], lambda cell, _: "begun" in cell.text),
    "native code": (
        [python_reply(START_MARKER_CODE + "sum(range(10**13))")],
        lambda cell, _: "begun" in cell.text,
    ),
    "code that ignores the interrupt": (
        [
            python_reply(
                START_MARKER_CODE + "while True:\n try:\n  while True: pass\n except BaseException: pass"
            )
        ],
        lambda cell, _: "begun" in cell.text,
    ),
    "a question": ([python_reply(START_MARKER_CODE), text_reply("Done.")], lambda cell, _: cell.prompts),
}


@pytest.mark.parametrize("phase", PHASES)
def test_interrupt_ends_the_turn_without_changes_and_the_next_turn_runs(kernel, server, phase):
    replies, is_in_phase = PHASES[phase]
    server.queue_replies(*replies)
    cell = kernel.collect_messages(
        kernel.send("%%agent\nGo", stdin=True), until=lambda cell: is_in_phase(cell, server)
    )
    start_time = time.monotonic()
    kernel.manager.interrupt_kernel()
    kernel.collect_messages(cell)
    assert time.monotonic() - start_time < 2
    assert "KeyboardInterrupt" in cell.error and "stopped, nothing applied" in cell.text
    server.reset()
    server.queue_replies(python_reply("print(df.price.sum())"), text_reply("105."))
    kernel.run("%%agent\nSum?")
    assert get_tool_result(server).startswith("105.0") and kernel.evaluate("df.price.sum()") == "105.0"


def test_no_process_outlives_a_killed_kernel(server, tmp_path):
    code = "import subprocess\nsubprocess.Popen(['sleep', '300'], start_new_session=True)\n"
    code += "print('be' + 'gun')\n__import__('time').sleep(300)"
    server.queue_replies(python_reply(code))
    with Kernel(tmp_path) as kernel:
        kernel.run("%load_ext opendatasci")
        kernel.collect_messages(kernel.send("%%agent\nGo"), until=lambda cell: "begun" in cell.text)
        children = psutil.Process(kernel.pid).children(recursive=True)
        assert "sleep" in [child.name() for child in children]
        os.kill(kernel.pid, signal.SIGKILL)
        alive = psutil.wait_procs(children, timeout=5)[1]
        assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
