"""Exposes the user's IPython namespace and working directory as a workspace."""

import asyncio
from collections.abc import Callable, Set
from pathlib import Path
from typing import Any

from ..code_analysis.name_usage import NameUsage
from ..concurrency import run_on_caller_thread
from ..config import OpenDataSciConfig
from ..filesystem import get_working_directory
from ..formatting import find_identifiers
from ..messages import Output
from ..values.fingerprint import compute_fingerprint
from ..values.handles import describe_handle
from ..values.object_graph import has_identity
from ..values.schema import build_schemas
from ..values.secret_discovery import register_file_secrets, register_variable_secrets
from ..values.summary import summarize_variables
from .base import BaseWorkspace, mark_revised
from .dependencies import Dependencies, find_dependencies
from .files import list_files
from .privacy import DisclosureAllowlist, collect_labels, format_step_schema, record_written_files
from .step_result import StepResult

_FLUSH_INTERVAL_SECONDS = 0.1


class KernelWorkspace(BaseWorkspace):
    shares_all_modules = True

    def __init__(self, shell: Any) -> None:
        super().__init__(shell.user_ns)
        self.shell = shell
        self._cells: list[tuple[str, bool]] = []
        self._history_length = 0

    @property
    def root(self) -> Path:
        return get_working_directory()

    def get_visible_variables(self) -> dict[str, Any]:
        variables, hidden = super().get_visible_variables(), self.shell.user_ns_hidden
        # `user_ns_hidden` also has the imports of `%pylab` and start-up files, which the user's code can use.
        return {name: v for name, v in variables.items() if name != "open" or hidden.get(name) is not v}

    def list_executed_cells(self) -> list[tuple[str, bool]]:
        """Return the cells in IPython's history, and the code that `run_code` ran between them."""
        history = self.shell.history_manager
        inputs, exceptions = getattr(history, "input_hist_parsed", []), getattr(history, "exceptions", {})
        start = self._history_length if self._history_length <= len(inputs) else 0  # `%reset` clears it.
        self._cells += [(inputs[index], index in exceptions) for index in range(start, len(inputs))]
        self._history_length = len(inputs)
        return self._cells

    async def find_dependencies(self, code: str) -> Dependencies:
        return await run_on_caller_thread(
            lambda: find_dependencies(code, self.variables, self.get_visible_variables())
        )

    async def run_code(
        self,
        code: str,
        config: OpenDataSciConfig,
        on_output: Callable[[Output], None],
        watched_names: Set[str] = frozenset(),
        temporary_names: Set[str] = frozenset(),
    ) -> StepResult:
        """Run `code` unconfined in the user's namespace. Cancellation interrupts it.

        `watched_names` are checked for in-place mutation even if `code` does not reference them.
        `temporary_names` have another value in the sandbox, so any assignment to one counts as a change.
        """
        from .kernel_executor import KernelExecutor

        loop = asyncio.get_running_loop()

        def forward_output(output: Output) -> None:
            loop.call_soon_threadsafe(on_output, output)

        executor = KernelExecutor(self.shell, code, forward_output)

        def run_step() -> StepResult:
            before, root = self.get_visible_variables(), self.root
            dependencies = find_dependencies(code, self.variables, before)
            usage = dependencies.usage
            reachable = (dependencies.names | watched_names) & before.keys()
            fingerprints = {n: compute_fingerprint(before[n]) for n in reachable if has_identity(before[n])}
            allowlist, files = self._build_allowlist(usage, before, config.privacy), set(list_files(root))
            register_file_secrets(code, root)
            try:
                result = StepResult(executor.run(config.timeout))
            finally:
                register_variable_secrets(self.get_visible_variables())
                changed = self._record_changes(before, fingerprints, allowlist)
                if written := set(list_files(root)) - files:
                    record_written_files(root, written, allowlist)
            self.list_executed_cells().append((code, result.execution.status != "ok"))
            if result.execution.status == "ok":
                mark_revised(self, temporary_names & usage.bindings.keys() & self.variables.keys())
            if config.privacy == "schema":
                schemas = build_schemas(changed, executor.displayed_value)
                result.schema = format_step_schema(code, result.execution, schemas, allowlist)
            return result

        async def flush_output_periodically() -> None:
            while True:
                await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
                executor.flush_output()

        flush_task = asyncio.create_task(flush_output_periodically())
        try:
            result = await run_on_caller_thread(run_step)
            await asyncio.sleep(0)  # Delivers the pending outputs before the result.
            return result
        finally:
            flush_task.cancel()
            executor.interrupt("The step was stopped.")

    def _build_allowlist(self, usage: NameUsage, values: dict[str, Any], privacy: str) -> DisclosureAllowlist:
        inputs = {name: values[name] for name in usage.reads & values.keys()}
        identifiers = usage.literals | (collect_labels(inputs.values()) - self.hidden_identifiers.labels)
        handles = {name: value for name, value in inputs.items() if describe_handle(value)}
        if handles and privacy == "schema":
            # A database's table and column names are schema, which the model has received in this summary.
            summary = summarize_variables(handles, 200_000, focus=list(handles), values=False)
            identifiers.update(find_identifiers(summary))
        return DisclosureAllowlist(identifiers)

    def _record_changes(
        self, before: dict[str, Any], fingerprints: dict[str, str], allowlist: DisclosureAllowlist
    ) -> dict[str, Any]:
        """Mark changed variables as revised and new ones as agent-owned. Return the changed values."""
        after, undo_stack = self.get_visible_variables(), self.undo_stack
        same = {name for name, value in after.items() if name in before and before[name] is value}
        checked = same & fingerprints.keys()
        mutated_ids = {id(after[n]) for n in checked if compute_fingerprint(after[n]) != fingerprints[n]}
        changed = {name: v for name, v in after.items() if name not in same or id(v) in mutated_ids}
        mark_revised(self, changed.keys() | (before.keys() - after.keys()))
        for name, value in changed.items():
            was_agent_owned = name in undo_stack.agent_fingerprints and undo_stack.is_agent_owned(
                name, fingerprints.get(name) or compute_fingerprint(before.get(name))
            )
            if name not in before or was_agent_owned:
                undo_stack.agent_fingerprints[name] = compute_fingerprint(value)
        self.hidden_identifiers.record_variables(changed, allowlist)
        return changed
