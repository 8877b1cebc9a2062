"""Tracks the sandbox's copies of the user's modules, patches their slots and reverts them."""

import contextlib
import importlib
import linecache
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...process_state.slots import ModuleSlots
from ...process_state.snapshot import UNSET
from ...process_state.user_modules import ModuleIndex, get_defining_module, get_file_version, get_module_file


@dataclass
class _TrackedModule:
    path: str
    file_version: tuple[int, int] | None
    fresh: ModuleSlots
    """The slots just after the import."""
    expected: ModuleSlots
    """The slots as they are if no step has changed them."""
    is_shared: bool
    """Whether the kernel had imported the same file."""
    is_synchronized: bool = False


class GuestModules:
    def __init__(self) -> None:
        self.kernel_files: Mapping[str, str] = {}
        self.kernel_file_versions: Mapping[str, tuple[int, int] | None] = {}
        self._index = ModuleIndex()
        self._tracked: dict[str, _TrackedModule] = {}
        self._scans: dict[str, ModuleSlots] = {}
        """The current slots of each module that was scanned since code last ran."""

    def __contains__(self, name: str) -> bool:
        return name in self._tracked

    def clear_scans(self) -> None:
        self._scans = {}

    def track_imports(self, skipped: Collection[str] = (), *, only_shared: bool = False) -> None:
        self._index.refresh()
        for name in self._index.user_modules.keys() - self._tracked.keys() - set(skipped):
            module = self._index.user_modules[name]
            path = get_module_file(module)
            if (is_shared := self.kernel_files.get(name) == path) or not only_shared:
                slots = self._scans[name] = ModuleSlots(module)
                self._tracked[name] = _TrackedModule(path, get_file_version(path), slots, slots, is_shared)

    def find_source_files(self, values: Iterable[object]) -> list[str]:
        """Return the files of all modules, which may import each other, if one defines any of `values`."""
        if self._tracked and any(get_defining_module(value) in self._tracked for value in values):
            return [module.path for module in self._tracked.values()]
        return []

    def has_unshared(self) -> bool:
        return not all(module.is_shared for module in self._tracked.values())

    def has_unsynchronized(self) -> bool:
        return any(module.is_shared and not module.is_synchronized for module in self._tracked.values())

    def report_fingerprints(self, *, includes_synchronized: bool) -> dict[str, dict[str, str]]:
        """Return the expected fingerprints of the kernel's modules, which count as synchronized from now."""
        fingerprints = {}
        for name, module in self._tracked.items():
            if module.is_shared and (includes_synchronized or not module.is_synchronized):
                fingerprints[name], module.is_synchronized = module.expected.fingerprints, True
        return fingerprints

    def mark_synchronized(self, names: Iterable[str]) -> None:
        for name in self._tracked.keys() & names:
            self._tracked[name].is_synchronized = True

    def get_expected(self, name: str) -> ModuleSlots:
        return self._tracked[name].expected

    def assign_slots(self, name: str, values: Mapping[str, Any], *, is_expected: bool) -> list[str]:
        """Assign `values` to the slots of the module `name`. Return the slots for which that failed."""
        changed_slots, slots, failed = self._find_changed_slots(name), self._scan(name), []
        for slot, value in values.items():
            try:
                slots.assign(slot, value)
            except Exception:  # For example, the file no longer defines the slot's class.
                failed.append(slot)
        del self._scans[name]
        if is_expected:
            self._accept_changes(name, set(changed_slots) - values.keys())
        return failed

    def find_changes(self) -> dict[tuple[str, str], Any]:
        """Return the current value of each slot that a step changed, by module and slot."""
        return {
            (name, slot): self._scan(name).values.get(slot, UNSET)
            for name in self._tracked
            for slot in self._find_changed_slots(name)
        }

    @contextlib.contextmanager
    def absorb_import(self) -> Iterator[None]:
        """Compare a module with the kernel's again if importing another one changes it, as plugins do."""
        self.clear_scans()
        before = {name: (self._scan(name), self._find_changed_slots(name)) for name in self._tracked}
        try:
            yield
        finally:
            self.clear_scans()
            for name, (slots, changed_slots) in before.items():
                if self._scan(name).fingerprints != slots.fingerprints:
                    self._accept_changes(name, changed_slots)
                    self._tracked[name].is_synchronized = False

    def revert_modules(self, *, have_settings_changed: bool) -> bool:
        """Give each module the state of a fresh import. Return whether any had to be unloaded for that."""
        self.track_imports()
        if not all(self._is_current(name) and self._revert_module(name) for name in self._tracked):
            # They may have imported names from each other.
            return self._unload_modules(list(self._tracked))
        # A module that the kernel has not imported may have read or changed a setting or another module.
        unshared = [name for name, module in self._tracked.items() if not module.is_shared]
        is_affected = have_settings_changed or len(unshared) < len(self._tracked)
        return is_affected and self._unload_modules(unshared)

    def _scan(self, name: str) -> ModuleSlots:
        if name not in self._scans:
            self._scans[name] = ModuleSlots(self._tracked[name].fresh.module)
        return self._scans[name]

    def _find_changed_slots(self, name: str) -> list[str]:
        return self._scan(name).list_differences(self._tracked[name].expected.fingerprints)

    def _accept_changes(self, name: str, excluded_slots: Iterable[str]) -> None:
        module = self._tracked[name]
        previous, module.expected = module.expected.fingerprints, ModuleSlots(module.fresh.module)
        for slot in excluded_slots:
            module.expected.fingerprints[slot] = previous.get(slot, "")

    def _is_current(self, name: str) -> bool:
        module = self._tracked[name]
        is_same_file = self.kernel_files.get(name) == (module.path if module.is_shared else None)
        is_loaded = sys.modules.get(name) is module.fresh.module
        # The host's version saves a file call, which the supervisor would have to serve.
        version = self.kernel_file_versions.get(name) or get_file_version(module.path)
        return is_same_file and is_loaded and version == module.file_version

    def _revert_module(self, name: str) -> bool:
        """Rebind the slots to their first objects. Return False if one of those has been mutated."""
        module, current = self._tracked[name], self._scan(name)
        fresh, module.expected, module.is_synchronized = module.fresh, module.fresh, False
        if not (slots := current.list_differences(fresh.fingerprints)):
            return True
        self.assign_slots(name, {slot: fresh.values.get(slot, UNSET) for slot in slots}, is_expected=False)
        return not self._scan(name).list_differences(fresh.fingerprints)

    def _unload_modules(self, names: list[str]) -> bool:
        for name in names:
            sys.modules.pop(name, None)
            parent, _, child = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
            del self._tracked[name]
        if names:
            self.clear_scans()
            importlib.invalidate_caches()
            linecache.checkcache()
        return bool(names)
