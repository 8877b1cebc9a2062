"""Patches Python's file functions to stage writes, for mechanisms that have no broker."""

import contextlib
import errno
import functools
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ..launch_config import IMPORT_SEARCH_SUFFIX, LaunchConfig
from ..protocol import MAX_PATHS
from ..read_policy import is_hidden, is_within, resolve_symlinks
from ..staging import WRITE_FLAGS, Staging, raise_errno

Function = Callable[..., Any]


def patch_chdir() -> None:
    """Make `os.chdir` enter a staged directory through `fchdir`, since the broker cannot redirect it."""
    chdir = os.chdir

    @functools.wraps(chdir)
    def change_directory(path: Any) -> None:
        try:
            chdir(path)
        except FileNotFoundError, NotADirectoryError:
            if isinstance(path, int):
                raise
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            os.fchdir(fd)
            os.close(fd)

    os.chdir = change_directory


class FilePatches:
    def __init__(self, config: LaunchConfig) -> None:
        self._staging = Staging(config.root, config.staging, is_changeable=self._is_changeable)
        self._thread_state = threading.local()
        self._read_paths: dict[str, None] = {}
        self._refused_paths: dict[str, None] = {}
        self.update_config(config)

    def update_config(self, config: LaunchConfig) -> None:
        self._config = config
        self._direct_prefixes = tuple(f"{path}/" for path in (*config.installed, config.directory))

    def _is_changeable(self, path: str) -> bool:
        is_private = any(is_within(path, private) for private in self._config.private)
        return not is_private and not f"{path}/".startswith(self._direct_prefixes)

    def pop_accessed_paths(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return and clear the paths that were read and the paths that were refused."""
        read, refused, self._read_paths, self._refused_paths = self._read_paths, self._refused_paths, {}, {}
        return _filter_sendable_paths(read), _filter_sendable_paths(refused)

    def install(self) -> None:
        staging = self._staging
        handlers: dict[str, Function] = {
            "open": self._handle_open,
            "listdir": self._handle_listdir,
            "scandir": self._handle_scandir,
            "access": self._handle_access,
            "mkdir": lambda _, path, mode=0o777, **__: staging.mkdir(path, mode & ~_get_umask()),
            "chmod": lambda _, path, mode, **__: staging.change_mode(path, mode),
            "rmdir": lambda _, path, **__: staging.rmdir(path, _is_visible),
            "truncate": lambda call, path, length: call(staging.prepare_write(path, os.O_WRONLY), length),
            **dict.fromkeys(("unlink", "remove"), lambda _, path, **__: staging.unlink(path)),
            **dict.fromkeys(("stat", "lstat", "chdir", "listxattr", "readlink"), self._handle_lookup),
            **dict.fromkeys(("chown", "utime", "setxattr"), lambda *_, **__: None),
        }
        for name, handler in handlers.items():
            if hasattr(os, name):
                follow = name not in ("lstat", "readlink", "unlink", "remove", "rmdir", "mkdir")
                setattr(os, name, self._wrap_path_call(getattr(os, name), handler, follow=follow))
        original_open, staging_open = io.open, self._wrap_open(io.open)
        # IPython, `bz2` and others hold aliases of `open`. The import system needs `_io` unpatched.
        for module in [module for name, module in sys.modules.items() if name != "_io"]:
            names = getattr(module, "__dict__", {})
            for name in [name for name, value in names.items() if value is original_open]:
                setattr(module, name, staging_open)
        os.rename, os.replace = self._wrap_rename(os.rename), self._wrap_rename(os.replace)
        os.symlink, os.link = self._wrap_link(os.symlink), self._wrap_link(os.link)
        getcwd = os.getcwd
        os.getcwd = lambda: staging.get_user_path(getcwd())
        # Paths relative to a `dir_fd` cannot be staged, so `rmtree` must use full paths.
        shutil._use_fd_functions = False  # type: ignore[attr-defined]
        if hasattr(shutil, "_rmtree_impl"):
            shutil._rmtree_impl = shutil._rmtree_unsafe  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def _bypass_patches(self) -> Iterator[None]:
        """Disable the patches on this thread, for the file calls that `Staging` makes."""
        self._thread_state.bypass = True
        try:
            yield
        finally:
            self._thread_state.bypass = False

    def _resolve_workspace_path(self, path: Any, *, follow: bool) -> str | None:
        if getattr(self._thread_state, "bypass", False) or not isinstance(path, str | bytes | os.PathLike):
            return None
        name = os.fsdecode(path)
        if not name or name.startswith(self._direct_prefixes):
            return None
        with self._bypass_patches():
            name = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
            real_path = resolve_symlinks(name, follow=follow)
        is_staged = is_within(real_path, self._config.root) and not real_path.startswith(
            self._direct_prefixes
        )
        return real_path if is_staged else None

    def _wrap_path_call(self, call: Function, handler: Function, *, follow: bool) -> Function:
        @functools.wraps(call)
        def wrapper(path: Any = ".", *arguments: Any, **options: Any) -> Any:
            path = "." if path is None else path
            follow_last = follow and options.get("follow_symlinks", True)
            has_dir_fd = options.get("dir_fd") is not None
            real_path = None if has_dir_fd else self._resolve_workspace_path(path, follow=follow_last)
            try:
                if real_path is None:
                    return call(path, *arguments, **options)
                with self._bypass_patches():
                    self._thread_state.raw_path = path
                    return handler(call, real_path, *arguments, **options)
            except OSError as error:
                if error.errno in (errno.EPERM, errno.EACCES) and not isinstance(path, int):
                    self._refused_paths[os.path.abspath(os.fsdecode(path))] = None
                error.filename = path if isinstance(path, int) else os.fspath(path)
                raise

        for supported in (os.supports_fd, os.supports_follow_symlinks):
            if call in supported:
                supported.add(wrapper)
        return wrapper

    def _wrap_open(self, call: Function) -> Function:
        @functools.wraps(call)
        def wrapper(file: Any, *arguments: Any, **options: Any) -> Any:
            if len(arguments) < 7 and not options.get("opener"):
                options["opener"] = lambda path, flags: os.open(path, flags, 0o666)
            return call(file, *arguments, **options)

        return wrapper

    def _wrap_rename(self, call: Function) -> Function:
        @functools.wraps(call)
        def wrapper(src: Any, dst: Any, **options: Any) -> None:
            source, target = (self._resolve_workspace_path(path, follow=False) for path in (src, dst))
            if source and target:
                with self._bypass_patches():
                    self._staging.rename(source, target)
            elif source or target:
                raise_errno(errno.EXDEV)
            else:
                call(src, dst, **options)

        return wrapper

    def _wrap_link(self, call: Function) -> Function:
        @functools.wraps(call)
        def wrapper(src: Any, dst: Any, *arguments: Any, **options: Any) -> None:
            if self._resolve_workspace_path(dst, follow=False):
                raise_errno(errno.EPERM)
            call(src, dst, *arguments, **options)

        return wrapper

    def _handle_lookup(self, call: Function, path: str, *arguments: Any, **options: Any) -> Any:
        return call(self._staging.locate_content(path), *arguments, **options)

    def _handle_access(self, call: Function, path: str, *arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(FileNotFoundError):
            return self._handle_lookup(call, path, *arguments, **options)
        return False

    def _handle_open(self, call: Function, path: str, flags: int, *arguments: Any, **options: Any) -> Any:
        staging = self._staging
        target = staging.prepare_write(path, flags) if flags & WRITE_FLAGS else staging.locate_content(path)
        fd = call(target, flags, *arguments, **options)
        if target == path or staging.is_unmodified(target):
            self._read_paths[path] = None
        return fd

    def _list_entries(self, path: str) -> dict[str, os.DirEntry[str]]:
        if not os.path.isdir(target := self._staging.locate_content(path)):
            raise_errno(errno.ENOTDIR if os.path.exists(target) else errno.ENOENT)
        if target == path and not os.fsdecode(self._thread_state.raw_path).endswith(IMPORT_SEARCH_SUFFIX):
            self._read_paths[path] = None
        return self._staging.list_entries(path, _is_visible)

    def _handle_listdir(self, _: Function, path: str) -> list[Any]:
        as_bytes = isinstance(self._thread_state.raw_path, bytes)
        return [os.fsencode(name) if as_bytes else name for name in self._list_entries(path)]

    def _handle_scandir(self, _: Function, path: str) -> _Listing:
        parent = os.fsdecode(self._thread_state.raw_path)
        return _Listing([_DirEntry(entry, parent, name) for name, entry in self._list_entries(path).items()])


class _DirEntry:
    """A proxy for an `os.DirEntry`, with `path` under the `directory` that the caller passed."""

    def __init__(self, entry: os.DirEntry[str], directory: str, name: str) -> None:
        self._entry = entry
        self.name = name
        self.path = os.path.join(directory, name)

    def __fspath__(self) -> str:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)


class _Listing(Iterator[_DirEntry], contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: list[_DirEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _get_umask() -> int:
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _is_visible(path: str) -> bool:
    return not is_hidden(os.path.basename(path))


def _filter_sendable_paths(paths: dict[str, None]) -> tuple[str, ...]:
    return tuple(path for path in paths if path.isprintable() and len(path) <= 4096)[:MAX_PATHS]
