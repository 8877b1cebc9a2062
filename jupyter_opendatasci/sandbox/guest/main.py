"""The guest's entry point: applies confinement, runs the self-test and serves the host's requests."""

import contextlib
import importlib
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import msgspec

from ...filesystem import close_all
from .. import protocol
from ..channel import Channel
from ..launch_config import LaunchConfig
from ..mechanisms import MECHANISMS, UnavailableError
from ..protocol import CallResponse, ExecuteResponse, StartResponse, truncate_text
from ..read_policy import is_within
from ..self_test import can_read_allowed_files, probe_guards
from . import imports
from .file_patches import FilePatches, patch_chdir
from .shell import GuestShell, create_shell
from .streams import Streams

_BROKER_UNAVAILABLE_MESSAGE = (
    "The sandbox cannot open files on behalf of confined code, which needs `process_vm_readv` and "
    "`process_vm_writev` on a child process and Linux 5.14 or later. Set `kernel.yama.ptrace_scope` to 0 "
    "or 1, and in a container use a seccomp profile that allows both calls."
)


def main() -> None:
    host_fd, supervisor_fd, *pipes = map(int, sys.argv[1:])
    del sys.argv[1:]
    for fd in (host_fd, supervisor_fd, *pipes):
        os.set_inheritable(fd, False)
    host = Channel(socket.socket(fileno=host_fd))
    request, _ = host.receive(protocol.StartRequest)
    shell = create_shell(Streams(*pipes))
    with socket.socket(fileno=supervisor_fd) as supervisor:
        failure = _apply_confinement(request, Channel(supervisor))
    if failure:
        host.send(failure)
        os._exit(0)
    guards = probe_guards(request.config, request.probe_port)
    guest = Guest(request.config, shell)
    host.send(StartResponse(guards))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            guest.handle_request(host)
    os._exit(0)


def _apply_confinement(request: protocol.StartRequest, supervisor: Channel) -> StartResponse | None:
    """Confine this process. If `config.mechanism` is unavailable, return a response with the reason."""
    config = request.config
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if MECHANISMS[config.mechanism].features:
        from .confinement import confine_process

        try:
            ungranted_paths = confine_process(config, request.grants, supervisor)
        except UnavailableError as error:
            return StartResponse({}, str(error), error.features)
        if not set(ungranted_paths) <= set(config.ungranted):
            return StartResponse({}, ungranted_paths=tuple(ungranted_paths))
    if can_read_allowed_files(config):
        return None
    if config.mechanism == "landlock":
        return StartResponse({}, _BROKER_UNAVAILABLE_MESSAGE, ("broker",))
    return StartResponse({}, f"Confined code cannot read its granted files in {config.probe_directory}.")


class Guest:
    def __init__(self, config: LaunchConfig, shell: GuestShell) -> None:
        self._config = config
        self._shell = shell
        self._pid = os.getpid()
        self._is_interruptible = False
        self._installed_import_paths = [
            path for path in sys.path if any(is_within(os.path.realpath(path), p) for p in config.installed)
        ]
        self._file_patches = None if config.mechanism == "landlock" else FilePatches(config)
        if self._file_patches:
            self._file_patches.install()
        else:
            patch_chdir()
        imports.mark_import_searches()
        sys.dont_write_bytecode = True
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        import multiprocessing

        multiprocessing.set_start_method("spawn")  # The default, a fork server, listens on a socket.
        self._update_config(config)

    def handle_request(self, host: Channel) -> None:
        signal.signal(signal.SIGINT, self._handle_sigint)
        request: protocol.ExecuteRequest | protocol.CallRequest
        request, fds = host.receive(protocol.ExecuteRequest | protocol.CallRequest)
        if request.config:
            self._update_config(request.config)
        if isinstance(request, protocol.ExecuteRequest):
            host.queue_frame(msgspec.json.encode(self._execute_code(request.code)))
            host.flush()
            return
        reply_fds: Sequence[int] = ()
        try:
            with self._allow_interrupts():
                module, _, name = request.function.partition(":")
                reply = getattr(importlib.import_module(module), name)(self._shell, request.value, fds)
            reply_fds = reply.fds
            host.queue_frame(msgspec.json.encode(CallResponse(reply.value)), reply_fds)
        except BaseException as error:
            message = truncate_text(f"{type(error).__name__}: {error}")
            host.queue_frame(msgspec.json.encode(CallResponse(error=message)))
        host.flush()
        close_all(set(reply_fds))

    def _execute_code(self, code: str) -> ExecuteResponse:
        try:
            os.getcwd()
        except FileNotFoundError:
            with contextlib.suppress(OSError):
                os.chdir(self._config.root)  # The working directory was staged and has been removed.
        if self._file_patches:
            self._file_patches.pop_accessed_paths()
        imports.invalidate_finder_caches()
        try:
            with self._allow_interrupts():
                response = self._shell.run_step(code)
        except BaseException as error:
            response = ExecuteResponse(type(error).__name__, 0, type(error).__name__)
        if self._file_patches:
            response.read_paths, response.refused_paths = self._file_patches.pop_accessed_paths()
        return response

    @contextlib.contextmanager
    def _allow_interrupts(self) -> Iterator[None]:
        try:
            self._is_interruptible = True
            yield
        finally:
            self._is_interruptible = False
            if os.getpid() != self._pid:
                os._exit(0)  # The code forked, and this is the child.

    def _handle_sigint(self, signal_number: int, frame: FrameType | None) -> Any:
        if self._is_interruptible:
            raise KeyboardInterrupt

    def _update_config(self, config: LaunchConfig) -> None:
        sys.path[:] = dict.fromkeys([*config.import_paths, *self._installed_import_paths])
        if self._file_patches:
            self._file_patches.update_config(config)
