"""Compares the product, open-data-sci, jupyter-ai's magics and a bare kernel with one scripted model.

It needs uv and Python 3.12. The sandbox of open-data-sci also needs bubblewrap, socat and ripgrep.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import platformdirs
import psutil
import pytest

from benchmarks.overhead import turns, workload
from benchmarks.overhead.interfaces import INTERFACES, LOAD_EXTENSION, Interface, open_library, time_call
from benchmarks.overhead.scripted_server import ScriptedModel, start_scripted_model
from tests.support.fake_server import python_reply, text_reply
from tests.support.kernel_client import Kernel

from .environments import OFFLINE_VARIABLES, PYTHON_VERSION, Environment, install_checkout, install_package

Metrics = dict[str, float]
PEER_MODEL_SETTINGS = {"MODEL": "claude-sonnet-5-6", "SECONDARY_MODEL": "claude-haiku-5-5"}
"""Makes open-data-sci use the same two models as the product."""
ROWS = {
    "size": ("Install", "MiB", 2**-20),
    "load": ("`%load_ext`", "ms", 1e3),
    "cold": ("Library: cold start to the first step's result", "ms", 1e3),
    **{name: (f"A warm trivial step: {name}", "ms", 1e3) for name in INTERFACES},
    "large frame": ("A step with a 1 GB frame", "ms", 1e3),
    "large frame first": ("The first such step in a turn", "ms", 1e3),
    "sandbox memory": ("The sandbox's peak memory in those steps", "MiB", 2**-20),
    "memory": ("The same with the program that uses the library", "MiB", 2**-20),
    "prefix": ("System prompt and tools", "KB", 1e-3),
    "calls": ("Model calls for a turn with one step", "", 1),
    "cost": ("The bill for 20 turns", "cents", 100),
}
GOALS = {"size": 4, "load": 30, "cold": 1.5, "large frame": 100, "sandbox memory": 2, "cost": 2}
GOALS |= dict.fromkeys(INTERFACES, 15)


@contextlib.contextmanager
def use_kernel_environment(environment: Environment, directory: Path) -> Iterator[None]:
    """Make the kernels that start inside this context run in `environment`."""
    spec = directory.parent / "jupyter" / "kernels" / "python3" / "kernel.json"
    spec.parent.mkdir(parents=True, exist_ok=True)
    command = [str(environment.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "Python", "language": "python"}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PATH", str(spec.parents[2]))
        yield


def measure_load_time(environment: Environment, directory: Path, cell: str) -> float:
    def measure_once() -> float:
        with Kernel(directory) as kernel:
            if kernel.evaluate("__import__('sys').prefix") != str(environment.directory):
                raise RuntimeError("The kernel started in another environment.")
            return time_call(kernel.run, cell)

    with use_kernel_environment(environment, directory):
        measure_once()  # Writes the bytecode.
        return statistics.median(measure_once() for _ in range(3))


def measure_peak_memory(model: ScriptedModel, agent: Interface) -> Metrics:
    """Measure peak memory in an untimed turn, since sampling slows the steps."""
    host, peaks, finished = psutil.Process(agent.pid), {"sandbox memory": 0, "memory": 0}, threading.Event()

    def sample_memory() -> None:
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                sandbox = [process.memory_full_info() for process in host.children(recursive=True)]
                # Pages that the sandbox shares with its host count in full for it, and once for both.
                total = host.memory_full_info().pss + sum(memory.pss for memory in sandbox)
                peaks["sandbox memory"] = max(peaks["sandbox memory"], sum(memory.rss for memory in sandbox))
                peaks["memory"] = max(peaks["memory"], total)
            if finished.wait(0.02):
                return

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        turns.time_turn(model, agent, 1, f"big.to_numpy().sum()\n{turns.LARGE_FRAME_STEP}")
    finally:
        finished.set()
        sampler.join()
    return peaks


def retains_variables(model: ScriptedModel, agent: Interface) -> bool:
    model.add_replies(
        [python_reply("kept = 7654320"), python_reply("print(kept + 1)"), text_reply(turns.ANSWER)]
    )
    agent.run_turn("Keep a number.")
    return "7654321" in model.get_tool_results(1)[0]


def measure_large_frame(model: ScriptedModel, agent: Interface) -> Metrics:
    """Measure steps on a 1 GB frame. A step creates it, since the peer cannot receive user variables."""
    turns.time_turn(model, agent, 1, f"{turns.CREATE_LARGE_FRAME}\n{turns.TRIVIAL_STEP}")
    first, *later = turns.time_turn(model, agent, 4, turns.LARGE_FRAME_STEP).steps
    return {"large frame": statistics.median(later), "large frame first": first} | measure_peak_memory(
        model, agent
    )


def measure_cost(model: ScriptedModel, agent: Interface) -> float:
    """Return the cost of 20 turns. Each step reads the file, since open-data-sci 0.3 retains no variables."""
    read = "import pandas as pd\nsales = pd.read_csv('sales.csv', parse_dates=['day'])\n"
    for prompt, code in ([*workload.QUESTIONS.items()] * 2)[:20]:
        model.add_replies(turns.build_replies([read + code], workload.ANSWER))
        agent.run_turn(prompt)
        if "Error" in (result := model.get_tool_results(1)[0]):
            raise RuntimeError(f"A step failed: {result}")
    time.sleep(0.5)  # The last summary is written in the background.
    return model.compute_cost()


def measure_library(environment: Environment, model: ScriptedModel, directory: Path) -> Metrics:
    print(f"Measuring {environment.title}…", file=sys.stderr)
    env = os.environ | PEER_MODEL_SETTINGS | {"HOME": str(directory.parent)}
    start = partial(open_library, directory, environment.python, env)
    # Running the steps outside the sandbox writes the bytecode of their imports.
    sales = [workload.SALES.format(rows=5_000), "sales.to_csv('sales.csv', index=False)"]
    code = "\n".join([*sales, "pd.read_csv('sales.csv')", *workload.QUESTIONS.values()])
    subprocess.run([environment.python, "-c", code], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    turns.time_cold_start(model, start)
    metrics = {"cold": statistics.median(turns.time_cold_start(model, start) for _ in range(3))}
    model.reset()
    with start() as agent:
        metrics |= {"cost": measure_cost(model, agent), "prefix": model.measure_prefix_bytes()}
    with start() as agent:
        turns.time_turn(model, agent, 2)
        metrics["calls"] = turns.count_model_calls(model, agent)
        metrics["library"] = turns.time_step(model, agent, turn_count=2)
        return metrics | (measure_large_frame(model, agent) if retains_variables(model, agent) else {})


def measure_notebook(
    environment: Environment, model: ScriptedModel, directory: Path
) -> tuple[Metrics, float]:
    """Return the notebook metrics and the duration of a bare kernel's `execute`."""
    metrics = {"load": measure_load_time(environment, directory, LOAD_EXTENSION)}
    with use_kernel_environment(environment, directory):
        for name in ("magic", "panel", "sidebar"):
            with INTERFACES[name](directory) as agent:
                turns.time_turn(model, agent, 3)
                metrics[name] = turns.time_step(model, agent)
        with Kernel(directory) as bare:
            return metrics, turns.time_bare_execute(bare)


def print_table(product: Metrics, peers: dict[str, Metrics], baseline: float) -> None:
    print(f"| | jupyter-opendatasci | {' | '.join(peers)} | Goal |\n|{'---|' * (len(peers) + 3)}")
    for key, (label, unit, scale) in ROWS.items():
        values = [metrics.get("library" if key in INTERFACES else key) for metrics in peers.values()]
        overhead = f", {product[key] / baseline:.1f}× bare" if key in INTERFACES else ""
        cells = [f"{product[key] * scale:,.1f} {unit}{overhead}"]
        cells += [
            f"{value * scale:,.1f} {unit}, {value / product[key]:.1f}×" if value else "" for value in values
        ]
        # Only the load-time goal is relative to jupyter-ai, which is the last column.
        compared = values[-1:] if key == "load" else values[:-1]
        missed = any(value / product[key] < GOALS.get(key, 0) for value in compared if value)
        goal = f"{GOALS[key]}×{': MISSED' * missed}" if key in GOALS else ""
        print(f"| {label} | {' | '.join(cells)} | {goal} |")
    print(f"\nA bare kernel's `execute`: {baseline * 1000:.1f} ms. A ratio is the peer's figure over ours.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cache = platformdirs.user_cache_path("opendatasci-peers")
    parser.add_argument("--directory", type=Path, default=cache, help="where to create the environments")
    parser.add_argument("--python", default=PYTHON_VERSION, help="the interpreter for the peers")
    options = parser.parse_args()
    root, python = options.directory.resolve(), options.python
    checkout = install_checkout(root / f"checkout-{sys.implementation.cache_tag}")
    agents = [
        install_package(root / "open-data-sci-0.2.1", "open-data-sci", python, "open-data-sci==0.2.1"),
        install_package(root / "open-data-sci", "open-data-sci", python),
    ]
    magics = install_package(root / "jupyter-ai", "jupyter-ai-magic-commands", python)
    install_package(magics.directory, "ipykernel", python)
    os.environ |= OFFLINE_VARIABLES
    peers = {}
    with start_scripted_model() as (model, directory):
        product = {"size": checkout.size} | measure_library(checkout, model, directory)
        metrics, bare = measure_notebook(checkout, model, directory)
        for agent in agents:
            model.reset()
            peers[agent.title] = {"size": agent.size} | measure_library(agent, model, directory)
        load_seconds = measure_load_time(magics, directory, "%load_ext jupyter_ai_magic_commands")
        peers[magics.title] = {"size": magics.size, "load": load_seconds}
    print_table(product | metrics, peers, bare)


if __name__ == "__main__":
    main()
