"""Measures the resource usage of the guest's process tree and detects exceeded limits."""

import contextlib
import itertools
import math
import os
import sys
import time
from collections.abc import Iterator

import psutil

from ...system_memory import get_available_memory
from ..launch_config import LaunchConfig
from ..memfd import is_sealed
from ..read_policy import is_within
from .process_tree import ProcessTree

MB = 1 << 20
MAX_PROCESSES = max(256, 4 * (os.cpu_count() or 1))
MAX_THREADS = 32 * MAX_PROCESSES
_AVAILABLE_MEMORY_FRACTION = 0.8
_MIN_FILE_BYTES = 4096
"""The size charged for an empty file or directory, so that creating many reaches the limit too."""
_DISK_RESERVE_BYTES = 250 * MB
_MAX_FILES_PER_CHECK = 4_000


class LimitMonitor:
    def __init__(self, config: LaunchConfig, tree: ProcessTree) -> None:
        self._config = config
        self._tree = tree
        self._file_sizes = _iter_file_sizes(config.directory)
        self._scanned_bytes = 0
        self._min_written_bytes = math.inf
        self._next_smaps_time = 0.0

    def find_exceeded_limit(self) -> tuple[str, str, str] | None:
        """Return the name of an exceeded limit, with the reason and the advice for the model."""
        processes = self._tree.list_processes()
        if len(processes) > MAX_PROCESSES:
            return "ProcessLimit", f"started more than {MAX_PROCESSES} processes", "Use fewer"
        usage = [_read_usage(process) for process in processes]
        if sum(threads for _, _, threads in usage) > MAX_THREADS:
            return "ProcessLimit", f"started more than {MAX_THREADS:,} threads", "Use fewer"
        unlinked_bytes, memfd_bytes = _measure_unlinked_files(processes, self._config.directory)
        if reason := self._check_disk_usage(unlinked_bytes):
            return "DiskLimit", reason, "Write less"
        private_bytes = sum(private for private, _, _ in usage) + memfd_bytes
        configured_limit = (self._config.memory_limit_mb or 0) * MB
        limit = configured_limit or _AVAILABLE_MEMORY_FRACTION * (private_bytes + get_available_memory())
        # These cheap estimates include mapped inputs, and count a forked page once per process.
        may_exceed = private_bytes + sum(shared for _, shared, _ in usage) > limit
        if private_bytes > limit or (may_exceed and time.monotonic() > self._next_smaps_time):
            started_at = time.monotonic()
            if sum(map(_measure_proportional_memory, processes)) + memfd_bytes > limit:
                reason = f"used more than {limit / MB:,.0f} MB of memory (the setting `memory_limit_mb`)"
                return "MemoryLimit", reason, "Work on fewer columns, a sample or a chunk at a time"
            self._next_smaps_time = time.monotonic() + 10 * (time.monotonic() - started_at)
        return None

    def _check_disk_usage(self, unlinked_bytes: int) -> str:
        # A large scan is spread over several calls, so that it never delays the host's requests.
        sizes = list(itertools.islice(self._file_sizes, _MAX_FILES_PER_CHECK))
        self._scanned_bytes += sum(sizes)
        if len(sizes) == _MAX_FILES_PER_CHECK:
            return ""
        written = self._scanned_bytes + unlinked_bytes
        self._file_sizes, self._scanned_bytes = _iter_file_sizes(self._config.directory), 0
        # Staged files survive a restart. A guest that starts over the limit is stopped only if it adds more.
        self._min_written_bytes = min(self._min_written_bytes, written)
        if written <= self._min_written_bytes + MB:
            return ""
        if written > self._config.disk_limit_mb * MB:
            return f"wrote more than {self._config.disk_limit_mb:,} MB (the setting `disk_limit_mb`)"
        if written > _DISK_RESERVE_BYTES > psutil.disk_usage(self._config.directory).free:
            return "was about to fill the disk"
        return ""


def _read_usage(process: psutil.Process) -> tuple[int, int, int]:
    """Return the private bytes, the shared bytes and the thread count of `process`."""
    with contextlib.suppress(OSError, KeyError, psutil.Error):
        if sys.platform != "linux":
            return process.memory_info().rss, 0, process.num_threads()
        with open(f"/proc/{process.pid}/status", "rb") as file:
            status = {words[0]: words[1] for line in file if len(words := line.split()) > 1}
        if b"RssAnon:" not in status:
            # gVisor gives only the total. Counted as shared, it triggers the exact measurement from `smaps`.
            return 0, int(status[b"VmRSS:"]) << 10, int(status[b"Threads:"])
        private = int(status[b"RssAnon:"]) + int(status[b"VmSwap:"])
        return private << 10, int(status[b"RssShmem:"]) << 10, int(status[b"Threads:"])
    return 0, 0, 0


def _measure_proportional_memory(process: psutil.Process) -> int:
    """Return the share of `process` in the tree's anonymous memory. This is slow for a large process."""
    with contextlib.suppress(OSError, psutil.Error):
        if sys.platform != "linux":
            return process.memory_full_info().uss
        total, is_shared, pss = 0, False, 0
        with open(f"/proc/{process.pid}/smaps", "rb") as mappings:
            for line in mappings:
                name, value, *rest = line.split()
                if not name.endswith(b":"):
                    is_shared = value.endswith(b"s") and b"/dev/zero" in rest
                elif name == b"Pss:":
                    pss = int(value)
                elif name == b"Anonymous:":
                    total += pss if is_shared else min(pss, int(value))
                elif name == b"SwapPss:":
                    total += int(value)
        return total << 10
    return 0


def _iter_file_sizes(directory: str) -> Iterator[int]:
    directories = [directory]
    while directories:
        with contextlib.suppress(OSError), os.scandir(directories.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    yield max(entry.stat(follow_symlinks=False).st_blocks * 512, _MIN_FILE_BYTES)
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)


def _measure_unlinked_files(processes: list[psutil.Process], directory: str) -> tuple[int, int]:
    """Return the bytes in open unlinked files: on disk, and in memory. Sealed inputs are excluded."""
    on_disk: dict[int, int] = {}
    in_memory: dict[int, int] = {}
    for process in processes:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    target = os.readlink(descriptor.path)
                    if target.endswith(" (deleted)"):
                        file_stat = os.stat(descriptor.path)
                        if is_within(target, directory):
                            on_disk[file_stat.st_ino] = file_stat.st_blocks * 512
                        elif target.startswith("/memfd:") and not is_sealed(descriptor.path):
                            in_memory[file_stat.st_ino] = file_stat.st_blocks * 512
    return sum(on_disk.values()), sum(in_memory.values())
