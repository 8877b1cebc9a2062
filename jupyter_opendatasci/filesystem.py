"""File helpers for a workspace, whose files and symlinks are untrusted."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import WorkspaceError

STATE_DIRECTORY = ".opendatasci"
_LOCK_TIMEOUT = 30  # seconds


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def get_working_directory() -> Path:
    try:
        return Path(os.getcwd())
    except FileNotFoundError:
        raise WorkspaceError("The kernel's working directory was deleted. Change it with %cd.") from None


def is_symlink_free(root: Path, path: Path) -> bool:
    """Return whether `path` is under `root` and no component between them is a symlink."""
    real_path = Path(os.path.realpath(path))
    return path.is_relative_to(root) and real_path == root.resolve() / path.relative_to(root)


def read_text_prefix(path: Path, limit: int) -> str:
    """Return at most `limit` characters of `path`, followed by a marker line if it was truncated."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(limit + 1)
    return text if len(text) <= limit else f"{text[:limit]}\n[cut after {limit:,} characters]"


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Atomically replace `path` with `content`. `mode` applies only if `path` does not exist yet."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch(mode)
        temporary.write_bytes(content)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class StateDirectory:
    """A workspace's `.opendatasci` directory. The first write creates it, and symlinks are never followed."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).resolve()

    def read_file(self, name: str, limit: int) -> bytes | None:
        """Return the content of `name`, or None if it is not a regular file. Raises above `limit` bytes."""
        path = self.root / STATE_DIRECTORY / name
        if not (is_symlink_free(self.root, path) and os.path.isfile(path)):
            return None
        with self._wrap_errors("read", name), contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise WorkspaceError(f"{path} is larger than {limit:,} bytes. Shorten or delete it.")
            return file.read(limit)
        return None

    def write_file(self, name: str, content: bytes) -> None:
        with self._wrap_errors("written", name):
            replace_file(self._prepare_path(name), content)

    def delete_file(self, name: str) -> None:
        path = self.root / STATE_DIRECTORY / name
        if is_symlink_free(self.root, path.parent) and os.path.lexists(path):
            with self._wrap_errors("deleted", name):
                path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold a lock that excludes other threads and processes during a read-modify-write."""
        from filelock import FileLock

        with self._wrap_errors("locked", ".lock"), FileLock(self._prepare_path(".lock"), _LOCK_TIMEOUT):
            yield

    def _prepare_path(self, name: str) -> Path:
        path = self.root / STATE_DIRECTORY / name
        if not is_symlink_free(self.root, path):
            raise WorkspaceError(f"{path} is or is under a symlink, so it was not written. Remove the link.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextlib.contextmanager
    def _wrap_errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WorkspaceError(
                f"{self.root / STATE_DIRECTORY / name} cannot be {verb} ({error.strerror or error}). "
                "Check the directory's permissions and free space."
            ) from error
