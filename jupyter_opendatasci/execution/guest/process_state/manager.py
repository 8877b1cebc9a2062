"""Handles the requests on the sandbox's process state."""

import contextlib
import importlib
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ....code_analysis.library_mutations import MutationFinder
from ....serialization.blobs import Blob
from ....serialization.pickler import deserialize
from ....serialization.withheld import WITHHELD_PREFIX
from ....workspace.random_generators import capture_generators, set_generators
from ... import protocol
from ...process_state.adapters import is_covered
from ...process_state.slots import CACHE_MEMBER
from ...process_state.snapshot import UNSET, SettingsSnapshot
from ...process_state.user_modules import OWN_PACKAGE, get_defining_module, get_package_name, is_user_source
from ..namespace import GuestNamespace
from .environment_guard import EnvironmentGuard
from .import_hook import ImportHook
from .modules import GuestModules
from .settings import GuestSettings

_PRELOADED_PACKAGES = ("numpy", "pandas")
type SavedChanges = list[tuple[bool, str, str, list[Any]]]
"""Whether each change is to a module, its module or adapter, its slot or key, and its value if it has one."""


class ProcessStateManager:
    def __init__(self, guest: GuestNamespace) -> None:
        self._guest = guest
        self._settings = GuestSettings(self._load_value)
        self.modules = GuestModules()
        self._guard = EnvironmentGuard()
        self._turn_snapshot = SettingsSnapshot()
        self._finder = MutationFinder(guest.namespace)
        self._unanalyzed_steps: list[str] = []
        self._irreversible_paths: set[str] = set()
        """The library attributes and functions through which steps changed what no adapter covers."""
        self._importing: list[str] = []
        self._is_absorbing = False
        self._is_installed_importing = False
        self._failed_imports: set[str] = set()
        self._loaded_values: dict[str, Any] = {}
        self._holders: dict[str, tuple[str, str]] = {}
        self._aliased_refs: set[protocol.ValueRef] = set()
        self._guard.install()
        hook = ImportHook(
            self._is_observed, lambda name: self.modules.kernel_files.get(name), self._run_import
        )
        sys.meta_path.insert(0, hook)

    def reset_state(self, blobs: list[Blob]) -> protocol.ResetResponse:
        """Undo what steps have changed, and apply the snapshot in `blobs` if there is one."""
        if self._irreversible_paths:
            return protocol.ResetResponse(needs_restart=True)
        guest, previous = self._guest, self._settings.snapshot
        has_changes = self.modules.has_unshared() and bool(self._settings.find_changes())
        self._turn_snapshot = snapshot = pickle.loads(blobs[0].read()) if blobs else self._turn_snapshot
        self._set_snapshot(snapshot)
        for key, _ in self._aliased_refs:
            guest.payloads.pop(key, None)
        self._holders, self._aliased_refs, self._failed_imports = {}, set(), set()
        if self.modules.revert_modules(
            have_settings_changed=has_changes or snapshot.values != previous.values
        ):
            guest.payloads = {
                key: loaded for key, loaded in guest.payloads.items() if not loaded.is_reloadable
            }
            self._settings.invalidate()
        self._apply_snapshot(reverts_changes=True)
        for name in snapshot.packages.intersection(_PRELOADED_PACKAGES):
            importlib.import_module(name)
        return protocol.ResetResponse()

    def inspect_modules(self, request: protocol.InspectModulesRequest) -> protocol.ModuleReport:
        self._import_modules(request.imports)
        fingerprints = self.modules.report_fingerprints(includes_synchronized=request.includes_synchronized)
        failed_imports, self._failed_imports = self._failed_imports, set()
        return protocol.ModuleReport(fingerprints, sorted(failed_imports))

    def patch_state(self, request: protocol.PatchStateRequest, blobs: list[Blob]) -> protocol.PatchResponse:
        remaining_blobs, failed = iter(blobs), []
        if request.has_snapshot:
            self._set_snapshot(pickle.loads(next(remaining_blobs).read()))
            self._apply_snapshot(reverts_changes=False)
        self._import_modules(request.modules)
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        for item in request.assignments:
            try:
                value = self._load_value(next(remaining_blobs)) if item.has_value else UNSET
                values[item.module][item.slot] = self._loaded_values[f"{item.module}:{item.slot}"] = value
            except Exception:  # Unpickling runs the value's own code.
                failed.append((item.module, item.slot))
        self._loaded_values = {}
        for name, slots in values.items():
            unassigned = (
                self.modules.assign_slots(name, slots, is_expected=True) if name in self.modules else slots
            )
            failed += [(name, slot) for slot in unassigned]
        self.modules.mark_synchronized(request.modules)
        self._holders |= request.holders
        self.bind_held_variables()
        return protocol.PatchResponse(failed, self.modules.has_unsynchronized())

    def bind_held_variables(self) -> None:
        """Make each variable that is also a module's global in the kernel the same object here."""
        guest = self._guest
        for name in self._holders.keys() & guest.sent_variables.keys():
            (module, slot), ref = self._holders[name], guest.sent_variables[name]
            if ref in self._aliased_refs or module not in self.modules or not guest.is_untouched(name):
                continue
            slots, payload = self.modules.get_expected(module), guest.payloads[ref[0]]
            if slots.fingerprints.get(slot, "").startswith(payload.fingerprints[ref[1]] or "?"):
                copy = guest.get_value(ref)
                payload.replace_value(ref[1], slots.values[slot])
                guest.namespace.update(
                    {n: slots.values[slot] for n, v in guest.namespace.items() if v is copy}
                )
                self._aliased_refs.add(ref)

    def begin_step(self, code: str) -> None:
        self._unanalyzed_steps.append(code)
        self._guard.missed_names.clear()

    def observe_step(self, used_values: Iterable[object]) -> protocol.StateObservation:
        self.modules.track_imports()
        return protocol.StateObservation(
            {get_package_name(get_defining_module(value)) for value in used_values},
            self.modules.has_unsynchronized(),
            set(self._guard.missed_names),
            self._settings.list_failures(),
            self._settings.list_failed_calls(),
        )

    def analyze_steps(self) -> None:
        """Find the changes that only a restart undoes. Call it before the namespace is cleared."""
        steps, self._unanalyzed_steps = self._unanalyzed_steps, []
        for mutation in (mutation for code in steps for mutation in self._finder.find_mutations(code)):
            is_library = mutation.package in sys.modules and mutation.package not in self.modules
            if is_library and not is_covered(mutation.path):
                self._irreversible_paths.add(mutation.path)

    def list_changes(self) -> protocol.StateChanges:
        self.analyze_steps()
        settings = [(name, key) for name, key in self._settings.find_changes() if not key.startswith("_")]
        slots = (f"{module}.{slot}" for module, slot in self.modules.find_changes())
        public = [path for path in slots if not any(part[0] in "_<" for part in path.split("."))]
        return protocol.StateChanges(settings, [*public, *sorted(self._irreversible_paths)])

    def save_changes(self) -> SavedChanges | None:
        """Return what steps have changed, or None if only a replay of the steps can restore it."""
        self.analyze_steps()
        if self._irreversible_paths:
            return None
        changes = [(False, *key, value) for key, value in self._settings.find_changes().items()]
        changes += [(True, *key, value) for key, value in self.modules.find_changes().items()]
        return [
            (is_module, owner, key, [] if value is UNSET else [value])
            for is_module, owner, key, value in changes
            if not key.endswith(CACHE_MEMBER)
        ]

    def restore_changes(self, changes: SavedChanges) -> None:
        for is_module, owner, key, values in changes:
            value = values[0] if values else UNSET
            if is_module:
                importlib.import_module(owner)
                self.modules.assign_slots(owner, {key: value}, is_expected=False)
            else:
                self._settings.assign_setting(owner, key, value)

    def _set_snapshot(self, snapshot: SettingsSnapshot) -> None:
        self._settings.snapshot, self.modules.kernel_files = snapshot, snapshot.module_files
        self.modules.kernel_file_versions = snapshot.file_versions
        self._guard.withheld_names = snapshot.withheld_variables

    def _apply_snapshot(self, *, reverts_changes: bool) -> None:
        self._is_absorbing = True
        try:
            self._settings.apply_snapshot(reverts_changes=reverts_changes)
        finally:
            self._is_absorbing = False
        self.modules.track_imports()

    def _load_value(self, blob: Blob) -> Any:
        (value,) = deserialize(blob, self._guest.namespace, self._resolve_reference)[0].values()
        return value

    def _resolve_reference(self, reference: str) -> Any:
        if reference.startswith(WITHHELD_PREFIX):
            return self._guest.resolve_reference(reference)
        if reference in self._loaded_values:
            return self._loaded_values[reference]
        module, _, slot = reference.partition(":")
        return self.modules.get_expected(module).values[slot]

    def _import_modules(self, names: list[str]) -> None:
        if missing := [name for name in names if name not in sys.modules]:
            with self._absorb_import(is_imported_in_kernel=True, is_installed=False):
                for name in missing:
                    with contextlib.suppress(Exception, SystemExit):  # It is in `_failed_imports`.
                        importlib.import_module(name)

    def _is_observed(self, name: str) -> bool:
        if name in self.modules.kernel_files:
            return True
        package = get_package_name(name)
        if self._is_installed_importing or package == OWN_PACKAGE:
            return False
        return package not in sys.stdlib_module_names or self._settings.is_waiting_for(name)

    @contextlib.contextmanager
    def _run_import(self, name: str, path: str) -> Iterator[None]:
        is_shared, is_installed = name in self.modules.kernel_files, not is_user_source(name, path)
        with contextlib.ExitStack() as stack:
            # Importing a module of the user's that the kernel has not imported is part of the step.
            if (is_shared or is_installed) and not self._is_absorbing:
                is_imported = is_shared or get_package_name(name) in self._settings.snapshot.packages
                stack.enter_context(
                    self._absorb_import(is_imported_in_kernel=is_imported, is_installed=is_installed)
                )
            elif not (self._importing or self._is_absorbing):
                stack.callback(self.modules.track_imports)
            stack.callback(setattr, self, "_is_installed_importing", self._is_installed_importing)
            self._is_installed_importing = is_installed
            self._importing.append(name)
            stack.callback(self._importing.pop)
            if not is_installed:
                self._guard.importing.append(is_shared)
                stack.callback(self._guard.importing.pop)
            try:
                yield
            except BaseException:
                if is_shared:
                    self._failed_imports.add(name)
                raise

    @contextlib.contextmanager
    def _absorb_import(self, *, is_imported_in_kernel: bool, is_installed: bool) -> Iterator[None]:
        # If the import seeds or draws, the kernel's generators already show that.
        generators = (
            {} if is_installed else {name: state for name, state in capture_generators().items() if state}
        )
        self._is_absorbing = True
        try:
            with (
                contextlib.nullcontext() if is_installed else self.modules.absorb_import(),
                self._settings.absorb_import(
                    is_imported_in_kernel=is_imported_in_kernel, is_installed=is_installed
                ),
            ):
                yield
        finally:
            self._is_absorbing = False
            set_generators(generators)
            if not is_installed:
                self.modules.track_imports(self._importing, only_shared=bool(self._importing))
