"""Length-prefixed frames, with descriptors, over a Unix socket."""

import array
import json
import socket
from collections.abc import Sequence
from types import UnionType

import msgspec
from msgspec.structs import asdict

from ..filesystem import close_all

MAX_FRAME_BYTES = 64 << 20
MAX_DESCRIPTORS = 2_000
_HEADER_BYTES = 4
_FD_BATCH_SIZE = 200
"""Linux accepts at most 253 descriptors per message."""


class FrameError(ValueError):
    """A frame violates the format or a size limit."""


class Channel:
    """One end of a request-response connection. `send`, `flush` and `receive` block; `*_chunk` need not."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._incoming = bytearray()
        self._incoming_fds: list[int] = []
        self._outgoing = memoryview(b"")
        self._outgoing_fds: Sequence[int] = ()

    def queue_frame(self, body: bytes, fds: Sequence[int] = ()) -> None:
        _check_size(len(body), len(fds))
        self._outgoing = memoryview(len(body).to_bytes(_HEADER_BYTES) + body)
        self._outgoing_fds = fds

    def write_chunk(self) -> bool:
        """Write part of the queued frame, and return whether it is now completely written."""
        batch, rest = (self._outgoing_fds[:_FD_BATCH_SIZE], self._outgoing_fds[_FD_BATCH_SIZE:])
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", batch))] if batch else []
        # Each batch of descriptors must accompany a byte, so bytes are reserved for later batches.
        sent_bytes = self.socket.sendmsg([self._outgoing[:1] if rest else self._outgoing], rights)
        self._outgoing, self._outgoing_fds = self._outgoing[sent_bytes:], rest
        return not self._outgoing

    def read_chunk(self) -> tuple[bytes, list[int]] | None:
        """Read the available bytes, and return the frame if it is complete. Raise `EOFError` at EOF."""
        fd_space = socket.CMSG_SPACE(_FD_BATCH_SIZE * 4)
        size = min(self._count_missing_bytes(), 1 << 18)
        data, rights, flags, _ = self.socket.recvmsg(size, fd_space, getattr(socket, "MSG_CMSG_CLOEXEC", 0))
        for level, kind, packed in rights:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                self._incoming_fds += array.array("i", packed)
        if flags & socket.MSG_CTRUNC:
            raise FrameError("more descriptors than can be received")
        if not data:
            raise EOFError
        self._incoming += data
        if self._count_missing_bytes():
            return None
        frame = bytes(memoryview(self._incoming)[_HEADER_BYTES:]), self._incoming_fds
        self._incoming, self._incoming_fds = bytearray(), []
        return frame

    def _count_missing_bytes(self) -> int:
        has_header = len(self._incoming) >= _HEADER_BYTES
        size = int.from_bytes(self._incoming[:_HEADER_BYTES]) if has_header else 0
        _check_size(size, len(self._incoming_fds))
        return _HEADER_BYTES + size - len(self._incoming)

    def flush(self) -> None:
        while not self.write_chunk():
            pass

    def send(self, message: object, fds: Sequence[int] = ()) -> None:
        self.queue_frame(encode_message(message), fds)
        self.flush()

    def receive[T](self, message_type: type[T] | UnionType) -> tuple[T, list[int]]:
        """Return the next message of a trusted peer, converted to `message_type`, and its descriptors."""
        while (frame := self.read_chunk()) is None:
            pass
        return msgspec.convert(json.loads(frame[0]), message_type), frame[1]

    def close(self) -> None:
        self.socket.close()
        close_all(self._incoming_fds)
        self._incoming_fds = []


def encode_message(message: object) -> bytes:
    """Encode with `json`, because msgspec's encoder rejects surrogates in file names and loses NaN."""
    return json.dumps(message, default=lambda value: {"type": type(value).__name__} | asdict(value)).encode()


def _check_size(size: int, fd_count: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise FrameError(f"a message of more than {MAX_FRAME_BYTES >> 20} MB")
    if fd_count > MAX_DESCRIPTORS:
        raise FrameError(f"more than {MAX_DESCRIPTORS:,} descriptors")
