"""Records the names that a step rebinds, its displayed value and its data check warnings."""

from typing import Any

from ... import data_checks
from ...values.schema import build_schemas
from ..protocol import ObserveRequest, StepObservation
from .namespace import GuestNamespace
from .process_state.manager import ProcessStateManager


class StepObserver:
    def __init__(self, shell: Any, guest: GuestNamespace, process: ProcessStateManager) -> None:
        self._guest = guest
        self._process = process
        self._is_active = False
        self._ids_before_step: dict[str, int] = {}
        self._displayed_value: Any = None
        self._display_hook, shell.display_trap.hook = shell.display_trap.hook, self._on_display
        shell.events.register("pre_run_cell", self._on_cell_start)

    def _on_display(self, result: Any = None) -> None:
        self._displayed_value = result
        self._display_hook(result)

    def _on_cell_start(self, cell: Any) -> None:
        if not self._is_active:  # A magic may run a cell inside the step.
            self._is_active = True
            self._guest.fingerprints.clear()
            self._ids_before_step = {name: id(value) for name, value in self._guest.namespace.items()}
            self._process.begin_step(cell.raw_cell)
            data_checks.start_checks(cell.raw_cell)

    def stop(self) -> list[str]:
        """Stop the data checks and return their warnings."""
        if self._is_active:
            self._process.modules.clear_scans()
        self._is_active, self._displayed_value = False, None
        return data_checks.stop_checks()

    def observe_step(self, request: ObserveRequest) -> StepObservation:
        displayed_value, warnings = self._displayed_value, self.stop()
        variables = self._guest.get_variables()
        rebound = [name for name, value in variables.items() if self._ids_before_step.get(name) != id(value)]
        used_values = [variables[name] for name in request.used_names if name in variables]
        process_state = self._process.observe_step(used_values)
        sources = self._process.modules.find_source_files(used_values)
        observation = StepObservation(list(variables), set(rebound), warnings, sources, process_state)
        if request.schema_names is not None:
            names = (name for name in (*rebound, *request.schema_names) if name in variables)
            observation.schemas = build_schemas({name: variables[name] for name in names}, displayed_value)
        return observation
