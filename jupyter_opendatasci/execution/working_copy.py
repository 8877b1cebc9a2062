"""The life cycle of a turn's transaction: begin or branch it, run steps, then apply or discard it."""

import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..concurrency import commit_on_caller_thread, run_on_caller_thread
from ..config import OpenDataSciConfig
from ..errors import WorkspaceError
from ..filesystem import close_all
from ..messages import Change, Output
from ..sandbox.base import BaseSandboxFactory, Confinement, SandboxSpec
from ..sandbox.staged_file import StagedFile
from ..workspace.base import BaseWorkspace
from ..workspace.file_changes import FileSnapshot
from ..workspace.historical import HistoricalWorkspace
from ..workspace.privacy import DisclosureAllowlist
from ..workspace.random_generators import derive_generators
from ..workspace.step_result import StepResult
from . import paused_results
from .merge import BranchPoint, MergeResult, get_file_states, merge_branch
from .prefetcher import Prefetcher
from .process_state.capture import KernelState
from .proposal import Proposal, StaleProposalError, TurnOutputs
from .retained_objects import RetainedByName, RetainedObjects
from .sandbox_session import DISPATCH_MODULE, JournalEntry, SandboxSession
from .state_synchronizer import StateSynchronizer
from .step_executor import Savepoint, StepExecutor
from .suspension import Suspension
from .task_queue import TaskQueue
from .timeout_extension import WaitConfirmation
from .transaction import Carryover, Transaction
from .variable_serializer import PayloadCache, VariableBatch, VariableSerializer

_RETAINED_NOTE = "Still usable in run_python, though not the user's: {}."
_EXCLUDED_NOTE = "The user applied only part of the last turn. These changes were not applied: {}."
_REPLAY_FAILED = "The sandbox ended, and the turn's steps could not be repeated. Run the turn again."

type ChangeSelector = Callable[[list[Change], list[str]], Awaitable[list[Change]]]
"""Selects the changes of a pull. It also receives the functions and classes that differ from their source."""


class WorkingCopy:
    def __init__(
        self, workspace: BaseWorkspace, factory: BaseSandboxFactory, config: OpenDataSciConfig
    ) -> None:
        self.workspace = workspace
        self._config = config
        self._factory = factory
        self._cache = PayloadCache()
        self._retained = RetainedObjects()
        self._queue = TaskQueue()
        self._session = SandboxSession(
            factory, self._build_spec(), self._get_cached_keys, lambda: self._config.timeout
        )
        self._process_state = StateSynchronizer(workspace, self._session)
        self._confinement: Confinement | None = None
        self._transaction: Transaction | None = None
        self._savepoint: Savepoint | None = None
        self._before_unconfirmed: Savepoint | None = None
        """The state before the step or merge that the turn's record does not contain yet."""
        self._suspension: Suspension | None = None
        self._outputs: TurnOutputs | None = None
        self._prefetcher: Prefetcher | None = None
        self._branch_point: BranchPoint | None = None
        self._branch_count = 0
        self._notes: list[str] = []
        self._allowlist = DisclosureAllowlist()
        """The names of retained objects that the model itself wrote."""

    @property
    def turn_id(self) -> str | None:
        return self._transaction.id if self._transaction else None

    @property
    def transaction(self) -> Transaction:
        if self._transaction is None:
            raise WorkspaceError("No turn is open.")
        return self._transaction

    @property
    def retained_objects(self) -> RetainedByName:
        return self._retained.get_current(self.workspace.undo_stack.undone_turn_ids)

    @property
    def pullable_names(self) -> list[str]:
        retained, variables = self.retained_objects, self.workspace.variables
        return [name for name, item in retained.items() if not item.is_temporary and name not in variables]

    @property
    def readable_paths(self) -> tuple[Path, ...]:
        return (*self.workspace.get_readable_paths(self._config), *self._session.allowed_paths)

    async def start(self) -> Confinement:
        """Start the sandbox and preload modules. No generated code runs."""
        if self._confinement is None:
            self._confinement = await self._session.start()
            modules = [*(name for name in ("numpy", "pandas") if name in sys.modules), DISPATCH_MODULE]
            self._queue.submit(lambda: self._session.load_batch(VariableBatch(modules=modules)))
        return self._confinement

    async def begin(
        self,
        turn_id: str,
        config: OpenDataSciConfig,
        hidden_files: Collection[str] = (),
        carryover: Carryover | None = None,
        *,
        is_legacy: bool = False,
    ) -> list[str]:
        """Open a transaction, discarding any other. Return notes for the model about earlier turns.

        With `carryover`, it continues a turn whose earlier changes have been applied.
        `is_legacy` is set for the replay of a turn that release 0.1.0 recorded.
        """
        await self.discard()
        self._process_state.is_legacy = is_legacy or bool(carryover and self._process_state.is_legacy)
        self._config, self._suspension = config, None
        workspace, retained = self.workspace, self.retained_objects

        def inspect_kernel() -> tuple[KernelState, set[str]]:
            self._cache.evict({name for name in list(self._cache) if name not in workspace.variables})
            return self._process_state.begin_turn(), {
                name for name in retained if name in workspace.variables
            }

        kernel, shadowed = await run_on_caller_thread(inspect_kernel)
        serializer = VariableSerializer(workspace, self._cache, config.memory_limit_mb)
        transaction = self._transaction = Transaction(turn_id, workspace, serializer)
        transaction.hidden_files.update(hidden_files)
        transaction.pending_names |= kernel.reads
        if carryover:
            transaction.inherit(carryover)
        else:
            self._branch_count = 0
        self._retained.remove(shadowed - transaction.shadowing)
        spec = self._build_spec()
        deletions = [StagedFile(name, None) for name in transaction.hidden_files]

        async def prepare_sandbox() -> None:
            self._session.begin_turn(spec, kernel.blob, FileSnapshot(deletions) if deletions else None)
            if self._transaction is transaction and self._confinement:
                await self._session.synchronize()

        self._queue.submit(prepare_sandbox)
        notes, self._notes = self._notes + self._process_state.pop_notes(), []
        if names := self.pullable_names:
            notes.append(_RETAINED_NOTE.format(self._allowlist.format_names(names)))
        return notes

    def resume(self, turn_id: str, config: OpenDataSciConfig) -> bool:
        """Continue the paused turn `turn_id` under `config`. Return False if that turn is not open."""
        if is_open := self.turn_id == turn_id:
            self._config = config
        return is_open

    async def suspend(self) -> None:
        """Discard the transaction, but keep its finished steps on the host until the next `begin`."""
        if self._transaction is None:
            return
        executor, unconfirmed = self._create_executor(), self._before_unconfirmed
        suspension = Suspension(*unconfirmed or (self._transaction, self._session.journal))

        async def save_results() -> None:
            if not unconfirmed:
                suspension.journal = self._session.journal
                if self._session.is_current:
                    await executor.checkpoint_if_needed(force=True)
                    suspension.journal = self._session.journal
            suspension.transaction.serializer.release_originals()

        self._queue.submit(save_results)
        # The model has not been told of steps that a replay lost, so only a rerun gives a known state.
        self._suspension = None if self._session.notes else suspension
        await self.discard()

    async def resume_suspended(self, turn_id: str, config: OpenDataSciConfig) -> bool:
        """Reopen the suspended turn `turn_id`. Return False if it is gone or its inputs have changed."""
        suspension = self._suspension
        if not (suspension and suspension.transaction.id == turn_id):
            return False
        async with self._queue.acquire():
            if not await suspension.is_current(self.retained_objects):
                return False
            transaction = suspension.transaction
            sent_names = transaction.sent_variables.keys()
            await run_on_caller_thread(lambda: transaction.serializer.reacquire_originals(sent_names))
            kernel = await run_on_caller_thread(self._process_state.begin_turn)
            transaction.pending_names |= kernel.reads
            self._config, self._transaction, self._suspension, self._notes = config, transaction, None, []
            self._session.begin_turn(self._build_spec(), kernel.blob, None)
            self._session.reset(suspension.journal)
        return True

    def prefetch(self, partial_code: str) -> None:
        """Start sending the variables that `partial_code` reads."""
        if self._transaction and not self._prefetcher:
            executor = self._create_executor()
            self._prefetcher = Prefetcher(executor, self._queue)
            # A checkpoint causes no delay while the model is writing the next step.
            self._queue.submit(executor.checkpoint_if_needed)
        if self._prefetcher:
            self._prefetcher.scan_code(partial_code)

    async def run(
        self,
        code: str,
        on_output: Callable[[Output], None],
        confirm_wait: WaitConfirmation | None = None,
        *,
        keep_failed_files: bool = False,
    ) -> StepResult:
        """Run `code`. Until `confirm_step` is called, `suspend` excludes its effects.

        If it fails, its changes to files are rolled back, unless `keep_failed_files` is set.
        """
        self._stop_prefetching()
        async with self._queue.acquire():
            self._outputs = self._savepoint = None
            executor = self._create_executor()
            self._before_unconfirmed = await executor.prepare_step()
            result, self._savepoint = await executor.run(code, on_output, confirm_wait, keep_failed_files)
            return result

    def confirm_step(self) -> None:
        """Mark the last `run` as finished. Call it, with no await between, when the step is recorded."""
        self._before_unconfirmed = None

    async def rollback_step(self) -> None:
        """Restore the variables and staged files from before the last `run`."""
        async with self._queue.acquire():
            if self._transaction and self._savepoint:
                self._transaction, journal = self._savepoint
                self._outputs = self._savepoint = None
                self._session.reset(journal)

    async def allow_directory(self, path: Path) -> None:
        """Let code read `path` until the working copy is closed."""
        async with self._queue.acquire():
            await self._session.allow_path(path)

    async def list_staged_paths(self) -> list[str]:
        async with self._queue.acquire():
            return [file.path for file in await self._session.list_staged()]

    async def propose_changes(
        self, required_outputs: Sequence[str] = (), optional_outputs: Sequence[str] = ()
    ) -> Proposal:
        """Return the changes that `apply` would make, without modifying the workspace.

        The objects in `required_outputs` leave the sandbox, as do those in `optional_outputs` that can.
        """
        if not (self.transaction.has_executed or required_outputs or optional_outputs):
            return Proposal()  # An answer without code does not wait for the sandbox to start.
        async with self._queue.acquire():
            outputs, names = self._outputs, (tuple(required_outputs), tuple(optional_outputs))
            is_same = outputs and (outputs.required_outputs, outputs.optional_outputs) == names
            if outputs is None or not is_same or self.transaction.is_outdated:
                outputs = TurnOutputs(self.transaction, *names)
                await outputs.collect(self._create_executor())
                if self._session.notes:  # The outputs are incomplete, and no later step can tell the model.
                    raise WorkspaceError(_REPLAY_FAILED)
                if self.transaction.has_executed:
                    await self._process_state.fetch_changes(self.transaction, self._config.privacy == "full")
                self._outputs = outputs
            proposal = await outputs.build_proposal()
            if outputs.contents:
                create_sandbox = partial(self._factory.create, replace(self._build_spec(), readable=()))
                root = self.transaction.root
                await outputs.file_differ.attach_diffs(
                    proposal.changes, root, outputs.contents, create_sandbox
                )
            proposal.warnings += self._process_state.build_warnings()
            return proposal

    async def apply(self, proposal: Proposal) -> None:
        """Apply `proposal` atomically and close the transaction."""
        if not (self.transaction.has_executed or proposal.outputs):
            return self._close_turn({})
        async with self._queue.acquire():
            transaction, outputs, changes = self.transaction, proposal.outputs, proposal.changes
            if outputs is None or outputs is not self._outputs:
                raise StaleProposalError("The turn continued after that proposal, so nothing was applied.")
            try:
                if changes:
                    limit_mb = self._config.undo_memory_mb
                    await commit_on_caller_thread(lambda event: outputs.apply(changes, limit_mb, event))
            except StaleProposalError:
                self._outputs = None
                raise
            if transaction.has_executed:
                self.workspace.generators.advance(
                    transaction.id, transaction.sent_generators, outputs.generators
                )
            objects = [name for name, info in outputs.objects.items() if not info.is_pickled]
            self._cache.evict({c.name for c in changes if c.target == "variable" and c.action != "kept"})
            definitions = (
                transaction.collect_definitions(self.retained_objects)
                if outputs.objects or outputs.temporaries
                else {}
            )
            replaced = [c.name for c in changes if c.runs_code and c.name in transaction.written_names]
            self._retained.remove([*outputs.dropped, *outputs.data, *replaced], transaction.id)
            self._allowlist.update(filter(transaction.allowlist.allows_path, objects))
            if names := [name for name in objects if name in self.workspace.variables]:
                template = "These could not leave the sandbox, and are unchanged: {}."
                self._notes = transaction.format_notes({template: names})
            self._notes += transaction.build_handle_notes(outputs.closed_handles)
            self._notes += transaction.format_notes({_EXCLUDED_NOTE: [c.name for c in proposal.excluded]})
            is_temporary_by_name = dict.fromkeys(outputs.temporaries, True) | dict.fromkeys(objects, False)
            # An exported object that the user did not select stays in the sandbox.
            unselected = (
                outputs.objects.keys() & transaction.written_names
            ) - self.workspace.variables.keys()
            is_temporary_by_name = dict.fromkeys(unselected, False) | is_temporary_by_name
            return self._close_turn(self._retained.retain(transaction.id, is_temporary_by_name, definitions))

    async def discard(self) -> None:
        """Close the transaction without applying it."""
        if (transaction := self._transaction) is None:
            return
        names = self._outputs.list_names() if self._outputs else transaction.list_output_names()
        if names or (transaction.has_executed and not self._outputs):
            suffix = f": {transaction.allowlist.format_names(names)}" if names else ""
            part = "end of the last turn, after run_in_kernel," if transaction.carryover else "last turn"
            self._notes = [f"The {part} was not applied, so all that it made or changed is gone{suffix}."]
        self._close_turn({})

    async def save_results(self, call_ids: Sequence[str]) -> None:
        """Save the results of the open turn, whose steps have `call_ids`, for `restore_results`."""
        async with self._queue.acquire():
            await paused_results.save_results(self.transaction, self._session, call_ids)

    async def restore_results(self, call_ids: Sequence[str]) -> None:
        """After the steps of `call_ids` were repeated, restore the results that `save_results` saved."""
        async with self._queue.acquire():
            self._outputs = self._savepoint = None
            await paused_results.restore_results(self.transaction, self._session, call_ids)

    async def pull_object(
        self, name: str, turn_id: str, select: ChangeSelector | None = None
    ) -> list[Change]:
        """Copy the retained object `name`, and the names that it needs, to the user's variables.

        The transaction has the id `turn_id`. Without `select`, the user's own variables are kept.
        Returns the applied changes, which are none if the user already has the object.
        """
        if self._transaction:
            raise WorkspaceError("A turn is still open. Answer its question or stop it, then pull again.")
        retained, workspace = self.retained_objects, self.workspace
        undone = workspace.undo_stack.undone_turn_ids
        unpulled = {other for other, item in retained.items() if not item.pull_id or item.pull_id in undone}
        if name in workspace.variables and name not in unpulled:
            return []
        if name not in retained:
            choices = ", ".join(self.pullable_names) or "no objects at the moment"
            raise WorkspaceError(f"The sandbox has nothing called {name}. It has {choices}.")
        notes = self._notes
        # The object needs the agent's helpers, even where the user has a variable of the same name.
        carryover = Carryover(
            workspace.revision, {}, set(), (), DisclosureAllowlist(self._allowlist), unpulled
        )
        await self.begin(turn_id, self._config, carryover=carryover)
        try:
            proposal = await self.propose_changes([name])
            if proposal.missing_outputs or not proposal.outputs:
                raise WorkspaceError(f"{name} is no longer in the sandbox. Ask the agent to make it again.")
            # The user approved only `name` and what it needs, whatever else the sandbox reports.
            plan = proposal.outputs.object_plan
            needed = plan.closures.get(name, {name})
            changes = [c for c in proposal.changes if c.target == "variable" and c.name in needed]
            changes = [change for change in changes if change.action in ("created", "replaced")]
            diverged = [change.name for change in changes if plan.is_diverged(change.name)]
            proposal.changes = (
                await select(changes, diverged) if select else [c for c in changes if not c.before]
            )
            await self.apply(proposal)
            declined = {change.name for change in changes} - {change.name for change in proposal.changes}
            for pulled in (needed - declined) & retained.keys():
                retained[pulled].pull_id = turn_id
            return proposal.changes
        finally:
            await self.discard()
            self._notes = notes

    async def call_function(self, function: str, value: Any) -> Any:
        """Call `function`, given as `"module:name"`, in the sandbox, during or between turns."""
        async with self._queue.acquire():
            if self._transaction:
                await self._session.synchronize()
            else:
                await self._session.ensure_running(self._build_spec())
            reply = await self._session.sandbox.call(function, value, timeout=self._config.timeout)
            close_all(reply.fds)
            return reply.value

    async def create_branch(self) -> WorkingCopy:
        """Return a copy of the open turn in a new sandbox, for a worker."""
        async with self._queue.acquire():
            transaction, files = self.transaction, FileSnapshot()
            if self._session.journal:
                await self._create_executor().checkpoint_if_needed(force=True)
                await self._session.synchronize()
                files = await self._session.snapshot_files()
            branch = WorkingCopy(self.workspace, self._factory, self._config)
            branch._transaction, branch._retained = transaction.copy(), self._retained.copy()
            branch._cache, branch._confinement = self._cache, self._confinement
            branch._branch_point = BranchPoint(set(transaction.defined_names), get_file_states(files))
            branch._session.copy_state(self._session)
            branch._process_state.copy_state(self._process_state)
            # With a copy of the turn's generators, every worker would draw the same numbers.
            self._branch_count += 1
            generators = derive_generators(f"{transaction.id}:{self._branch_count}")
            branch._transaction.sent_generators = self.workspace.capture_generators()
            branch._session.reset(
                [*self._session.journal, JournalEntry(VariableBatch(generators=generators))]
            )
            branch._queue.submit(branch._session.synchronize)
            return branch

    async def merge_branch(self, branch: WorkingCopy) -> MergeResult:
        """Add the new variables and files of `branch` to the open turn."""
        if (base := branch._branch_point) is None:
            raise WorkspaceError("Only a branch of this turn can be merged into it.")
        if not any(entry.code or entry.state for entry in branch._session.journal):
            return MergeResult()
        async with self._queue.acquire(), branch._queue.acquire():
            self._outputs = self._savepoint = None
            self._before_unconfirmed = self.transaction.copy(), self._session.journal
            result = await merge_branch(self._create_executor(), branch._create_executor(), base)
            self.confirm_step()
            return result

    async def create_historical_copy(
        self, turn_ids: Collection[str], config: OpenDataSciConfig
    ) -> WorkingCopy:
        """Return a new working copy whose open turn sees the variables and files from before `turn_ids`."""
        workspace = await run_on_caller_thread(lambda: HistoricalWorkspace(self.workspace, turn_ids))
        read_paths = (*config.read_paths, *map(str, self._session.allowed_paths))
        config = replace(config, read_paths=read_paths)
        historical = WorkingCopy(workspace, self._factory, config)
        await historical.begin("before", config)
        async with historical._queue.acquire():
            historical._session.reset([JournalEntry(files=workspace.files)])
        return historical

    async def close(self) -> None:
        self._clear_turn_state()
        self._suspension = None
        await self._queue.cancel()
        self._session.reset()
        self._cache, self._retained = PayloadCache(), RetainedObjects()
        await self._session.sandbox.close()

    def _build_spec(self) -> SandboxSpec:
        workspace, config = self.workspace, self._config
        readable, paths = workspace.get_readable_paths(config), workspace.get_import_paths()
        return SandboxSpec(workspace.root, readable, paths, config.memory_limit_mb, config.disk_limit_mb)

    def _get_cached_keys(self) -> set[str]:
        """Return the keys of the payloads that the sandbox may keep loaded."""
        payloads = [*self._cache.values(), *(item.payload for item in self.retained_objects.values())]
        return {payload.key for payload in payloads}

    def _create_executor(self) -> StepExecutor:
        return StepExecutor(
            self.transaction, self._session, self.retained_objects, self._config, self._process_state
        )

    def _stop_prefetching(self) -> None:
        if self._prefetcher:
            self._prefetcher.cancel()
        self._prefetcher = None

    def _clear_turn_state(self) -> None:
        self._stop_prefetching()
        self._transaction = self._savepoint = self._before_unconfirmed = self._outputs = None

    def _close_turn(self, retained: RetainedByName) -> None:
        self._clear_turn_state()
        self._queue.submit(lambda: self._session.end_turn(retained))
