"""Defines the base class of a workspace: the user's variables and working directory."""

import asyncio
import contextlib
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from ..code_analysis.identifiers import is_variable
from ..concurrency import commit_on_caller_thread, run_on_caller_thread
from ..config import OpenDataSciConfig
from ..formatting import format_bytes
from ..messages import Change
from ..values.secret_discovery import register_variable_secrets
from ..values.summary import summarize_variables
from .files import FILE_KEY_PREFIX, fingerprint_file, list_files
from .privacy import HiddenIdentifiers, load_written_files
from .random_generators import GeneratorHistory, GeneratorStates, capture_generators
from .undo import Redo, UndoPlan, UndoStack

_MAX_COMPLETION_VARIABLES = 2_000
_MAX_DESCRIBED_FILES = 50


class BaseWorkspace(ABC):
    file: Path | None = None
    """The only readable file, or None if all of `root` is readable."""
    shares_all_modules = False
    """Whether code may see the state of modules that are outside `root` and that no variable uses."""

    def __init__(self, variables: MutableMapping[str, Any]) -> None:
        self.variables = variables
        """The user's variables. Access them only on the caller thread."""
        self.globals = variables
        """The namespace that the user's functions read."""
        self.undo_stack = UndoStack(variables)
        self.generators = GeneratorHistory()
        self.hidden_identifiers = HiddenIdentifiers()
        self.revision = 0
        self.variable_revisions: dict[str, int] = {}
        """The `revision` at which generated code, run in the user's kernel, last changed each variable."""

    @property
    @abstractmethod
    def root(self) -> Path:
        """The working directory, with symbolic links resolved."""

    def get_import_paths(self) -> tuple[str, ...]:
        return tuple(os.path.abspath(path) for path in list(sys.path) if isinstance(path, str))

    def list_executed_cells(self) -> list[tuple[str, bool]]:
        """Return the Python source of each cell that has run, oldest first, and whether it raised."""
        return []

    def get_readable_paths(self, config: OpenDataSciConfig) -> tuple[Path, ...]:
        root = self.root
        return (
            self.file or root,
            *((root / Path(path).expanduser()).resolve() for path in config.read_paths),
        )

    def capture_generators(self) -> GeneratorStates:
        """Return the states of the global random generators with which a turn starts."""
        return capture_generators()

    def get_visible_variables(self) -> dict[str, Any]:
        """Return `variables` without the interpreter's internal names. Call it on the caller thread."""
        return {name: value for name, value in list(self.variables.items()) if is_variable(name)}

    async def describe(self, config: OpenDataSciConfig, budget: int, focus: Sequence[str] = ()) -> str:
        """Describe the variables and files for the model in at most `budget` characters."""
        include_values = config.privacy == "full"
        files = await asyncio.to_thread(self._describe_files, budget // 4, focus, include_values)

        def describe_variables() -> str:
            variables, labels = self.get_visible_variables(), None
            if not include_values:
                variables = {n: v for n, v in variables.items() if n not in self.hidden_identifiers.names}
                labels = self.hidden_identifiers.is_label_visible
            limit = budget - len(files) - 2
            return summarize_variables(variables, limit, focus=focus, values=include_values, labels=labels)

        return "\n\n".join(filter(None, [await run_on_caller_thread(describe_variables), files]))

    async def register_secrets(self) -> None:
        """Register the secrets in the variables for masking, as `describe` does for a new turn."""
        await run_on_caller_thread(lambda: register_variable_secrets(self.get_visible_variables()))

    async def list_names(self) -> list[str]:
        """Return the variable and file names that complete `@name`."""
        variables = await run_on_caller_thread(self.get_visible_variables)
        names = sorted(name for name in variables if not name.startswith("_"))
        return [*names[:_MAX_COMPLETION_VARIABLES], *await asyncio.to_thread(self._list_files)]

    async def compute_fingerprints(self, names: Iterable[str]) -> dict[str, str]:
        """Fingerprint `names`, which are variables or "file:PATH" keys. A missing one maps to ""."""
        result, root = dict.fromkeys(names, ""), self.root
        if files := [name for name in result if name.startswith(FILE_KEY_PREFIX)]:
            result |= await asyncio.to_thread(
                lambda: {name: fingerprint_file(root / name.removeprefix(FILE_KEY_PREFIX)) for name in files}
            )
        if variables := [name for name in result if not name.startswith(FILE_KEY_PREFIX)]:
            result |= await run_on_caller_thread(
                lambda: {name: self.undo_stack.fingerprint_variable(name) for name in variables}
            )
        return result

    def can_undo(self, turn_id: str) -> bool:
        return self.undo_stack.can_undo(turn_id)

    async def plan_undo(self, turn_id: str) -> UndoPlan:
        return await run_on_caller_thread(lambda: self.undo_stack.plan_undo(turn_id))

    async def revert(self, turn_id: str) -> tuple[list[Change], Redo]:
        return await commit_on_caller_thread(lambda _: self.undo_stack.revert(turn_id))

    async def redo(self, redo: Redo) -> bool:
        return await commit_on_caller_thread(lambda _: self.undo_stack.redo(redo))

    async def undo(self, turn_id: str) -> list[Change]:
        def undo_turn(_: object) -> list[Change]:
            undone_count = len(self.undo_stack.undone_turn_ids)
            changes = self.undo_stack.undo(turn_id)
            self.generators.rewind(self.undo_stack.undone_turn_ids[undone_count:])
            return changes

        return await commit_on_caller_thread(undo_turn)

    def _list_files(self) -> list[str]:
        return [self.file.name] if self.file else list_files(self.root)

    def _describe_files(self, budget: int, focus: Sequence[str], include_values: bool) -> str:
        root = self.root
        written = {} if include_values else load_written_files(root)
        # Notebooks are excluded: their size changes at every save, and another tool reads their cells.
        names = [n for n in self._list_files() if written.get(n, True) and not n.endswith(".ipynb")]
        lines: list[str] = []
        remaining = budget - len("Files:\n… and 1,000,000 more")
        for name in sorted(names, key=lambda name: name not in focus)[:_MAX_DESCRIBED_FILES]:
            with contextlib.suppress(OSError):
                line = f"{name} ({format_bytes((root / name).stat().st_size)})"
                if (remaining := remaining - len(line) - 1) < 0:
                    break
                lines.append(line)
        overflow = [f"… and {len(names) - len(lines):,} more"] if len(lines) < len(names) else []
        return "\n".join(["Files:", *lines, *overflow]) if lines else ""


def mark_revised(workspace: BaseWorkspace, names: Iterable[str]) -> None:
    """Make open transactions discard the sandbox's values of `names` and reload them from `workspace`."""
    workspace.revision += 1
    workspace.variable_revisions |= dict.fromkeys(names, workspace.revision)
