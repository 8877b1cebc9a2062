"""The local sandbox: a confined process that runs the user's Python interpreter."""

import asyncio
import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SandboxError
from ..filesystem import close_all
from ..messages import Output
from .base import BaseSandbox, BaseSandboxFactory, Confinement, Execution, Reply, SandboxSpec
from .baseline import ConfinementBaseline
from .staged_file import StagedFile

if TYPE_CHECKING:
    from .runner import SandboxRunner

JobQueue = queue.SimpleQueue[Callable[[], None] | None]


class LocalSandboxFactory(BaseSandboxFactory):
    def __init__(self, *, confined: bool = True) -> None:
        self.confined = confined
        self._baseline = ConfinementBaseline()

    def create(self, spec: SandboxSpec) -> LocalSandbox:
        return LocalSandbox(spec, self._baseline, confined=self.confined)


class LocalSandbox(BaseSandbox):
    """Runs requests on a dedicated thread, which keeps them in order and serves any event loop."""

    supports_set_timeout = True

    def __init__(self, spec: SandboxSpec, baseline: ConfinementBaseline, *, confined: bool) -> None:
        if os.name != "posix":
            raise SandboxError("The agent cannot run code on Windows itself: start Jupyter inside WSL 2.")
        from .runner import SandboxRunner

        self._runner = SandboxRunner(spec, confined, baseline)
        self._jobs: JobQueue = queue.SimpleQueue()
        self._cancel_events: set[threading.Event] = set()
        self._closed: Future[None] = Future()
        self._closed.set_running_or_notify_cancel()
        arguments = (self._jobs, self._runner, self._closed)
        threading.Thread(target=_run_worker, args=arguments, name="opendatasci-sandbox", daemon=True).start()
        self._finalizer = weakref.finalize(self, self._jobs.put, None)
        self._finalizer.atexit = False  # At exit, the supervisor cleans up.

    @property
    def alive(self) -> bool:
        return self._runner.is_alive

    async def start(self) -> Confinement:
        return await self._run_job(self._runner.start, cancellable=False)

    async def restart(self) -> None:
        await self._run_job(self._runner.restart, cancellable=False)

    async def execute(self, code: str, timeout: float, on_output: Callable[[Output], None]) -> Execution:
        loop = asyncio.get_running_loop()

        def forward_output(output: Output) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(on_output, output)

        await self._ensure_started()
        return await self._run_job(lambda cancel: self._runner.execute(code, timeout, forward_output, cancel))

    def set_timeout(self, timeout: float) -> None:
        self._runner.set_timeout(timeout)

    async def call(self, function: str, value: Any, fds: Sequence[int] = (), *, timeout: float) -> Reply:
        await self._ensure_started()
        return await self._run_job(lambda cancel: self._runner.call(function, value, fds, timeout, cancel))

    async def allow(self, path: Path) -> None:
        await self._run_job(lambda _: self._runner.allow_path(path))

    async def set_import_paths(self, paths: Sequence[str]) -> None:
        await self._run_job(lambda _: self._runner.set_import_paths(paths))

    async def staged(self) -> list[StagedFile]:
        return await self._run_job(lambda _: self._runner.list_staged())

    async def reset_staged(self, files: Sequence[StagedFile] = ()) -> None:
        if files:
            await self._ensure_started()  # Only a supervisor removes the copies if the host dies.
        await self._run_job(lambda _: self._runner.reset_staged(files))

    async def close(self) -> None:
        self._finalizer()
        for cancel_event in list(self._cancel_events):
            cancel_event.set()
        await asyncio.shield(asyncio.wrap_future(self._closed))

    async def _ensure_started(self) -> None:
        if self._runner.confinement is None:
            await self.start()

    async def _run_job[T](self, job: Callable[[threading.Event], T], *, cancellable: bool = True) -> T:
        """Queue `job` and await it. If `cancellable`, cancellation stops it and waits; else it runs on."""
        if not self._finalizer.alive:
            raise SandboxError("The sandbox is closed.")
        future: Future[T] = Future()
        cancel_event = threading.Event()

        def complete_future() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    if cancel_event.is_set():
                        raise SandboxError("The sandbox is closed.")
                    future.set_result(job(cancel_event))
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._cancel_events.discard(cancel_event)

        self._cancel_events.add(cancel_event)
        self._jobs.put(complete_future)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if cancellable and not future.cancel():
                cancel_event.set()
                future.add_done_callback(_close_reply_fds)
                with contextlib.suppress(Exception):
                    await asyncio.wrap_future(future)
            raise


def _close_reply_fds(future: Future[Any]) -> None:
    if not future.exception() and isinstance(reply := future.result(), Reply):
        close_all(reply.fds)


def _run_worker(jobs: JobQueue, runner: SandboxRunner, closed: Future[None]) -> None:
    while job := jobs.get():
        job()
        del job  # It references the sandbox, which would prevent garbage collection.
    try:
        runner.close()
    finally:
        closed.set_result(None)
