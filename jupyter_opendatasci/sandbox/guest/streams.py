"""The guest's three pipes: stdout, stderr and displays.

The host reads them directly, so it captures native output and output before a crash. To preserve the order, a
write to one pipe waits until the host has drained the others.
"""

import io
import os
import select
import sys
import threading
import time
from typing import Any

import msgspec

from ..protocol import DisplayMessage

_DRAIN_TIMEOUT_SECONDS = 2


class _OrderedPipe(io.RawIOBase):
    def __init__(self, fd: int, other_readers: list[int], name: str) -> None:
        self._fd = fd
        self._other_readers = other_readers
        self.name = name

    def fileno(self) -> int:
        return self._fd

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Do nothing, because later steps need the stream."""

    def wait_for_other_pipes(self) -> None:
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        while select.select(self._other_readers, [], [], 0)[0] and time.monotonic() < deadline:
            time.sleep(0.00005)

    def write(self, data: Any) -> int:
        self.wait_for_other_pipes()
        buffer = remaining = memoryview(data).cast("B")
        while remaining:
            remaining = remaining[os.write(self._fd, remaining) :]
        return len(buffer)


class Streams:
    def __init__(self, displays: int, stdout_reader: int, stderr_reader: int, display_reader: int) -> None:
        self._displays = _OrderedPipe(displays, [stdout_reader, stderr_reader], "<displays>")
        self._stdout = _OrderedPipe(1, [stderr_reader, display_reader], "<stdout>")
        self._stderr = _OrderedPipe(2, [stdout_reader, display_reader], "<stderr>")
        self._display_lock = threading.RLock()
        self._text_streams = [
            io.TextIOWrapper(pipe, "utf-8", "backslashreplace", write_through=True)
            for pipe in (self._stdout, self._stderr)
        ]
        self.install()

    def install(self) -> None:
        sys.stdout, sys.stderr = self._text_streams

    def wait_until_drained(self) -> None:
        """Wait until the host has read stderr and the displays, before a child process writes to stdout."""
        self._stdout.wait_for_other_pipes()

    def send_display(self, message: DisplayMessage) -> None:
        with self._display_lock:
            self._displays.write(msgspec.json.encode(message) + b"\n")
