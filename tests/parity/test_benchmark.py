"""Runs `benchmarks.parity` on a short notebook with planted differences."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from tests.support.requirements import require

EQUAL_CELLS = [
    "import random, sys, time\nimport numpy as np\nfrom PIL import Image",
    "random.seed(1); np.random.seed(1)",
    "grid = np.random.randint(0, 255, (4, 4), 'uint8')\nrow = grid[0]\nprint(random.random())\ngrid",
    "for index in range(2):\n    grid[index] += 1\nImage.fromarray(grid)",
    "RATE = 2\ndef scale(x):\n    return x * RATE",
    "RATE = 3\nwith open('data.txt', 'a') as file:\n    file.write(str(scale(row)))",
]
IN_KERNEL = "('ipykernel' in type(sys.stdout).__module__)"
PLANTED_CELLS = {
    "line": f"print({IN_KERNEL}); print(time.time_ns())",
    "variable": f"hidden = np.arange(5000); hidden[2500] += {IN_KERNEL}; started = time.time_ns()",
    "image": f"Image.new('L', (2, 2), int({IN_KERNEL}))",
    "file": f"np.save('planted.npy', {IN_KERNEL})",
}
OTHER_CELLS = {
    "same error": "grid[9]",
    "nondeterministic": "now = time.time_ns()\nprint(now)",
    "refused": "squares = (n * n for n in range(3))",
    "skipped": "%pip install example",
}
CONNECTING_CELL = "import socket\nif {}:\n    socket.socket().connect_ex(('127.0.0.1', {}))"


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def run(tmp_path_factory, listener):
    """The benchmark's process, its input directory, and its results by cell source."""
    directory, output = tmp_path_factory.mktemp("notebooks"), tmp_path_factory.mktemp("out") / "cells.json"
    connecting_cell = CONNECTING_CELL.format(IN_KERNEL, listener.getsockname()[1])
    sources = [*EQUAL_CELLS, *PLANTED_CELLS.values(), *OTHER_CELLS.values(), connecting_cell]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbformat.write(notebook, directory / "short.ipynb")
    (directory / "data.txt").write_text("original")
    command = [sys.executable, "-m", "benchmarks.parity", directory, "--controls", "1", "--json", output]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    require("network namespace is required" not in process.stderr, "needs a Linux network namespace")
    assert output.exists(), process.stderr
    return process, directory, {cell["code"]: cell for cell in json.loads(output.read_text())}


def test_ordinary_cells_are_equal(run):
    process, _, cells = run
    assert [cells[code]["verdict"] for code in EQUAL_CELLS] == ["equal"] * len(EQUAL_CELLS), process.stdout


@pytest.mark.parametrize("kind", PLANTED_CELLS)
def test_planted_difference_is_reported_even_beside_nondeterminism(run, kind):
    process, _, cells = run
    cell = cells[PLANTED_CELLS[kind]]
    silent = [d["subject"][0] for d in cell["differences"] if not (d["reason"] or d["is_nondeterministic"])]
    assert (cell["verdict"], silent, process.returncode) == ("different", [kind], 1)


@pytest.mark.parametrize("verdict", OTHER_CELLS)
def test_other_verdicts(run, verdict):
    process, _, cells = run
    cell = cells[OTHER_CELLS[verdict]]
    assert (cell["verdict"], cell["needs_handle"]) == (verdict, verdict == "refused"), process.stdout


def test_notebook_runs_in_a_copy_without_network(run, listener):
    _, directory, cells = run
    assert sorted(path.name for path in directory.iterdir()) == ["data.txt", "short.ipynb"]
    assert (directory / "data.txt").read_text() == "original"
    assert [*cells.values()][-1]["verdict"] == "equal"
    with pytest.raises(BlockingIOError):
        listener.accept()
