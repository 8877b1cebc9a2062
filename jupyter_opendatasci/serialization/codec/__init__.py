"""The only format in which data leaves the sandbox. The input of `decode` is untrusted.

A payload consists of a header, a msgpack tree and raw buffers. In the tree, a scalar is stored inline and
any other value is a node `[tag, *fields]`. A tag can only select a reader function of this package.
"""

import contextlib
import gc
import io
from collections.abc import Iterator
from typing import Any

from ...errors import WorkspaceError
from ...system_memory import get_available_memory
from ...values.fingerprint import try_fingerprint
from .payload import Buffer, NotEncodableError, Reader, Writer, describe_type

__all__ = ["Buffer", "NotEncodableError", "decode", "encode"]

_MAX_VERIFIED_BYTES = 1 << 17


def encode(value: Any) -> list[Buffer]:
    """Return the buffers of the payload. Large ones are views, so write them before `value` changes."""
    writer = Writer()
    buffers = _write_payload(writer, value)
    if writer.size <= _MAX_VERIFIED_BYTES:
        _verify_round_trip(value, buffers)
    else:
        for sample in writer.verification_samples.values():
            _verify_round_trip(sample, _write_payload(Writer(), sample))
    return buffers


def decode(fd: int) -> Any:
    """Decode the value at the start of the file `fd`, which stays open."""
    try:
        with open(fd, "rb", buffering=0, closefd=False) as file:
            size = file.seek(0, io.SEEK_END)
            # A sparse file can have any size at no cost to its writer.
            if size > 1 << 26 and size > get_available_memory():
                raise WorkspaceError(
                    f"A result of {size / 1e9:.1f} GB does not fit in free memory. "
                    "Free some, or ask for the result as a file."
                )
            with _pause_gc():
                return Reader(file, size).read_payload()
    except WorkspaceError:
        raise
    except Exception as error:  # Library constructors raise many exception types for invalid fields.
        raise WorkspaceError(
            f"The sandbox sent data that is not valid ({type(error).__name__}), so it was not loaded. "
            "Run the turn again."
        ) from error


@contextlib.contextmanager
def _pause_gc() -> Iterator[None]:
    """Disable the garbage collector, whose scans would dominate the time to process a large tree."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _write_payload(writer: Writer, value: Any) -> list[Buffer]:
    try:
        with _pause_gc():
            return writer.write_payload(value)
    except NotEncodableError, MemoryError:
        raise
    except Exception as error:
        message = f"{describe_type(value)} cannot be encoded ({type(error).__name__})"
        raise NotEncodableError(message) from error


def _verify_round_trip(value: Any, buffers: list[Buffer]) -> None:
    payload = b"".join(buffers)
    mismatch = NotEncodableError(f"{describe_type(value)} cannot be encoded without loss")
    try:
        copy = Reader(io.BytesIO(payload), len(payload)).read_payload()
    except Exception as error:
        raise mismatch from error
    expected = try_fingerprint(value)
    if not expected or try_fingerprint(copy) != expected:
        raise mismatch
