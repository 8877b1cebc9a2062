"""Computes and applies the changes that a turn makes to the user's variables and files.

The sandbox only reports its values. The host decides whether a name is the user's and whether it differs.
"""

import asyncio
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..code_analysis.identifiers import is_variable
from ..code_analysis.name_usage import NameUsage
from ..concurrency import run_on_caller_thread
from ..diffs import TableDiff
from ..errors import SandboxError, WorkspaceError
from ..messages import Change
from ..sandbox.staged_file import StagedFile
from ..serialization.blobs import Blob
from ..serialization.codec import decode
from ..system_memory import get_available_memory
from ..values.diff import describe_value, diff_values
from ..values.fingerprint import compute_fingerprint, is_opaque
from ..workspace.databases.spill import exclude_spill_files
from ..workspace.databases.staged import check_versions, merge_sidecars
from ..workspace.file_changes import FileSnapshot, PrivateDirectory, plan_file_changes
from ..workspace.file_transaction import list_ancestors, read_mode
from ..workspace.files import fingerprint_file
from ..workspace.privacy import record_written_files
from ..workspace.undo import UNDEFINED, Update, copy_attributes, set_attributes
from .change_requirements import RequirementGraph
from .file_diffs import FileDiffer
from .identity import IdentityLinks
from .object_transfer import ObjectPlan, plan_objects
from .protocol import (
    NAME_REFERENCE,
    SENT_REFERENCE,
    ClosedHandles,
    DiffRequest,
    ExportRequest,
    ExportResponse,
    NamespaceDiff,
    ObjectInfo,
)
from .sandbox_session import SandboxSession
from .step_executor import StepExecutor
from .transaction import Carryover, Transaction

_MAX_SUMMARY_LENGTH = 500
_RELINKED_SUMMARY = "equal content; it starts or stops sharing an object with another variable"


class StaleProposalError(WorkspaceError):
    """The user changed a variable or a file after the proposal was made. Nothing was applied."""


@dataclass
class Proposal:
    """The changes that applying the open turn would make."""

    changes: list[Change] = field(default_factory=list)
    reads: dict[str, str] = field(default_factory=dict)
    """The fingerprints of the user's variables and files when the turn read them."""
    missing_outputs: list[str] = field(default_factory=list)
    outputs: TurnOutputs | None = field(default=None, repr=False, compare=False)
    warnings: list[str] = field(default_factory=list)
    """Describes data that closing the turn's handles discarded, such as an uncommitted transaction."""
    excluded: list[Change] = field(default_factory=list)
    """The changes that `keep_only` removed from `changes`."""

    def find_requirements(self) -> list[list[int]]:
        """Return, for each change, the indices of the changes without which it cannot be applied."""
        assert self.outputs is not None
        graph = RequirementGraph(self.changes)
        graph.add_required_outputs(self.outputs.required_outputs)
        graph.add_aliases(self.outputs.data)
        graph.add_moves()
        graph.add_objects(self.outputs.object_plan)
        graph.add_files(self.outputs.contents)
        return graph.to_lists()

    def keep_only(self, selected: list[Change]) -> None:
        selected_ids = set(map(id, selected))
        self.changes, self.excluded = selected, [c for c in self.changes if id(c) not in selected_ids]

    def create_carryover(self) -> Carryover:
        """Return the state that the turn's next transaction inherits once this proposal is applied."""
        assert self.outputs is not None
        outputs, transaction = self.outputs, self.outputs.transaction
        exported = {*outputs.data, *(name for name, info in outputs.objects.items() if info.is_pickled)}
        return Carryover(
            transaction.first_revision,
            transaction.reads,
            transaction.applied | {(c.target, c.name) for c in self.changes if c.action != "kept"},
            exported,
            transaction.allowlist,
            {*transaction.shadowing, *outputs.temporaries} - {*exported, *outputs.objects, *outputs.dropped},
            transaction.hidden_files - {file.path for file in outputs.files.files if not file.is_deletion},
        )


@dataclass
class TurnOutputs:
    """A turn's values and files, copied to where the sandbox cannot modify them."""

    transaction: Transaction
    required_outputs: tuple[str, ...]
    optional_outputs: tuple[str, ...] = ()
    """The objects to export if the sandbox has them and they can leave it."""
    missing_outputs: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    identity: IdentityLinks = field(default_factory=IdentityLinks)
    object_plan: ObjectPlan = field(default_factory=ObjectPlan)
    objects: dict[str, ObjectInfo] = field(default_factory=dict)
    pickle: Blob = field(default_factory=Blob)
    deleted: list[str] = field(default_factory=list)
    temporaries: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """The retained objects that the turn deleted."""
    files: FileSnapshot = field(default_factory=FileSnapshot)
    contents: dict[str, StagedFile] = field(default_factory=dict)
    _merged_directory: PrivateDirectory = field(default_factory=PrivateDirectory)
    closed_handles: ClosedHandles = field(default_factory=ClosedHandles)
    generators: dict[str, str] = field(default_factory=dict)
    """The final states of the sandbox's global random generators."""
    opaque_values: dict[str, Any] = field(default_factory=dict)
    """The user's values that have no fingerprint and are compared by identity."""
    file_differ: FileDiffer = field(default_factory=FileDiffer)
    _diffs: dict[tuple[str, str], tuple[str, TableDiff | None]] = field(default_factory=dict)
    """The summary and the diff of each variable, by its name and the fingerprint of the user's value."""

    def list_names(self) -> list[str]:
        return sorted([*self.data, *self.objects, *self.deleted, *(file.path for file in self.files.files)])

    async def collect(self, executor: StepExecutor) -> None:
        """Fetch the changed variables and staged files from the sandbox of `executor`."""
        transaction, session, required = self.transaction, executor.session, self.required_outputs
        revisions, serializer = transaction.workspace.variable_revisions, transaction.serializer
        self.missing_outputs = [n for n in required if revisions.get(n, 0) <= transaction.first_revision]
        retained_outputs = executor.retained.keys() & {*required, *self.optional_outputs}
        if retained_outputs or (transaction.is_outdated and transaction.has_executed):
            await executor.send_variables(NameUsage(retained_outputs))
        elif not transaction.has_executed:
            return
        await session.synchronize()
        self.closed_handles = await session.close_handles()
        diff = await session.call(DiffRequest())
        self.generators = diff.generators
        if diff.mutated:
            # A list that holds a mutated frame has changed too, even if the code never named the list.
            containers = await run_on_caller_thread(lambda: serializer.find_containers(diff.mutated))
            if unsent := containers - transaction.defined_names:
                await executor.send_variables(NameUsage(unsent))
                diff = await session.call(DiffRequest())
        if names := self._classify_names(diff):
            await self._fetch_values(executor, names)
        if staged := exclude_spill_files(transaction.root, await session.list_staged()):
            self.files = await asyncio.to_thread(FileSnapshot, staged)
        if files := self.files.files:
            create_path = self._merged_directory.create_path
            self.files.files = await asyncio.to_thread(merge_sidecars, transaction.root, files, create_path)

    def _classify_names(self, diff: NamespaceDiff) -> list[str]:
        """Record the temporaries and deletions in `diff`, and return the names to fetch."""
        transaction, required = self.transaction, {*self.required_outputs, *self.optional_outputs}
        sent, is_temporary = transaction.sent_variables, transaction.is_temporary
        retained = {name for name, payload in sent.items() if payload.created_in_sandbox}
        created = diff.names & (transaction.written_names | retained | set(diff.changed))
        self.missing_outputs = [n for n in self.missing_outputs if n not in created or not is_variable(n)]
        changed = dict.fromkeys(filter(is_variable, [*diff.changed, *(retained & created & required)]))
        temporaries = {n for n in changed if is_temporary(n) or n in diff.modules_and_figures} - required
        unusable = set(self.closed_handles.names) - set(self.required_outputs)
        self.temporaries = sorted(temporaries - unusable)
        deleted = [name for name in dict.fromkeys(diff.deleted) if name in sent and name not in changed]
        self.dropped = [name for name in (*deleted, *unusable) if name in retained]
        self.deleted = [name for name in deleted if name not in retained and not is_temporary(name)]
        self.identity.mutated = diff.mutated
        return [name for name in changed if name not in temporaries and name not in unusable]

    async def _fetch_values(self, executor: StepExecutor, names: list[str]) -> None:
        """Fetch the data among `names`, then the objects that are requested or replace the user's."""
        transaction, session = self.transaction, executor.session
        await self._export_values(session, ExportRequest(names, transaction.list_shared_names()))
        requested = {*self.required_outputs, *self.optional_outputs}
        if not (roots := [n for n in self.objects if n in requested or n in transaction.workspace.variables]):
            return
        plan = self.object_plan = await plan_objects(executor, roots, {*self.temporaries, *self.objects})
        for name, reason in plan.errors.items():
            if name in self.required_outputs:
                raise WorkspaceError(f"{name} cannot leave the sandbox: {reason[:_MAX_SUMMARY_LENGTH]}.")
            self.objects[name].reason = reason
        if names := sorted(plan.names - self.data.keys()):
            shared_names = transaction.list_shared_names()
            request = ExportRequest(names, shared_names, True, set(self.data), plan.definitions)
            ordered = (await self._export_values(session, request)).source_names
            plan.definitions = {name: plan.definitions[name] for name in ordered if name in plan.definitions}

    async def _export_values(self, session: SandboxSession, request: ExportRequest) -> ExportResponse:
        response, blobs = await session.call_for_blobs(request, 2)
        if len(blobs) != 2 or blobs[0].fd is None:
            raise SandboxError("The sandbox did not send its results. Run the turn again.")
        for name in filter(response.objects.__contains__, request.names):
            self.objects[name] = response.objects[name]
            self.objects[name].is_pickled = request.includes_objects
        await asyncio.to_thread(self._decode_values, blobs[0].fd, blobs[1], request, response)
        return response

    def _decode_values(
        self, data_fd: int, pickle: Blob, request: ExportRequest, response: ExportResponse
    ) -> None:
        decoded, expected_names = decode(data_fd), set(request.names) - self.objects.keys()
        is_valid = type(decoded) is list and len(decoded) == len(response.links) + 1
        if not is_valid or type(data := decoded[0]) is not dict or data.keys() != expected_names:
            raise WorkspaceError("The sandbox sent other variables than were requested, so none was loaded.")
        self.data |= data
        self.fingerprints |= {name: compute_fingerprint(value) for name, value in data.items()}
        links = zip(response.links, decoded[1:], strict=True)
        self.identity.copies += [(name, i, part) for (name, i), part in links if name in request.shared_names]
        if request.includes_objects:
            if pickle.size > get_available_memory() / 3:
                raise WorkspaceError("The turn's objects do not fit in free memory. Free some and try again.")
            self.pickle = Blob(pickle.read())

    async def build_proposal(self) -> Proposal:
        """Compare the outputs with the user's current variables and files."""
        transaction, changes = self.transaction, []
        if self.data or self.objects or self.deleted:
            changes += await run_on_caller_thread(lambda: list(self._compute_variable_changes()))
        if self.files.files:
            changes += await asyncio.to_thread(self._compute_file_changes)
        warnings = transaction.build_handle_warnings(self.closed_handles)
        names = {c.name for c in changes if c.target == "variable" and c.action != "kept"}
        if not names.isdisjoint(self.identity.mutated):
            warnings += await run_on_caller_thread(
                lambda: self.identity.build_warnings(transaction, self.data, names)
            )
        return Proposal(changes, dict(transaction.reads), self.missing_outputs, self, warnings)

    def _compute_file_changes(self) -> list[Change]:
        transaction, root, files = self.transaction, self.transaction.root, self.files
        files.files = check_versions(root, files.files, transaction.database_versions, transaction.started_ns)
        changes, self.contents = plan_file_changes(root, files, transaction.hidden_files)
        return changes

    def _compute_variable_changes(self) -> Iterator[Change]:
        undo_stack, variables = self.transaction.workspace.undo_stack, self.transaction.workspace.variables
        current = {name: undo_stack.fingerprint_variable(name) for name in self.data}
        equal_names = {name for name in self.data if current[name] == self.fingerprints[name]}
        equal_names -= {name for name in equal_names if is_opaque(current[name])}
        relinked = self.identity.find_relinked(self.transaction, self.data, equal_names)
        for name in (*self.data, *self.objects, *self.deleted):
            if name in relinked:
                yield Change("variable", name, "replaced", _RELINKED_SUMMARY, current[name], current[name])
                continue
            info = self.objects.get(name)
            after = info.fingerprint[:64] or "opaque object" if info else self.fingerprints.get(name, "")
            if info and not info.is_pickled:
                summary = info.description + (f"; stays in the sandbox: {info.reason}" if info.reason else "")
                yield Change("variable", name, "kept", summary[:_MAX_SUMMARY_LENGTH], after=after)
                continue
            before = current[name] if name in current else undo_stack.fingerprint_variable(name)
            read_fingerprint = self.transaction.serializer.get_read_fingerprint(name)
            if after in (before, read_fingerprint) and not is_opaque(after):
                continue
            change = Change("variable", name, "replaced", "", before, after, runs_code=bool(info))
            if not before:
                change.action = "created"
            if info:
                change.summary = info.description[:_MAX_SUMMARY_LENGTH]
            elif not after:
                change.action, change.summary = "deleted", describe_value(variables[name])
            elif not before:
                change.summary = describe_value(self.data[name])
            else:
                if (name, before) not in self._diffs:
                    self._diffs[name, before] = diff_values(variables[name], self.data[name], name)
                change.summary, change.diff = self._diffs[name, before]
            change.summary += self.object_plan.describe_origin(name)
            is_user_owned = bool(before) and not undo_stack.is_agent_owned(name, before)
            has_conflict = read_fingerprint not in (None, before)
            change.needs_approval = is_user_owned or has_conflict or change.runs_code
            if has_conflict:
                change.summary += f"; you {'changed' if before else 'deleted'} it while the agent worked"
            if is_opaque(before):
                self.opaque_values[name] = variables[name]
            yield change

    def apply(self, changes: list[Change], undo_memory_mb: int, interrupted: threading.Event) -> None:
        """Apply `changes` atomically, on the caller thread."""
        transaction, workspace, root = self.transaction, self.transaction.workspace, self.transaction.root
        variables = [c for c in changes if c.target == "variable" and c.action != "kept"]
        files = [c for c in changes if c.target == "file" and c.action != "kept"]
        # A new directory with entries has no change of its own.
        paths = {path for change in files for path in (change.name, *list_ancestors(change.name))}
        contents = {name: entry for name, entry in self.contents.items() if name in paths}
        stale = [c.name for c in variables if workspace.undo_stack.fingerprint_variable(c.name) != c.before]
        stale += [n for n, value in self.opaque_values.items() if workspace.variables.get(n) is not value]
        stale += [c.name for c in files if fingerprint_file(root / c.name) != c.before]
        stale += sorted(name for name in contents.keys() - {c.name for c in files} if read_mode(root, name))
        if stale:
            raise StaleProposalError(f"{', '.join(stale)} changed in the meantime, so nothing was applied.")
        loaded = self.identity.resolve_values(transaction, self.data)
        objects = [change.name for change in variables if change.runs_code]
        # Unpickling one of the user's classes sets its attributes immediately, before the other changes.
        originals = copy_attributes(v for v in map(workspace.variables.get, objects) if isinstance(v, type))
        try:
            loaded |= self._load_objects(objects, loaded, {c.name for c in variables}) if objects else {}
            classes = copy_attributes(originals)
        finally:
            set_attributes(originals)
        values = {c.name: UNDEFINED if c.action == "deleted" else loaded[c.name] for c in variables}
        workspace.hidden_identifiers.record_variables(values, transaction.allowlist)
        if files:
            record_written_files(root, contents, transaction.allowlist)
        update = Update(transaction.id, root, changes, values, contents, classes, transaction.reads)
        workspace.undo_stack.apply(update, undo_memory_mb, interrupted)

    def _load_objects(self, names: list[str], data: dict[str, Any], approved: set[str]) -> dict[str, Any]:
        """Build or unpickle the objects in `names`. `approved` has the names of all approved variables."""
        variables, originals = self.transaction.workspace.variables, self.transaction.serializer.originals

        def resolve_reference(reference: str) -> Any:
            if reference.startswith(SENT_REFERENCE):
                return originals[reference.removeprefix(SENT_REFERENCE)]
            name = reference.removeprefix(NAME_REFERENCE)
            return data[name] if name in data else variables[name]

        bound = {name: value for name, value in data.items() if name in approved}
        try:
            return self.object_plan.load_objects(names, bound, self.pickle, variables, resolve_reference)
        except Exception as error:
            message = f"{', '.join(names)} could not be loaded: {error!r}. Nothing was applied."
            raise WorkspaceError(message) from None
