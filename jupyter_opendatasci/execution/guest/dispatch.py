"""The sandbox's entry point for the requests in `protocol`."""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec

from ...sandbox.base import Reply
from ...serialization.blobs import import_blobs
from ...serialization.worker_processes import share_definitions_with_workers
from .. import protocol
from . import checkpoints, lifecycle, object_export, open_handles, result_export
from .namespace import GuestNamespace
from .process_state.manager import ProcessStateManager
from .step_observer import StepObserver


@functools.cache
def _get_state(shell: Any) -> tuple[GuestNamespace, ProcessStateManager, StepObserver]:
    share_definitions_with_workers()
    guest = GuestNamespace(shell.user_ns)
    process = ProcessStateManager(guest)
    return guest, process, StepObserver(shell, guest, process)


def handle_request(shell: Any, value: Any, fds: Sequence[int]) -> Reply:
    class_name, fields, locations = value
    (guest, process, observer), blobs = _get_state(shell), import_blobs(locations, fds)
    request: object = msgspec.convert(fields, getattr(protocol, class_name))
    match request:
        case protocol.ResetRequest():
            observer.stop()
            process.analyze_steps()
            lifecycle.reset_namespace(guest, request.cached_keys)
            return request.build_reply(process.reset_state(blobs))
        case protocol.InspectModulesRequest():
            return request.build_reply(process.inspect_modules(request))
        case protocol.PatchStateRequest():
            return request.build_reply(process.patch_state(request, blobs))
        case protocol.ListStateChangesRequest():
            return request.build_reply(process.list_changes())
        case protocol.LoadRequest():
            response = lifecycle.load_variables(guest, request, blobs)
            process.bind_held_variables()
            return request.build_reply(response)
        case protocol.ObserveRequest():
            return request.build_reply(observer.observe_step(request))
        case protocol.CloseHandlesRequest():
            return request.build_reply(open_handles.close_handles(guest))
        case protocol.CloseConnectionsRequest():
            return request.build_reply(open_handles.close_connections(guest.root, request.paths))
        case protocol.CheckpointRequest():
            return request.build_reply(
                protocol.EmptyResponse(), checkpoints.save_state(guest, process, request)
            )
        case protocol.RestoreRequest():
            checkpoints.restore_state(guest, process, request.renames, blobs[0])
            return request.build_reply(protocol.EmptyResponse())
        case protocol.SaveWorkerRequest():
            return request.build_reply(*checkpoints.save_worker_variables(guest, request))
        case protocol.DiffRequest():
            return request.build_reply(result_export.diff_namespace(guest))
        case protocol.TraceRequest():
            return request.build_reply(object_export.trace_objects(guest, request))
        case protocol.ExportRequest():
            return request.build_reply(*result_export.export_values(guest, request))
        case protocol.EndTurnRequest():
            process.analyze_steps()
            return request.build_reply(*lifecycle.end_turn(guest, request))
    raise TypeError(f"{class_name} has no handler.")
