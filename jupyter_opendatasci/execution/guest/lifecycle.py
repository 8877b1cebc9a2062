"""Handles the requests that start a turn, load its variables and end it."""

import contextlib
import importlib

from ...serialization.blobs import Blob
from ...serialization.pickler import NamespacePickler
from ...values.object_graph import is_table
from ...values.size import estimate_size
from ...workspace.random_generators import capture_generators, set_generators
from ..protocol import EndTurnRequest, EndTurnResponse, LoadRequest, LoadResponse, RetainedInfo
from .namespace import GuestNamespace, LoadedPayload
from .open_handles import close_stale_readers
from .result_export import is_figure

_MAX_TEMPORARY_BYTES = 64 << 20


def reset_namespace(guest: GuestNamespace, cached_keys: set[str]) -> None:
    guest.clear(cached_keys)
    close_stale_readers(guest.root)


def load_variables(guest: GuestNamespace, request: LoadRequest, blobs: list[Blob]) -> LoadResponse:
    remaining_blobs, failed_keys = iter(blobs), set()
    # Loading can import a module that seeds or draws, which the kernel did earlier.
    generators = {name: state for name, state in capture_generators().items() if state} | request.generators
    for info in request.payloads:
        try:
            guest.load_payload(info, next(remaining_blobs) if info.has_blob else None)
        except Exception:
            failed_keys.add(info.key)
    for name in request.modules:
        with contextlib.suppress(Exception):  # The step then raises the same error, where it is displayed.
            importlib.import_module(name)
    for name in request.invalidated:
        guest.namespace.pop(name, None)
        guest.sent_variables.pop(name, None)
    for name, ref in request.bindings.items():
        if ref[0] in guest.payloads:
            guest.mark_used(ref[0])
            guest.sent_variables[name] = ref
            guest.namespace.setdefault(name, guest.get_value(ref))
    set_generators(generators)
    return LoadResponse(failed_keys)


def end_turn(guest: GuestNamespace, request: EndTurnRequest) -> tuple[EndTurnResponse, list[Blob]]:
    payloads, blobs, infos = {}, [], {}
    # An object that holds one of the user's tables refers to the table's payload instead of copying it.
    refs = guest.sent_variables.values() if request.retained_keys else ()
    user_refs = (ref for ref in refs if not guest.payloads[ref[0]].created_in_sandbox)
    table_refs = (ref for ref in user_refs if is_table(guest.get_value(ref)) and not guest.is_mutated(ref))
    tables = guest.build_references(table_refs)
    for name, key in request.retained_keys.items():
        value, pickler, index = guest.namespace[name], NamespacePickler(guest.namespace, tables), None
        is_temporary = name in request.temporaries
        if not (is_temporary and (is_figure(value) or estimate_size(value) > _MAX_TEMPORARY_BYTES)):
            with contextlib.suppress(Exception):
                blobs.append(Blob.from_chunks(pickler.serialize([value])))
                index = len(blobs) - 1
        payloads[key] = LoadedPayload([value], [guest.get_fingerprint(value)], [], True, index is not None)
        keys = sorted({reference.partition(":")[0] for reference in pickler.used_references})
        usage = pickler.name_usage
        infos[name] = RetainedInfo(index, keys, usage.reads, usage.attributes, usage.uses_dynamic_lookup)
    guest.clear(request.cached_keys)
    guest.payloads |= payloads
    return EndTurnResponse(infos), blobs
