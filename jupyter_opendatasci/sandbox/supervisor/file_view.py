"""The guest's view of the user's files. All paths are absolute, with symlinks resolved."""

import errno
import os
import stat
from collections.abc import Callable

from ..launch_config import LaunchConfig
from ..protocol import MAX_PATHS
from ..read_policy import ReadPolicy, is_hidden, is_within
from ..staging import WRITE_FLAGS, Staging, lstat_or_none, raise_errno

_OPEN_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_DIRECTORY | os.O_SYNC


def open_without_symlinks(path: str, flags: int = os.O_RDONLY) -> int:
    """Open the regular file or directory `path`, without following a symlink or blocking on a FIFO."""
    path_fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        name, mode = f"/proc/self/fd/{path_fd}", os.fstat(path_fd).st_mode
        if os.readlink(name) != path or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise_errno(errno.EACCES)
        return os.open(name, flags)
    finally:
        os.close(path_fd)


def open_managed_file(path: str, flags: int, mode: int = 0o666) -> int:
    """Open `path`, which must be in a directory where only the supervisor creates entries."""
    return os.open(path, flags & _OPEN_FLAGS | os.O_NOFOLLOW, mode)


class FileView:
    def __init__(self, config: LaunchConfig) -> None:
        self.staging = Staging(
            config.root, config.staging, self._open_original, config.disk_limit_mb << 20, self.is_staged
        )
        self.direct_prefixes = tuple(
            f"{path}/" for path in (*config.installed, config.temp_directory) if path not in config.ungranted
        )
        """The paths that Landlock grants, each with a trailing slash."""
        self._read_paths: dict[str, None] = {}
        self._refused_paths: dict[str, None] = {}
        self._searched_directories: set[str] = set()
        """The directories that were last opened by an import search."""
        self._root = config.root
        self._sandbox_directory = config.directory
        self.extend_read_access(config)

    def extend_read_access(self, config: LaunchConfig) -> None:
        # Landlock's ruleset is immutable, so the broker opens packages that were added to `sys.path`.
        brokered = [path for path in config.installed if not self.is_direct(path)]
        self.policy = ReadPolicy(config.root, config.readable, config.import_directories, config.private)
        self._brokered_prefixes = tuple(f"{path}/" for path in brokered)

    def pop_accessed_paths(self) -> tuple[list[str], list[str]]:
        """Return and clear the paths that were read and the directories that were refused."""
        read, refused, self._read_paths, self._refused_paths = self._read_paths, self._refused_paths, {}, {}
        return list(read), list(refused)

    def is_direct(self, path: str) -> bool:
        return f"{path}/".startswith(self.direct_prefixes)

    def is_staged(self, path: str) -> bool:
        if not is_within(path, self._root) or self.is_direct(path) or self._is_brokered(path):
            return False
        return not is_within(path, self._sandbox_directory) and not self.policy.is_private(path)

    def locate_content(self, path: str) -> str:
        return self.staging.locate_content(path) if self.is_staged(path) else path

    def open_fd(self, path: str, flags: int, is_search: Callable[[], bool], mode: int = 0o666) -> int | None:
        """Return a descriptor for the guest, or None to defer to Landlock. `mode` applies to a new file."""
        if self.is_direct(path):
            return None
        if flags & WRITE_FLAGS:
            if not self.is_staged(path):
                return None
            location = self.staging.prepare_write(path, flags)
        else:
            location = self.locate_content(path)
        if is_within(location, self.staging.copy_directory) and location != path:
            is_new = flags & os.O_CREAT and not lstat_or_none(location)
            fd = open_managed_file(location, flags, mode | stat.S_IRUSR)
            if is_new:
                self.staging.change_mode(path, mode)
            if self.staging.is_unmodified(location):
                self._record_path(self._read_paths, path)
            return fd
        path = location  # A renamed file is read under the rules for its original path.
        file_mode = (lstat_or_none(path) or raise_errno(errno.ENOENT)).st_mode
        if stat.S_ISLNK(file_mode):
            raise_errno(errno.ELOOP)
        if flags & os.O_DIRECTORY and not stat.S_ISDIR(file_mode):
            raise_errno(errno.ENOTDIR)
        if stat.S_ISDIR(file_mode) and is_search():
            self._searched_directories.add(path)
        else:
            self._searched_directories.discard(path)
        return self._open_original(path)

    def list_entries(self, path: str) -> dict[str, os.DirEntry[str]]:
        is_granted, is_search = self.policy.is_granted(path), path in self._searched_directories
        if is_granted and not is_search and not self._is_brokered(path) and os.path.isdir(path):
            self._record_path(self._read_paths, path)
        if is_granted or self._is_importable(path):
            return self.staging.list_entries(path, self.is_visible)
        if self.is_staged(path):
            return self.staging.list_entries(path, self.policy.is_granted)
        return raise_errno(errno.EACCES)

    def is_visible(self, path: str) -> bool:
        return (
            not is_hidden(os.path.basename(path)) or path in self.policy.readable or self._is_brokered(path)
        )

    def is_removable(self, path: str) -> bool:
        """Return whether `path` is a file, or a directory whose contents the guest may list."""
        return self.policy.is_granted(path) or not os.path.isdir(path)

    def _is_brokered(self, path: str) -> bool:
        return f"{path}/".startswith(self._brokered_prefixes)

    def _is_importable(self, path: str) -> bool:
        is_search = path in self._searched_directories
        return self.policy.is_importable(path, is_search=is_search) or self._is_brokered(path)

    def _open_original(self, path: str) -> int:
        if self.policy.is_granted(path) and not self._is_brokered(path):
            if "/__pycache__/" in path:
                raise_errno(errno.ENOENT)  # Python then reads the source, which is the real input.
            fd = open_without_symlinks(path)
            if not os.path.isdir(path):
                self._record_path(self._read_paths, path)
            return fd
        if path == self._root or self._is_importable(path):
            return open_without_symlinks(path)
        self._record_path(self._refused_paths, self.policy.find_grantable_directory(path))
        return raise_errno(errno.EACCES)

    def _record_path(self, paths: dict[str, None], path: str | None) -> None:
        if path and len(paths) < MAX_PATHS and not is_within(path, self._sandbox_directory):
            paths[path] = None
