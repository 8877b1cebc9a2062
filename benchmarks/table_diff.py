"""Measures the row-level diff of pandas and polars frames, from 100,000 rows to ten million."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl

from jupyter_opendatasci.values.diff import diff_values

KEYLESS_COLUMNS = ["day", "city", "qty", "paid"]
type Tables = tuple[pd.DataFrame, pd.DataFrame] | tuple[pl.DataFrame, pl.DataFrame]


def create_frame(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": rng.permutation(row_count),
            "customer": pd.Series(rng.integers(row_count // 10, size=row_count)).astype("str"),
            "day": np.datetime64("2024-01-01", "us") + rng.integers(365, size=row_count).astype("m8[D]"),
            "city": pd.array(["Oslo", "Köln", "Lima", "Pune"], "str")[rng.integers(4, size=row_count)],
            "qty": rng.integers(1, 50, size=row_count),
            "price": np.where(rng.random(row_count) < 0.05, np.nan, rng.random(row_count).round(4)),
            "score": rng.random(row_count),
            "paid": rng.random(row_count) < 0.5,
        }
    )


# Each case returns both tables, and has a text that the summary must contain.
CASES: dict[str, tuple[Callable[[pd.DataFrame], Tables], str]] = {
    "Change one column": (lambda df: (df, df.assign(price=df.price * 2)), "price changed"),
    "`dropna`": (lambda df: (df, df.dropna()), "removed"),
    "`dropna`, reset the index, wipe a column": (
        lambda df: (df, df.dropna().reset_index(drop=True).assign(score=0.0)),
        "score overwritten",
    ),
    "Sort, reset the index": (lambda df: (df, df.sort_values("qty", ignore_index=True)), "sorted by qty"),
    "The same on four columns with no key": (
        lambda df: (df[KEYLESS_COLUMNS], df[KEYLESS_COLUMNS].sort_values("qty", ignore_index=True)),
        "sorted by qty",
    ),
    "Convert text to integers": (lambda df: (df, df.astype({"customer": int})), "customer converted"),
    "polars `sort`": (lambda df: (table := pl.from_pandas(df), table.sort("qty")), "sorted by qty"),
}


def measure_diff(tables: Tables, expected: str) -> float:
    start = time.perf_counter()
    summary, _ = diff_values(*tables)
    seconds = time.perf_counter() - start
    if expected not in summary:
        raise SystemExit(f"The summary {summary!r} lacks {expected!r}.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    row_counts = parser.parse_args().rows
    seconds: dict[str, list[float]] = {name: [] for name in CASES}
    for row_count in [1_000, *row_counts]:  # The first size loads the modules, and is not reported.
        frame = create_frame(row_count)
        for name, (create_tables, expected) in CASES.items():
            seconds[name].append(measure_diff(create_tables(frame), expected))
    print("| Change |", *(f"{row_count:,} rows |" for row_count in row_counts))
    print("|---" * (len(row_counts) + 1) + "|")
    for name, times in seconds.items():
        print(f"| {name} |", *(f"{value:.2f} s |" for value in times[1:]))


if __name__ == "__main__":
    main()
