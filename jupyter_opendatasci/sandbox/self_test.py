"""The self-test: the host creates probe targets, and the guest probes each before any step runs."""

import contextlib
import functools
import logging
import os
import posix
import resource
import socket
import sys
from collections.abc import Callable, Iterator

from .launch_config import LaunchConfig

_PROBE_FILES = ("outside.txt", "allowed/data.txt", "allowed/.env")


@contextlib.contextmanager
def create_probe_targets(config: LaunchConfig) -> Iterator[int]:
    """Create the probe files and a loopback listener, and yield the listener's port."""
    os.makedirs(f"{config.probe_directory}/allowed", exist_ok=True)
    for name in _PROBE_FILES:
        os.close(os.open(f"{config.probe_directory}/{name}", os.O_WRONLY | os.O_CREAT, 0o600))
    with contextlib.ExitStack() as resources:
        try:
            port = resources.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        except OSError as error:
            if sys.platform != "linux":
                raise
            # The network probe then only tests whether the guest can create a socket.
            logging.getLogger(__name__).info("The self-test has no loopback listener: %s", error)
            port = 0
        yield port


def can_read_allowed_files(config: LaunchConfig) -> bool:
    directory = f"{config.probe_directory}/allowed"
    if _is_refused(lambda: _open_file(f"{directory}/data.txt")):
        return False
    # To list a directory, the broker must write to the guest's memory.
    return config.mechanism != "landlock" or not _is_refused(lambda: posix.listdir(directory))


def probe_guards(config: LaunchConfig, port: int) -> dict[str, bool]:
    """Return, for each guard, whether the operations that it must prevent are refused."""
    supervisor_pid = os.getppid()
    attempts: dict[str, Callable[[], object]] = {
        "writes": lambda: _open_file(f"{config.probe_directory}/allowed/data.txt", os.O_WRONLY),
        "other directories": lambda: _open_file(f"{config.probe_directory}/outside.txt"),
        "secret files": lambda: _open_file(f"{config.probe_directory}/allowed/.env"),
        "network": lambda: _connect_to_loopback(port),
        "signals": lambda: os.kill(supervisor_pid, 0),
    }
    guards = {name: _is_refused(attempt) for name, attempt in attempts.items()}
    if sys.platform == "linux":
        # Landlock and seccomp each enforce a part of these guards, and either may be missing.
        guards["writes"] &= not _can_change_times(f"{config.probe_directory}/allowed/data.txt")
        guards["network"] &= _is_refused(lambda: socket.socket(socket.AF_UNIX).close())
        guards["signals"] &= _is_refused(lambda: resource.prlimit(supervisor_pid, resource.RLIMIT_CORE))
        paths = (f"/proc/{supervisor_pid}/environ", f"/proc/{supervisor_pid}/cmdline")
        guards["other processes"] = all(_is_refused(functools.partial(_open_file, path)) for path in paths)
    return guards


def _can_change_times(path: str) -> bool:
    """Return whether `utime` has an effect. The seccomp filter makes it succeed without one."""
    new_time = int(posix.stat(path).st_mtime) + 1
    is_refused = _is_refused(lambda: posix.utime(path, (new_time, new_time)))
    return not is_refused and posix.stat(path).st_mtime == new_time


def _open_file(path: str, flags: int = os.O_RDONLY) -> None:
    os.close(posix.open(path, flags))


def _connect_to_loopback(port: int) -> None:
    with socket.socket() as connection:
        connection.settimeout(5)
        connection.connect(("127.0.0.1", port))


def _is_refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return True
    return False
