"""The requests that the host sends to `guest`, and their responses. The host trusts no response.

A request is sent as `[class name, fields, blob locations]`, and a response as `[fields, blob locations]`.
"""

import types
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
from msgspec import Struct

from ..code_analysis.definitions import Definition
from ..errors import SandboxError
from ..filesystem import close_all
from ..sandbox.base import Reply
from ..serialization.blobs import Blob, BlobLocation, export_blobs, import_blobs
from ..values.schema import ValueSchema

ValueRef = tuple[str, int]
"""A payload's key, and an index into its list of values."""
NAME_REFERENCE, SENT_REFERENCE = "name:", "sent:"
"""In an exported pickle, the prefixes of a variable that is exported too, and of one that was sent."""


class Request[TResponse](Struct):
    def build_reply(self, response: TResponse, blobs: Sequence[Blob] = ()) -> Reply:
        locations, fds = export_blobs(blobs)
        return Reply(msgspec.to_builtins([response, locations]), fds)

    def parse_reply(self, reply: Reply, max_blobs: int) -> tuple[TResponse, list[Blob]]:
        """Validate `reply`, read its first `max_blobs` blobs and close its descriptors."""
        (response_type,) = get_args(types.get_original_bases(type(self))[0])
        try:
            fields, locations = msgspec.convert(reply.value, tuple[Any, list[BlobLocation]])
            response = msgspec.convert(fields, response_type)
        except msgspec.ValidationError:
            close_all(reply.fds)
            message = f"The sandbox sent an invalid {response_type.__name__}. Run the turn again."
            raise SandboxError(message) from None
        return response, import_blobs(locations[:max_blobs], reply.fds)


class EmptyResponse(Struct):
    pass


class ResetResponse(Struct):
    needs_restart: bool = False
    """A step has changed a library in a way that cannot be reverted."""


class ResetRequest(Request[ResetResponse]):
    """Clear the namespace and revert the process state. A blob holds a new snapshot of the settings."""

    cached_keys: set[str]


class ModuleReport(Struct):
    fingerprints: dict[str, dict[str, str]]
    """The fingerprint of each slot of each module, without the changes that steps have made."""
    failed_imports: list[str]


class InspectModulesRequest(Request[ModuleReport]):
    """Import the user's modules `imports`, and report on those not yet compared with the kernel's."""

    imports: list[str]
    includes_synchronized: bool


class SlotAssignment(Struct):
    module: str
    slot: str
    has_value: bool
    """Whether the next blob holds the value. Otherwise the slot is deleted."""


class PatchResponse(Struct):
    failed: list[tuple[str, str]]
    has_unsynchronized_modules: bool


class PatchStateRequest(Request[PatchResponse]):
    """Apply the snapshot in the first blob if there is one, then `assignments` to the user's `modules`."""

    has_snapshot: bool
    modules: list[str] = []
    assignments: list[SlotAssignment] = []
    holders: dict[str, tuple[str, str]] = {}
    """The module and slot that hold the same object as each variable."""


class StateChanges(Struct):
    settings: list[tuple[str, str]]
    """Pairs of an adapter's name and a key."""
    paths: list[str]
    """The dotted names of module attributes and of library functions."""


class ListStateChangesRequest(Request[StateChanges]):
    """List the process state that the turn's steps have changed."""


class StateObservation(Struct):
    used_packages: set[str]
    """The packages that define the variables that the step used."""
    has_unsynchronized_modules: bool
    missed_variables: set[str]
    """The withheld environment variables that appeared to be unset, or "*" for all of them."""
    failed_settings: list[tuple[str, str]]
    failed_calls: list[int]


class PayloadInfo(Struct):
    key: str
    has_blob: bool
    fingerprints: list[str]
    dependencies: list[str]
    created_in_sandbox: bool


class LoadResponse(Struct):
    failed_keys: set[str]


class LoadRequest(Request[LoadResponse]):
    """Load `payloads` from the blobs, import `modules`, delete `invalidated` and bind `bindings`."""

    payloads: list[PayloadInfo]
    modules: list[str]
    invalidated: list[str]
    bindings: dict[str, ValueRef]
    generators: dict[str, str] = {}
    """The states to give the global random generators, by module name."""


class StepObservation(Struct):
    names: list[str]
    rebound: set[str]
    warnings: list[str]
    source_files: list[str]
    """The files of the user's modules that the step used. Only the first import opens them."""
    process_state: StateObservation
    schemas: list[ValueSchema] = []


class ObserveRequest(Request[StepObservation]):
    used_names: list[str] = []
    schema_names: list[str] | None = None
    """The variables to describe in addition to the rebound ones, or None for no schemas."""


class ClosedHandles(Struct):
    paths: list[str] = []
    """The files that were open, relative to the root."""
    names: list[str] = []
    """The variables that are no longer usable."""
    rolled_back: list[str] = []
    """The databases whose uncommitted changes were discarded."""
    errors: list[str] = []
    """The files that may be incomplete because closing a handle raised."""
    has_open_writers: bool = False
    """A writable descriptor has no known owner, so only a restart can close it."""


class CloseHandlesRequest(Request[ClosedHandles]):
    """Close writers, database connections and file variables. Lazy readers, such as images, stay open."""


class CloseConnectionsRequest(Request[ClosedHandles]):
    paths: list[str]


class CheckpointRequest(Request[EmptyResponse]):
    """Pickle the turn's state to a blob, unless it exceeds `max_bytes` or loses more than `temporaries`."""

    temporaries: set[str]
    max_bytes: float
    is_portable: bool = False
    """Whether to save only the results, for a sandbox that has repeated the steps with other payloads."""


class RestoreRequest(Request[EmptyResponse]):
    """Load the state in the blob. A variable that `renames` maps to "" is skipped."""

    renames: dict[str, str]


class WorkerVariables(Struct):
    saved: list[str]
    unpicklable: list[str]
    changed: list[str]
    read_globals: set[str]


class SaveWorkerRequest(Request[WorkerVariables]):
    """Pickle a worker's new variables to a blob, for a `RestoreRequest` in its parent."""

    inherited_names: set[str]
    temporaries: set[str]


class NamespaceDiff(Struct):
    names: set[str]
    changed: list[str]
    modules_and_figures: set[str]
    deleted: list[str]
    mutated: set[str]
    generators: dict[str, str]


class DiffRequest(Request[NamespaceDiff]):
    """Compare the namespace with the variables that the turn was sent."""


class ObjectInfo(Struct):
    """Describes a value that the codec cannot encode."""

    description: str
    fingerprint: str
    reason: str
    """Why the value must stay in the sandbox, where that needs an explanation."""
    is_pickled: bool


class TraceResponse(Struct):
    reads: dict[str, set[str]]
    """The globals that each value needs."""
    reproduced: set[str]
    """The names whose definitions yield their current values."""
    errors: dict[str, str]
    """Why each of the remaining values cannot be pickled."""


class TraceRequest(Request[TraceResponse]):
    """Find out what the variables `names` need in order to work in the user's kernel."""

    names: list[str]
    definitions: dict[str, Definition]
    shared_names: set[str]
    """The user's variables that a pickle may reference instead of copying them."""


class ExportResponse(Struct):
    objects: dict[str, ObjectInfo]
    links: list[tuple[str, int]] = []
    """For each unchanged part of a sent variable that is in the data, the variable and the part's index."""
    source_names: list[str] = []
    """The objects to build from their definitions, in order. They are not in the pickle."""


class ExportRequest(Request[ExportResponse]):
    """Encode the data among `names` to one blob, as a dict and then the parts that `links` lists.

    With `includes_objects`, pickle the other values to a second blob.
    """

    names: list[str]
    shared_names: set[str]
    includes_objects: bool = False
    data_names: set[str] = set()
    """The variables that an earlier request has exported."""
    definitions: dict[str, Definition] = {}


class RetainedInfo(Struct):
    blob_index: int | None
    dependencies: list[str]
    reads: set[str]
    attributes: set[str]
    uses_dynamic_lookup: bool


class EndTurnResponse(Struct):
    retained: dict[str, RetainedInfo]


class EndTurnRequest(Request[EndTurnResponse]):
    """Retain each variable in `retained_keys` as a payload, pickle it to a blob, and clear the namespace."""

    retained_keys: dict[str, str]
    temporaries: set[str]
    cached_keys: set[str]
