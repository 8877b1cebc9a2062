"""Writes SQLite databases in place during a file transaction, so that open connections stay valid."""

import logging
import stat
from collections.abc import Mapping
from pathlib import Path

from ..descriptors import find_descriptors
from ..file_changes import PrivateDirectory
from ..file_transaction import Entries, FileTransaction, build_abort_error, read_mode
from ..files import fingerprint_file
from .access import DatabaseAccessError, detect_format, run_worker
from .open_files import check_files_closed

_logger = logging.getLogger(__name__)


class DatabaseTransaction(FileTransaction):
    def __init__(self, root: Path, entries: Entries, expected_fingerprints: Mapping[str, str]) -> None:
        """A database in `expected_fingerprints` is written only if it still has that fingerprint."""
        self._expected_fingerprints = expected_fingerprints
        # A renamed file keeps its inode, so a write in place would also change it under its new name.
        renamed = {entry.source for entry in entries.values()}
        self._databases = {
            name: (entry.content, entry.mode)
            for name, entry in entries.items()
            if entry.content and name not in renamed and _is_written_in_place(root, name, entry.content)
        }
        super().__init__(root, {name: entries[name] for name in entries if name not in self._databases})
        self._backup_directory = PrivateDirectory()
        self._backups: dict[str, tuple[Path, int]] = {}
        """The old content and mode of each database whose write has started."""

    def apply(self) -> None:
        check_files_closed(self._root, self._entries)
        super().apply()
        # Databases are written last, because other connections see a commit immediately.
        for name, (content, mode) in self._databases.items():
            path, backup = self._root / name, self._backup_directory.create_path()
            expected = ""
            if path.stat().st_size:
                expected = self._expected_fingerprints.get(name) or fingerprint_file(path)
            old_mode = stat.S_IMODE(path.stat().st_mode)
            self._backups[name] = (backup, old_mode)
            try:
                run_worker("write_database", content, path, expected, backup)
            except DatabaseAccessError as error:
                raise build_abort_error(f"The database {name} could not be written: {error}") from None
            if mode is not None and mode != old_mode:
                path.chmod(mode)

    def roll_back(self) -> None:
        for name, (backup, mode) in self._backups.items():
            path, written = self._root / name, fingerprint_file(self._databases[name][0])
            try:
                # Otherwise the write never committed, or a later commit depends on it.
                if backup.exists() and fingerprint_file(path) == written:
                    run_worker("write_database", backup, path, written, self._backup_directory.create_path())
                if stat.S_IMODE(path.stat().st_mode) != mode:
                    path.chmod(mode)
            except OSError as error:
                _logger.warning("The turn's changes to %s could not be rolled back: %s", name, error)
        super().roll_back()


def _is_written_in_place(root: Path, name: str, content: Path) -> bool:
    path = root / name
    if not stat.S_ISREG(read_mode(root, name)) or content.is_symlink():
        return False
    formats = {detect_format(file) for file in (path, content) if file.stat().st_size}
    # A connection that has created no table yet has an empty file open.
    return formats == {"sqlite"} and bool(content.stat().st_size or find_descriptors(path.stat()))
