"""The sandbox interface. Everything that a sandbox returns is untrusted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..errors import SandboxError
from ..messages import Output
from .staged_file import StagedFile


@dataclass(frozen=True)
class SandboxSpec:
    root: Path
    """The working directory. Writes under it are staged; writes elsewhere are refused."""
    readable: tuple[Path, ...]
    """Readable paths, except dot-files and secrets. For `~` and `/`, only the files directly inside."""
    import_paths: tuple[str, ...]
    """The user's `sys.path`."""
    memory_limit_mb: int | None
    disk_limit_mb: int


@dataclass(frozen=True)
class Confinement:
    """The result of the sandbox's self-test."""

    mechanism: str
    guards: dict[str, bool]
    problem: str = ""
    """The missing system features and their remedy. Some `guards` may still hold."""

    @property
    def holds(self) -> bool:
        return not self.problem and bool(self.guards) and all(self.guards.values())

    @property
    def is_partial(self) -> bool:
        return not self.holds and any(self.guards.values())


@dataclass
class Execution:
    status: Literal["ok", "error", "timeout", "crashed"]
    """After `timeout` and `crashed` the process has exited: call `restart`."""
    outputs: list[Output]
    """Bounded in size, with HTML sanitised and images validated. A failure ends in an `error` output."""
    error_type: str = ""
    refused_directories: list[Path] = field(default_factory=list)
    """Directories that the code was refused access to and that the user could allow."""
    files_read: list[Path] = field(default_factory=list)
    """The user's files, excluding installed packages, that the code opened or listed."""
    error_line: int = 0
    """The number of the line that failed, or 0 if it is unknown."""


@dataclass(frozen=True)
class Reply:
    value: Any
    """A JSON-serializable value."""
    fds: Sequence[int] = ()
    """Open descriptors of regular or memory files, which the receiver closes."""


class SandboxDiedError(SandboxError):
    """The process exited during a call; `restart` starts a new one."""


class BaseSandbox(ABC):
    """An interpreter with its own namespace, which serves one `execute` or `call` at a time, in order.

    Cancelling either stops the running code within a second, killing the process if necessary.
    """

    supports_set_timeout = False
    """Whether `set_timeout` is implemented. If not, the user is not asked before a step times out."""

    @abstractmethod
    async def start(self) -> Confinement:
        """Start the process, or wait for a start in progress."""

    @property
    @abstractmethod
    def alive(self) -> bool:
        """Whether the process of the last start, and so its namespace, still exists."""

    @abstractmethod
    async def restart(self) -> None:
        """Replace the process tree, preserving staged files and allowed paths."""

    @abstractmethod
    async def execute(self, code: str, timeout: float, on_output: Callable[[Output], None]) -> Execution:
        """Run `code` as a notebook cell."""

    def set_timeout(self, timeout: float) -> None:
        """Replace the `timeout` of the running `execute`, which still counts from its start."""
        raise NotImplementedError

    @abstractmethod
    async def call(self, function: str, value: Any, fds: Sequence[int] = (), *, timeout: float) -> Reply:
        """Call `function`, given as `"module:name"`, as `name(ipython_shell, value, fds) -> Reply`.

        The function receives duplicates of `fds` and closes them. Its exceptions become `SandboxError`.
        """

    @abstractmethod
    async def allow(self, path: Path) -> None:
        """Grant read access to `path`. If the mechanism's rules are immutable, this kills the process."""

    async def set_import_paths(self, paths: Sequence[str]) -> None:  # noqa: B027
        """Set `sys.path` to `paths`. If the mechanism's rules are immutable, this kills the process."""

    @abstractmethod
    async def staged(self) -> list[StagedFile]:
        """Return the changes under the root since the last `reset_staged`."""

    @abstractmethod
    async def reset_staged(self, files: Sequence[StagedFile] = ()) -> None:
        """Replace the staged changes with copies of `files`."""

    @abstractmethod
    async def close(self) -> None:
        """Kill the process tree and remove the temporary files."""


class BaseSandboxFactory(ABC):
    @abstractmethod
    def create(self, spec: SandboxSpec) -> BaseSandbox:
        """Return a sandbox for `spec`, without starting it."""
