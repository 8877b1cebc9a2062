"""Times scripted turns at the server. Each step's result is checked, so a fast failure is not counted."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from tests.support.fake_server import Reply, python_reply, text_reply, tool_reply
from tests.support.kernel_client import Kernel

from .interfaces import Interface, time_call
from .scripted_server import ScriptedModel

CREATE_LARGE_FRAME = (
    "import numpy as np, pandas as pd\n"
    "big = pd.DataFrame(np.random.default_rng(0).random((4, 31_250_000)).T, columns=list('abcd'))"
)
TRIVIAL_STEP = "print({n} + 1)"
LARGE_FRAME_STEP = "print({n} + (big['a'].iloc[{n}] >= 0))"
"""Reads one value, so that the measurement is the overhead of the frame."""
ANSWER = "That is done."
_numbers = itertools.count(100_000, 2)


@dataclass
class Timing:
    turn: float
    steps: list[float]
    """The seconds between consecutive requests."""


def time_turn(
    model: ScriptedModel, interface: Interface, step_count: int, code: str = TRIVIAL_STEP
) -> Timing:
    """Time a turn of `step_count` steps. `code` must print `n` plus one."""
    numbers = list(itertools.islice(_numbers, step_count))
    model.add_replies([*(python_reply(code.format(n=n)) for n in numbers), text_reply(ANSWER)])
    total = interface.run_turn(f"Carry on from {numbers[0]}.")
    for number, result in zip(numbers, model.get_tool_results(step_count), strict=True):
        if str(number + 1) not in result:
            raise RuntimeError(f"A step failed: {result}")
    return Timing(total, [b - a for a, b in itertools.pairwise(model.get_request_times(step_count + 1))])


def time_step(model: ScriptedModel, interface: Interface, turn_count: int = 4) -> float:
    timings = [time_turn(model, interface, step_count=10) for _ in range(turn_count)]
    return statistics.median(seconds for timing in timings for seconds in timing.steps)


def time_bare_execute(kernel: Kernel, repeats: int = 200) -> float:
    """Return the median seconds from a trivial `execute` request until `kernel` is idle."""
    cells = [TRIVIAL_STEP.format(n=next(_numbers)) for _ in range(repeats)]
    return statistics.median(time_call(kernel.run, cell) for cell in cells)


def count_model_calls(model: ScriptedModel, interface: Interface) -> int:
    """Count the model calls of a one-step turn. The sleeps let background calls arrive."""
    time.sleep(0.3)
    before = model.count_requests()
    time_turn(model, interface, 1)
    time.sleep(0.3)
    return model.count_requests() - before


def time_cold_start(model: ScriptedModel, start: Callable[[], AbstractContextManager[Interface]]) -> float:
    """Return the seconds from `start` until the request that contains the first step's result."""
    started = time.perf_counter()
    with start() as interface:
        time_turn(model, interface, 1)
        return model.get_request_times(1)[0] - started


def time_workers(model: ScriptedModel, interface: Interface, count: int, delay: float) -> float:
    """Time `spawn_workers` with `count` workers, each of which runs one step and waits `delay` per reply."""
    tasks = [f"Work on part {next(_numbers)}." for _ in range(count)]
    replies = [python_reply("print(len(sales))", delay=delay), text_reply("The part is ready.", delay=delay)]
    for task in tasks:
        model.add_replies(replies, task)
    model.add_replies([tool_reply("spawn_workers", tasks=tasks), text_reply(ANSWER)])
    interface.run_turn(f"Share out job {next(_numbers)}.")
    if (result := model.get_tool_results(1)[0]).count("The part is ready.") != count:
        raise RuntimeError(f"A worker failed: {result}")
    first, *_, last = model.get_request_times(2 * count + 2)
    return last - first


def build_replies(codes: Sequence[str], answer: str) -> list[Reply]:
    return [reply for code in codes for reply in (python_reply(code), text_reply(answer))]
