"""The host's side of data file profiling: access checks, the sandbox call and the cache."""

import contextlib
import os
from pathlib import Path

import msgspec

from ..config import OpenDataSciConfig
from ..errors import SandboxError, WorkspaceError
from ..profiler.profile import Profile, StampedProfile
from ..sandbox.local import LocalSandboxFactory
from ..sandbox.read_policy import ReadPolicy, find_private_paths
from ..workspace.context_store import BaseContextStore, LocalContextStore
from ..workspace.local import LocalWorkspace
from ..workspace.privacy import load_written_files
from .working_copy import WorkingCopy

_HANDLER = "jupyter_opendatasci.profiler.handler:serve"


def find_directory_to_allow(working_copy: WorkingCopy, path: str) -> str | None:
    """Return the directory that the user must allow before `path` is read, if it may be granted."""
    root = working_copy.workspace.root
    policy = ReadPolicy(str(root), map(str, working_copy.readable_paths), (), find_private_paths(str(root)))
    target = str((root / Path(path).expanduser()).resolve())
    return None if policy.is_granted(target) else policy.find_grantable_directory(target)


async def is_agent_written(working_copy: WorkingCopy, path: str) -> bool:
    """Return whether generated code wrote `path`, in the open turn or an earlier one."""
    root = working_copy.workspace.root
    names = [*await working_copy.list_staged_paths(), *load_written_files(root)]
    return (root / Path(path).expanduser()).resolve() in {root / name for name in names}


async def get_profile(working_copy: WorkingCopy, path: str, store: BaseContextStore | None = None) -> Profile:
    """Profile `path` in the sandbox. `store` caches the result until the file changes."""
    store = store or LocalContextStore(working_copy.workspace.root)
    cached = None
    with contextlib.suppress(msgspec.MsgspecError):
        cached = msgspec.json.decode(store.profile(path) or b"", type=StampedProfile)
    # Only the sandbox knows whether the file is readable, and whether code has rewritten it.
    reply = await working_copy.call_function(_HANDLER, [path, cached and cached.stamp])
    if isinstance(reply, str):
        raise WorkspaceError(reply[:1000])
    if reply is None and cached:
        return cached.profile
    try:
        stamped = msgspec.convert(reply, StampedProfile)
    except msgspec.ValidationError as error:
        raise SandboxError(f"The sandbox sent an invalid profile of {path}. Try again.") from error
    store.save_profile(path, msgspec.json.encode(stamped))
    return stamped.profile


async def profile_file(path: str | os.PathLike[str], config: OpenDataSciConfig) -> Profile:
    """Profile `path` in a new sandbox that can read no other file."""
    workspace = LocalWorkspace(path)
    if workspace.file is None:
        raise WorkspaceError(f"{os.fspath(path)} is a directory. Name one file in it to profile.")
    working_copy = WorkingCopy(workspace, LocalSandboxFactory(), config)
    try:
        return await get_profile(working_copy, str(workspace.file))
    finally:
        await working_copy.close()
