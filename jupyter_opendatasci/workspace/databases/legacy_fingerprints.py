"""Computes the fingerprint that release 0.1.0 recorded for a database: the hash of its bytes."""

import logging
from collections.abc import Iterable
from pathlib import Path

import xxhash

from ..files import fingerprint_file
from .access import DatabaseAccessError, detect_format, stream_content

_EMPTY_FILE_FINGERPRINT = xxhash.xxh3_128_hexdigest(b"")
_logger = logging.getLogger(__name__)


def append_log_fingerprint(fingerprint: str, log_fingerprint: str) -> str:
    """Combine the legacy fingerprints of a database and its write-ahead log. An empty log is no log."""
    has_log = bool(fingerprint) and log_fingerprint != _EMPTY_FILE_FINGERPRINT
    return fingerprint + log_fingerprint if has_log else fingerprint


def compute_aliases(paths: Iterable[Path]) -> dict[str, str]:
    """Map the legacy fingerprint of each database among `paths` to its current fingerprint."""
    aliases = {}
    for path in filter(detect_format, paths):
        log = Path(f"{path}-wal")
        try:
            legacy = append_log_fingerprint(_hash_bytes(path), _hash_bytes(log) if log.is_file() else "")
        except DatabaseAccessError as error:
            _logger.info("%s counts as changed, because it could not be read: %s", path, error)
        else:
            aliases[legacy] = fingerprint_file(path)
    return aliases


def _hash_bytes(path: Path) -> str:
    digest = xxhash.xxh3_128()
    for chunk in stream_content(path):
        digest.update(chunk)
    return digest.hexdigest()
