"""The short fault run, and the faults that a random seed rarely selects."""

import random
import time

import psutil
import pytest

from tests.notebook.helpers import get_tool_result
from tests.support.fake_server import python_reply, text_reply
from tests.support.requirements import require

from .faults import FAULTS
from .scenario import Scenario


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    require(psutil.LINUX, "the faults are made with Linux's tools")
    with Scenario(tmp_path_factory.mktemp("faults")) as scenario:
        yield scenario


def test_each_fault_leaves_the_turn_atomic(scenario):
    outcomes = {scenario.run_round([name], random.Random(name)) for name in FAULTS}
    assert outcomes == {"applied", "nothing applied"}


@pytest.mark.parametrize(
    ("function", "outcome"),
    [("UndoStack._enforce_limits", "nothing applied"), ("FileTransaction.finish", "applied")],
)
def test_late_interrupt_rolls_back_or_leaves_an_undoable_turn(scenario, function, outcome):
    scenario.interrupt_point = function, 1
    assert scenario.run_round([], random.Random(0)) == outcome


def test_a_turn_whose_steps_cannot_be_repeated_at_its_end_applies_nothing(kernel, server, tmp_path):
    (tmp_path / "rate.txt").write_text("2")

    def kill_guest_and_reply(_):
        (tmp_path / "rate.txt").unlink()
        children = psutil.Process(kernel.pid).children(recursive=True)
        children[-1].kill()
        psutil.wait_procs(children[-1:], timeout=10)
        return text_reply("Done.")

    server.queue_replies(
        python_reply("df['price'] -= 5"), python_reply("df['price'] *= int(open('rate.txt').read())")
    )
    server.responder = kill_guest_and_reply
    cell = kernel.run("%%agent --apply always\nGo", check=False)
    assert "could not be repeated" in cell.error and kernel.evaluate("df.price.sum()") == "105.0"


RUNAWAYS = {
    "printed or displayed too much": "while True: print('again\\n' * 1000)",
    # Each child only sleeps, so that a limit which failed would not take the machine with it.
    "processes": f"!for i in $(seq {300 + 4 * psutil.cpu_count()}); do sleep 60 & done; wait",
    "wrote more than 20 MB": "with open('big.csv', 'wb') as f:\n while f.tell() < 2e9: f.write(b'x' * 10**6)",
}


@pytest.mark.parametrize("reason", RUNAWAYS)
def test_runaway_code_is_killed_while_the_kernel_stays_responsive(kernel, server, tmp_path, reason):
    kernel.run("%agent config disk_limit_mb=20")
    server.queue_replies(
        python_reply(f"df['price'] = 0\n{RUNAWAYS[reason]}"),
        python_reply("total = df.price.sum()"),
        text_reply("Done."),
    )
    cell = kernel.send("%%agent\nGo")
    while not cell.idle:
        kernel.client.control_channel.send(kernel.client.session.msg("kernel_info_request"))
        kernel.client.get_control_msg(timeout=5)
        deadline = time.monotonic() + 0.1
        kernel.collect_messages(cell, until=lambda _, deadline=deadline: time.monotonic() > deadline)
    assert cell.ok, cell.error
    assert reason in get_tool_result(server, 1) and len(cell.text) < 200_000
    assert kernel.evaluate("total, df.price.sum()") == "105.0 105.0"
    assert len(psutil.Process(kernel.pid).children(recursive=True)) == 2
    assert not (tmp_path / "big.csv").exists()
