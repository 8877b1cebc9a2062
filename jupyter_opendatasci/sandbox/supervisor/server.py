"""Serves the host's requests, enforces the limits, and cleans up when the host exits."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time

from ..channel import Channel
from ..cleanup import remove_directory
from ..launch_config import KILLED_MESSAGE, LaunchConfig
from ..protocol import GuestStatus, SupervisorRequest
from .broker import Broker
from .limits import LimitMonitor
from .process_tree import ProcessTree

_BUSY_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.25
_MIN_CHECKED_REQUEST_SECONDS = 0.01


class Supervisor:
    def __init__(self, host_socket: socket.socket, guest_socket: socket.socket, guest_pid: int) -> None:
        self._host = Channel(host_socket)
        self._config, _ = self._host.receive(LaunchConfig)
        self._tree = ProcessTree(guest_pid)
        self._monitor = LimitMonitor(self._config, self._tree)
        self._request_started_at = 0.0
        self._status = GuestStatus(guest_pid)
        self._broker = Broker(self._config, self._tree) if self._config.mechanism == "landlock" else None
        if self._broker:
            threading.Thread(target=self._broker.serve, args=(Channel(guest_socket),), daemon=True).start()

    def run(self, host_pid: int) -> None:
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                self._serve_requests(host_pid)
        finally:
            self._kill_guest()
            if os.getppid() != host_pid or sys.exception() is None:
                remove_directory(self._config.directory)

    def _serve_requests(self, host_pid: int) -> None:
        is_busy, checked_at = False, time.monotonic()
        # A forked child of the host can keep the socket open, so EOF alone does not detect the host's exit.
        while os.getppid() == host_pid:
            interval = _BUSY_POLL_SECONDS if is_busy else _IDLE_POLL_SECONDS
            if select.select([self._host.socket], [], [], interval)[0]:
                request, _ = self._host.receive(SupervisorRequest)
                is_busy = request.action in ("begin", "interrupt")
                self._handle_request(request)
                if not is_busy:
                    self._send_status()
            elif not is_busy:
                self._compile_while_idle()
            if time.monotonic() - checked_at >= interval:
                self._check_guest()
                checked_at = time.monotonic()

    def _handle_request(self, request: SupervisorRequest) -> None:
        match request.action:
            case "begin":
                self._request_started_at = time.monotonic()
            case "report" if time.monotonic() - self._request_started_at > _MIN_CHECKED_REQUEST_SECONDS:
                self._check_guest()  # The step that exceeded a limit must be the one that fails.
            case "configure" if self._broker and request.config:
                self._broker.view.extend_read_access(request.config)
            case "interrupt" if not self._status.exit_reason:
                self._tree.send_signal(signal.SIGINT)
            case "kill":
                self._kill_guest()

    def _send_status(self) -> None:
        if self._broker:
            self._status.read_paths, self._status.refused_paths = self._broker.view.pop_accessed_paths()
        self._host.send(self._status)

    def _compile_while_idle(self) -> None:
        deadline = time.monotonic() + _IDLE_POLL_SECONDS
        while self._broker and time.monotonic() < deadline and self._broker.compiler.compile_next_source():
            if select.select([self._host.socket], [], [], 0)[0]:
                return

    def _check_guest(self) -> None:
        if self._status.exit_reason:
            return
        self._tree.reap_children()
        if self._tree.exit_code is not None:
            self._kill_guest()
        elif exceeded := self._monitor.find_exceeded_limit():
            self._kill_guest()
            self._status.exceeded_limit, reason, advice = exceeded
            self._status.exit_reason = f"The code was stopped because it {reason}. {advice}."

    def _kill_guest(self) -> None:
        if not self._status.exit_reason:
            self._tree.kill()
            self._status.exit_reason = _describe_exit(self._tree.exit_code)


def _describe_exit(code: int | None) -> str:
    if code is None or code == -signal.SIGKILL:
        return KILLED_MESSAGE
    if code >= 0:
        return f"The sandbox's process exited with code {code}."
    return f"The sandbox's process crashed: {signal.strsignal(-code)}."
