"""Runs one step of a turn: sends the variables that the code reads, executes it and records its effects."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..code_analysis.definitions import StepSource
from ..code_analysis.name_usage import NameUsage, analyze_source
from ..concurrency import run_on_caller_thread
from ..config import OpenDataSciConfig
from ..messages import Output
from ..sandbox.base import Execution, SandboxDiedError
from ..sandbox.read_policy import create_read_policy
from ..sandbox.staged_file import StagedFile
from ..sandbox.staging import lstat_or_none
from ..workspace.databases.versions import find_changed_databases, read_versions
from ..workspace.files import FILE_KEY_PREFIX, fingerprint_file, get_file_key
from ..workspace.privacy import format_step_schema, read_headers
from ..workspace.step_result import StepResult
from .protocol import CloseConnectionsRequest, ObserveRequest, StepObservation
from .retained_objects import RetainedByName
from .sandbox_session import JournalEntry, SandboxSession
from .state_synchronizer import StateSynchronizer
from .timeout_extension import WaitConfirmation
from .transaction import Transaction
from .variable_serializer import VariableBatch

Savepoint = tuple[Transaction, tuple[JournalEntry, ...]]
_MAX_WARNINGS = 20
_ROLLBACK_NOTE = "The step failed, so its changes to files were rolled back: {}. "
_VARIABLES_KEPT = "Its variables are kept."
_VARIABLES_LOST = "Variables are also as they were before the step."
_RECOVERY_NOTE = (
    "That step was ended and left nothing behind. Variables and files are as they were before it; "
    "the next step starts from there."
)


@dataclass
class StepExecutor:
    transaction: Transaction
    session: SandboxSession
    retained: RetainedByName
    config: OpenDataSciConfig
    process_state: StateSynchronizer

    async def send_variables(self, usage: NameUsage) -> NameUsage:
        """Bind the variables that `usage` reads in the sandbox. Return those reads, transitively."""
        transaction = self.transaction
        generators = transaction.collect_generators()
        invalidated = transaction.invalidate_revised()
        batch, total = VariableBatch(), usage
        if usage.uses_dynamic_lookup or usage.reads - transaction.known_names:
            batch, total = await run_on_caller_thread(lambda: transaction.build_batch(usage, self.retained))
        await self.session.synchronize()
        batch.invalidated, batch.generators = invalidated, generators
        new_names = batch.variables.keys() - transaction.defined_names
        transaction.record_batch(batch, total, self.retained)
        failed_names = await self.session.send_variables(batch)
        for name in failed_names:
            transaction.load_errors[name] = (
                "was lost with an earlier sandbox. Make it again."
                if batch.variables.pop(name).created_in_sandbox
                else "could not be loaded in the sandbox. Use run_in_kernel to reach it."
            )
        transaction.defined_names -= new_names.intersection(failed_names)
        await self.session.synchronize()
        return total

    async def checkpoint_if_needed(self, *, force: bool = False) -> None:
        # To save a checkpoint, the sandbox first fingerprints every payload that it was sent.
        payloads = set(self.transaction.sent_variables.values())
        seconds = sum(payload.fingerprint_seconds for payload in payloads)
        await self.session.checkpoint_if_needed(self.transaction.temporaries, seconds, force)

    async def prepare_step(self) -> Savepoint:
        """Prepare for `run`, and return the state that the previous step left."""
        self.session.reopen_handles()
        await self.checkpoint_if_needed()
        return self.transaction.copy(), self.session.journal

    async def run(
        self,
        code: str,
        on_output: Callable[[Output], None],
        confirm_wait: WaitConfirmation | None,
        keep_failed_files: bool,
    ) -> tuple[StepResult, Savepoint]:
        """Run `code`. Return its result, and the state just before it ran."""
        transaction, session = self.transaction, self.session
        usage, transaction.has_executed = analyze_source(code), True
        transaction.allowlist |= usage.literals
        usage.reads |= transaction.pending_names
        total = await self.send_variables(usage)
        await self.process_state.prepare_step(transaction, usage, total, self.send_variables)
        database_notes = await self._refresh_databases() if transaction.database_versions else []
        savepoint, staged_before = (transaction.copy(), session.journal), await self._read_staged_versions()
        started, started_ns = time.monotonic(), time.time_ns()
        execution = await session.execute(
            code, lambda o: on_output(transaction.explain_name_error(o)), confirm_wait
        )
        entry = JournalEntry(code=code, failed=execution.status != "ok", seconds=time.monotonic() - started)
        error_notes = transaction.build_error_notes(total.reads, execution.outputs)
        result = StepResult(execution, [*session.notes, *database_notes, *error_notes])
        execution.outputs = list(map(transaction.explain_name_error, execution.outputs))
        observation = await self._observe_step(execution, usage, total)
        if observation and await self.process_state.must_repeat_step(observation.process_state):
            session.notes += database_notes
            return await self.run(code, on_output, confirm_wait, keep_failed_files)
        session.notes.clear()
        if observation is None:
            result.notes.append(_RECOVERY_NOTE)
        else:
            needs_rollback = entry.failed and not keep_failed_files
            if needs_rollback and (changed := staged_before ^ await self._read_staged_versions()):
                result.is_rolled_back = not await self._save_failed_step(usage, observation, entry.seconds)
                note = _ROLLBACK_NOTE + (_VARIABLES_LOST if result.is_rolled_back else _VARIABLES_KEPT)
                result.notes += transaction.format_notes({note: sorted({file.path for file, _ in changed})})
            else:
                transaction.record_step(usage, observation, entry.failed)
                session.record_step(entry)
            if not result.is_rolled_back:
                transaction.sources += (StepSource(code, observation.rebound if entry.failed else None),)
            sources = (path for path in observation.source_files if "\0" not in path)
            execution.files_read += [Path(os.path.realpath(path)) for path in sources]
            result.warnings = [warning[:500] for warning in observation.warnings[:_MAX_WARNINGS]]
            shows_values = self.config.privacy == "full"
            await self.process_state.add_notices(result, usage, observation.process_state, shows_values)
        if execution.files_read:
            await asyncio.to_thread(self._record_file_reads, execution.files_read, started_ns)
        if self.config.privacy == "schema":
            schemas = observation.schemas if observation else []
            result.schema = format_step_schema(code, execution, schemas, transaction.allowlist)
        return result, savepoint

    async def _refresh_databases(self) -> list[str]:
        """Close connections to the staged copy of a database that has changed. Return notes for the model."""
        transaction, versions = self.transaction, self.transaction.database_versions
        if not (changed := await asyncio.to_thread(find_changed_databases, transaction.root, versions)):
            return []
        closed = await self.session.call(CloseConnectionsRequest(changed))
        staged = [file.path for file in await self.session.list_staged() if file.content]
        notes = []
        for name in changed:
            if {name, f"{name}-wal", f"{name}.wal"}.isdisjoint(staged):
                del versions[name]
                outcome = "Results from before then may be out of date."
            else:
                outcome = "This turn's copy lacks that commit, so the turn cannot be applied. Tell the user."
            notes += transaction.format_notes({"Another connection has committed to {}. " + outcome: [name]})
        return notes + transaction.build_handle_notes(closed)

    async def _read_staged_versions(self) -> set[tuple[StagedFile, object]]:
        files = await self.session.list_staged()
        return await asyncio.to_thread(lambda: {(f, _read_version(f)) for f in files}) if files else set()

    async def _save_failed_step(self, usage: NameUsage, observation: StepObservation, seconds: float) -> bool:
        """Journal only the step's variables, so that a replay rolls back its files. Return False on failure.

        The replay also reopens the handles of earlier steps, which restoring only files would invalidate.
        """
        after = self.transaction.copy()
        after.record_step(usage, observation, True)
        if state := await self.session.save_variables(after.temporaries, seconds):
            self.transaction.record_step(usage, observation, True)
            self.session.record_step(JournalEntry(state=state, failed=True))
        return state is not None

    async def _observe_step(
        self, execution: Execution, usage: NameUsage, total: NameUsage
    ) -> StepObservation | None:
        """Return the step's effects on the namespace, or None if the process has ended."""
        if execution.status in ("timeout", "crashed"):
            return None
        request = ObserveRequest(sorted(total.reads | total.bindings.keys()))
        if self.config.privacy == "schema":
            request.schema_names = sorted(usage.reads | usage.bindings.keys())
        try:
            return await self.session.call(request)
        except SandboxDiedError:
            execution.status, execution.error_type = "crashed", "Crash"
            execution.outputs.append(Output("error", "The sandbox's process ended just after this step."))
            return None

    def _record_file_reads(self, paths: list[Path], started_ns: int) -> None:
        transaction, root, readable = self.transaction, self.transaction.root, self.session.readable_paths
        applied = {FILE_KEY_PREFIX + name for target, name in transaction.applied if target == "file"}
        recorded = transaction.reads.keys() | applied
        policy, unrecorded = (
            create_read_policy(readable),
            (p for p in paths if get_file_key(root, p) not in recorded),
        )
        new_paths = [path for path in unrecorded if policy.is_granted(os.path.realpath(path))]
        transaction.reads.update((get_file_key(root, path), fingerprint_file(path)) for path in new_paths)
        transaction.allowlist.update(read_headers(root, [path for path in new_paths if path.is_file()][:50]))
        transaction.database_versions = read_versions(root, paths, started_ns) | transaction.database_versions


def _read_version(file: StagedFile) -> tuple[int, int, int] | None:
    status = lstat_or_none(os.fspath(file.content)) if file.content else None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
