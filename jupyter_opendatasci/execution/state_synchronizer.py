"""Sends the kernel's process state to the sandbox, and tells the model and the user where that fails."""

import copy
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from ..code_analysis.name_usage import NameUsage
from ..concurrency import run_on_caller_thread
from ..formatting import truncate
from ..serialization.blobs import Blob
from ..workspace.base import BaseWorkspace
from ..workspace.step_result import StepResult
from . import protocol
from .process_state.adapters import ADAPTERS
from .process_state.capture import KernelState, SettingsCapturer, describe_call
from .process_state.module_patch import ModulePatch, build_module_patch
from .process_state.user_modules import find_reachable_packages, get_package_name
from .sandbox_session import SandboxSession
from .transaction import Transaction
from .variable_serializer import VariableBatch

_MAX_LISTED = 6
_MAX_NAME_LENGTH = 80
_PACKAGE_BY_ADAPTER = {adapter.name: get_package_name(adapter.module) for adapter in ADAPTERS}
_UNSENT_WARNING = (
    "The sandbox does not have this state of the kernel, so results that depend on it may differ: {}. "
    "run_in_kernel has it."
)
_EDITED_NOTE = (
    "The kernel imported {} before its file was edited, and steps run the kernel's version. "
    "importlib.reload loads the file."
)
_WITHHELD_NOTE = (
    "These environment variables are credentials, which a library, a command or a listing of os.environ "
    "finds unset here: {}. Use run_in_kernel if the result depends on them."
)
_UNAPPLIED_WARNING = "These settings changed only in the sandbox, for this turn, and not in your kernel: {}."
_REVERTED_NOTE = "The settings that the last turn changed are again as in the user's kernel: {}."


def _format_list(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(truncate(name, _MAX_NAME_LENGTH) for name in names))
    return ", ".join(listed[:_MAX_LISTED]) + (" and more" if len(listed) > _MAX_LISTED else "")


class StateSynchronizer:
    """Sends the settings when a turn begins, and the state of a module once the sandbox imports it."""

    def __init__(self, workspace: BaseWorkspace, session: SandboxSession) -> None:
        self._workspace = workspace
        self._session = session
        self._capturer = SettingsCapturer(workspace)
        self.is_legacy = False
        """Whether the turn was recorded by release 0.1.0."""
        self._changes = ""
        """Describes the settings that the open turn has changed in the sandbox."""
        self._begin(KernelState())

    def _begin(self, kernel: KernelState) -> None:
        self._kernel, self._revision = kernel, self._workspace.revision
        self._synchronized: set[str] | None = None
        """The modules that were compared with the kernel's, or None before the first comparison."""
        self._required: set[str] = set()
        """The modules that a step imported before their state was sent."""
        self._unsent = defaultdict(set, copy.deepcopy(kernel.unsent))
        self._reported: set[str] = set()
        self._edited: set[str] = set()
        self._refused_directories: list[Path] = []
        self._import_errors: list[str] = []
        self._last_patch: VariableBatch | None = None

    def begin_turn(self) -> KernelState:
        """Capture the kernel's settings. Call it on the caller thread."""
        self._begin(self._capturer.capture_state(self.is_legacy))
        return self._kernel

    def copy_state(self, other: StateSynchronizer) -> None:
        self._begin(other._kernel)
        self._capturer, self._revision = other._capturer, other._revision
        self._synchronized, self._unsent = copy.copy(other._synchronized), copy.deepcopy(other._unsent)

    async def prepare_step(
        self,
        transaction: Transaction,
        usage: NameUsage,
        total: NameUsage,
        send_variables: Callable[[NameUsage], Awaitable[NameUsage]],
    ) -> None:
        """Send the state of the modules that a step reaches. `total` are its reads, which were just sent."""
        journal = self._session.journal
        has_new_variables = bool(journal[-1].batch.variables)
        if self._last_patch and not any(entry.batch is self._last_patch for entry in journal):
            # A stopped step was rolled back together with the state that was sent for it.
            self._kernel, self._revision, self._synchronized, self._last_patch = KernelState(), -1, None, None
        if is_outdated := self._revision != self._workspace.revision:
            await self._update_settings(transaction, send_variables)
        if not (files := self._kernel.snapshot.module_files):
            return
        words, holders = usage.literals | total.attributes, self._kernel.holders
        imports = self._required | {holders[name][0] for name in total.reads & holders.keys()}
        imports |= {name for name in files if name in words or words.issuperset(name.split("."))}
        imports -= self._synchronized or set()
        for name in transaction.load_errors.keys() & journal[-1].batch.variables.keys():
            del transaction.load_errors[name]
        has_failures = not total.reads.isdisjoint(transaction.load_errors)
        is_outdated |= self._synchronized is None
        is_needed = bool(imports) or has_new_variables or has_failures or is_outdated
        while is_needed:
            request = protocol.InspectModulesRequest([name for name in files if name in imports], is_outdated)
            report = await self._session.call(request)
            patch = await self._build_patch(report)
            is_needed, is_outdated = await self._send_patch(report, patch), False
            if patch.reads:
                transaction.pending_names |= patch.reads
                await send_variables(NameUsage(patch.reads))
                is_needed = True
            await self._explain_failed_imports(transaction, report.failed_imports)
            imports = set()

    async def must_repeat_step(self, observation: protocol.StateObservation) -> bool:
        """Return whether the step imported a module indirectly, and the kernel's copy has other values."""
        if not observation.has_unsynchronized_modules:
            return False
        report = await self._session.call(protocol.InspectModulesRequest([], False))
        patch = await self._build_patch(report)
        modules = report.fingerprints.keys() & self._kernel.snapshot.module_files.keys()
        if patch.assignments and not modules <= self._required:
            self._required |= modules
            self._synchronized = (self._synchronized or set()) - modules
            return True
        self._record_unsent((item.module, item.slot) for item in patch.assignments)
        return False

    async def add_notices(
        self, result: StepResult, usage: NameUsage, observation: protocol.StateObservation, shows_values: bool
    ) -> None:
        """Add to `result` what the step may have missed of the kernel's state, once in a turn."""
        snapshot = self._kernel.snapshot
        result.execution.refused_directories += self._refused_directories
        self._refused_directories = []
        result.notes += self._import_errors if shows_values else []
        self._import_errors = []
        # A command or a child process that the code names a variable to cannot report that it is unset.
        missed = observation.missed_variables | (usage.literals if result.execution.status == "ok" else set())
        if names := snapshot.withheld_variables if "*" in missed else missed & snapshot.withheld_variables:
            result.notes.append(_WITHHELD_NOTE.format(_format_list(sorted(names))))
        if self._edited:
            result.notes.append(_EDITED_NOTE.format(_format_list(sorted(self._edited))))
            self._edited = set()
        self._record_failures(observation)
        if not (
            pending := {
                p: items - self._reported for p, items in self._unsent.items() if items - self._reported
            }
        ):
            return
        used = observation.used_packages | usage.literals
        if not used.isdisjoint(snapshot.module_files):
            used = await run_on_caller_thread(lambda: find_reachable_packages(used, snapshot.module_files))
        if descriptions := sorted(item for package in pending.keys() & used for item in pending[package]):
            self._reported.update(descriptions)
            result.warnings.append(_UNSENT_WARNING.format(_format_list(descriptions)))

    async def fetch_changes(self, transaction: Transaction, shows_values: bool) -> None:
        """Find the settings that the open turn has changed, for `build_warnings` and `pop_notes`."""
        changes = await self._session.call(protocol.ListStateChangesRequest())
        keys_by_adapter = defaultdict(list)

        def format_name(name: str) -> str:
            return name if shows_values else transaction.allowlist.format_names([name])

        for name, key in changes.settings:
            if name in _PACKAGE_BY_ADAPTER:
                keys_by_adapter[name].append(format_name(key))
        settings = [
            f"{name} {keys[0]}" + (f" and {len(keys) - 1:,} more" if len(keys) > 1 else "")
            for name, keys in keys_by_adapter.items()
        ]
        self._changes = _format_list([*settings, *map(format_name, changes.paths)])

    def build_warnings(self) -> list[str]:
        return [_UNAPPLIED_WARNING.format(self._changes)] if self._changes else []

    def pop_notes(self) -> list[str]:
        """Return the notes for the model about the turn that has ended."""
        changes, self._changes = self._changes, ""
        return [_REVERTED_NOTE.format(changes)] if changes else []

    async def _update_settings(
        self, transaction: Transaction, send_variables: Callable[[NameUsage], Awaitable[NameUsage]]
    ) -> None:
        """Send what `run_in_kernel` has changed, and keep the other changes of the turn's steps."""
        previous, self._revision = self._kernel, self._workspace.revision
        kernel = self._kernel = await run_on_caller_thread(
            lambda: self._capturer.capture_state(self.is_legacy)
        )
        for package, descriptions in kernel.unsent.items():
            self._unsent[package] |= descriptions
        if kernel.blob and kernel.blob is not previous.blob:
            await self._send_request(protocol.PatchStateRequest(has_snapshot=True), [kernel.blob])
        if reads := kernel.reads - transaction.pending_names:
            transaction.pending_names |= reads
            await send_variables(NameUsage(reads))

    async def _build_patch(self, report: protocol.ModuleReport) -> ModulePatch:
        files = self._kernel.snapshot.module_files
        if not (
            fingerprints := {name: report.fingerprints[name] for name in files if name in report.fingerprints}
        ):
            return ModulePatch()
        patch = await run_on_caller_thread(lambda: build_module_patch(self._workspace, fingerprints))
        self._record_unsent(patch.unsent)
        return patch

    async def _send_patch(self, report: protocol.ModuleReport, patch: ModulePatch) -> bool:
        """Return whether loading `patch` imported further modules."""
        modules = [name for name in self._kernel.snapshot.module_files if name in report.fingerprints]
        is_progress = not set(modules) <= (self._synchronized or set())
        self._synchronized = {*(self._synchronized or ()), *modules}
        self._edited |= patch.edited_modules
        holders = {name: holder for name, holder in self._kernel.holders.items() if holder[0] in modules}
        if not (patch.assignments or holders):
            return False
        request = protocol.PatchStateRequest(False, modules, patch.assignments, holders)
        response = await self._send_request(request, patch.blobs)
        self._record_unsent({(item.module, item.slot) for item in patch.assignments} & set(response.failed))
        return response.has_unsynchronized_modules and is_progress

    async def _send_request(
        self, request: protocol.PatchStateRequest, blobs: list[Blob]
    ) -> protocol.PatchResponse:
        self._last_patch = VariableBatch(state_patch=(request, blobs))
        return await self._session.send_state_patch(self._last_patch)

    async def _explain_failed_imports(self, transaction: Transaction, modules: list[str]) -> None:
        """Import as a step does, which reports the cause and the directories that the user could allow."""
        modules = [name for name in self._kernel.snapshot.module_files if name in modules]
        names = (
            transaction.load_errors.keys() & transaction.sent_variables.keys()
        ) - transaction.defined_names
        if not (modules and names):
            return
        execution = await self._session.execute(f"__import__({modules[0]!r});", lambda _: None)
        await self._session.synchronize()
        self._refused_directories += execution.refused_directories
        cause = execution.error_type or "an error"
        lines = (
            line
            for output in execution.outputs
            if output.kind == "error"
            for line in output.text.splitlines()
        )
        summary = next((line for line in lines if line.startswith(cause)), cause)
        for name in names:
            del transaction.sent_variables[name]  # The next step that reads it sends it again.
            transaction.load_errors[name] = (
                f"could not be loaded, because importing {modules[0]} raised {cause}."
            )
        self._import_errors.append(f"Importing {modules[0]} raised {truncate(summary, 300)}")

    def _record_unsent(self, slots: Iterable[tuple[str, str]]) -> None:
        for module, slot in slots:
            self._unsent[get_package_name(module)].add(f"the value of {module}.{slot}")

    def _record_failures(self, observation: protocol.StateObservation) -> None:
        snapshot = self._kernel.snapshot
        for name, key in observation.failed_settings:
            package = _PACKAGE_BY_ADAPTER.get(name, name.partition(" ")[0])
            if key in snapshot.values.get(name, ()) or key in snapshot.attributes.get(package, ()):
                self._unsent[package].add(f"the {name} {key}")
        for index in observation.failed_calls:
            if 0 <= index < len(snapshot.calls):
                self._unsent[snapshot.calls[index].package].add(describe_call(snapshot.calls[index]))
