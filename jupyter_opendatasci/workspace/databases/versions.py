"""Detects commits made to a database after the turn read it, which applying the turn would overwrite."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..files import fingerprint_file
from .access import DUCKDB_LOG_SUFFIX, detect_format, get_modification_time

_UNKNOWN_VERSION = "unknown"


def read_versions(root: Path, paths: Iterable[Path], step_started_ns: int) -> dict[str, str]:
    """Return the version of each database among `paths`, which a step has just read, by relative path."""
    versions = {}
    for path in paths:
        if path.is_relative_to(root) and detect_format(path):
            version = get_version(path)
            # The step may have copied the file before or after such a write.
            is_ambiguous = is_modified_since(path, step_started_ns)
            versions[path.relative_to(root).as_posix()] = _UNKNOWN_VERSION if is_ambiguous else version
    return versions


def find_changed_databases(root: Path, versions: Mapping[str, str]) -> list[str]:
    """Return the databases that are no longer at their version in `versions`."""
    return [name for name, version in versions.items() if get_version(root / name) != version]


def get_version(path: Path) -> str:
    """Return the fingerprint of `path`. For DuckDB, that of its write-ahead log is appended."""
    return fingerprint_file(path) + fingerprint_file(Path(f"{path}{DUCKDB_LOG_SUFFIX}"))


def is_modified_since(path: Path, time_ns: int) -> bool:
    # A future timestamp comes from another machine's clock, so it is ignored.
    return time_ns < get_modification_time(path) <= time.time_ns()
