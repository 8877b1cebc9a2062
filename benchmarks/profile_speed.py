"""Measures the time and memory to profile a large CSV file, relative to counting its lines."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

_COMMAND = "import sys; from jupyter_opendatasci.cli import main; sys.exit(main())"


def write_table(path: Path, megabytes: int) -> int:
    rng = random.Random(0)
    block = "".join(
        f"{n},{rng.randrange(99999):05},2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02},"
        f"{rng.choice(['Oslo', 'Köln', 'Lima'])},{rng.uniform(0, 1e4):.2f},{rng.random():.6f}\n"
        for n in range(20_000)
    ).encode()
    repeats = max(1, megabytes * 10**6 // len(block))
    with path.open("wb") as file:
        file.write(b"id,zip,day,city,amount,score\n")
        file.writelines([block] * repeats)
    return repeats * 20_000


def measure_profile(path: Path) -> tuple[int, float, float, float]:
    """Return the rows, seconds, CPU seconds and peak MB of `opendatasci profile`, including its sandbox."""
    start, peak, cpu_times = time.perf_counter(), 0, {}
    command = [sys.executable, "-c", _COMMAND, "profile", str(path), "--json"]
    environment = os.environ | {"XDG_CACHE_HOME": str(path.parent / "cache")}
    with psutil.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        while process.poll() is None:
            try:
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
                cpu_times |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.03)
        rows = json.load(process.stdout)["rows"]
    return rows, time.perf_counter() - start, sum(cpu_times.values()), peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="*", default=[1, 11, 100, 1000])
    for megabytes in parser.parse_args().megabytes:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "data", "table.csv")
            path.parent.mkdir()
            written = write_table(path, megabytes)
            start = time.perf_counter()
            with path.open("rb") as file:
                sum(1 for _ in file)
            baseline = time.perf_counter() - start
            rows, seconds, cpu, peak = measure_profile(path)
            _, cached_seconds, *_ = measure_profile(path)
            print(
                f"{megabytes:>5} MB: {seconds:.2f} s ({cpu:.2f} s of CPU, {seconds / baseline:.1f} × a line "
                f"count), {peak:.0f} MB, {rows:,} of {written:,} rows; cached {cached_seconds:.2f} s"
            )


if __name__ == "__main__":
    main()
