"""Saves the results that a paused turn awaits approval for, so that they outlive its sandbox.

A resumed turn repeats its steps, which gives other results if they read the clock or write a timestamp.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from ..file_cache import FileCache
from ..sandbox.staged_file import StagedFile
from ..serialization.blobs import Blob
from ..workspace.file_changes import FileSnapshot, PrivateDirectory
from .protocol import CheckpointRequest
from .sandbox_session import JournalEntry, SandboxSession
from .transaction import Transaction

MAX_RESULT_BYTES = 2_000_000_000
_CACHE = FileCache("paused", max_bytes=5 * MAX_RESULT_BYTES)
_logger = logging.getLogger(__name__)


class _Inputs(msgspec.Struct):
    call_ids: list[str]
    reads: dict[str, str]
    database_versions: dict[str, str]


class _SavedFile(msgspec.Struct):
    path: str
    content: bytes | None
    mode: int | None
    is_directory: bool
    source: str | None


class _SavedResults(msgspec.Struct):
    inputs: _Inputs
    state: bytes
    """A pickle from the sandbox. It is untrusted, so only a sandbox loads it."""
    files: list[_SavedFile]


def _get_inputs(transaction: Transaction, call_ids: Sequence[str]) -> _Inputs:
    return _Inputs(list(call_ids), transaction.reads, transaction.database_versions)


async def save_results(transaction: Transaction, session: SandboxSession, call_ids: Sequence[str]) -> None:
    """Save the variables and staged files that the steps of `call_ids` made in `transaction`."""
    await session.synchronize()
    snapshot = await session.snapshot_files()
    remaining_bytes = MAX_RESULT_BYTES - sum(f.content.stat().st_size for f in snapshot.files if f.content)
    request = CheckpointRequest(transaction.temporaries, remaining_bytes, is_portable=True)
    _, blobs = await session.call_for_blobs(request, 1)
    if not blobs or blobs[0].size > remaining_bytes:
        _logger.warning("The results of a paused turn are too large or unpicklable, and were not saved.")
        return

    def write_entry() -> None:
        files = [
            _SavedFile(
                f.path, f.content.read_bytes() if f.content else None, f.mode, f.is_directory, f.source
            )
            for f in snapshot.files
        ]
        results = _SavedResults(_get_inputs(transaction, call_ids), blobs[0].read(), files)
        _CACHE.write(transaction.id, msgspec.msgpack.encode(results))

    await asyncio.to_thread(write_entry)


async def restore_results(transaction: Transaction, session: SandboxSession, call_ids: Sequence[str]) -> None:
    """Replace the results of the repeated `call_ids` with the saved ones, if their inputs are equal."""
    if entry := await asyncio.to_thread(_take_entry, transaction.id, _get_inputs(transaction, call_ids)):
        await session.synchronize()
        await session.restore(entry)


def delete_results(turn_id: str) -> None:
    _CACHE.delete(turn_id)


def _take_entry(turn_id: str, inputs: _Inputs) -> JournalEntry | None:
    if (content := _CACHE.read(turn_id)) is None:
        return None
    delete_results(turn_id)
    try:
        results = msgspec.msgpack.decode(content, type=_SavedResults)
    except ValueError:
        _logger.info("The saved results of a paused turn are invalid, so its repeated steps provide them.")
        return None
    if results.inputs != inputs:
        return None
    directory, files = PrivateDirectory(), []
    for saved in results.files:
        file = StagedFile(saved.path, None, saved.mode, saved.is_directory, saved.source)
        if saved.content is not None:
            (path := directory.create_path()).write_bytes(saved.content)
            file = replace(file, content=path)
        files.append(file)
    return JournalEntry(state=Blob.from_chunks([results.state]), files=FileSnapshot(files))
