"""A cache in the user's cache directory, which other users of a workspace can neither read nor write."""

import contextlib
import hashlib
import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path

from .config import get_cache_directory
from .filesystem import replace_file

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileCache:
    """A file-backed LRU cache. An entry that cannot be written or read is treated as missing."""

    name: str
    max_bytes: float = math.inf

    def read(self, key: str) -> bytes | None:
        path = self._get_path(key)
        try:
            with contextlib.suppress(PermissionError):
                os.utime(path)
            return path.read_bytes()
        except OSError:
            return None

    def write(self, key: str, content: bytes) -> None:
        """Store `content` under `key`, and evict the least recently used entries above `max_bytes`."""
        path, remaining_bytes = self._get_path(key), self.max_bytes
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            replace_file(path, content, mode=0o600)
            files = [(file.stat(), file) for file in path.parent.glob("*.json")]
            for stat, file in sorted(files, key=lambda pair: -pair[0].st_mtime_ns):
                if (remaining_bytes := remaining_bytes - stat.st_size) < 0:
                    file.unlink()
        except OSError as error:
            _logger.info("The %s cache was not updated: %s", self.name, error.strerror)

    def delete(self, key: str) -> None:
        try:
            self._get_path(key).unlink(missing_ok=True)
        except OSError as error:
            _logger.info("An entry of the %s cache was not deleted: %s", self.name, error.strerror)

    def _get_path(self, key: str) -> Path:
        return get_cache_directory() / self.name / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.json"
