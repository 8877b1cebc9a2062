"""Handles profile requests in the sandbox. It imports no data library if the file is unchanged."""

import csv
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec

from ..errors import WorkspaceError
from ..sandbox.base import Reply
from .profile import StampedProfile


def serve(shell: object, request: tuple[str, str | None], fds: Sequence[int]) -> Reply:
    """Reply with a stamped profile, None if the cached stamp is still valid, or an error message."""
    path, cached_stamp = request
    field_size_limit = csv.field_size_limit()  # The profiler raises it, and steps must not see that.
    try:
        stamp = _compute_stamp(path)
        if stamp == cached_stamp:
            return Reply(None)
        from .dispatch import profile_path

        return Reply(msgspec.to_builtins(StampedProfile(stamp, profile_path(path))))
    except WorkspaceError as error:
        return Reply(str(error))
    finally:
        csv.field_size_limit(field_size_limit)


def _compute_stamp(path: str) -> str:
    try:
        # Without O_NONBLOCK, opening a FIFO that has no writer blocks forever.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except FileNotFoundError, NotADirectoryError, ValueError:
        raise WorkspaceError(f"There is no file {path}. Check its name and directory.") from None
    except OSError:
        raise WorkspaceError(
            f"{path} may not be read. If it is outside the workspace, add its directory to read_paths."
        ) from None
    status = os.fstat(descriptor)
    os.close(descriptor)
    # Another version of the profiler or of pandas may read the file differently.
    source_mtime = max(module.stat().st_mtime_ns for module in Path(__file__).parent.glob("*.py"))
    file_state = (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    return repr((path, *file_state, source_mtime, version("pandas")))
