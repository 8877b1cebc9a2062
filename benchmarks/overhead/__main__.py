"""Times the product against a zero-latency model. Every baseline is measured in the same run."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.support.kernel_client import Kernel

from . import process_state, replay, turns, workload
from .interfaces import INTERFACES, LOAD_EXTENSION, open_library, open_magic, time_call
from .scripted_server import ScriptedModel, start_scripted_model

LATE_TURN = 200
WORKER_DELAY_SECONDS = 5.0
REPLAY_ROWS = (20_000, 1_000_000)


def print_row(label: str, result: str, goal: str = "", is_met: bool = True) -> None:
    print(f"| {label} | {result} | {goal}{'' if is_met else ': MISSED'} |", flush=True)


def print_ratio(label: str, measured: float, baseline: float, baseline_label: str, limit: float = 0) -> None:
    ratio = measured / baseline
    result = f"{measured * 1000:,.1f} ms, {ratio:.2f}× {baseline_label} ({baseline * 1000:,.1f} ms)"
    print_row(label, result, f"{limit:g}×" if limit else "", not limit or ratio <= limit)


def print_time(label: str, measured: float, limit: float = 0) -> None:
    goal = f"{limit * 1000:g} ms" if limit else ""
    print_row(label, f"{measured * 1000:,.1f} ms", goal, not limit or measured <= limit)


def measure_median(repeats: int, measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(repeats))


def measure_loading(model: ScriptedModel, directory: Path) -> None:
    def time_load() -> list[float]:
        with Kernel(directory) as kernel:
            kernel.run("1")
            return [time_call(kernel.run, cell) for cell in (LOAD_EXTENSION, "1", "%agent help")]

    def time_import(statement: str) -> float:
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=directory))

    time_cold_start = partial(turns.time_cold_start, model, partial(open_library, directory))
    time_cold_start()  # Writes the bytecode that an installer would.
    loads, cells, commands = zip(*(time_load() for _ in range(7)), strict=True)
    print_time("`%load_ext`, in a new kernel", statistics.median(loads), 0.1)
    print_time("A trivial cell straight after it", statistics.median(cells))
    print_time("`%agent help` straight after that", statistics.median(commands))
    for statement in ("import opendatasci", "from opendatasci import create_agent"):
        print_time(f"`{statement}`", measure_median(7, partial(time_import, statement)), 0.1)
    print_time("Library: cold start to the first step's result", measure_median(5, time_cold_start))


def measure_ordinary_cells(model: ScriptedModel, directory: Path) -> None:
    variables = (
        f"{workload.SALES.format(rows=1_000_000)}\nglobals().update({{f'v{{n}}': n for n in range(5000)}})"
    )
    with Kernel(directory) as bare, open_magic(directory) as interface:
        bare.run(variables)
        interface.execute(variables)
        turns.time_turn(model, interface, 1)
        pairs = [
            (time_call(interface.execute, f"x = {n}"), time_call(bare.run, f"x = {n}")) for n in range(500)
        ]
    loaded, baseline = map(statistics.median, zip(*pairs, strict=True))
    print_ratio("An ordinary cell, after a turn", loaded, baseline, "a bare kernel", 1.05)
    size = model.measure_prefix_bytes()
    print_row("System prompt and tools, in a notebook", f"{size / 1000:.1f} KB", "10 KB", size < 10_000)


def measure_interface(name: str, model: ScriptedModel, directory: Path) -> None:
    title = name.capitalize()
    with Kernel(directory) as bare, INTERFACES[name](directory) as interface:
        turns.time_turn(model, interface, 3)
        calls = turns.count_model_calls(model, interface)
        print_row(f"{title}: model calls for a turn with one step", str(calls), "2", calls == 2)
        baseline, early = turns.time_bare_execute(bare), turns.time_step(model, interface)
        print_ratio(f"{title}: a warm trivial step", early, baseline, "a bare `execute`", 5)
        totals = [turns.time_turn(model, interface, 1).turn for _ in range(LATE_TURN - 7)]
        print_ratio(
            f"{title}: a whole turn with one step", statistics.median(totals[:15]), baseline, "the same"
        )
        late = turns.time_step(model, interface)
        print_ratio(f"{title}: a step at turn {LATE_TURN}", late, early, "an early one", 2)
        early_turn, late_turn = statistics.median(totals[:15]), statistics.median(totals[-15:])
        print_ratio(f"{title}: a whole turn at turn {LATE_TURN}", late_turn, early_turn, "an early one")
        interface.execute(turns.CREATE_LARGE_FRAME)
        first, *later = turns.time_turn(model, interface, 25, turns.LARGE_FRAME_STEP).steps
        print_ratio(f"{title}: a step with a 1 GB frame", statistics.median(later), late, "a trivial one")
        print_time(f"{title}: the first such step, which sends the frame", first)


def measure_process_state(model: ScriptedModel, directory: Path) -> None:
    plain, with_modules, using_module, capture = process_state.measure_turns(model, directory)
    label = f"CPU time that {process_state.MODULE_COUNT} modules of the user's add to a turn"
    print_time("CPU time of a turn with one step", plain)
    print_time("CPU time to capture the settings, with pandas and matplotlib", capture)
    print_time(f"{label}, to send their state", with_modules - plain, 0.01)
    print_time(f"{label} that uses one, with recording their files", using_module - plain, 0.01)


def measure_workers(model: ScriptedModel, directory: Path) -> None:
    with open_magic(directory) as interface:
        interface.execute(workload.SALES.format(rows=100_000))
        turns.time_turn(model, interface, 1)
        one, four = (turns.time_workers(model, interface, count, WORKER_DELAY_SECONDS) for count in (1, 4))
    print_ratio(f"Four workers that wait {WORKER_DELAY_SECONDS:g} s a reply", four, one, "one", 1.3)


def measure_replay(model: ScriptedModel, directory: Path) -> None:
    start = measure_median(3, lambda: asyncio.run(replay.time_sandbox_start(directory)))
    print_time("A sandbox's start, with pandas", start)
    for rows in REPLAY_ROWS:
        paths = replay.record_notebooks(model, directory, rows)
        calls = model.count_requests()
        runs = [[replay.time_run_all(path) for path in paths] for _ in range(3)]
        plain, replayed = map(statistics.median, zip(*runs, strict=True))
        if model.count_requests() != calls:
            raise RuntimeError("A replay called the model.")
        label = f"A replay of 20 turns on {rows:,} rows, less that start"
        print_ratio(label, replayed - start, plain, "plain cells", 1.2)


def main() -> None:
    benchmarks = {"loading": measure_loading, "cells": measure_ordinary_cells}
    benchmarks |= {name: partial(measure_interface, name) for name in INTERFACES}
    benchmarks |= {"state": measure_process_state, "workers": measure_workers, "replay": measure_replay}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    selected, started = parser.parse_args().only, time.monotonic()
    print("| | Measured | Goal, at most |\n|---|---|---|")
    for name in selected:
        with start_scripted_model() as (model, directory):
            benchmarks[name](model, directory)
    print(f"\nThis took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
