"""Manages the worker process. All users of a model share one `Engine`, from any thread or event loop."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil

from ...errors import ModelError, format_missing_extra
from ..request_cache import Json
from .weights import get_quantised_directory

# The worker can cancel between tokens but not during prompt processing, so it is killed after this timeout.
_CANCEL_TIMEOUT_SECONDS = 1.0
# On a CPU the engine never evicts a cached prompt, so only a restart frees that memory.
MAX_RSS_GROWTH_BYTES = 3 * 2**30
_engines: dict[str, Engine] = {}


@dataclass
class _Job:
    request: bytes
    report: Callable[[Json | Exception], None]
    cancelled: bool = False
    finished: threading.Event = field(default_factory=threading.Event)


class Engine:
    def __init__(self, name: str) -> None:
        self.name = name
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._process: subprocess.Popen[bytes] | None = None
        self._serving = False
        self._initial_rss = 0
        self._current_job: _Job | None = None
        self._job_lock = threading.Lock()
        self._state_lock = threading.RLock()

    @classmethod
    def get_shared(cls, name: str) -> Engine:
        return _engines.setdefault(name, cls(name))

    async def stream_reply(self, request: bytes) -> AsyncGenerator[Json]:
        """Yield the worker's output lines for `request`, up to and including the line with the key `done`."""
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[Json | Exception] = asyncio.Queue()

        def report(line: Json | Exception) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lines.put_nowait, line)

        job = _Job(request, report)
        threading.Thread(target=self._run_job, args=(job,), daemon=True).start()
        try:
            while not isinstance(line := await lines.get(), Exception):
                yield line
                if "done" in line:
                    return
            raise line
        finally:
            if not job.finished.is_set():
                job.cancelled = True
                threading.Thread(target=self._cancel_job, args=(job,), daemon=True).start()

    def stop(self) -> None:
        with self._state_lock:
            process, self._process, self._serving = self._process, None, False
        if process:
            process.kill()
            process.wait()

    def _cancel_job(self, job: _Job) -> None:
        with self._state_lock:
            if self._current_job is not job:
                return
            serving = self._serving
            if serving:
                self._write_line(b"null")
        if not (serving and job.finished.wait(_CANCEL_TIMEOUT_SECONDS)):
            with self._state_lock:
                if self._current_job is job:
                    self.stop()

    def _run_job(self, job: _Job) -> None:
        if self._job_lock.locked():
            job.report({"status": "Waiting for the embedded model"})
        with self._job_lock:
            self._current_job = job
            outcome: Json | Exception
            try:
                outcome = self._generate_reply(job)
            except Exception as error:
                self.stop()
                message = f"The embedded model could not start ({error}). Fix the cause and try again."
                outcome = error if isinstance(error, ModelError) else ModelError(message)
            with self._state_lock:
                self._current_job = None
                job.finished.set()
            job.report(outcome)

    def _generate_reply(self, job: _Job) -> Json:
        process = self._process
        if not (process and self._serving and process.poll() is None) or self._exceeds_memory_limit(process):
            process = self._start_server(job)
        with self._state_lock:
            if job.cancelled:
                return {"done": True}
            self._write_line(job.request)
        job.report({"status": "The embedded model is reading"})
        return _forward_lines(process, job)

    def _exceeds_memory_limit(self, process: subprocess.Popen[bytes]) -> bool:
        rss = psutil.Process(process.pid).memory_info().rss
        self._initial_rss = self._initial_rss or rss
        return rss - self._initial_rss > min(MAX_RSS_GROWTH_BYTES, psutil.virtual_memory().available)

    def _start_server(self, job: _Job) -> subprocess.Popen[bytes]:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ModelError(format_missing_extra("local"))
        directory = get_quantised_directory(self.name)
        if not directory.exists():
            directory = self._prepare_weights(job, directory)
        job.report({"status": f"Loading {self.name}"})
        process = self._spawn_worker(job, "serve", str(directory))
        _forward_lines(process, job)
        self._serving, self._initial_rss = True, 0
        return process

    def _prepare_weights(self, job: _Job, directory: Path) -> Path:
        source = None
        try:
            for line in _read_lines(self._spawn_worker(job, "prepare", self.name, str(directory))):
                source = line.get("source", source)
                if "status" in line:
                    job.report(line)
        except ModelError:
            if source is None:
                raise
            # Quantising at load time needs less memory and no disk space.
            job.report({"notice": "The quantised model could not be stored, so each start will be slow."})
            return Path(source)
        return directory

    def _spawn_worker(self, job: _Job, *arguments: str) -> subprocess.Popen[bytes]:
        self.stop()
        # -P keeps the workspace off `sys.path`. A new session keeps the kernel's SIGINT from the worker.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(os.getpid()), *arguments]
        with self._state_lock:
            if job.cancelled:
                raise ModelError("The request was stopped.")
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
            return self._process

    def _write_line(self, line: bytes) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError):  # `_read_lines` reports a dead process.
                self._process.stdin.write(line + b"\n")
                self._process.stdin.flush()


def _forward_lines(process: subprocess.Popen[bytes], job: _Job) -> Json:
    """Report each output line of `process` to `job`, except the last, which is returned."""
    for line in _read_lines(process):
        if "done" not in line:
            job.report(line)
    return line


def _read_lines(process: subprocess.Popen[bytes]) -> Iterator[Json]:
    for raw in process.stdout or ():
        line: Json = json.loads(raw)
        if "error" in line:
            raise ModelError(line["error"])
        yield line
        if "done" in line:
            return
    raise ModelError("The embedded model's process exited, probably out of memory. Free some and try again.")
