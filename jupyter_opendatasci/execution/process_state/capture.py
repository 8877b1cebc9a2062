"""Captures the settings of the user's kernel. All of this runs on the caller thread."""

import logging
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...code_analysis.library_mutations import LibraryMutation, MutationFinder
from ...redaction import is_secret_name, redact_code
from ...sandbox.read_policy import is_hidden, is_within
from ...serialization.blobs import Blob
from ...values.object_graph import find_referents, has_identity
from ...workspace.base import BaseWorkspace
from .adapters import ADAPTERS, ENVIRONMENT, IMPORT_PATHS, create_attribute_adapter, is_covered
from .environment import split_environment
from .pickling import StatePickler
from .snapshot import SettingsSnapshot, is_same
from .user_modules import (
    ModuleIndex,
    find_reachable_packages,
    get_defining_module,
    get_file_version,
    get_module_file,
    get_package_name,
)

_logger = logging.getLogger(__name__)
_NOTEBOOK_MAX_COLUMNS = 20
_UNPICKLED_TYPES = (type(None), bool, int, float)


@dataclass
class KernelState:
    snapshot: SettingsSnapshot = field(default_factory=SettingsSnapshot)
    blob: Blob | None = None
    """The pickle of `snapshot`. It is the same object for as long as the snapshot is equal."""
    reads: set[str] = field(default_factory=set)
    """The variables that the user's functions among the settings read."""
    unsent: dict[str, set[str]] = field(default_factory=dict)
    """For each package, descriptions of its state that the sandbox cannot have."""
    holders: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each variable whose object is also a global of one of the user's modules, its module and name."""


class SettingsCapturer:
    def __init__(self, workspace: BaseWorkspace) -> None:
        self._workspace = workspace
        self._modules = ModuleIndex()
        self._finder = MutationFinder(workspace.globals)
        self._mutations: list[LibraryMutation] = []
        self._analyzed_count = 0
        self._encoded: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
        """Each adapter's last settings and their encoding, if that depends on nothing else."""
        self._previous = KernelState()

    def capture_state(self, is_legacy: bool = False) -> KernelState:
        self._modules.refresh()
        state, pickler = KernelState(), StatePickler(self._workspace)
        snapshot = state.snapshot
        snapshot.packages, snapshot.module_files = self._modules.packages, self._list_module_files()
        snapshot.file_versions = {
            name: get_file_version(path) for name, path in snapshot.module_files.items()
        }
        for adapter in ADAPTERS:
            if adapter is IMPORT_PATHS:
                settings: Any = {"sys.path": self._workspace.get_import_paths()}
            elif (settings := adapter.read_settings()) is None:
                continue
            if is_legacy and settings.get("display.max_columns") == _NOTEBOOK_MAX_COLUMNS:
                # 0.1.0 ran with the default of pandas for a terminal, and recorded that output.
                settings = settings | {"display.max_columns": 0}
            if adapter is ENVIRONMENT:
                settings, snapshot.withheld_variables = split_environment(settings)
            if adapter in (ENVIRONMENT, IMPORT_PATHS):
                snapshot.values[adapter.name] = settings
                continue
            cached_settings, encoded = self._encoded.pop(adapter.name, (None, {}))
            pickler.is_reusable = True
            if not is_same(cached_settings, settings):
                encoded = _encode_settings(adapter.name, adapter.module, settings, pickler, state)
            if pickler.is_reusable:
                self._encoded[adapter.name] = settings, encoded
            snapshot.values[adapter.name] = encoded
        self._add_history(state, pickler)
        state.reads, state.holders = pickler.reads, self._find_holders(snapshot.module_files)
        is_unchanged = snapshot == self._previous.snapshot
        state.blob = self._previous.blob if is_unchanged else Blob.from_chunks([pickle.dumps(snapshot)])
        self._previous = state
        return state

    def _list_module_files(self) -> dict[str, str]:
        workspace = self._workspace
        files = {name: str(get_module_file(module)) for name, module in self._modules.user_modules.items()}
        files = {name: path for name, path in files.items() if not is_hidden(os.path.basename(path))}
        if not files or workspace.shares_all_modules:
            return files
        # The other modules of a program that uses the library may hold the data of its other users.
        roots = workspace.get_visible_variables().values()
        values = (value for root in roots for value in (root, *find_referents(root).values()))
        packages = {get_package_name(get_defining_module(value)) for value in values}
        if not workspace.file:
            root = str(workspace.root)
            packages |= {get_package_name(name) for name, path in files.items() if is_within(path, root)}
        packages = find_reachable_packages(packages, files)
        return {name: path for name, path in files.items() if get_package_name(name) in packages}

    def _find_holders(self, module_files: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        if not module_files:
            return {}
        globals_by_id = {
            id(value): (module, name)
            for module in reversed(list(module_files))
            for name, value in list(vars(self._modules.user_modules[module]).items())
        }
        return {
            name: globals_by_id[id(value)]
            for name, value in list(self._workspace.variables.items())
            if id(value) in globals_by_id and has_identity(value) and not callable(value)
        }

    def _add_history(self, state: KernelState, pickler: StatePickler) -> None:
        """Add what the user's cells changed in installed libraries and no adapter covers."""
        cells = self._workspace.list_executed_cells()
        for code, has_failed in cells[self._analyzed_count :]:
            for mutation in self._finder.find_mutations(code):
                has_secret = is_secret_name(mutation.path) or redact_code(mutation.call) != mutation.call
                if mutation.call and (has_failed or has_secret):
                    mutation = LibraryMutation(mutation.path)
                if not is_covered(mutation.path):
                    self._mutations.append(mutation)
        self._analyzed_count = len(cells)
        targets = defaultdict(list)
        for mutation in self._mutations:
            if mutation.package in self._modules.user_modules or mutation.package not in sys.modules:
                continue
            if mutation.target:
                targets[mutation.package].append(mutation.target)
            elif mutation.call:
                state.snapshot.calls.append(mutation)
            else:
                state.unsent.setdefault(mutation.package, set()).add(describe_call(mutation))
        for package, expressions in targets.items():
            adapter = create_attribute_adapter(package, dict.fromkeys(expressions))
            settings = adapter.read_settings() or {}
            encoded = _encode_settings(adapter.name, package, settings, pickler, state, filters_text=True)
            state.snapshot.attributes[package] = encoded


def describe_call(mutation: LibraryMutation) -> str:
    return f"the effect of {mutation.path}"


def _encode_settings(
    name: str,
    module: str,
    settings: dict[str, Any],
    pickler: StatePickler,
    state: KernelState,
    *,
    filters_text: bool = False,
) -> dict[str, Any]:
    """Pickle each setting separately, so that an unpicklable formatter does not block the others."""
    encoded = {}
    for key, value in settings.items():
        try:
            is_plain = type(value) in _UNPICKLED_TYPES or (type(value) is str and not filters_text)
            encoded[key] = value if is_plain else pickler.serialize(key if filters_text else "", value).read()
        except Exception as error:  # Pickling runs the value's own code.
            _logger.info("The %s %s is not sent, as pickling raised %s.", name, key, type(error).__name__)
            state.unsent.setdefault(get_package_name(module), set()).add(f"the {name} {key}")
            pickler.is_reusable = False
    return encoded
