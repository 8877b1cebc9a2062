"""Counts the false negatives and false positives of the number check on model-labelled answers."""

import argparse
import random
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jupyter_opendatasci.agent.number_check import find_unbacked_numbers

SAMPLE_DIRECTORY = Path(__file__).parent.parent / "tests" / "agent" / "number_check"
_LABEL_PATTERN = re.compile("⟦(.*?)⟧")
_NUMBER_PATTERN = re.compile(r"(?<![\w.])\d[\d,]*(?:\.\d+)?")


def evaluate_samples(file_name: str) -> Iterator[tuple[set[str], set[str], int]]:
    """Yield each answer's unbacked numbers, its flagged numbers and its count of other numbers."""
    for case in (SAMPLE_DIRECTORY / file_name).read_text(encoding="utf-8").split("=== prompt\n")[1:]:
        prompt, output, answer = re.split("=== (?:output|answer)\n", case)
        flagged = find_unbacked_numbers(_LABEL_PATTERN.sub(r"\1", answer), [output], [prompt])
        others = set(_NUMBER_PATTERN.findall(_LABEL_PATTERN.sub("", answer)))
        yield _strip_units(_LABEL_PATTERN.findall(answer)), _strip_units(flagged), len(others)


def _strip_units(numbers: list[str]) -> set[str]:
    return {number.split()[0] if number[0].isdigit() else number for number in numbers}


def measure_chance_matches(decimals: int, trials: int = 200) -> float:
    """Return the fraction of random means that a printed 60 × 8 table backs by chance."""
    rng = random.Random(0)
    table = pd.DataFrame({name: [rng.uniform(0, 100) for _ in range(60)] for name in "abcdefgh"}).to_string()
    answers = [f"The mean is {rng.uniform(0, 100):.{decimals}f}." for _ in range(trials)]
    return sum(not find_unbacked_numbers(answer, [table], []) for answer in answers) / trials


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for name in ("tuning.txt", "held_out.txt"):
        cases = list(evaluate_samples(name))
        misses = [number for expected, flagged, _ in cases for number in sorted(expected - flagged)]
        alarms = [number for expected, flagged, _ in cases for number in sorted(flagged - expected)]
        print(f"{name}: {len(cases)} answers")
        print(f"  missed {len(misses)} of {sum(len(case[0]) for case in cases)} unbacked: {misses}")
        print(f"  false alarms on {len(alarms)} of {sum(others for _, _, others in cases)} others: {alarms}")
    for decimals in range(3):
        rate = measure_chance_matches(decimals)
        print(f"random numbers with {decimals} decimals that a table backs: {rate:.1%}")


if __name__ == "__main__":
    main()
