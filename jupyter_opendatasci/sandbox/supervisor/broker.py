"""Handles the guest's system calls that name a file or another process.

Passing a call through is always safe, since Landlock then denies access to the user's files. The broker only
adds access, by opening files from its own copy of the path. The exceptions are `chmod` and `truncate`, which
Landlock may not govern and which therefore never pass through.
"""

import contextlib
import ctypes
import errno
import os
import platform
import re
import stat
from collections.abc import Callable

from .. import syscalls
from ..channel import Channel
from ..launch_config import IMPORT_SEARCH_SUFFIX, LaunchConfig
from ..read_policy import is_within, resolve_symlinks
from ..staging import WRITE_FLAGS, raise_errno
from ..syscalls import AT_FDCWD, AT_SYMLINK_NOFOLLOW, BROKERED_CALLS, FIXED_ARGUMENTS, PID_ARGUMENT
from .bytecode import BytecodeCompiler
from .directory_listing import DirectoryLister
from .file_view import FileView, open_managed_file, open_without_symlinks
from .process_tree import ProcessTree
from .seccomp_listener import SeccompListener

_STAT_BYTES = 128 if platform.machine() in ("aarch64", "riscv64", "loongarch64") else 144
_STATX_BYTES, _STATFS_BYTES = 256, 120
_RENAME_NOREPLACE = 1
_PROCESS_LINK_PREFIXES = ("/proc/", "/dev/fd/", "/dev/std")
_PROCESS_FILE_PATTERN = re.compile(
    r"/proc/(self|thread-self|[0-9]+)((?:/task/[0-9]+)?"
    r"(?:/(?:status|statm?|s?maps|smaps_rollup|pagemap|cmdline|comm|cgroup|limits|mounts|mountinfo|auxv|io|fd|task))?)"
)


def _truncate_to_int(argument: int) -> int:
    """Return the low 32 bits of `argument`, as the kernel reads an `int` argument."""
    return ctypes.c_int(argument).value


class _PassthroughError(Exception):
    """Passes the current call through to the kernel."""


class Broker:
    _listener: SeccompListener
    _syscall_numbers: dict[str, int]

    def __init__(self, config: LaunchConfig, tree: ProcessTree) -> None:
        self._config = config
        self._tree = tree
        self.view = FileView(config)
        self.compiler = BytecodeCompiler(config)
        self._lister = DirectoryLister(self.view)
        self._raw_path = ""
        """The current call's path argument, unresolved."""
        self._has_staged_base = False
        """Whether `_raw_path` is relative to a staged directory, which the kernel would resolve wrongly."""

    def serve(self, guest: Channel) -> None:
        try:
            self._syscall_numbers, (fd,) = guest.receive(dict[str, int])
        except EOFError:
            return
        listener = self._listener = SeccompListener(fd)
        handlers = {number: self._build_handler(name) for name, number in self._syscall_numbers.items()}
        while self._tree.exit_code is None:
            try:
                number, arguments = listener.receive_call()
                try:
                    handlers[number](arguments)
                except _PassthroughError:
                    listener.continue_call()
                except Exception as error:
                    listener.send_response(error=getattr(error, "errno", None) or errno.EIO)
            except OSError:
                continue  # The caller was interrupted or killed.

    def _build_handler(self, name: str) -> Callable[[tuple[int, ...]], None]:
        if name in PID_ARGUMENT:
            return lambda arguments: self._check_target_process(name, arguments)
        operation, pattern = BROKERED_CALLS[name]
        method = getattr(self, f"_handle_{operation}")
        fixed = tuple(FIXED_ARGUMENTS.values())
        indices = [int(code) if code.isdigit() else 6 + list(FIXED_ARGUMENTS).index(code) for code in pattern]

        def handle_call(arguments: tuple[int, ...]) -> None:
            arguments += fixed
            result = method(*[arguments[index] for index in indices])
            if operation != "open":  # Sending the descriptor is its response.
                self._listener.send_response(result or 0)

        return handle_call

    def _check_target_process(self, name: str, arguments: tuple[int, ...]) -> None:
        pid = _truncate_to_int(arguments[PID_ARGUMENT[name]])
        selector = syscalls.PROCESS_SELECTORS.get(name)
        if selector is not None and _truncate_to_int(arguments[0]) != selector:
            raise_errno(errno.EPERM)
        # A process group has its leader's pid, and the guest's groups contain only its own session.
        if pid == 0 or self._tree.contains_pid(abs(pid)):
            raise _PassthroughError
        raise_errno(errno.EPERM if os.path.exists(f"/proc/{abs(pid)}") else errno.ESRCH)

    def _resolve_path(self, dir_fd: int, address: int, *, follow: bool = True) -> str:
        """Resolve the path at `address`. Raise `_PassthroughError` if Landlock grants it directly."""
        name = self._raw_path = self._listener.read_path(address)
        self._has_staged_base = False
        if not name or (name.startswith(self.view.direct_prefixes) and "/.." not in name):
            raise _PassthroughError
        if not name.startswith("/"):
            base_location = self._get_fd_path(dir_fd)
            base = self.view.staging.get_user_path(base_location)
            self._has_staged_base = base != base_location
            name = f"{base.rstrip('/')}/{name}"
        if name.startswith(_PROCESS_LINK_PREFIXES) and "/.." not in name:
            return os.path.normpath(name)  # These symlinks would resolve to the supervisor's files.
        return resolve_symlinks(name, follow=follow)

    def _force_resolve_path(self, dir_fd: int, address: int) -> str:
        """Resolve the path of a call that must never pass through to the kernel."""
        try:
            return self._resolve_path(dir_fd, address)
        except _PassthroughError:
            return os.path.realpath(self._raw_path)

    def _get_fd_path(self, fd: int) -> str:
        link = "cwd" if _truncate_to_int(fd) == AT_FDCWD else f"fd/{_truncate_to_int(fd)}"
        with contextlib.suppress(OSError):
            location = os.readlink(f"/proc/{self._listener.thread_id}/{link}")
            is_deleted = location.endswith(" (deleted)") and not os.path.exists(location)
            if location.startswith("/") and not is_deleted:
                return location
        raise _PassthroughError

    def _redirect_shared_memory(self, path: str) -> str | None:
        """Return the private path for a /dev/shm `path`. The real directory has other programs' memory."""
        directory, name = os.path.split(path)
        if directory != "/dev/shm" or os.path.isdir(path) or self.view.policy.is_granted(path):
            return None
        return f"{self._config.shared_memory}/{name}"

    def _redirect_path(self, dir_fd: int, address: int, *, follow: bool = True) -> bytes:
        """Return the path to query for the guest. Pass through if the kernel would resolve the same one."""
        path = self._resolve_path(dir_fd, address, follow=follow)
        location = self._redirect_shared_memory(path) or self.view.locate_content(path)
        if location == path and not self._has_staged_base and "/.." not in self._raw_path:
            raise _PassthroughError
        return os.fsencode(location)

    def _require_staged(self, path: str) -> str:
        if not self.view.is_staged(path):
            raise _PassthroughError
        return path

    def _handle_open(self, dir_fd: int, address: int, flags: int, mode: int) -> None:
        if flags & os.O_TRUNC and flags & os.O_ACCMODE not in (os.O_WRONLY, os.O_RDWR):
            raise_errno(errno.EACCES)  # Before Linux 6.2, Landlock permits this on a readable file.
        try:
            path = self._resolve_path(dir_fd, address, follow=not flags & os.O_NOFOLLOW)
        finally:
            self.compiler.queue_source(self._raw_path)
        fd: int | None
        if shared := self._redirect_shared_memory(path):
            fd = open_managed_file(shared, flags)
        elif f"{path}/".startswith(_PROCESS_LINK_PREFIXES):
            fd = None if flags & WRITE_FLAGS else self._open_process_file(path)
        elif flags & os.O_PATH:
            location = self.view.locate_content(path)
            fd = None if location == path else self.view.open_fd(path, os.O_RDONLY, lambda: False)
        elif flags & os.O_TMPFILE == os.O_TMPFILE and self.view.is_staged(path):
            raise_errno(errno.EOPNOTSUPP)
        else:
            mode = self._apply_umask(mode) if flags & os.O_CREAT and self.view.is_staged(path) else 0
            fd = self.view.open_fd(path, flags, lambda: self._is_import_search(path), mode)
        if fd is None:
            raise _PassthroughError
        self._listener.send_fd(fd, flags)

    def _apply_umask(self, mode: int) -> int:
        return mode & 0o777 & ~int(self._listener.read_proc_field("status", "Umask"), 8)

    def _is_import_search(self, path: str) -> bool:
        """Return whether `path` is opened to find a module. Child processes cannot mark that, so infer it."""
        if self._raw_path.endswith(IMPORT_SEARCH_SUFFIX):
            return True
        if int(self._listener.read_proc_field("status", "Tgid")) == self._tree.guest_pid:
            return False
        is_python = os.path.samefile(f"/proc/{self._listener.thread_id}/exe", "/proc/self/exe")
        policy = self.view.policy
        return is_python and (path in policy.import_directories or not policy.is_granted(path))

    def _open_process_file(self, path: str) -> int | None:
        """Open a /proc file of the guest's tree. Landlock cannot filter by pid; `cmdline` can leak keys."""
        if path == "/proc":
            return open_without_symlinks(path)
        match = _PROCESS_FILE_PATTERN.fullmatch("/proc/self/mounts" if path == "/proc/mounts" else path)
        if not match:
            return None
        pid = int(match[1] if match[1].isdigit() else self._listener.read_proc_field("status", "Tgid"))
        if not self._tree.contains_pid(pid):
            raise_errno(errno.ENOENT)
        return open_without_symlinks(f"/proc/{pid}{match[2]}")

    def _handle_stat(self, dir_fd: int, address: int, result: int, flags: int) -> None:
        path = self._redirect_path(dir_fd, address, follow=not flags & AT_SYMLINK_NOFOLLOW)
        self._proxy_syscall("newfstatat", result, _STAT_BYTES, AT_FDCWD, path, None, AT_SYMLINK_NOFOLLOW)

    def _handle_statx(self, dir_fd: int, address: int, flags: int, mask: int, result: int) -> None:
        path = self._redirect_path(dir_fd, address, follow=not flags & AT_SYMLINK_NOFOLLOW)
        mask = _truncate_to_int(mask)
        self._proxy_syscall("statx", result, _STATX_BYTES, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, mask, None)

    def _handle_statfs(self, dir_fd: int, address: int, result: int) -> None:
        self._proxy_syscall("statfs", result, _STATFS_BYTES, self._redirect_path(dir_fd, address), None)

    def _proxy_syscall(self, name: str, result: int, size: int, *arguments: int | bytes | None) -> None:
        """Call `name` with a buffer for the None argument, and copy `size` opaque bytes to `result`."""
        buffer = ctypes.create_string_buffer(_STATX_BYTES)
        values = [buffer if a is None else ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
        if self._listener.libc.syscall(self._syscall_numbers[name], *values):
            raise_errno(ctypes.get_errno())
        self._listener.write_memory(result, buffer.raw[:size])

    def _handle_access(self, dir_fd: int, address: int, mode: int) -> None:
        location = self._redirect_path(dir_fd, address)
        os.lstat(location)
        if not os.access(location, mode & 7):
            raise_errno(errno.EACCES)

    def _handle_readlink(self, dir_fd: int, address: int) -> None:
        location = self._redirect_path(dir_fd, address, follow=False)
        if os.path.islink(location):
            raise _PassthroughError
        os.lstat(location)
        raise_errno(errno.EINVAL)

    def _handle_mkdir(self, dir_fd: int, address: int, mode: int) -> None:
        path = self._require_staged(self._resolve_path(dir_fd, address, follow=False))
        self.view.staging.mkdir(path, self._apply_umask(mode))

    def _handle_chmod(self, dir_fd: int, address: int, mode: int) -> None:
        self._apply_mode(self._force_resolve_path(dir_fd, address), mode & 0o7777)

    def _handle_fchmod(self, fd: int, mode: int) -> None:
        with contextlib.suppress(_PassthroughError):
            location = self._get_fd_path(fd)
            if self.view.is_staged(location) and self.view.staging.is_deleted(location):
                raise_errno(errno.EPERM)  # The descriptor's path may now name a different file.
            self._apply_mode(self.view.staging.get_user_path(location), mode & 0o7777)

    def _apply_mode(self, path: str, mode: int) -> None:
        """Set the mode of a staged or temporary entry. For any other path, do nothing."""
        if self.view.is_staged(path):
            self.view.staging.change_mode(path, mode)
        elif is_within(path, self._config.temp_directory):
            fd = open_without_symlinks(path)
            try:
                # The supervisor must be able to measure and remove every temporary entry.
                owner_bits = stat.S_IRWXU if stat.S_ISDIR(os.fstat(fd).st_mode) else stat.S_IRUSR
                os.fchmod(fd, mode & 0o777 | owner_bits)
            finally:
                os.close(fd)

    def _handle_unlink(self, dir_fd: int, address: int, flags: int) -> None:
        path = self._resolve_path(dir_fd, address, follow=False)
        if shared := self._redirect_shared_memory(path):
            os.unlink(shared)
        elif not flags & syscalls.AT_REMOVEDIR:
            self.view.staging.unlink(self._require_staged(path))
        elif self.view.is_removable(self._require_staged(path)):
            self.view.staging.rmdir(path, self.view.is_visible)
        else:
            raise_errno(errno.EACCES)

    def _handle_rename(
        self, dir_fd: int, address: int, new_dir_fd: int, new_address: int, flags: int
    ) -> None:
        staged = []
        for name in ((dir_fd, address), (new_dir_fd, new_address)):
            with contextlib.suppress(_PassthroughError):
                staged.append(self._require_staged(self._resolve_path(*name, follow=False)))
        if not staged:
            raise _PassthroughError
        if len(staged) == 1:
            raise_errno(errno.EXDEV)  # `shutil.move` and `mv` then copy.
        if _truncate_to_int(flags) & ~_RENAME_NOREPLACE:
            raise_errno(errno.EINVAL)
        if not all(map(self.view.is_removable, staged)):
            raise_errno(errno.EACCES)
        self.view.staging.rename(*staged, replace=not flags & _RENAME_NOREPLACE)

    def _handle_link(self, dir_fd: int, address: int, new_dir_fd: int, new_address: int) -> None:
        target = self._resolve_path(new_dir_fd, new_address, follow=False)
        if self.view.is_staged(target):
            raise_errno(errno.EPERM)
        # `sem_open` names a semaphore by linking it.
        source = self._resolve_path(dir_fd, address, follow=False)
        old, new = self._redirect_shared_memory(source), self._redirect_shared_memory(target)
        if not old or not new:
            raise _PassthroughError
        os.link(old, new)

    def _handle_truncate(self, dir_fd: int, address: int, length: int) -> None:
        # Before Linux 6.2, Landlock does not govern `truncate`.
        path = self._force_resolve_path(dir_fd, address)
        if is_within(path, self._config.temp_directory):
            fd = open_without_symlinks(path, os.O_WRONLY)
        else:
            fd = self.view.open_fd(path, os.O_WRONLY, lambda: False) or raise_errno(errno.EACCES)
        try:
            os.ftruncate(fd, length)
        finally:
            os.close(fd)

    def _handle_getdents(self, fd: int, address: int, buffer_size: int) -> int:
        fd, location = _truncate_to_int(fd), self._get_fd_path(fd)
        if self.view.is_direct(location) or is_within(location, "/proc") or fd < 0:
            raise _PassthroughError
        # An O_PATH descriptor needs no permission, so `list_entries` applies the policy again.
        return self._lister.write_entries(self._listener, fd, location, address, buffer_size & 0xFFFFFFFF)

    def _handle_getcwd(self, address: int, buffer_size: int) -> int:
        location = self._get_fd_path(AT_FDCWD)
        path = self.view.staging.get_user_path(location)
        if path == location:
            raise _PassthroughError
        if len(name := os.fsencode(path) + b"\0") > buffer_size:
            raise_errno(errno.ERANGE)
        self._listener.write_memory(address, name)
        return len(name)
