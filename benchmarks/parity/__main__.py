"""Runs each cell of a directory's notebooks as an agent step and in the kernel, and compares the results.

Exits with 1 if a cell is silently different. The notebooks run in a copy of the directory with no network,
but are otherwise unconfined: read them first.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from .network import isolate_network


def parse_arguments() -> tuple[argparse.Namespace, list[Path]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parity", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--match", default="*.ipynb", help="a glob pattern for the notebooks to run")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one cell")
    parser.add_argument(
        "--controls", type=int, default=2, help="the most reruns in a new kernel to detect nondeterminism"
    )
    parser.add_argument("--json", type=Path, help="a file for the result of each cell")
    arguments = parser.parse_args()
    paths = (path.relative_to(arguments.directory) for path in arguments.directory.rglob(arguments.match))
    notebooks = [p for p in paths if p.suffix == ".ipynb" and not any(part[0] == "." for part in p.parts)]
    if not notebooks:
        parser.error(f"No notebook in {arguments.directory} matches {arguments.match!r}.")
    return arguments, sorted(notebooks)


def main() -> int:
    arguments, notebooks = parse_arguments()
    try:
        isolate_network()
    except (AttributeError, OSError) as error:
        raise SystemExit(f"No notebook was run: a Linux network namespace is required ({error}).") from None
    # These imports can start threads, after which a process cannot enter a user namespace.
    from benchmarks.overhead.scripted_server import start_scripted_model

    from .report import format_cell, format_summary
    from .runner import NotebookRunner

    results = []
    with start_scripted_model() as (model, directory):
        runner = NotebookRunner(
            model, arguments.directory, directory / "copy", arguments.timeout, arguments.controls
        )
        for notebook in notebooks:
            results += (cells := runner.compare_notebook(notebook))
            print(f"## {notebook}: {len(cells)} cells", flush=True)
            for cell in cells:
                if cell.verdict not in ("equal", "same error"):
                    print(*format_cell(cell), sep="\n", flush=True)
            if arguments.json:
                records = [asdict(result) | {"verdict": result.verdict} for result in results]
                arguments.json.write_text(json.dumps(records, indent=1))
    print("", *format_summary(results), sep="\n")
    return int(any(result.verdict == "different" for result in results))


if __name__ == "__main__":
    raise SystemExit(main())
