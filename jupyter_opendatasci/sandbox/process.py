"""The host's connection to a supervisor and its guest. All calls block, on the sandbox's thread."""

import contextlib
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from ..filesystem import close_all
from .channel import Channel, FrameError, encode_message
from .launch_config import KILLED_MESSAGE, LaunchConfig
from .output.collector import BATCH_SECONDS, OutputCollector
from .protocol import CallRequest, ExecuteRequest, GuestStatus, StartRequest, SupervisorRequest, parse_frame
from .system_paths import PACKAGE_DIRECTORY

_logger = logging.getLogger(__name__)
_SUPERVISOR_TIMEOUT_SECONDS = 20
_INTERRUPT_TIMEOUT_SECONDS = 0.4
"""The time that interrupted code has to stop, which preserves its variables, before it is killed."""
_PIPE_BYTES = 1 << 16
_OUTPUT_LIMIT_MESSAGE = (
    "The code was stopped because it printed or displayed too much. Show a summary or a sample."
)


class Outcome[Response](NamedTuple):
    response: Response | None
    """None if the guest exited or was killed before it responded."""
    status: GuestStatus
    fds: Sequence[int] = ()
    timed_out: bool = False


def build_python_command(module: str, root: str) -> list[str]:
    """Return a command that runs `main` of the sandbox's `module` and imports nothing from `root`."""
    paths = [path for path in sys.path if os.path.isabs(path) and os.path.realpath(path) != root]
    # The package's parent may be `root`, so it is on `sys.path` for that one import only.
    code = (
        f"import sys; sys.path.insert(0, {os.path.dirname(PACKAGE_DIRECTORY)!r}); "
        "import jupyter_opendatasci; del sys.path[0]; "
        f"sys.path += [path for path in {paths!r} if path not in sys.path]; "
        f"from {__package__}.{module} import main; main()"
    )
    return [sys.executable, "-P", "-c", code]


class SandboxProcesses:
    def __init__(self, config: LaunchConfig, environment: dict[str, str], launcher: Sequence[str]) -> None:
        """Start the supervisor. `launcher` is the prefix of the guest's command."""
        with contextlib.ExitStack() as child_resources, contextlib.ExitStack() as host_resources:

            def create_channel() -> tuple[Channel, int]:
                host_socket, child_socket = socket.socketpair()
                host_resources.enter_context(host_socket)
                return Channel(host_socket), child_resources.enter_context(child_socket).fileno()

            def create_pipe() -> tuple[int, int]:
                reader, writer = os.pipe()
                host_resources.callback(os.close, reader)
                child_resources.callback(os.close, writer)
                os.set_blocking(reader, False)
                return reader, writer

            (self._supervisor, supervisor_fd), (self._guest, guest_fd) = create_channel(), create_channel()
            self._readers, writers = zip(create_pipe(), create_pipe(), create_pipe(), strict=True)
            self._guest.socket.setblocking(False)
            self._supervisor.socket.settimeout(_SUPERVISOR_TIMEOUT_SECONDS)
            guest_command = [*launcher, *build_python_command("guest.main", config.root)]
            self._process = subprocess.Popen(
                [
                    *build_python_command("supervisor.main", config.root),
                    str(os.getpid()),
                    config.root,
                    *guest_command,
                ],
                stdin=supervisor_fd,
                stdout=subprocess.DEVNULL,
                stderr=writers[1],
                cwd="/",
                env=environment,
                start_new_session=True,  # Jupyter's interrupt signals the kernel's whole process group.
            )
            with contextlib.suppress(OSError):  # The first request reports a dead supervisor.
                socket.send_fds(self._supervisor.socket, [b"\0"], [guest_fd, *writers, *self._readers])
                self._supervisor.send(config)
            self._resources = host_resources.pop_all()
        self._guest_pid = 0
        self._is_sending = False
        self.timeout = 0.0
        """The seconds that the running request may take. Another thread may change it."""

    @property
    def is_alive(self) -> bool:
        """The guest sends nothing between requests, so a readable socket means EOF or a protocol error."""
        poller = select.poll()
        poller.register(self._guest.socket, select.POLLIN)
        return not poller.poll(0) and self._process.poll() is None

    @property
    def supervisor_failure(self) -> str:
        """An error message if the supervisor has exited other than by SIGKILL or SIGTERM, or else ""."""
        exit_code = self._process.poll()
        if exit_code in (None, 0, -signal.SIGKILL):
            return ""
        return f"The sandbox's supervisor exited with code {exit_code}."

    def query_supervisor(self, request: SupervisorRequest) -> GuestStatus:
        """Send `request` and return the response. If the supervisor is dead, its `pid` is 0."""
        self._notify_supervisor(request)
        try:
            status, _ = self._supervisor.receive(GuestStatus)
        except (OSError, EOFError) as error:
            _logger.info("The supervisor did not respond to %r and is killed: %r", request.action, error)
            self._process.kill()
            self._process.wait()
            return GuestStatus(exit_reason=KILLED_MESSAGE)
        self._guest_pid = status.pid
        return status

    def send_request[Response: Struct](
        self,
        request: StartRequest | ExecuteRequest | CallRequest,
        fds: Sequence[int],
        response_type: type[Response],
        collector: OutputCollector,
        timeout: float,
        cancel_event: threading.Event,
    ) -> Outcome[Response]:
        """Send `request` to the guest and wait. `timeout`, `cancel_event` and the output limit abort it."""
        self._guest.queue_frame(encode_message(request), fds)
        self._is_sending = True
        self._notify_supervisor(SupervisorRequest("begin"))
        start_time, self.timeout = time.monotonic(), timeout
        result, exit_reason, exceeded_limit, timed_out = None, "", "", False

        def has_timed_out() -> bool:
            return time.monotonic() - start_time > self.timeout

        def should_abort() -> bool:
            return cancel_event.is_set() or collector.is_over_limit or has_timed_out()

        try:
            result = self._wait_for_response(response_type, collector, should_abort)
            if result is None and collector.is_over_limit:
                exceeded_limit, exit_reason = "OutputLimit", _OUTPUT_LIMIT_MESSAGE
            elif result is None:
                if timed_out := has_timed_out():
                    exit_reason = f"The code was stopped at its time limit of {round(self.timeout, 2):g} s."
                self._notify_supervisor(SupervisorRequest("interrupt"))
                deadline = time.monotonic() + _INTERRUPT_TIMEOUT_SECONDS
                result = self._wait_for_response(
                    response_type, collector, lambda: time.monotonic() > deadline
                )
        except FrameError as error:
            exit_reason = exit_reason or f"The sandbox sent {error}, and was stopped."
        except EOFError, OSError:
            pass  # The guest has exited, and its status has the reason.
        finally:
            is_usable = result is not None and not exit_reason
            status = self.query_supervisor(SupervisorRequest("report")) if is_usable else self.kill_guest()
        status.exit_reason = exit_reason or status.exit_reason
        status.exceeded_limit = exceeded_limit or status.exceeded_limit
        response, response_fds = result or (None, [])
        return Outcome(response, status, response_fds, timed_out)

    def _wait_for_response[Response: Struct](
        self, response_type: type[Response], collector: OutputCollector, should_abort: Callable[[], bool]
    ) -> tuple[Response, list[int]] | None:
        """Write the queued request and collect output until the response. Return None on `should_abort`."""
        poller, frame = select.poll(), None
        for fd in (*self._readers, self._guest.socket.fileno()):
            poller.register(fd, select.POLLIN)
        try:
            while not should_abort():
                with contextlib.suppress(BlockingIOError):
                    self._is_sending = self._is_sending and not self._guest.write_chunk()
                poller.modify(self._guest.socket, select.POLLIN | (select.POLLOUT if self._is_sending else 0))
                for fd, events in poller.poll(BATCH_SECONDS * 1000):
                    if fd in self._readers:
                        if self._read_pipe(fd, collector) == b"":
                            poller.unregister(fd)
                    elif events != select.POLLOUT and (frame := self._guest.read_chunk()):
                        if self._is_sending:
                            raise FrameError("a response before the request was complete")
                        return parse_frame(response_type, *frame), frame[1]
                collector.flush_if_due()
                if self._process.poll() is not None:
                    raise EOFError
        except FrameError:
            close_all(frame[1] if frame else ())
            raise
        finally:
            self.drain_pipes(collector)
        return None

    def drain_pipes(self, collector: OutputCollector | None) -> None:
        for fd in self._readers:
            # Bounded, because a background thread of the code may still be writing.
            for _ in range(16):
                if len(self._read_pipe(fd, collector) or b"") < _PIPE_BYTES:
                    break

    def kill_guest(self) -> GuestStatus:
        """Kill the guest's process tree. The supervisor keeps running, to clean up if the host dies."""
        status = self.query_supervisor(SupervisorRequest("kill"))
        if not status.pid and self._guest_pid:
            with contextlib.suppress(OSError):
                os.killpg(self._guest_pid, signal.SIGKILL)
        self._guest_pid = 0
        return status

    def close(self) -> None:
        """Kill the guest and the supervisor, without removing the sandbox's directory."""
        self.kill_guest()
        self._process.kill()
        self._process.wait()
        self._guest.close()
        self._resources.close()

    def _notify_supervisor(self, request: SupervisorRequest) -> None:
        with contextlib.suppress(OSError):  # The guest exits with the supervisor, which is detected.
            self._supervisor.send(request)

    def _read_pipe(self, fd: int, collector: OutputCollector | None) -> bytes | None:
        try:
            data = os.read(fd, _PIPE_BYTES)
        except BlockingIOError:
            return None
        if collector and data:
            stdout, stderr, _ = self._readers
            if fd in (stdout, stderr):
                collector.write_stream("stdout" if fd == stdout else "stderr", data)
            else:
                collector.write_display(data)
        return data
