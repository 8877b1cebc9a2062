"""Measures the CPU time that sending the kernel's process state adds to a turn."""

import statistics
import time
from pathlib import Path

import psutil

from jupyter_opendatasci.execution.process_state.capture import SettingsCapturer
from jupyter_opendatasci.workspace.local import LocalWorkspace

from . import turns
from .interfaces import Interface, open_magic
from .scripted_server import ScriptedModel

MODULE_COUNT = 50
TURN_COUNT = 40
MODULE_SOURCE = """
import os, pathlib
RATE, LIMIT, NAME, COLUMNS, WEIGHTS = 0, 100, "sales", ["region", "price"], {"north": 0.5, "south": 1.5}
class Plan:
    discount = 0
    def __init__(self, size=1): self.size = size
    def compute_price(self): return self.size * RATE - self.discount
""" + "".join(f"def scale_{n}(amount): return amount * RATE + {n}\n" for n in range(5))


def read_cpu_seconds(interface: Interface) -> float:
    """Return the CPU time of the kernel and of the sandbox's processes."""
    kernel = psutil.Process(interface.pid)
    return sum(sum(process.cpu_times()[:2]) for process in (kernel, *kernel.children(recursive=True)))


def measure_turns(model: ScriptedModel, directory: Path) -> tuple[float, float, float, float]:
    """Return the CPU seconds of a turn without modules, with them and using one, and of the capture."""
    names = [f"part_{n}" for n in range(MODULE_COUNT)]
    for name in names:
        (directory / f"{name}.py").write_text(MODULE_SOURCE)
    imports, module_step = f"import {', '.join(names)}", "print({n} + part_0.RATE)"
    with open_magic(directory) as interface:

        def time_turns(step: str) -> float:
            turns.time_turn(model, interface, 1, step)
            started = read_cpu_seconds(interface)
            for _ in range(TURN_COUNT):
                turns.time_turn(model, interface, 1, step)
            return (read_cpu_seconds(interface) - started) / TURN_COUNT

        interface.execute("import pandas")
        plain = time_turns(turns.TRIVIAL_STEP)
        interface.execute(f"{imports}; part_0.RATE = 1")
        # From this turn on, the sandbox has every module, and each turn sends their state.
        turns.time_turn(model, interface, 1, f"{imports}\n{module_step}")
        return plain, time_turns(turns.TRIVIAL_STEP), time_turns(module_step), _time_capture(directory)


def _time_capture(directory: Path) -> float:
    import matplotlib.pyplot  # noqa: F401
    import pandas  # noqa: F401

    capturer, samples = SettingsCapturer(LocalWorkspace(directory)), []
    for _ in range(TURN_COUNT):
        started = time.thread_time()
        capturer.capture_state()
        samples.append(time.thread_time() - started)
    return statistics.median(samples)
