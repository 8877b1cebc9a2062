"""Runs coroutines for blocking callers.

Turns run on a background event loop, so the caller's loop is never entered or patched. Code that must run
on the caller thread, which owns the user's objects, is scheduled with `run_on_caller_thread`.
"""

import asyncio
import contextlib
import functools
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import Any

CANCEL_TIMEOUT_SECONDS = 1.5
_TICK_SECONDS = 0.05
_caller_executor: ContextVar[CallerThreadExecutor | None] = ContextVar("executor", default=None)
_loop_lock = threading.Lock()


@functools.cache
def _start_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"opendatasci-{pid}", daemon=True).start()
    return loop


def get_background_loop() -> asyncio.AbstractEventLoop:
    # The cache key is the pid, because a forked web worker inherits the loop but not its thread.
    with _loop_lock:
        return _start_loop(os.getpid())


class _InterruptState(threading.local):
    """Holds a SIGINT that arrived while interrupts were deferred, until code can handle the exception."""

    is_deferred = False
    pending: Callable[[], object] | None = None

    def deliver_pending(self) -> None:
        pending, self.pending = self.pending, None
        if pending:
            pending()

    def run_interruptible[T](self, function: Callable[[], T]) -> T:
        was_deferred = self.is_deferred
        try:
            self.is_deferred = False
            self.deliver_pending()
            return function()
        finally:
            self.is_deferred = was_deferred


_interrupts = _InterruptState()


@contextlib.contextmanager
def defer_interrupts() -> Iterator[None]:
    """Defer SIGINT until the block exits. Executor jobs and `tick` callbacks stay interruptible."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def handle_interrupt(*arguments: Any) -> None:
        _interrupts.pending = functools.partial(handler, *arguments)
        if not _interrupts.is_deferred:
            _interrupts.deliver_pending()

    was_deferred, _interrupts.is_deferred = _interrupts.is_deferred, True
    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        _interrupts.is_deferred = was_deferred
        signal.signal(signal.SIGINT, handler)
        _interrupts.deliver_pending()


def defer_interrupts_for_job() -> None:
    """Defer SIGINT for the rest of the current job, once the job can no longer be aborted safely."""
    _interrupts.is_deferred = True


class CallerThreadExecutor:
    """A queue of jobs for one thread, which runs them in `run_until_complete` or `run_pending_jobs`."""

    def __init__(self, wake: Callable[[], None] | None = None) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._wait_depth = 0
        self._wake = wake

    def post_job(self, job: Callable[[], None]) -> None:
        """Queue `job` from any thread, and call `wake` if the caller thread is not waiting."""
        self._jobs.put(job)
        if self._wake and not self._wait_depth:
            self._wake()

    def submit[T](self, function: Callable[[], T]) -> Future[T]:
        """Queue `function` and return a future for its result."""
        future: Future[T] = Future()

        def run_job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(_interrupts.run_interruptible(function))
                except KeyboardInterrupt, SystemExit:
                    # Cancel the awaiting task, and propagate the interrupt on the caller thread too.
                    future.set_exception(asyncio.CancelledError())
                    raise
                except BaseException as error:
                    future.set_exception(error)

        self.post_job(run_job)
        return future

    def run_pending_jobs(self) -> None:
        """Run the queued jobs. Only the caller thread may call this."""
        while not self._jobs.empty():
            self._jobs.get()()

    def start_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run `coroutine` on the background loop with this executor. Cancelling the future cancels it."""

        async def run_with_executor() -> T:
            _caller_executor.set(self)
            return await coroutine

        return asyncio.run_coroutine_threadsafe(run_with_executor(), get_background_loop())

    def run_until_complete[T](
        self, coroutine: Coroutine[Any, Any, T], tick: Callable[[], None] | None = None
    ) -> T:
        """Block until `coroutine` finishes, running its jobs and calling `tick` at least every 50 ms.

        An exception on this thread, such as `KeyboardInterrupt`, cancels `coroutine` and awaits its cleanup.
        """
        finished = threading.Event()

        async def run_and_notify() -> T:
            try:
                return await coroutine
            finally:
                finished.set()

        with defer_interrupts():
            self._wait_depth += 1
            future = self.start_coroutine(run_and_notify())
            future.add_done_callback(lambda _: self._jobs.put(lambda: None))
            try:
                while not future.done():
                    self._run_next_job()
                    _interrupts.run_interruptible(tick or (lambda: None))
                return future.result()
            finally:
                try:
                    if future.cancel():
                        self._run_jobs_until(finished)
                finally:
                    self._wait_depth -= 1
                    if self._wake and not self._jobs.empty():
                        self._wake()

    def _run_next_job(self) -> None:
        try:
            job = self._jobs.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return
        job()

    def _run_jobs_until(self, finished: threading.Event) -> None:
        deadline = time.monotonic() + CANCEL_TIMEOUT_SECONDS
        while not finished.is_set() and time.monotonic() < deadline:
            self._run_next_job()


async def run_on_caller_thread[T](function: Callable[[], T]) -> T:
    """Call `function` on the thread that started this task: in a kernel, the main thread, between cells."""
    executor = _caller_executor.get()
    return await asyncio.wrap_future(executor.submit(function)) if executor else function()


async def commit_on_caller_thread[T](function: Callable[[threading.Event], T]) -> T:
    """Call the atomic `function` on the caller thread, passing it an event that is set on cancellation.

    If `function` completes despite cancellation, its result is returned so that the task can record it,
    and the task is cancelled at its next `await`.
    """
    cancelled = threading.Event()
    if (executor := _caller_executor.get()) is None:
        return function(cancelled)
    future = executor.submit(lambda: function(cancelled))
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        cancelled.set()
        if future.cancel():
            raise
        await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
        if future.exception():
            raise
    if task := asyncio.current_task():
        task.uncancel()
        task.cancel()
    return future.result()


async def run_blocking[T](function: Callable[[], T]) -> T:
    """Call `function` on the caller thread, for its transaction and thread-locals, or else in a worker."""
    if _caller_executor.get() is None:
        return await asyncio.to_thread(function)
    return await run_on_caller_thread(functools.partial(copy_context().run, function))


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion from blocking code, even if the thread has a running event loop."""
    if threading.current_thread().name == f"opendatasci-{os.getpid()}":
        coroutine.close()
        raise RuntimeError("A blocking call was made from inside a turn. Await the async method instead.")
    return CallerThreadExecutor().run_until_complete(coroutine)
