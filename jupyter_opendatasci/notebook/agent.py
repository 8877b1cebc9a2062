"""The agent of a notebook: its workspace is the kernel's namespace, and it has tools for cells."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from ..agent.agent import Agent
from ..messages import Usage
from ..skills.store import LocalSkillStore
from ..tools.base import BaseTool
from ..tools.function import collect_tools
from ..workspace.context_store import LocalContextStore
from ..workspace.kernel import KernelWorkspace
from .cell_tools import CellTools, describe_notebook
from .frontend.client import FrontendClient, is_interactive
from .settings import KernelSettings
from .thread_store import NotebookThreads


class NotebookAgent(Agent[None]):
    def __init__(
        self,
        shell: InteractiveShell,
        client: FrontendClient,
        threads: NotebookThreads,
        settings: KernelSettings,
        directory: Path,
    ) -> None:
        """Load notes and skills from `directory`, even after the kernel changes its working directory."""
        stores = LocalContextStore(directory), LocalSkillStore(directory)
        super().__init__(KernelWorkspace(shell), *stores, checkpointer=threads, config=settings.config)
        self.total_usage = Usage()
        self._client, self._threads, self._settings = client, threads, settings

    def get_warm_ups(self) -> list[Callable[[], Awaitable[object]]]:
        # The model's SDK is omitted: importing it would slow the next cells, and a replay never needs it.
        return [self.working_copy.start]

    def create_default_tools(self) -> list[BaseTool]:
        return [*super().create_default_tools(), *collect_tools(CellTools(self._client))]

    def _is_interactive(self) -> bool:
        return is_interactive()

    def _on_summary_usage(self, usage: Usage) -> None:
        self.total_usage += usage

    async def get_extra_context(self) -> dict[str, str]:
        cells = self._threads.cells if self._client.is_connected else None
        return {"notebook": describe_notebook(cells, self._settings.config) if cells else ""}
