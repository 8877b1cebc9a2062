"""Saves and restores the open turn's state, so that another process can continue from it."""

import contextlib
import types
from typing import Any

from ...serialization.blobs import Blob
from ...serialization.pickler import NamespacePickler, deserialize
from ...values.object_graph import has_identity, is_table
from ...values.size import estimate_size
from ...workspace.random_generators import capture_generators, set_generators
from ..protocol import CheckpointRequest, SaveWorkerRequest, WorkerVariables
from .namespace import GuestNamespace
from .open_handles import has_open_writers
from .process_state.manager import ProcessStateManager
from .result_export import is_figure

_VARIABLE_PREFIX = "variable:"


def save_state(guest: GuestNamespace, process: ProcessStateManager, request: CheckpointRequest) -> list[Blob]:
    if has_open_writers(guest.root):  # Only a replay of the steps restores a handle and its buffer.
        return []
    if (process_changes := process.save_changes()) is None:
        return []
    if request.is_portable:  # A step that changed the process state must run again for later steps.
        return [] if process_changes else _save_results(guest, request)
    refs, variables = guest.list_refs(guest.used_keys), guest.get_variables()
    mutated = {ref: guest.get_value(ref) for ref in refs if guest.is_mutated(ref)}
    unchanged = (ref for ref in refs if ref not in mutated and has_identity(guest.get_value(ref)))
    references = guest.build_references(unchanged)
    changed = {name: value for name, value in variables.items() if not guest.is_untouched(name)}
    values = [value for value in (*changed.values(), *mutated.values()) if id(value) not in references]
    if estimate_size(values) > request.max_bytes:
        return []
    deleted = [name for name in guest.sent_variables if name not in variables]
    state = {"variables": changed, "deleted": deleted, "mutated": mutated, "random": capture_generators()}
    chunks, unpicklable = _pickle_state(guest, state | {"process": process_changes}, references)
    if any(name not in request.temporaries and not is_figure(variables[name]) for name in unpicklable):
        return []
    return [Blob.from_chunks(chunks)]


def _save_results(guest: GuestNamespace, request: CheckpointRequest) -> list[Blob]:
    """Pickle the changed variables. Definitions and the user's unchanged objects are referenced by name."""
    variables = guest.get_variables()
    references = {
        id(value): _VARIABLE_PREFIX + name
        for name, value in variables.items()
        if isinstance(value, type | types.FunctionType) or (has_identity(value) and guest.is_untouched(name))
    }
    names = (name for name in variables if name not in request.temporaries and not guest.is_untouched(name))
    results = {name: variables[name] for name in names if id(variables[name]) not in references}
    if estimate_size(list(results.values())) > request.max_bytes:
        return []
    state = {"variables": results, "names": set(variables), "random": capture_generators()}
    return [Blob.from_chunks(_pickle_state(guest, state, references)[0])]


def restore_state(
    guest: GuestNamespace, process: ProcessStateManager, renames: dict[str, str], blob: Blob
) -> None:
    def resolve_reference(reference: str) -> Any:
        if reference.startswith(_VARIABLE_PREFIX):
            return guest.namespace[reference.removeprefix(_VARIABLE_PREFIX)]
        return guest.resolve_reference(reference)

    state = deserialize(blob, guest.namespace, resolve_reference)
    for (key, index), value in state.get("mutated", {}).items():
        guest.payloads[key].values[index] = value
    extra_names = guest.get_variables().keys() - state["names"] if "names" in state else ()
    for name in (*state.get("deleted", ()), *extra_names):
        guest.namespace.pop(name, None)
    for name, value in state["variables"].items():
        if new_name := renames.get(name, name):
            guest.namespace[new_name] = value
    process.restore_changes(state.get("process", []))
    set_generators(state.get("random", {}))


def save_worker_variables(
    guest: GuestNamespace, request: SaveWorkerRequest
) -> tuple[WorkerVariables, list[Blob]]:
    created = {
        name: value
        for name, value in guest.get_variables().items()
        if name not in request.inherited_names and name not in guest.sent_variables and not is_figure(value)
        if name not in request.temporaries or isinstance(value, types.ModuleType | type | types.FunctionType)
    }
    chunks, unpicklable = _pickle_state(guest, {"variables": created}, {})
    changed = [name for name in guest.sent_variables if name in guest.namespace and guest.is_changed(name)]
    saved = [name for name in created if name not in unpicklable]
    pickler = NamespacePickler(guest.namespace)
    pickler.serialize([created[name] for name in saved if not is_table(created[name])])
    return WorkerVariables(saved, unpicklable, changed, pickler.name_usage.reads), [Blob.from_chunks(chunks)]


def _pickle_state(
    guest: GuestNamespace, state: dict[str, Any], refs: dict[int, str]
) -> tuple[list[Any], list[str]]:
    """Return the pickled chunks of `state`, and the unpicklable variables that were omitted."""
    with contextlib.suppress(Exception):
        return NamespacePickler(guest.namespace, refs).serialize(state), []
    picklable = {}
    for name, value in state["variables"].items():
        with contextlib.suppress(Exception):
            NamespacePickler(guest.namespace, refs).serialize(value)
            picklable[name] = value
    chunks = NamespacePickler(guest.namespace, refs).serialize(state | {"variables": picklable})
    return chunks, [name for name in state["variables"] if name not in picklable]
