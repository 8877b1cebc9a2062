"""One sandbox process, synchronised with a journal of the open turn.

After a crash, an interrupt or a rollback, the journal is replayed in an empty namespace. A checkpoint
replaces the steps before it.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from ..errors import OpenDataSciError, SandboxError
from ..filesystem import close_all
from ..messages import Output
from ..sandbox.base import BaseSandboxFactory, Confinement, Execution, SandboxDiedError, SandboxSpec
from ..sandbox.staged_file import StagedFile
from ..serialization.blobs import Blob, export_blobs
from ..workspace.file_changes import FileSnapshot
from . import protocol
from .retained_objects import RetainedByName
from .timeout_extension import WaitConfirmation, execute_with_extension
from .variable_serializer import VariableBatch

_logger = logging.getLogger(__name__)
DISPATCH_MODULE = f"{__package__}.guest.dispatch"
# Loading and saving variables must not time out under a short step timeout.
_MIN_RPC_TIMEOUT_SECONDS = 120.0
# A checkpoint may cost about as much as replaying the steps that it replaces.
_SLOW_REPLAY_SECONDS = 0.5
_FAST_FINGERPRINT_SECONDS = 0.02
_CHECKPOINT_BYTES_PER_SECOND = 500e6
_NONDETERMINISTIC = re.compile(r"random|rng|sample|shuffle|rvs|_split|\bnow\b|today|\btime\b|uuid|\.fit")


@dataclass
class JournalEntry:
    """A replay applies the fields in this order."""

    batch: VariableBatch = field(default_factory=VariableBatch)
    state: Blob | None = None
    renames: dict[str, str] = field(default_factory=dict)
    files: FileSnapshot | None = None
    code: str = ""
    failed: bool = False
    seconds: float = 0.0
    is_checkpoint_considered: bool = False


class SandboxSession:
    def __init__(
        self,
        factory: BaseSandboxFactory,
        spec: SandboxSpec,
        get_cached_keys: Callable[[], set[str]],
        get_timeout: Callable[[], float],
    ) -> None:
        self.sandbox = factory.create(spec)
        self.allowed_paths: tuple[Path, ...] = ()
        self._factory = factory
        self._get_cached_keys = get_cached_keys
        self._get_timeout = get_timeout
        self._spec = self._running_spec = spec
        self._settings: Blob | None = None
        self._applied_settings: Blob | None = None
        self._may_have_staged = False
        self._closed_handles: protocol.ClosedHandles | None = None
        self.reset()

    @property
    def journal(self) -> tuple[JournalEntry, ...]:
        return tuple(self._journal)

    @property
    def is_current(self) -> bool:
        """Whether the process has the journal's state, so that saving it needs no replay."""
        return self._is_current and self.sandbox.alive

    @property
    def readable_paths(self) -> tuple[Path, ...]:
        return (*self._spec.readable, *self.allowed_paths)

    def reset(self, journal: Sequence[JournalEntry] = ()) -> None:
        """Replace the journal. The next `synchronize` replays it."""
        self._journal, self._is_current = list(journal), False
        self._failed_checkpoint_seconds = 0.0
        """The replay time of the steps when a checkpoint last failed."""
        self.notes: list[str] = []
        """Messages for the model about steps that a replay lost."""

    def begin_turn(self, spec: SandboxSpec, settings: Blob | None, files: FileSnapshot | None) -> None:
        self._spec, self._settings = spec, settings
        self.reset([JournalEntry(files=files)] if files else [])

    def copy_state(self, other: SandboxSession) -> None:
        self._spec, self._settings = replace(other._spec, readable=other.readable_paths), other._settings
        self.reset(other._journal)

    async def allow_path(self, path: Path) -> None:
        await self.sandbox.allow(path)
        self.allowed_paths += (path,)

    async def start(self) -> Confinement:
        """Wait for the sandbox to start, or for its replacement if the spec changes meanwhile."""
        while True:
            sandbox = self.sandbox
            try:
                return await sandbox.start()
            except SandboxError:
                if sandbox is self.sandbox:
                    raise

    async def ensure_running(self, spec: SandboxSpec | None = None) -> None:
        """Start, update or replace the process so that it matches `spec`, by default the turn's."""
        self._spec = spec = spec or self._spec
        if replace(spec, import_paths=()) != replace(self._running_spec, import_paths=()):
            previous = self.sandbox
            self.sandbox = self._factory.create(replace(spec, readable=self.readable_paths))
            self._running_spec, self._is_current, self._applied_settings = spec, False, None
            await previous.close()
        elif spec.import_paths != self._running_spec.import_paths:
            await self.sandbox.set_import_paths(spec.import_paths)
            self._running_spec = spec
        if not self.sandbox.alive:
            self._is_current, self._applied_settings = False, None
            await self.sandbox.start()
            if not self.sandbox.alive:
                await self.sandbox.restart()

    async def synchronize(self) -> None:
        """Replay the journal unless the process already matches it."""
        await self.ensure_running()
        while not self._is_current:
            await self._clear_namespace()
            for index, entry in enumerate(self._journal):
                if not await self._replay_entry(entry):
                    _logger.info("Replay failed, so the steps from journal entry %d on are dropped.", index)
                    self._journal[index:] = [JournalEntry(later.batch) for later in self._journal[index:]]
                    self.notes.append("Earlier steps of this turn could not be repeated. Run them again.")
                    await self.ensure_running()
                    break
            else:
                self._is_current = True

    async def send_variables(self, batch: VariableBatch) -> list[str]:
        """Bind `batch` and add it to the journal. Return the names whose values failed to load."""
        self._journal.append(JournalEntry(batch))
        self._is_current = False
        try:
            failed_keys = await self.load_batch(batch, bind=True)
        except SandboxDiedError:
            return list(batch.variables)
        self._is_current = True
        return [name for name, payload in batch.variables.items() if payload.key in failed_keys]

    async def send_state_patch(self, batch: VariableBatch) -> protocol.PatchResponse:
        """Apply the `state_patch` of `batch` and add it to the journal."""
        assert batch.state_patch is not None
        self._journal.append(JournalEntry(batch))
        self._is_current = False
        response = await self.call(*batch.state_patch)
        self._is_current = True
        return response

    async def load_batch(self, batch: VariableBatch, *, bind: bool = False) -> set[str]:
        """Load the payloads and modules of `batch`. Return the keys of the payloads that failed to load."""
        if not (batch.variables or batch.modules or batch.invalidated or batch.generators):
            return set()
        roots = dict.fromkeys(batch.variables.values())
        payloads = dict.fromkeys(payload for root in roots for payload in root.list_closure())
        bindings = {name: (p.key, p.indexes[name]) for name, p in batch.variables.items() if bind}
        infos = [payload.to_info() for payload in payloads]
        request = protocol.LoadRequest(infos, batch.modules, batch.invalidated, bindings, batch.generators)
        return (await self.call(request, [payload.blob for payload in payloads if payload.blob])).failed_keys

    async def execute(
        self,
        code: str,
        on_output: Callable[[Output], None],
        confirm_wait: WaitConfirmation | None = None,
        min_timeout: float = 0.0,
    ) -> Execution:
        """Run `code`. The next `synchronize` undoes its effects unless `record_step` is called first."""
        self._is_current, self._may_have_staged = False, True
        timeout = max(self._get_timeout(), min_timeout)
        if confirm_wait and self.sandbox.supports_set_timeout:
            return await execute_with_extension(self.sandbox, code, timeout, on_output, confirm_wait)
        return await self.sandbox.execute(code, timeout, on_output)

    def record_step(self, entry: JournalEntry) -> None:
        """Journal the last `execute`. An `entry` with `state` omits its files, so it needs a replay."""
        self._journal.append(entry)
        self._is_current = entry.state is None

    async def restore(self, entry: JournalEntry) -> None:
        """Apply the state and files of `entry`, and add it to the journal."""
        self._is_current = False
        await self._apply_state(entry)
        self._journal.append(entry)
        self._is_current = True

    async def checkpoint_if_needed(
        self, temporaries: set[str], fingerprint_seconds: float, force: bool
    ) -> None:
        """Replace the journal's steps by their results if a replay would be slow or nondeterministic."""
        steps = [entry for entry in self._journal if entry.code]
        if not steps or (steps[-1].is_checkpoint_considered and not force):
            return
        steps[-1].is_checkpoint_considered = True
        seconds = sum(entry.seconds for entry in steps)
        limit = max(_SLOW_REPLAY_SECONDS, 20 * fingerprint_seconds, 2 * self._failed_checkpoint_seconds)
        is_cheap = fingerprint_seconds < _FAST_FINGERPRINT_SECONDS
        if not (force or seconds > limit or (is_cheap and _NONDETERMINISTIC.search(steps[-1].code))):
            return
        await self.synchronize()
        has_closed_handles = self._closed_handles and self._closed_handles.paths
        state = None if has_closed_handles else await self.save_variables(temporaries, seconds)
        self._failed_checkpoint_seconds = 0.0 if state else seconds
        if state:
            checkpoint = JournalEntry(state=state, files=await self.snapshot_files())
            self._journal = [*(JournalEntry(entry.batch) for entry in self._journal), checkpoint]
        else:
            await self.synchronize()  # The attempt may have ended the process.

    async def save_variables(self, temporaries: set[str], replay_seconds: float) -> Blob | None:
        """Pickle the turn's variables. Return None if that fails or would be slower than a replay."""
        max_bytes = max(replay_seconds, _SLOW_REPLAY_SECONDS) * _CHECKPOINT_BYTES_PER_SECOND
        try:
            _, blobs = await self.call_for_blobs(protocol.CheckpointRequest(temporaries, max_bytes), 1)
        except SandboxError as error:
            _logger.debug("The turn's variables were not saved: %s", type(error).__name__)
            return None
        return blobs[0] if blobs else None

    async def list_staged(self) -> list[StagedFile]:
        return await self.sandbox.staged() if self._may_have_staged else []

    async def snapshot_files(self) -> FileSnapshot:
        files = await self.list_staged()
        return await asyncio.to_thread(FileSnapshot, files) if files else FileSnapshot()

    async def close_handles(self) -> protocol.ClosedHandles:
        """Flush and close the handles on workspace files. A repeated call returns the first call's result."""
        if self._closed_handles is None:
            self._closed_handles = await self.call(protocol.CloseHandlesRequest())
        return self._closed_handles

    def reopen_handles(self) -> None:
        """Make the next `synchronize` replay the journal if `close_handles` closed anything."""
        closed, self._closed_handles = self._closed_handles, None
        if closed and (closed.paths or closed.names):
            self._is_current = False

    async def end_turn(self, retained: RetainedByName) -> None:
        """Back up the `retained` objects, then clear the namespace, the journal and the staged files."""
        try:
            if retained:
                await self.synchronize()
            if self._journal and self.sandbox.alive:
                keys = {name: item.payload.key for name, item in retained.items()}
                temporaries = {name for name, item in retained.items() if item.is_temporary}
                request = protocol.EndTurnRequest(keys, temporaries, self._get_cached_keys())
                response, blobs = await self.call_for_blobs(request, len(retained))
                sent = {p.key: p for entry in self._journal for p in entry.batch.variables.values()}
                for name in retained.keys() & response.retained.keys():
                    retained[name].set_backup(response.retained[name], blobs, sent)
        except OpenDataSciError as error:
            _logger.info("The turn's retained objects were not backed up: %s", type(error).__name__)
        self.reset()
        await self._clear_staged()

    async def call[T](self, request: protocol.Request[T], blobs: Sequence[Blob] = ()) -> T:
        return (await self.call_for_blobs(request, 0, blobs))[0]

    async def call_for_blobs[T](
        self, request: protocol.Request[T], max_blobs: int, blobs: Sequence[Blob] = ()
    ) -> tuple[T, list[Blob]]:
        """Send `request` with `blobs`. Return the response and at most `max_blobs` of its blobs."""
        locations, fds = export_blobs(blobs)
        try:
            value = [type(request).__name__, msgspec.to_builtins(request), locations]
            timeout = max(self._get_timeout(), _MIN_RPC_TIMEOUT_SECONDS)
            reply = await self.sandbox.call(f"{DISPATCH_MODULE}:handle_request", value, fds, timeout=timeout)
        finally:
            close_all(fds)
        return request.parse_reply(reply, max_blobs)

    async def _clear_namespace(self) -> None:
        await self._clear_staged()
        await self.ensure_running()
        self._closed_handles, settings = None, self._settings
        request, blobs = protocol.ResetRequest(self._get_cached_keys()), [settings] if settings else []
        if (await self.call(request, blobs if settings is not self._applied_settings else [])).needs_restart:
            _logger.info("Restarting the sandbox, because a step changed a library's state.")
            self._applied_settings = None
            await self.sandbox.restart()
            await self.call(request, blobs)
        self._applied_settings = settings

    async def _clear_staged(self) -> None:
        if not self._may_have_staged:
            return
        # A database that closes later would delete its log from the next turn's staged files.
        try:
            if self.sandbox.alive and (await self.close_handles()).has_open_writers:
                # Descriptors with no known owner are closed by clearing the namespace, or else by a restart.
                self._is_current, self._closed_handles = False, None
                await self.call(protocol.ResetRequest(self._get_cached_keys()))
                if (await self.close_handles()).has_open_writers:
                    self._applied_settings = None
                    await self.sandbox.restart()
        except SandboxError as error:
            _logger.info("The sandbox's handles were not closed: %s", type(error).__name__)
        await self.sandbox.reset_staged()
        self._may_have_staged = False

    async def _replay_entry(self, entry: JournalEntry) -> bool:
        """Return whether `entry` replayed without a new error."""
        await self.load_batch(entry.batch, bind=True)
        if entry.batch.state_patch:
            await self.call(*entry.batch.state_patch)
        try:
            await self._apply_state(entry)
        except SandboxError:
            return False
        if entry.code:
            execution = await self.execute(entry.code, lambda _: None, min_timeout=2 * entry.seconds)
            if execution.status not in ("ok", "error" if entry.failed else "ok"):
                return False
            await self.call(protocol.ObserveRequest())
        return True

    async def _apply_state(self, entry: JournalEntry) -> None:
        if entry.state:
            await self.call(protocol.RestoreRequest(entry.renames), [entry.state])
        if entry.files:
            await self.close_handles()
            self._closed_handles = None  # The closing is part of `entry`, so a replay repeats it.
            self._may_have_staged = True
            await self.sandbox.reset_staged(entry.files.files)
