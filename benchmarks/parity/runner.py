"""Runs the differential test on one notebook, in a copy of its directory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat

from benchmarks.overhead.scripted_server import ScriptedModel
from tests.support.kernel_client import Kernel

from .comparison import CellResult, compare_cell, mark_nondeterministic
from .kernel_driver import PROBE_DIRECTORY, KernelDriver
from .network import is_download
from .observations import Observation, State

DOWNLOAD_REASON = "It downloads or installs something."
Executions = dict[int, tuple[State, Observation]]


@dataclass
class NotebookRunner:
    model: ScriptedModel
    source_directory: Path
    copy_directory: Path
    timeout: float
    control_count: int

    def compare_notebook(self, notebook: Path) -> list[CellResult]:
        """Compare each code cell of `notebook`, a path relative to `source_directory`."""
        cells = nbformat.read(self.source_directory / notebook, as_version=4).cells
        sources = [cell.source for cell in cells if cell.cell_type == "code" and cell.source.strip()]
        results = [CellResult(str(notebook), index, code) for index, code in enumerate(sources)]
        executions = self._run_both_ways(notebook, results)
        for _ in range(self.control_count):
            if silent := [result.index for result in results if result.verdict == "different"]:
                self._run_control(notebook, results[: silent[-1] + 1], executions)
        return results

    def _run_both_ways(self, notebook: Path, results: list[CellResult]) -> Executions:
        executions: Executions = {}
        with self._start_kernel(notebook, load_extension=True) as driver:
            state = driver.read_state()
            for result in results:
                if is_download(result.code):
                    result.skip_reason = DOWNLOAD_REASON
                    continue
                agent = driver.run_as_step(result.code, self.model)
                if "The sandbox has no network." in agent.error:
                    result.skip_reason = DOWNLOAD_REASON
                    continue
                try:
                    kernel = driver.run_in_kernel(result.code)
                except TimeoutError as error:
                    result.skip_reason, state = str(error), driver.read_state()
                    continue
                compare_cell(result, state, agent, kernel)
                executions[result.index], state = (state, kernel), kernel.state
        return executions

    def _run_control(self, notebook: Path, results: list[CellResult], executions: Executions) -> None:
        """Run the cells in a new kernel with no agent, to find the results that no kernel repeats."""
        with self._start_kernel(notebook, load_extension=False) as driver:
            state = driver.read_state()
            for result in (result for result in results if result.index in executions):
                # With the same generators, drawing from them does not count as nondeterminism.
                before = executions[result.index][0]
                if state.generators != before.generators:
                    driver.set_generators(before)
                try:
                    control = driver.run_in_kernel(result.code)
                except TimeoutError:
                    return
                mark_nondeterministic(result, executions[result.index], (state, control))
                state = control.state

    @contextmanager
    def _start_kernel(self, notebook: Path, *, load_extension: bool) -> Iterator[KernelDriver]:
        root = self.copy_directory
        ignored = shutil.ignore_patterns(".git", ".venv", "node_modules", "*.ipynb")
        shutil.copytree(self.source_directory, root, ignore=ignored, ignore_dangling_symlinks=True)
        environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PROBE_DIRECTORY), os.getenv("PYTHONPATH")])),
            "OPENDATASCI_READ_PATHS": str(root),
            "OPENDATASCI_TIMEOUT": str(self.timeout),
        }
        try:
            with Kernel(root / notebook.parent, environment) as kernel:
                if load_extension:
                    kernel.run("%load_ext opendatasci")
                driver = KernelDriver(kernel, root, self.timeout)
                if load_extension:
                    driver.run_as_step("pass", self.model)  # The first cell's time excludes the cold start.
                yield driver
        finally:
            shutil.rmtree(root)
