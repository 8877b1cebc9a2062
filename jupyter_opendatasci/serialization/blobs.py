"""Byte strings that are passed between processes. Large ones are stored in files and memory-mapped."""

import logging
import mmap
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import SandboxError
from ..filesystem import close_all

# A smaller blob has no file descriptor, so that thousands of variables do not exhaust them.
LARGE_BLOB_BYTES = 1 << 20
_CHUNK_BYTES = 64 << 20
type BlobLocation = tuple[int, int, int]
"""The index of the file descriptor, the offset and the length."""
_logger = logging.getLogger(__name__)


def create_readonly_file(chunks: Iterable[Any]) -> int:
    """Return a read-only descriptor of an anonymous file that contains `chunks`."""
    if sys.platform != "linux":
        return _create_unlinked_file(chunks)
    from ..sandbox.memfd import create_memfd, seal_memfd

    try:
        fd = create_memfd("opendatasci")
    except OSError as error:
        _logger.info("Using a temporary file instead of a memory file: %s", error)
        return _create_unlinked_file(chunks)
    try:
        _write_chunks(fd, chunks)
        seal_memfd(fd)
        os.lseek(fd, 0, os.SEEK_SET)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _create_unlinked_file(chunks: Iterable[Any]) -> int:
    with tempfile.NamedTemporaryFile() as file:
        _write_chunks(file.fileno(), chunks)
        return os.open(file.name, os.O_RDONLY)


def _write_chunks(fd: int, chunks: Iterable[Any]) -> None:
    with open(fd, "wb", closefd=False) as file:
        for chunk in chunks:
            view = memoryview(chunk)
            view = view.cast("B") if view.nbytes else memoryview(b"")
            # Bounded writes let an interrupt be handled between them.
            for start in range(0, len(view), _CHUNK_BYTES):
                file.write(view[start : start + _CHUNK_BYTES])


class Blob:
    def __init__(self, data: bytes = b"", fd: int | None = None) -> None:
        self.fd = fd
        self.data = data
        self.size = len(data) if fd is None else os.fstat(fd).st_size

    @classmethod
    def from_chunks(cls, chunks: Sequence[Any]) -> Blob:
        if sum(memoryview(chunk).nbytes for chunk in chunks) < LARGE_BLOB_BYTES:
            return cls(b"".join(chunks))
        return cls(fd=create_readonly_file(chunks))

    def get_view(self) -> memoryview:
        """Return a copy-on-write view of the content."""
        if self.fd is None:
            return memoryview(bytearray(self.data))
        return memoryview(mmap.mmap(self.fd, self.size, access=mmap.ACCESS_COPY))

    def read(self) -> bytes:
        if self.fd is None:
            return self.data
        return b"".join(os.pread(self.fd, _CHUNK_BYTES, start) for start in range(0, self.size, _CHUNK_BYTES))

    def __del__(self, close: Any = os.close) -> None:
        if self.fd is not None:
            close(self.fd)


def export_blobs(blobs: Sequence[Blob]) -> tuple[list[BlobLocation], list[int]]:
    """Return the locations of `blobs` and new descriptors that the caller closes. Small blobs share one."""
    locations: list[BlobLocation] = []
    fds = [create_readonly_file(blob.data for blob in blobs)] if blobs else []
    offset = 0
    for blob in blobs:
        if blob.fd is None:
            locations.append((0, offset, blob.size))
            offset += blob.size
        else:
            locations.append((len(fds), 0, blob.size))
            fds.append(os.dup(blob.fd))
    return locations, fds


def import_blobs(locations: Sequence[BlobLocation], fds: Sequence[int]) -> list[Blob]:
    """Return the blobs at the untrusted `locations` from `export_blobs`, and close `fds`."""
    try:
        indices = [index for index, _, _ in locations if index]
        shared_bytes = sum(length for index, _, length in locations if not index)
        if len(set(indices)) < len(indices) or (shared_bytes and shared_bytes > os.fstat(fds[0]).st_size):
            raise ValueError("the blob locations overlap")
        if any(not index and not 0 <= length < LARGE_BLOB_BYTES for index, _, length in locations):
            raise ValueError("a blob length is out of range")
        return [
            Blob(fd=os.dup(fds[index])) if index else Blob(os.pread(fds[0], length, offset))
            for index, offset, length in locations
        ]
    except (ValueError, IndexError, OverflowError, OSError) as error:
        raise SandboxError(f"The sandbox sent data that cannot be read: {error}") from None
    finally:
        close_all(fds)
