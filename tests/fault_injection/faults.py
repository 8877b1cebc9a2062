"""Fault injectors. Each configures the next turn of a `Scenario`, using the random generator `rng`."""

import contextlib
import random
import threading

import psutil

from .workload import TABLE_BYTES, get_steps

REQUEST_COUNT = len(get_steps(0)) + 1
INTERRUPT_START_FUNCTIONS = {"turn": "run_cell_magic", "apply": "UndoStack.apply"}


def _override_replies(scenario, rng, **reply_overrides):
    """Override consecutive replies; the longest sequences exceed the retry limit."""
    first_index = rng.randrange(REQUEST_COUNT)
    for number in range(first_index, first_index + rng.choice([1, 1, 1, 2, 5])):
        scenario.reply_overrides[number] = reply_overrides


def _schedule_randomly(scenario, rng, action):
    # Half of the actions follow the last request, where the changes are collected and applied.
    request = rng.choice([rng.randrange(REQUEST_COUNT), REQUEST_COUNT - 1])
    scenario.schedule_after_request(request, rng.random() ** 2 * 2 * scenario.seconds / REQUEST_COUNT, action)


def drop_connection(scenario, rng):
    _override_replies(scenario, rng, fault=rng.choice(["drop", "empty"]))


def truncate_reply(scenario, rng):
    _override_replies(scenario, rng, fault=rng.choice(["early_end", "error_event", "max_tokens", "bad_json"]))


def throttle_requests(scenario, rng):
    _override_replies(
        scenario, rng, fault=rng.choice([429, 500, 529]), retry_after=rng.choice([0, 0.02, 3600])
    )


def stall_server(scenario, rng):
    scenario.kernel.run("%agent config request_timeout=0.2")
    scenario.cleanup.callback(scenario.kernel.run, "%agent config request_timeout=")
    _override_replies(scenario, rng, **rng.choice([{"delay": 60}, {"gate": threading.Event()}]))


def kill_processes(scenario, rng):
    targets = rng.choice([slice(0, 1), slice(1, None), slice(None)])

    def kill_targets():
        for process in scenario.list_children()[targets]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    for _ in range(rng.choice([1, 1, 2])):
        _schedule_randomly(scenario, rng, kill_targets)


def fill_disk(scenario, rng):
    disk = rng.choice([scenario.disks.work, scenario.disks.system, scenario.disks.system])
    free_bytes = rng.choice([0, rng.randrange(TABLE_BYTES * 4)])
    filled = scenario.disks.fill_disk(scenario.kernel.pid, disk, free_bytes)
    _schedule_randomly(scenario, rng, lambda: scenario.cleanup.enter_context(filled))


def interrupt_by_timer(scenario, rng):
    _schedule_randomly(scenario, rng, scenario.interrupt_kernel)


def interrupt_at_call(scenario, rng):
    scenario.interrupt_point = (
        INTERRUPT_START_FUNCTIONS["turn"],
        rng.randint(1, scenario.interrupt_point_counts["turn"]),
    )


def interrupt_in_apply(scenario, rng):
    scenario.interrupt_point = (
        INTERRUPT_START_FUNCTIONS["apply"],
        rng.randint(1, scenario.interrupt_point_counts["apply"]),
    )


FAULTS = {
    fault.__name__: fault
    for fault in (
        drop_connection,
        truncate_reply,
        throttle_requests,
        stall_server,
        kill_processes,
        fill_disk,
        interrupt_by_timer,
        interrupt_at_call,
        interrupt_in_apply,
    )
}


def choose_faults(seed, number, names=tuple(FAULTS)):
    """Return the fault names for turn `number` (two in 25% of turns) and its seeded generator."""
    rng = random.Random(f"{seed} {number}")
    return rng.sample(names, min(len(names), rng.choice([1, 1, 1, 2]))), rng
