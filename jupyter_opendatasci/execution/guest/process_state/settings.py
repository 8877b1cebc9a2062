"""Applies the kernel's settings to the libraries that the sandbox has imported, and finds changes to them."""

import contextlib
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ....sandbox.environment import is_sandbox_variable
from ....serialization.blobs import Blob
from ...process_state.adapters import ADAPTERS, ENVIRONMENT, Adapter, create_attribute_adapter
from ...process_state.snapshot import UNSET, SettingsSnapshot, is_same


@dataclass
class _AdapterState:
    defaults: dict[str, Any]
    """The settings that imports have made. They apply where the kernel has no value."""
    expected: dict[str, Any]
    """The settings as they are if no step has changed them."""
    applied: dict[str, Any] | None = None
    """The kernel's encoded settings that were applied last, or None if all must be applied again."""
    failed_keys: set[str] = field(default_factory=set)


def _list_changed_keys(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    if is_same(before, after):
        return []
    return [key for key in before | after if not is_same(before.get(key, UNSET), after.get(key, UNSET))]


class GuestSettings:
    def __init__(self, load_value: Callable[[Blob], Any]) -> None:
        self.snapshot = SettingsSnapshot()
        self._load_value = load_value
        self._states: dict[str, _AdapterState] = {}
        self._call_results: dict[int, bool] = {}
        """Whether each repeated call succeeded, by its index in `snapshot.calls`."""

    def list_failures(self) -> list[tuple[str, str]]:
        """Return the adapter name and key of each setting that could not be applied."""
        return [(name, key) for name, state in self._states.items() for key in state.failed_keys]

    def list_failed_calls(self) -> list[int]:
        return [index for index, has_succeeded in self._call_results.items() if not has_succeeded]

    def is_waiting_for(self, module: str) -> bool:
        """Return whether the kernel has changed `module`, which no entry of `ADAPTERS` names."""
        return module in self.snapshot.attributes or any(
            call.package == module for call in self.snapshot.calls
        )

    def invalidate(self) -> None:
        for state in self._states.values():
            state.applied = None

    def apply_snapshot(self, *, reverts_changes: bool) -> None:
        """Apply what is new in `snapshot`. With `reverts_changes`, also undo what steps have changed."""
        module_count = 0
        while module_count != len(sys.modules):  # Unpickling a value may import another library.
            module_count = len(sys.modules)
            self._repeat_calls()
            for adapter, sent in self._list_adapters():
                self._synchronize_adapter(adapter, sent, reverts_changes)

    def find_changes(self) -> dict[tuple[str, str], Any]:
        """Return the current value of each setting that a step changed, by adapter name and key."""
        return {
            (adapter.name, key): current.get(key, UNSET)
            for adapter, state, current in self._read_active()
            for key in _list_changed_keys(state.expected, current)
        }

    def assign_setting(self, name: str, key: str, value: Any) -> None:
        adapter = next(adapter for adapter, _ in self._list_adapters() if adapter.name == name)
        _apply_setting(adapter, pkgutil.resolve_name(adapter.module), key, value)

    @contextlib.contextmanager
    def absorb_import(self, *, is_imported_in_kernel: bool, is_installed: bool) -> Iterator[None]:
        """Keep what an import sets from counting as a step's change, or replacing the kernel's value."""
        active = list(self._read_active())
        for adapter, _, before in active:
            for key in before if adapter.rejects_duplicates and is_imported_in_kernel else ():
                self.assign_setting(adapter.name, key, UNSET)
        try:
            yield
        finally:
            for adapter, state, before in active:
                after = adapter.read_settings() or {}
                for key in _list_changed_keys(before, after):
                    is_pristine = is_same(before.get(key, UNSET), state.expected.get(key, UNSET))
                    if key in before and is_imported_in_kernel:
                        self.assign_setting(adapter.name, key, before[key])
                    elif is_installed and key in after:
                        state.defaults[key] = after[key]
                    if is_pristine:
                        state.expected = _replace_keys(state.expected, adapter.read_settings() or {}, [key])
            self.apply_snapshot(reverts_changes=False)

    def _list_adapters(self) -> list[tuple[Adapter, dict[str, Any]]]:
        snapshot = self.snapshot
        adapters = [(adapter, snapshot.values.get(adapter.name, {})) for adapter in ADAPTERS]
        if not snapshot.values:  # No turn has begun, so the environment stays as it was at the launch.
            return []
        return adapters + [
            (create_attribute_adapter(p, sent), sent) for p, sent in snapshot.attributes.items()
        ]

    def _read_active(self) -> Iterator[tuple[Adapter, _AdapterState, dict[str, Any]]]:
        for adapter, _ in self._list_adapters():
            if adapter.name in self._states and (current := adapter.read_settings()) is not None:
                yield adapter, self._states[adapter.name], current

    def _synchronize_adapter(self, adapter: Adapter, sent: dict[str, Any], reverts_changes: bool) -> None:
        state = self._states.get(adapter.name)
        if state and state.applied == sent and not reverts_changes:
            return
        if (current := adapter.read_settings()) is None:
            return
        if state is None:
            defaults = {
                k: v for k, v in current.items() if adapter is not ENVIRONMENT or is_sandbox_variable(k)
            }
            state = self._states[adapter.name] = _AdapterState(defaults, current)
        if state.applied is None:
            keys = list(current | state.defaults | sent)
        else:
            keys = _list_changed_keys(state.applied, sent)
            keys += _list_changed_keys(state.expected, current) if reverts_changes else []
        state.applied = sent
        for key in dict.fromkeys(keys):
            state.failed_keys.discard(key)
            try:
                value = sent.get(key, state.defaults.get(key, UNSET))
                value = self._load_value(Blob(value)) if type(sent.get(key)) is bytes else value
                if not is_same(value, current.get(key, UNSET)):
                    _apply_setting(adapter, sys.modules[adapter.module], key, value)
            except Exception:  # For example, a plotting backend that cannot be imported.
                state.failed_keys.add(key)
        if keys:
            state.expected = _replace_keys(state.expected, adapter.read_settings() or {}, keys)

    def _repeat_calls(self) -> None:
        for index, mutation in enumerate(self.snapshot.calls):
            if index not in self._call_results and mutation.package in sys.modules:
                self._call_results[index] = False
                with contextlib.suppress(Exception):  # The step's result then has a warning.
                    pkgutil.resolve_name(mutation.path)  # Imports the submodules that the call names.
                    exec(mutation.call, {name: pkgutil.resolve_name(path) for name, path in mutation.imports})
                    self._call_results[index] = True


def _apply_setting(adapter: Adapter, module: Any, key: str, value: Any) -> None:
    is_filter = module is warnings  # `catch_warnings` would undo the change.
    with contextlib.nullcontext() if is_filter else warnings.catch_warnings(action="ignore"):
        adapter.apply(module, key, value)


def _replace_keys(settings: dict[str, Any], source: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return a copy of `settings` in which `keys` are as in `source`."""
    replaced = settings | {key: source.get(key, UNSET) for key in keys}
    return {key: value for key, value in replaced.items() if value is not UNSET}
