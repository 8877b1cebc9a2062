"""The blocking implementation of a sandbox: its directory, its process launches and its requests."""

import contextlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from ..errors import SandboxError
from ..filesystem import close_all
from ..messages import Output
from . import macos, protocol
from .base import Confinement, Execution, Reply, SandboxDiedError, SandboxSpec
from .baseline import ConfinementBaseline
from .channel import FrameError
from .cleanup import remove_directory
from .environment import cache_font_list, prepare_guest_environment
from .launch_config import KILLED_MESSAGE, STAGING_SUBDIRECTORY, LaunchConfig
from .mechanisms import MECHANISMS, Feature, Mechanism, needs_static_grants, select_fallback
from .output.collector import OutputCollector, strip_terminal_codes
from .process import Outcome, SandboxProcesses
from .read_policy import ReadPolicy, find_private_paths, select_outermost
from .self_test import create_probe_targets
from .staged_file import StagedFile
from .staging import Staging
from .static_grants import MAX_SCANNED_ENTRIES, StaticGrants, append_access_advice
from .system_paths import find_import_directories, find_installed_paths

_START_TIMEOUT_SECONDS = 120
_PLATFORM_MECHANISMS: dict[str, Mechanism] = {"linux": "landlock", "darwin": "sandbox-exec"}
_MAX_REFUSED_DIRECTORIES = 20
_logger = logging.getLogger(__name__)


class SandboxRunner:
    def __init__(self, spec: SandboxSpec, confined: bool, baseline: ConfinementBaseline) -> None:
        self._baseline = baseline
        self._spec = spec
        self._root = os.path.realpath(spec.root)
        self._readable = [os.path.realpath(path) for path in spec.readable]
        self._import_paths = list(spec.import_paths)
        self._mechanism = _PLATFORM_MECHANISMS.get(sys.platform, "none") if confined else "none"
        problem = "This system has no confinement." if confined else "Confinement is turned off."
        self._problems = [problem] if self._mechanism == "none" else []
        self._ungranted_paths: tuple[str, ...] = ()
        self._static_grants: StaticGrants | None = None
        self._directory = ""
        self._processes: SandboxProcesses | None = None
        self._config: LaunchConfig | None = None
        self.confinement: Confinement | None = None
        self._is_running = self._is_busy = False
        self._pending_config: LaunchConfig | None = None

    @property
    def is_alive(self) -> bool:
        processes, grants = self._processes, self._static_grants
        if grants and not self._is_busy and grants.is_stale():
            return False
        with contextlib.suppress(ValueError):  # The sandbox's thread has closed the socket.
            return self._is_running and processes is not None and (self._is_busy or processes.is_alive)
        return False

    def start(self, cancel_event: threading.Event) -> Confinement:
        return self.confinement or self.restart(cancel_event)

    def restart(self, cancel_event: threading.Event) -> Confinement:
        previous = self._mechanism, list(self._problems)
        try:
            confinement = self._describe_confinement(self._launch_with_fallback(cancel_event))
            self._baseline.accept_confinement(confinement)
        except (OSError, SandboxError) as error:
            self._mechanism, self._problems = previous
            if self._processes:
                self._processes.kill_guest()
            if isinstance(error, OSError):
                raise SandboxError(f"The sandbox could not start: {error}.") from None
            raise
        self.confinement, self._is_running = confinement, True
        return confinement

    def execute(
        self, code: str, timeout: float, on_output: Callable[[Output], None], cancel_event: threading.Event
    ) -> Execution:
        collector = OutputCollector(on_output)
        request = protocol.ExecuteRequest(code, self._pending_config)
        outcome = self._send_request(request, (), protocol.ExecuteResponse, collector, timeout, cancel_event)
        response, guest = outcome.response or protocol.ExecuteResponse(), outcome.status
        status: Literal["ok", "error", "timeout", "crashed"]
        if outcome.timed_out:
            status, error_type = "timeout", "TimeoutError"
            stack = response.traceback.rpartition("\nKeyboardInterrupt")[0]
            error = f"{stack}\n{guest.exit_reason}".lstrip()
        elif guest.exit_reason or not outcome.response:
            status, error_type, error = "crashed", guest.exceeded_limit or "Crash", guest.exit_reason
        else:
            status, error_type = "error" if response.error_type else "ok", response.error_type
            error = append_access_advice(response.traceback) if self._static_grants else response.traceback
        read_paths, refused_directories = self._collect_accessed_paths(response, guest)
        outputs = collector.finish(error or error_type)
        return Execution(status, outputs, error_type, refused_directories, read_paths, response.error_line)

    def set_timeout(self, timeout: float) -> None:
        """Replace the timeout of the running request. Any thread may call this."""
        if processes := self._processes:
            processes.timeout = timeout

    def call(
        self, function: str, value: Any, fds: Sequence[int], timeout: float, cancel_event: threading.Event
    ) -> Reply:
        request = protocol.CallRequest(function, value, self._pending_config)
        response, guest, response_fds, _ = self._send_request(
            request, fds, protocol.CallResponse, OutputCollector(), timeout, cancel_event
        )
        if response and not response.error and not guest.exit_reason:
            return Reply(response.value, response_fds)
        close_all(response_fds)
        if guest.exit_reason or response is None:
            raise SandboxDiedError(guest.exit_reason)
        raise SandboxError(strip_terminal_codes(response.error))

    def allow_path(self, path: Path) -> None:
        real_path = os.path.realpath(path)
        if self._build_read_policy().is_private(real_path):
            raise SandboxError(f"{path} has credentials or system state, and cannot be opened to the agent.")
        self._readable.append(real_path)
        self._extend_read_access()

    def set_import_paths(self, paths: Sequence[str]) -> None:
        if list(paths) != self._import_paths:
            self._import_paths = list(paths)
            self._extend_read_access()

    def list_staged(self) -> list[StagedFile]:
        return self._open_staging().list_changes() if self._directory else []

    def reset_staged(self, files: Sequence[StagedFile]) -> None:
        if files or (self._directory and not self._open_staging().is_empty()):
            self._open_staging().reset(files)

    def close(self) -> None:
        self._is_running = False
        if self._processes:
            self._processes.kill_guest()
        # The supervisor is closed last, so that it finishes the cleanup if the host dies now.
        if self._directory:
            cache_font_list(f"{self._directory}/scratch")
            remove_directory(self._directory)
        if self._processes:
            self._processes.close()
        self._processes, self._directory = None, ""

    def _open_staging(self) -> Staging:
        return Staging(self._root, f"{self._ensure_directory()}/{STAGING_SUBDIRECTORY}")

    def _ensure_directory(self) -> str:
        if not os.path.isdir(self._directory):
            # The name is hidden, so that granting the parent directory does not expose it to any guest.
            self._directory = os.path.realpath(tempfile.mkdtemp(prefix=".opendatasci-"))
            os.makedirs(f"{self._directory}/{STAGING_SUBDIRECTORY}/written")
        return self._directory

    def _build_config(self) -> LaunchConfig:
        private, directory = find_private_paths(self._root), self._ensure_directory()
        installed = find_installed_paths(self._import_paths, self._root, [*private, directory])
        return LaunchConfig(
            self._mechanism,
            directory,
            self._root,
            [*self._readable, f"{directory}/probes/allowed"],
            self._import_paths,
            find_import_directories(self._import_paths, self._root, installed),
            installed,
            private,
            self._spec.memory_limit_mb,
            self._spec.disk_limit_mb,
            self._ungranted_paths,
        )

    def _build_read_policy(self) -> ReadPolicy:
        private = self._config.private if self._config else find_private_paths(self._root)
        return ReadPolicy(self._root, self._readable, (), private)

    def _launch_with_fallback(self, cancel_event: threading.Event) -> dict[str, bool]:
        """Launch the guest with the strongest mechanism that works, and return its self-test's results."""
        missing_features: set[Feature] = set()
        while True:
            response = self._launch_guest(cancel_event)
            if response.ungranted_paths:
                _logger.info("Landlock cannot grant %s; using the broker.", response.ungranted_paths)
                self._ungranted_paths += response.ungranted_paths
            elif not response.problem:
                return response.guards
            elif self._mechanism == "none":
                raise SandboxError(f"The sandbox could not start. {response.problem}")
            else:
                _logger.info("The mechanism %r is unavailable: %s", self._mechanism, response.problem)
                self._problems.append(response.problem)
                missing_features.update(response.missing_features)
                self._mechanism = select_fallback(self._mechanism, missing_features)

    def _describe_confinement(self, guards: dict[str, bool]) -> Confinement:
        problems = list(dict.fromkeys(self._problems))
        if self._static_grants and not self._static_grants.is_complete:
            guards["secret files"] = False
            problems.append(
                f"The readable directories have more than {MAX_SCANNED_ENTRIES:,} entries, so not all were "
                "searched for secrets. Start the notebook in a smaller directory."
            )
        if not problems and (failed := ", ".join(name for name, holds in guards.items() if not holds)):
            problems.append(f"These guards failed the sandbox's self-test: {failed}.")
        return Confinement(MECHANISMS[self._mechanism].display_name, guards, " ".join(problems))

    def _launch_guest(self, cancel_event: threading.Event) -> protocol.StartResponse:
        self._is_running, self.confinement = False, None
        if not os.path.isdir(self._root):
            raise SandboxError(f"The working directory {self._root} does not exist.")
        if self._processes:
            self._processes.kill_guest()
        config = self._config = self._build_config()
        cache_font_list(config.temp_directory)
        for directory in (config.temp_directory, config.shared_memory):
            remove_directory(directory)
            os.makedirs(directory, exist_ok=True)
        launcher = macos.build_launcher(config) if config.mechanism == "sandbox-exec" else []
        environment = prepare_guest_environment(config.temp_directory)
        old_processes, self._processes = self._processes, SandboxProcesses(config, environment, launcher)
        if old_processes:
            old_processes.close()
        collector = OutputCollector()
        with create_probe_targets(config) as port:
            self._static_grants = StaticGrants(config) if needs_static_grants(config.mechanism) else None
            grants = list(self._static_grants.grants) if self._static_grants else []
            request = protocol.StartRequest(config, grants, port)
            response, guest, _, timed_out = self._processes.send_request(
                request, (), protocol.StartResponse, collector, _START_TIMEOUT_SECONDS, cancel_event
            )
        # If the supervisor crashed, a problem that the guest had time to report is only its symptom.
        supervisor_failure = self._processes.supervisor_failure
        if response and not supervisor_failure and (not response.guards or not guest.exit_reason):
            return response
        self._processes.drain_pipes(collector)
        output = "".join(output.text for output in collector.finish()).strip()
        reason = output.rpartition("\n")[2] or supervisor_failure or guest.exit_reason
        reason = f"It did not respond within {_START_TIMEOUT_SECONDS} s." if timed_out else reason
        # A guest that raises closes its socket before it exits, so the supervisor may SIGKILL it first.
        has_failed = supervisor_failure or "Traceback (most recent" in output
        was_killed = guest.exit_reason == KILLED_MESSAGE and not has_failed
        # An external kill is no evidence that the mechanism is unavailable.
        if config.mechanism == "none" or cancel_event.is_set() or guest.exceeded_limit or was_killed:
            raise SandboxError(f"The sandbox could not start. {reason}")
        return protocol.StartResponse(
            {},
            f"The confined process could not start: {reason.rstrip('.')}. If a container or service profile "
            "restricts Jupyter's system calls, allow those that confinement needs.",
            # Each further attempt could take the whole timeout again.
            ("landlock", "seccomp") if timed_out else (),
        )

    def _extend_read_access(self) -> None:
        if not self._processes or not self._is_running:
            return
        if self._mechanism == "sandbox-exec" or self._static_grants:
            self._is_running = False
            self._processes.kill_guest()
            return
        self._config = self._pending_config = self._build_config()
        self._processes.query_supervisor(protocol.SupervisorRequest("configure", self._config))

    def _send_request[Response: Struct](
        self,
        request: protocol.ExecuteRequest | protocol.CallRequest,
        fds: Sequence[int],
        response_type: type[Response],
        collector: OutputCollector,
        timeout: float,
        cancel_event: threading.Event,
    ) -> Outcome[Response]:
        if not self._is_running or not self._processes:
            return Outcome(None, protocol.GuestStatus(exit_reason="The sandbox's process has ended."))
        self._processes.drain_pipes(None)  # Discard what background threads printed between steps.
        self._is_busy = True
        try:
            outcome = self._processes.send_request(
                request, fds, response_type, collector, timeout, cancel_event
            )
            self._is_running, self._pending_config = not outcome.status.exit_reason, None
        except FrameError as error:
            raise SandboxError(f"The sandbox cannot accept {error}.") from None
        finally:
            self._is_busy = False
        return outcome

    def _collect_accessed_paths(
        self, response: protocol.ExecuteResponse, guest: protocol.GuestStatus
    ) -> tuple[list[Path], list[Path]]:
        """Return the files that a step read, and the outermost refused directories that could be granted."""
        read_paths, refused_paths = guest.read_paths, guest.refused_paths
        if self._mechanism != "landlock":
            # The guest reports these paths itself, so they are untrusted.
            policy = self._build_read_policy()
            read_paths = list(filter(policy.is_granted, _resolve_paths(response.read_paths)))
            ungranted = [
                path for path in _resolve_paths(response.refused_paths) if not policy.is_granted(path)
            ]
            refused_paths = list(filter(None, map(policy.find_grantable_directory, ungranted)))
        roots = select_outermost(refused_paths)[:_MAX_REFUSED_DIRECTORIES]
        return list(map(Path, read_paths)), list(map(Path, roots))


def _resolve_paths(paths: Sequence[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if "\0" not in path]
