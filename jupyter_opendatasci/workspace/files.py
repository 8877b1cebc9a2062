"""Lists and fingerprints the user's files on the host."""

import contextlib
import functools
import itertools
import os
import stat
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import xxhash

from ..sandbox.read_policy import is_hidden, is_home_or_ancestor
from .databases.access import fingerprint_database

FILE_KEY_PREFIX = "file:"
_MAX_ENTRIES = 2_000
_MAX_DIRECTORIES = 60
_ZIP_MAGIC, _GZIP_MAGIC = b"PK\x03\x04", b"\x1f\x8b\x08"
_EXCLUDED_NAMES = frozenset({"__pycache__", "node_modules", "site-packages"})


def get_file_key(root: Path, path: Path) -> str:
    return FILE_KEY_PREFIX + (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def fingerprint_file(path: Path) -> str:
    """Return the fingerprint of a file's content or a directory's entry names, or "" for any other `path`."""
    try:
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if stat.S_ISDIR(status.st_mode):
            return fingerprint_names(os.listdir(path))
        if not stat.S_ISREG(status.st_mode):
            return ""
        if (fingerprint := fingerprint_database(path)) is not None:
            return fingerprint
        # Small files bypass the cache: they are cheap to read and can change within one timestamp tick.
        return (_hash_content if status.st_size > 1 << 16 else _hash_content.__wrapped__)(path, stamp)
    except OSError, ValueError:
        return ""


def fingerprint_names(names: Iterable[str]) -> str:
    """Return the fingerprint of a directory whose entries have `names`."""
    visible = sorted(name for name in names if not is_hidden(name) and name != "__pycache__")
    return xxhash.xxh3_128_hexdigest(os.fsencode("/".join(visible)))


@functools.lru_cache(maxsize=4096)
def _hash_content(path: Path, stamp: tuple[int, ...]) -> str:
    """Hash `path`, excluding the timestamps in gzip and Excel files. `stamp` is only a cache key."""
    with path.open("rb", buffering=0) as file:
        header = file.read(8)
        if header.startswith(_ZIP_MAGIC) and (members := _list_workbook_members(path)):
            return xxhash.xxh3_128_hexdigest(repr(members).encode())
        digest = xxhash.xxh3_128(header[:4] if header.startswith(_GZIP_MAGIC) else header)
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _list_workbook_members(path: Path) -> list[tuple[str, int, int]]:
    import zipfile

    errors = (zipfile.BadZipFile, NotImplementedError, ValueError)
    with contextlib.suppress(*errors), zipfile.ZipFile(path) as workbook:
        if "xl/workbook.xml" in workbook.namelist():
            members = (member for member in workbook.filelist if member.filename != "docProps/core.xml")
            return [(member.filename, member.file_size, member.CRC) for member in members]
    return []


def list_files(root: Path) -> list[str]:
    """List the files that generated code may read, breadth first. The bounded walk may omit some."""
    names: list[str] = []
    queue = deque([""])
    is_recursive = not is_home_or_ancestor(str(root))
    for _ in range(_MAX_DIRECTORIES):
        if not queue or len(names) >= _MAX_ENTRIES:
            break
        prefix = queue.popleft()
        with contextlib.suppress(OSError), os.scandir(root / prefix) as scan:
            entries = sorted(itertools.islice(scan, _MAX_ENTRIES), key=lambda entry: entry.name)
            if prefix and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                if is_hidden(entry.name) or entry.name in _EXCLUDED_NAMES or not entry.name.isprintable():
                    continue
                if entry.is_file():
                    names.append(prefix + entry.name)
                elif is_recursive and entry.is_dir(follow_symlinks=False):
                    queue.append(f"{prefix}{entry.name}/")
    return names[:_MAX_ENTRIES]
