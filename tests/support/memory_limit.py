"""A memory limit for the fuzzers. pytest-timeout limits their time."""

import contextlib
import resource

import psutil

HEADROOM_BYTES = 2**30


@contextlib.contextmanager
def limit_memory():
    """Limit the data segment, so that a parser that trusts a forged size raises `MemoryError`."""
    original_limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(
        resource.RLIMIT_DATA, (psutil.Process().memory_info().data + HEADROOM_BYTES, original_limits[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, original_limits)
