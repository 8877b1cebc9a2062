"""Caches step outputs in the user's cache directory, because notebook metadata must not contain them."""

import logging

import msgspec

from ..file_cache import FileCache
from ..redaction import redact_value
from ..turns import Turn

MAX_TURN_BYTES = 25_000_000
_CACHE = FileCache("turns", max_bytes=500_000_000)
_logger = logging.getLogger(__name__)


def save_turn(signature: str, turn: Turn) -> None:
    """Cache the complete `turn` under its record's `signature`. A thread can resume without this entry."""
    try:
        if len(data := msgspec.json.encode(redact_value(turn))) <= MAX_TURN_BYTES:
            _CACHE.write(signature, data)
    except (TypeError, ValueError, RecursionError) as error:
        _logger.info("The outputs of a turn were not cached: %s", type(error).__name__)


def load_turn(signature: str) -> Turn | None:
    try:
        return msgspec.json.decode(_CACHE.read(signature) or b"", type=Turn)
    except ValueError, RecursionError:
        _logger.debug("A turn loads without outputs: its cache entry is missing or invalid")
        return None
