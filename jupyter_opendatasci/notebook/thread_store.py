"""Stores threads in notebook metadata. The kernel reads them and requests writes from the extension."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from IPython.core.interactiveshell import InteractiveShell

from ..errors import ThreadError
from ..storage import notebook_format
from ..storage.base import BaseCheckpointSaver
from ..storage.notebook_format import KEY, StoredTurns
from ..storage.notebook_index import NotebookIndex
from ..turns import Turn
from .cells import Cell
from .frontend.notebook_file import NotebookFile, parse_cells
from .frontend.transport import FrontendError, FrontendTransport, sidebar_tab
from .settings import KernelSettings
from .signals import Signal

_logger = logging.getLogger(__name__)


class _Outline(msgspec.Struct):
    cells: list[Cell]
    records: list[tuple[str, Any]]


class _SyncReply(msgspec.Struct):
    """The state of a tab's notebook, without the parts that are unchanged since the requested revisions."""

    revision: int
    outline_revision: int
    active: str
    stored: Any = msgspec.UNSET
    outline: _Outline | None = None


class _WriteReply(msgspec.Struct):
    before: int
    after: int


@dataclass
class _Replica:
    """The last known content of one tab or of the saved file."""

    entries: StoredTurns = field(default_factory=dict)
    cells: list[Cell] | None = None
    active_cell_id: str = ""
    error: str = ""
    revision: int = -1
    outline_revision: int = -1
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class NotebookThreads(BaseCheckpointSaver):
    def __init__(
        self, transport: FrontendTransport, settings: KernelSettings, shell: InteractiveShell
    ) -> None:
        self._transport, self._settings, self._shell = transport, settings, shell
        self._file = NotebookFile()
        self._notebooks: dict[str, NotebookIndex] = {}
        self._replicas: dict[str, _Replica] = defaultdict(_Replica)
        self._only_in_outputs: StoredTurns = {}
        self.changed: Signal[[str]] = Signal()
        """Emitted with the name of a thread that changed, except for saves of a running turn."""
        self._write_tasks: set[asyncio.Task[None]] = set()

    @property
    def is_loaded(self) -> bool:
        return bool(self._notebooks)

    @property
    def cells(self) -> list[Cell] | None:
        """The notebook's cells as of the last refresh, or None if they are unknown."""
        replica = self._replica
        return replica.cells and [
            msgspec.structs.replace(cell, active=True) if cell.id == replica.active_cell_id != "" else cell
            for cell in replica.cells
        ]

    @property
    def error(self) -> str:
        """The reason that threads cannot be read or extended, or an empty string."""
        is_full = self._transport.current_tab and not notebook_format.is_within_limits(self._turns.entries)
        return self._replica.error or (notebook_format.format_size_error() if is_full else "")

    def list_names(self) -> list[str]:
        return self._turns.list_threads()

    async def load(self, thread_id: str) -> list[Turn]:
        return self._turns.load_thread(thread_id)

    def iter_turns(self) -> Iterator[tuple[str, Turn]]:
        """Yield each turn of each thread, with the thread's name."""
        return ((name, turn) for name in self.list_names() for turn in self._turns.load_thread(name))

    async def load_all(self) -> list[Turn]:
        return [turn for _, turn in self.iter_turns()]

    async def save(self, thread_id: str, turn: Turn) -> None:
        if self._turns.save_turn(thread_id, turn):
            self._schedule_write()
        if turn.state != "running":
            self.changed.emit(thread_id)

    async def remove(self, thread_id: str, turn_ids: Collection[str]) -> None:
        if turn_ids:
            self._turns.remove_turns(thread_id, turn_ids)
            self._schedule_write()
            self.changed.emit(thread_id)

    def build_output_metadata(self, thread: str, turn: Turn) -> dict[str, Any]:
        """Return the record of `turn` as output metadata, or {} if the extension stores it."""
        entry = self._turns.entries.get(turn.id)
        if entry is None or (self._transport.current_tab and not self.error):
            return {}
        return {KEY: notebook_format.serialize_entries([entry])}

    async def refresh(self) -> None:
        """Synchronize with the notebook that started the current task, and pin the task to it."""
        self._transport.pin_origin()
        while tab := await self._transport.discover_tab():
            if await self._sync_from_tab(tab):
                self._schedule_write()
                return
        await self._sync_from_file()

    async def strip(self) -> None:
        """Remove every thread, and the records in outputs, from each tab that shows the notebook."""
        await self.refresh()
        names, turns = self.list_names(), self._turns
        replicas = list(self._replicas.values())
        async with contextlib.AsyncExitStack() as stack:
            # A request that is still in flight would restore the removed entries.
            for replica in replicas:
                await stack.enter_async_context(replica.lock)
            if not await self._transport.request({"type": "strip"}, bool):
                raise ThreadError(
                    "Only the JupyterLab extension can change the open notebook. Close it, then run `jupyter"
                    " nbconvert --inplace --ClearMetadataPreprocessor.enabled=True --ClearOutputPreprocessor"
                    ".enabled=True NOTEBOOK`, which also removes its outputs."
                )
            turns.strip_turns()
            for replica in replicas:
                replica.revision = -1
        await self.refresh()
        for name in names:
            self.changed.emit(name)

    @property
    def _turns(self) -> NotebookIndex:
        """The index of the current notebook. Notebooks that share a kernel have separate threads."""
        notebook = self._transport.notebook_id
        if notebook not in self._notebooks:
            self._notebooks[notebook] = self._notebooks.pop("", NotebookIndex())
        return self._notebooks[notebook]

    @property
    def _replica(self) -> _Replica:
        return self._replicas[self._transport.current_tab]

    async def _sync_from_tab(self, tab: str) -> bool:
        replica = self._replicas[tab]
        async with replica.lock:
            request = {"revision": replica.revision, "outline_revision": replica.outline_revision}
            try:
                sync = await self._transport.request({"type": "sync", **request}, _SyncReply, tab)
            except FrontendError as error:
                replica.error, replica.revision = notebook_format.format_corruption_error(str(error)), -1
                return True
            if sync is None:
                return False
            replica.revision, replica.outline_revision = sync.revision, sync.outline_revision
            replica.active_cell_id = sync.active
            if sync.outline:
                replica.cells = sync.outline.cells
            if sync.stored is not msgspec.UNSET:
                replica.entries, replica.error = notebook_format.parse_entries(
                    sync.stored, self._turns.entries
                )
            if sync.outline or sync.stored is not msgspec.UNSET:
                self._merge_replica(replica, sync.outline.records if sync.outline else [])
        return True

    async def _sync_from_file(self) -> None:
        replica = self._replicas[""]
        try:
            notebook = await self._file.read_if_changed(self._settings.config.notebook, self._shell.user_ns)
        except ThreadError as error:
            replica.error = str(error)
            return
        if notebook is not None:
            replica.cells = parse_cells(notebook)
            stored = notebook_format.get_thread_metadata(notebook)
            replica.entries, replica.error = notebook_format.parse_entries(stored, self._turns.entries)
            # The file can be older than a tab, so it is merged only if no tab has ever connected.
            if not self._transport.notebook_id:
                self._merge_replica(replica, notebook_format.get_output_records(notebook))

    def _merge_replica(self, replica: _Replica, records: list[tuple[str, Any]]) -> None:
        cell_ids = (cell.id for cell in replica.cells or ())
        changed, adopted = self._turns.merge_notebook(replica.entries, records, cell_ids)
        self._only_in_outputs.update((entry.id, entry) for entry in adopted)
        for name in changed:
            self.changed.emit(name)

    def _schedule_write(self) -> None:
        if self._transport.current_tab:
            task = asyncio.create_task(self._write_missing_entries())
            self._write_tasks.add(task)
            task.add_done_callback(self._write_tasks.discard)

    async def _write_missing_entries(self) -> None:
        """Send the entries that the tab lacks. The next refresh resends unacknowledged entries."""
        tab = self._transport.current_tab
        replica = self._replicas[tab]
        async with replica.lock:
            missing = self._turns.get_missing_entries(replica.entries)
            if missing and not notebook_format.is_within_limits(self._turns.entries):
                missing = [entry for entry in missing if entry.removed]
            # Opening the sidebar must not mark the notebook as modified.
            is_read_only = sidebar_tab.get() and all(self._only_in_outputs.get(e.id) is e for e in missing)
            if not tab or not missing or is_read_only or replica.error or replica.revision < 0:
                return
            request = {"type": "write", "stored": notebook_format.serialize_entries(missing)}
            try:
                reply = await self._transport.request(request, _WriteReply, tab)
            except FrontendError:
                _logger.warning("The extension rejected %d entries; a refresh retries them", len(missing))
                return
            if reply:
                notebook_format.merge_entries(replica.entries, missing)
                if reply.before == replica.revision:
                    replica.revision = reply.after
