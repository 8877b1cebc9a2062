"""Merges a worker's new variables and files into its parent turn."""

import asyncio
import itertools
import logging
from collections.abc import Container
from dataclasses import replace
from pathlib import PurePosixPath

from msgspec import Struct

from ..code_analysis.definitions import StepSource
from ..code_analysis.identifiers import is_variable
from ..errors import SandboxError
from ..sandbox.staged_file import StagedFile
from ..workspace.file_changes import FileSnapshot
from ..workspace.file_transaction import list_ancestors
from ..workspace.files import fingerprint_file
from .protocol import SaveWorkerRequest
from .sandbox_session import JournalEntry
from .step_executor import StepExecutor

_logger = logging.getLogger(__name__)


class MergeResult(Struct):
    notes: list[str] = []
    renamed: dict[str, str] = {}


class BranchPoint(Struct):
    """The parent's variable names and staged files when a worker started."""

    names: set[str]
    files: dict[str, tuple[str, StagedFile]]


async def merge_branch(target: StepExecutor, source: StepExecutor, base: BranchPoint) -> MergeResult:
    """Add the variables and files that `source` created since `base` to `target`, renaming conflicts."""
    parent, worker, sessions = target.transaction, source.transaction, (target.session, source.session)
    await asyncio.gather(*(session.synchronize() for session in sessions))
    temporaries = worker.temporaries
    variables, blobs = await source.session.call_for_blobs(SaveWorkerRequest(base.names, temporaries), 1)
    state = blobs[0] if blobs else None
    names, used_names = [name for name in variables.saved if is_variable(name)], parent.known_names
    renames = {
        name: "" if name in temporaries else _find_unused_name(name, used_names | set(names))
        for name in names
        if name in used_names
    }
    closed, closed_in_worker = await asyncio.gather(*(session.close_handles() for session in sessions))
    parent_files, worker_files = [await session.snapshot_files() for session in sessions]
    files, written, moved = await asyncio.to_thread(_merge_files, parent_files, worker_files, base)

    parent.has_executed = True
    parent.allowlist |= worker.allowlist
    parent.reads = worker.reads | parent.reads
    parent.database_versions = worker.database_versions | parent.database_versions
    try:
        await target.session.restore(JournalEntry(state=state, renames=renames, files=files))
    except SandboxError as error:
        _logger.info("A worker's results were not merged: %s", type(error).__name__)
        return MergeResult(["The worker's variables and files could not be brought over."])
    allowlist = parent.allowlist
    for name in names:
        if new_name := renames.get(name, name):
            parent.defined_names.add(new_name)
            parent.written_names.add(new_name)
            parent.temporary_flags[new_name] = name in temporaries
            allowlist.update([new_name] if name in allowlist else [])
    allowlist.update(PurePosixPath(new).stem for old, new in moved.items() if allowlist.allows_path(old))
    merged_names = set(names) - renames.keys()
    parent.sources += tuple(StepSource(step.code, merged_names) for step in worker.sources)
    # A worker's function may read globals that the parent's sandbox has not been sent.
    parent.pending_names |= variables.read_globals
    renamed = {old: new for old, new in renames.items() if new}
    templates = {
        "Its new variables: {}.": [renames.get(name, name) for name in names if name not in temporaries],
        "Its files: {}.": written,
        "Names that were taken got a number: {}.": [*renamed.values(), *moved.values()],
        "These existed already, and stay as you have them: {}.": variables.changed,
        "These could not be copied: {}.": variables.unpicklable,
    }
    notes = parent.format_notes(templates) + parent.build_handle_warnings(closed_in_worker)
    return MergeResult(notes + (parent.build_handle_notes(closed) if files else []), renamed)


def get_file_states(snapshot: FileSnapshot) -> dict[str, tuple[str, StagedFile]]:
    """Return each path's content fingerprint and metadata, which compare equal across snapshots."""
    return {
        file.path: (fingerprint_file(file.content) if file.content else "", replace(file, content=None))
        for file in snapshot.files
    }


def _merge_files(
    parent_files: FileSnapshot, worker_files: FileSnapshot, base: BranchPoint
) -> tuple[FileSnapshot | None, list[str], dict[str, str]]:
    """Return the merged files (None if unchanged), the worker's paths, and the renamed paths."""
    parent, worker = get_file_states(parent_files), get_file_states(worker_files)
    files = {file.path: file for file in parent_files.files}
    written: list[str] = []
    moved: dict[str, str] = {}
    for path in base.files.keys() - worker.keys():  # The worker deleted or renamed a staged entry.
        has_children = any(other.startswith(f"{path}/") for other in parent.keys() - base.files.keys())
        if parent.get(path) == base.files[path] and not has_children:
            del files[path]
    for file in sorted(worker_files.files, key=lambda file: file.path):
        path = file.path
        if ancestor := next((ancestor for ancestor in list_ancestors(path) if ancestor in moved), None):
            path = moved[ancestor] + path.removeprefix(ancestor)
        elif worker[path] in (base.files.get(path), parent.get(path)):
            continue
        elif parent.get(path) != base.files.get(path):
            if file.is_deletion or (file.is_directory and path in files and files[path].is_directory):
                continue
            suffix, used_paths = PurePosixPath(path).suffix, files.keys() | worker.keys()
            path = moved[file.path] = _find_unused_name(path.removesuffix(suffix), used_paths, suffix)
        files[path] = replace(file, path=path)
        written.append(path)
    is_changed = bool(written) or len(files) != len(parent_files.files)
    return FileSnapshot(list(files.values())) if is_changed else None, written, moved


def _find_unused_name(stem: str, used_names: Container[str], suffix: str = "") -> str:
    return next(name for i in itertools.count(2) if (name := f"{stem}_{i}{suffix}") not in used_names)
