"""The long fault run. It prints each violated invariant with the options that reproduce its turn."""

import argparse
import collections
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.conftest import PRIVATE_DIRECTORY_VARIABLES, PROVIDER_PREFIXES

from .faults import FAULTS, choose_faults
from .scenario import Scenario


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fault_injection", description=__doc__)
    parser.add_argument(
        "--turns", type=int, default=1000, help="turns with faults; a clean turn follows each"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first turn")
    parser.add_argument(
        "--only", nargs="+", choices=FAULTS, default=list(FAULTS), help="the faults to inject"
    )
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(PROVIDER_PREFIXES)]:
        del os.environ[name]
    numbers = collections.deque(range(options.first, options.first + options.turns))
    outcome_counts, started = collections.Counter(), time.monotonic()
    while numbers:
        with tempfile.TemporaryDirectory(prefix="ods-") as directory:
            os.environ.update(
                {name: str(Path(directory, name.lower())) for name in PRIVATE_DIRECTORY_VARIABLES}
            )
            context = "at the start"
            try:
                with Scenario(Path(directory)) as scenario:
                    while numbers:
                        number = numbers.popleft()
                        names, rng = choose_faults(options.seed, number, options.only)
                        context = f"with {' and '.join(names)} (--seed {options.seed} --first {number})"
                        outcome = scenario.run_round(names, rng)
                        outcome_counts.update([outcome, *(f"{name}: {outcome}" for name in names)])
                        if number % 50 == 49:
                            print(f"{number + 1} turns, {time.monotonic() - started:.0f} s", flush=True)
            except AssertionError as error:
                print(f"BROKEN {context}: {error}", flush=True)
                outcome_counts["broken"] += 1
                if context == "at the start":
                    break
    print("\n".join(f"{count:6}  {label}" for label, count in sorted(outcome_counts.items())))
    return bool(outcome_counts["broken"])


sys.exit(main())
