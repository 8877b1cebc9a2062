"""Records which cells the kernel has run, when, and which one failed last."""

import traceback
from collections import deque
from collections.abc import Sequence
from contextvars import copy_context

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from ..errors import OpenDataSciError
from ..messages import Output
from ..turns import get_timestamp
from .cells import Cell
from .signals import Signal

_MAX_LOGGED_RUNS = 10_000


class ExecutionLog:
    def __init__(self, shell: InteractiveShell) -> None:
        self.is_cell_running = False
        self.failed_cell: tuple[Cell, list[Output]] | None = None
        self.name_error_raised: Signal[[str]] = Signal()
        """Emitted with the undefined name when a cell fails with a NameError."""
        self._shell = shell
        self._cell_context = copy_context()
        self._runs: deque[tuple[str, str]] = deque(maxlen=_MAX_LOGGED_RUNS)
        # IPython keeps no ids, so the cells that ran before `%load_ext` are matched by source.
        self._sources_before_load: list[str] = list(getattr(shell.history_manager, "input_hist_raw", ()))
        shell.events.register("pre_run_cell", self._on_cell_start)
        shell.events.register("post_run_cell", self._on_cell_end)

    def close(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._on_cell_start)
        self._shell.events.unregister("post_run_cell", self._on_cell_end)

    def adopt_cell_context(self) -> None:
        """Set the context variables, such as numpy's error state, to the values that the last cell left."""
        for variable, value in self._cell_context.items():
            if "parent" not in variable.name:  # ipykernel's own variables route output to that cell.
                variable.set(value)

    def record_run(self, cell_id: str, timestamp: str) -> None:
        self._runs.append((timestamp, cell_id))

    def get_run_order(self, cells: Sequence[Cell], until: str) -> list[str]:
        """Return a cell id for each run of one of `cells` up to the timestamp `until`, oldest first."""
        ids_by_source = {cell.source.strip(): cell.id for cell in cells if cell.source.strip()}
        runs = [("", ids_by_source.get(source.strip(), "")) for source in self._sources_before_load]
        cell_ids = {cell.id for cell in cells}
        runs += sorted(self._runs)
        return [cell_id for timestamp, cell_id in runs if timestamp <= until and cell_id in cell_ids]

    def get_inputs(self) -> list[str]:
        """Return the kernel's input history, with magics translated to Python."""
        return list(getattr(self._shell.history_manager, "input_hist_parsed", ()))

    def _on_cell_start(self, info: object) -> None:
        self.is_cell_running = True
        if cell_id := getattr(info, "cell_id", None):
            self.record_run(cell_id, get_timestamp())

    def _on_cell_end(self, result: ExecutionResult | None) -> None:
        self.is_cell_running, self._cell_context = False, copy_context()
        if not (result and result.info):
            return
        error = result.error_before_exec or result.error_in_exec
        if isinstance(error, Exception) and not isinstance(error, OpenDataSciError):
            cell = Cell(getattr(result.info, "cell_id", None) or "", "code", result.info.raw_cell or "")
            self.failed_cell = cell, [Output("error", "".join(traceback.format_exception_only(error)))]
        if isinstance(error, NameError) and not isinstance(error, UnboundLocalError) and error.name:
            self.name_error_raised.emit(error.name)
