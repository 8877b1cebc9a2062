"""Implements `getdents64` for the user's directories, showing staged files and hiding secrets."""

import errno
import itertools
import os
import struct
from collections import deque

from ..staging import raise_errno
from .file_view import FileView, open_without_symlinks
from .seccomp_listener import SeccompListener

_DIRENT = struct.Struct("QqHB")
_DT_UNKNOWN, _DT_DIR, _DT_REG, _DT_LNK = 0, 4, 8, 10
_END_POSITION = 1
_MAX_OPEN_LISTINGS = 256
_MAX_REPLY_BYTES = 1 << 20


class DirectoryLister:
    """Keys each listing by its descriptor's file position, which supports `rewinddir` and reused fds."""

    def __init__(self, view: FileView) -> None:
        self._view = view
        self._pending_records: dict[int, deque[bytes]] = {}
        self._positions = itertools.count(_END_POSITION + 1)

    def write_entries(
        self, listener: SeccompListener, fd: int, location: str, address: int, buffer_size: int
    ) -> int:
        """Write the next entries of `location`, open as the guest's `fd`, and return their size in bytes."""
        position = int(listener.read_proc_field(f"fdinfo/{fd}", "pos"))
        if position == _END_POSITION:
            return 0
        records = self._pending_records.pop(position, None) if position else self._build_records(location)
        if records is None:
            raise_errno(errno.ESTALE)
        reply, next_position = bytearray(), _END_POSITION
        while records and len(reply) + len(records[0]) <= min(buffer_size, _MAX_REPLY_BYTES):
            reply += records.popleft()
        if records:
            next_position = next(self._positions)
            self._pending_records[next_position] = records
        if len(self._pending_records) > _MAX_OPEN_LISTINGS:
            del self._pending_records[next(iter(self._pending_records))]
        if not reply:
            raise_errno(errno.EINVAL)
        listener.write_memory(address, bytes(reply))
        flags = int(listener.read_proc_field(f"fdinfo/{fd}", "flags"), 8)
        new_fd = open_without_symlinks(location, os.O_RDONLY | os.O_DIRECTORY)
        os.lseek(new_fd, next_position, os.SEEK_SET)
        listener.send_fd(new_fd, flags, target_fd=fd)
        return len(reply)

    def _build_records(self, location: str) -> deque[bytes]:
        entries = self._view.list_entries(self._view.staging.get_user_path(location)).items()
        records = deque(_pack_record(name, 1, _DT_DIR) for name in (".", ".."))
        records.extend(_pack_record(name, entry.inode(), _get_entry_type(entry)) for name, entry in entries)
        return records


def _get_entry_type(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return _DT_LNK
    return _DT_DIR if entry.is_dir() else _DT_REG if entry.is_file() else _DT_UNKNOWN


def _pack_record(name: str, inode: int, entry_type: int) -> bytes:
    encoded = os.fsencode(name)
    size = (_DIRENT.size + len(encoded) + 8) & ~7
    return (_DIRENT.pack(inode or 1, 0, size, entry_type) + encoded).ljust(size, b"\0")
