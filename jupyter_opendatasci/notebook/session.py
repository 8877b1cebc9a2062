"""Constructs and owns the services that one kernel's magics, chat panel and sidebar share."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from IPython.core.interactiveshell import InteractiveShell

from ..concurrency import CallerThreadExecutor
from ..config import OpenDataSciConfig
from ..filesystem import get_working_directory
from .execution_log import ExecutionLog
from .frontend.client import FrontendClient
from .questions import OpenQuestions
from .settings import KernelSettings
from .signals import Signal
from .thread_store import NotebookThreads

if TYPE_CHECKING:
    from ..workspace.base import BaseWorkspace
    from .agent import NotebookAgent
    from .turn_service import TurnService

_DRAIN_RETRY_SECONDS = 0.05


class NotebookSession:
    def __init__(self, shell: InteractiveShell, open_chat_panel: Callable[[NotebookSession], None]) -> None:
        self.shell = shell
        self.open_chat_panel = open_chat_panel
        self.kernel: Any = getattr(shell, "kernel", None)
        self.executor = CallerThreadExecutor(self._schedule_drain if self.kernel else None)
        self.thread = "main"
        self.closed: Signal[[]] = Signal()
        self.settings = KernelSettings()
        self.questions = OpenQuestions()
        self.client = FrontendClient()
        self.threads = NotebookThreads(self.client.transport, self.settings, shell)
        self._directory = get_working_directory()
        self.execution_log = ExecutionLog(shell)
        self._components: dict[object, Any] = {}
        self._component_lock = threading.RLock()
        self.client.connected.connect(self._on_tab_connected)

    def open(self) -> None:
        """Start receiving frontend messages, and load the agent in the background."""
        self.client.transport.open()
        self.opened = self.executor.start_coroutine(self._start_agent())

    def close(self) -> None:
        self.execution_log.close()
        self.client.transport.close()
        self.closed.emit()
        self.executor.run_until_complete(self.agent.__aexit__())

    def get_component[T](self, factory: Callable[[Self], T]) -> T:
        """Return `factory(self)`, created on first use and released with this session."""
        with self._component_lock:
            if factory not in self._components:
                self._components[factory] = factory(self)
            component: T = self._components[factory]
            return component

    @property
    def turns(self) -> TurnService:
        return self.get_component(NotebookSession._create_turn_service)

    @property
    def agent(self) -> NotebookAgent:
        return self.turns.agent

    @property
    def workspace(self) -> BaseWorkspace:
        return self.agent.workspace

    @property
    def config(self) -> OpenDataSciConfig:
        return self.settings.config

    @property
    def retained_names(self) -> list[str]:
        return self.agent.working_copy.pullable_names

    async def _start_agent(self) -> None:
        await self.agent.__aenter__()

    def _create_turn_service(self) -> TurnService:
        # These modules import most of the package, so `%load_ext` leaves them to the background loop.
        from .agent import NotebookAgent
        from .turn_service import TurnService

        agent = NotebookAgent(self.shell, self.client, self.threads, self.settings, self._directory)
        return TurnService(
            agent, self.threads, self.client, self.questions, self.settings, self.execution_log
        )

    def _on_tab_connected(self, tab: str) -> None:
        """Send a new or reloaded tab the unsaved turns, and notify it of open questions."""
        if self.threads.is_loaded:
            self.executor.start_coroutine(self._synchronize_tab())
        if self.questions.open:
            self.client.transport.send(tab, {"type": "question_opened"})

    async def _synchronize_tab(self) -> None:
        await self.threads.refresh()
        await self.turns.cards_invalidated.emit_async(True)

    def _schedule_drain(self) -> None:
        self.kernel.io_loop.add_callback(self._drain_between_cells)

    def _drain_between_cells(self) -> None:
        # The kernel's event loop also runs while a cell is suspended at a top-level `await`.
        if self.execution_log.is_cell_running:
            self.kernel.io_loop.call_later(_DRAIN_RETRY_SECONDS, self._drain_between_cells)
        else:
            self.execution_log.adopt_cell_context()
            self.executor.run_pending_jobs()
