"""Measures the cost of sending a large frame to the sandbox, against baselines from the same run."""

import argparse
import gc
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import psutil

from jupyter_opendatasci.serialization.blobs import create_readonly_file
from jupyter_opendatasci.values.size import estimate_size
from jupyter_opendatasci.workspace.local import LocalWorkspace
from tests.execution.harness import ExecutionHarness, build_harness

from .overhead.interfaces import time_call

MB = 1_000_000
READS = {
    "numeric": "df['a'].sum()",
    "arrow-strings": "(df['a'] == 'x').sum()",
    "polars": "df['a'].sum(), (df['b'] == 'x').sum()",
    "object-strings": "(df['a'] == 'x').sum()",
}


def build_frame(kind: str, size: int) -> Any:
    """Return a frame of about `size` bytes. Its strings are unique, which is the slowest case."""
    import polars as pl

    def build_strings(row_count: int) -> Any:
        return (pl.int_range(row_count, eager=True) + 10**17).cast(pl.String)

    if kind == "numeric":
        return pd.DataFrame(np.random.default_rng(0).random((4, size // 32)).T, columns=list("abcd"))
    if kind == "polars":
        row_count = size // 42
        return pl.DataFrame({"a": np.random.default_rng(0).random(row_count), "b": build_strings(row_count)})
    if kind == "arrow-strings":
        return pd.DataFrame({"a": pd.array(build_strings(size // 26).to_arrow(), dtype="string[pyarrow]")})
    return pd.DataFrame({"a": pd.Series(build_strings(size // 75).to_list(), dtype=object)})


def time_median(function: Callable[[], object], repeats: int = 1) -> float:
    return statistics.median(time_call(function) for _ in range(repeats))


def measure_sandbox_memory(guest: psutil.Process) -> int:
    """Return the private memory of `guest` plus the memfd files that this process holds for it."""
    status = guest.memory_info()
    files = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
    shared = sum(os.stat(f).st_size for f in files if os.path.exists(f) and "memfd:" in os.readlink(f))
    return status.rss - status.shared + shared


def measure_transfer(harness: ExecutionHarness, guest: psutil.Process, kind: str, megabytes: int) -> str:
    variables, code = harness.variables, READS[kind]
    variables["df"] = build_frame(kind, 20 * MB)
    harness.run_turn(code)  # Keeps import time out of the measurement.
    del variables["df"]
    harness.run_turn("1")
    variables["df"], variables["unused"] = build_frame(kind, megabytes * MB), np.ones(megabytes * MB // 8)
    size = estimate_size(variables["df"])
    write_seconds = time_median(lambda: os.close(create_readonly_file([variables["unused"]])), 3)
    baseline = write_seconds * size / (megabytes * MB)
    before = measure_sandbox_memory(guest)
    harness.begin_turn()
    first = time_median(lambda: harness.run_step("len(df)"))
    copies = (measure_sandbox_memory(guest) - before) / size
    direct = time_median(lambda: eval(code, dict(variables)), 5)
    step = time_median(lambda: harness.run_step(code), 5)
    harness.apply_proposal(harness.propose_changes())
    later = time_median(lambda: harness.run_turn("len(df)"), 3)
    variables.clear()
    return (
        f"| {kind} | {size / MB:,.0f} MB | {first:.3f} s, {first / baseline:.2f}× "
        f"| {(step - direct) * 1000:+.1f} ms "
        f"| {later:.3f} s, {later / size * 1e9:.2f} s/GB | {copies:.2f} |"
    )


def measure_fixed_costs(harness: ExecutionHarness, guest: psutil.Process) -> None:
    variables = harness.variables
    variables["df"], variables["np"] = build_frame("numeric", 2 * MB), np
    harness.begin_turn()
    print(f"A warm trivial step: {time_median(lambda: harness.run_step('1'), 200) * 1000:.1f} ms")
    print(f"A turn with that one step: {time_median(lambda: harness.run_turn('1'), 100) * 1000:.1f} ms")
    host = psutil.Process()
    for turn_count, repeats in ((50, 50), (200, 150)):
        turn = time_median(lambda: harness.run_turn("result = df + np.random.rand()"), repeats)
        gc.collect()
        print(
            f"After {turn_count} turns that each replace a 2 MB frame: {turn * 1000:.1f} ms a turn; "
            f"kernel {host.memory_info().rss / MB:.0f} MB, {host.num_fds()} descriptors; "
            f"sandbox {measure_sandbox_memory(guest) / MB:.0f} MB, {guest.num_fds()} descriptors"
        )


def measure_summaries(harness: ExecutionHarness) -> None:
    cases = {
        "5,000 variables": {f"v{n}": pd.Series([n]) if n % 10 == 0 else n for n in range(5000)},
        "a frame of 10,000 columns": {"wide": pd.DataFrame(np.zeros((100, 10_000))).add_prefix("c")},
    }
    for label, variables in cases.items():
        harness.variables.clear()
        harness.variables.update(variables)
        seconds = time_median(lambda: harness.describe_workspace(6000), 5)
        print(f"The summary of {label}: {seconds * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10, 100, 1000], help="in MB")
    parser.add_argument("--kinds", nargs="*", choices=READS, default=list(READS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        harness = build_harness(LocalWorkspace(directory))
        try:
            guest = psutil.Process(int(harness.get_output("import os, polars, pyarrow; print(os.getpid())")))
            print("| Frame | Size | First use, against one write | Step, over direct | Later turn | Copies |")
            print("|---|---|---|---|---|---|")
            for kind in options.kinds:
                for megabytes in options.sizes:
                    print(measure_transfer(harness, guest, kind, megabytes), flush=True)
            print()
            measure_fixed_costs(harness, guest)
            measure_summaries(harness)
        finally:
            harness.close()


if __name__ == "__main__":
    main()
