"""The `profile_file` tool, which describes a data file and infers the expression that reads it."""

import itertools

from ..errors import SandboxError, WorkspaceError
from ..sandbox.read_policy import is_hidden
from ..workspace.base import BaseWorkspace
from ..workspace.context_store import BaseContextStore
from ..workspace.local import LocalWorkspace
from .base import ToolError
from .context import TurnContext
from .function import tool
from .run_python import SandboxTools

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".parquet", ".json", ".jsonl", ".ndjson", ".gz")
MAX_PROFILES = 5


def select_data_files(workspace: BaseWorkspace, mentions: list[str], *, is_first_turn: bool) -> list[str]:
    """Return the data files in `mentions` and, on the first turn, those in a `LocalWorkspace`."""
    paths = list(mentions)
    if is_first_turn and isinstance(workspace, LocalWorkspace):
        entries = [workspace.file] if workspace.file else itertools.islice(workspace.root.iterdir(), 1_000)
        paths += sorted(entry.name for entry in entries if not is_hidden(entry.name))
    return [path for path in dict.fromkeys(paths) if path.lower().endswith(SUFFIXES)][:MAX_PROFILES]


class ProfileTools:
    def __init__(self, sandbox: SandboxTools, store: BaseContextStore) -> None:
        self._sandbox, self._store = sandbox, store

    @tool(acts=False, essential=False)
    async def profile_file(self, path: str, context: TurnContext) -> str:
        """Describe a CSV, TSV, Excel, Parquet or JSON file and give the pandas expression that reads it
        rightly. Call this before you read a data file that you have no profile of."""
        from ..execution.profiling import find_directory_to_allow

        if directory := find_directory_to_allow(self._sandbox.working_copy, path):
            await self._sandbox.request_read_access(directory, context)
        return await self.describe_file(path, context)

    async def describe_file(self, path: str, context: TurnContext) -> str:
        from ..execution.profiling import get_profile, is_agent_written

        working_copy, shows_values = self._sandbox.working_copy, context.config.privacy == "full"
        if not shows_values and await is_agent_written(working_copy, path):
            raise ToolError("Code wrote this file, so its headings may be values, which are private.")
        try:
            profile = await get_profile(working_copy, path, self._store)
        except (WorkspaceError, SandboxError) as error:
            raise ToolError(str(error) if shows_values else "The file could not be profiled.") from None
        return profile.describe(shows_values, 1_500 if context.is_small_model else 6_000)
