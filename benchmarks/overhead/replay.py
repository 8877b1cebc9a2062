"""Times Run All on a notebook of recorded turns and on the same code in plain cells."""

import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from jupyter_opendatasci.notebook.headless import run_notebook

from . import turns, workload
from .interfaces import LOAD_EXTENSION
from .scripted_server import ScriptedModel

STEPS = workload.QUESTIONS | workload.FOLLOW_UPS


def record_notebooks(model: ScriptedModel, directory: Path, row_count: int) -> tuple[Path, Path]:
    """Write the plain notebook and the agent notebook, and record the turns of the latter."""
    data = workload.SALES.format(rows=row_count)
    cells = [f"%%agent --apply always\n{prompt}" for prompt in STEPS]
    paths = directory / "plain.ipynb", directory / "agent.ipynb"
    for path, sources in zip(paths, ([data, *STEPS.values()], [LOAD_EXTENSION, data, *cells]), strict=True):
        nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)
    model.add_replies(turns.build_replies(list(STEPS.values()), workload.ANSWER))
    run_notebook(paths[1])
    if failed := [result for result in model.get_tool_results(len(STEPS)) if '"is_error"' in result]:
        raise RuntimeError(f"A step failed: {failed[0]}")
    return paths


def time_run_all(path: Path) -> float:
    """Return the seconds from the start of the first cell to the end of the last, in a new kernel."""
    times: list[float] = []

    def record_time(**_: object) -> None:
        times.append(time.perf_counter())

    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": str(path.parent)}}
    hooks = {"on_cell_execute": record_time, "on_cell_executed": record_time}
    client = NotebookClient(notebook, resources=resources, **hooks)
    client.execute(env=os.environ | {"OPENDATASCI_NOTEBOOK": str(path)})
    if "Out of date" in (text := nbformat.writes(notebook)) or "already applied" in text:
        raise RuntimeError("The replay did not reproduce the recorded turns.")
    return times[-1] - times[0]


async def time_sandbox_start(directory: Path) -> float:
    """Return the seconds until a new sandbox has imported pandas."""
    from opendatasci import LocalSandboxFactory, SandboxSpec

    started = time.perf_counter()
    sandbox = LocalSandboxFactory().create(SandboxSpec(directory, (directory,), tuple(sys.path), None, 100))
    try:
        execution = await sandbox.execute("import pandas", 60, lambda _: None)
        if execution.status != "ok":
            raise RuntimeError(f"The sandbox did not start: {execution}")
        return time.perf_counter() - started
    finally:
        await sandbox.close()
