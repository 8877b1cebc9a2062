"""Reconstructs the state of a workspace before some turns from its undo backups."""

from collections.abc import Collection
from pathlib import Path

from ..config import OpenDataSciConfig
from .base import BaseWorkspace
from .file_changes import FileSnapshot, has_hidden_part
from .file_transaction import PrunedDirectory
from .random_generators import GeneratorStates
from .undo import UNDEFINED


class HistoricalWorkspace(BaseWorkspace):
    """A separate namespace that shares the user's objects. Construct it on the caller thread."""

    def __init__(self, current: BaseWorkspace, turn_ids: Collection[str]) -> None:
        values, contents = current.undo_stack.load_previous_state(turn_ids, current.root)
        variables = current.get_visible_variables() | values
        super().__init__({name: value for name, value in variables.items() if value is not UNDEFINED})
        self.globals, self.hidden_identifiers = current.globals, current.hidden_identifiers
        self._current, self.shares_all_modules = current, current.shares_all_modules
        self._generator_states = current.capture_generators() | current.generators.get_previous_states(
            turn_ids
        )
        # Generated code can read every staged file, so the old contents of hidden files are left out.
        files = [file for file in contents.values() if file.is_deletion or not has_hidden_part(file.path)]
        self.files = FileSnapshot([file for file in files if not isinstance(file, PrunedDirectory)])
        """The files that reproduce the earlier state when they are staged over `root`."""

    @property
    def root(self) -> Path:
        return self._current.root

    def capture_generators(self) -> GeneratorStates:
        return self._generator_states

    def get_import_paths(self) -> tuple[str, ...]:
        return self._current.get_import_paths()

    def list_executed_cells(self) -> list[tuple[str, bool]]:
        return self._current.list_executed_cells()

    def get_readable_paths(self, config: OpenDataSciConfig) -> tuple[Path, ...]:
        return self._current.get_readable_paths(config)
