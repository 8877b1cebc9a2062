"""Runs a working copy's jobs one at a time, in order, including background jobs."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from ..errors import OpenDataSciError

_logger = logging.getLogger(__name__)


class TaskQueue:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    def submit(self, job: Callable[[], Awaitable[object]]) -> None:
        """Run `job` in the background, before the next `acquire`. It must not need the caller thread."""
        self._tasks = [task for task in self._tasks if not task.done()]
        self._tasks.append(asyncio.create_task(self._run(job)))

    @contextlib.asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        # An interrupt cancels this wait, but not the background jobs.
        if pending := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(pending)
        async with self._lock:
            yield

    async def cancel(self) -> None:
        if pending := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(pending)

    async def _run(self, job: Callable[[], Awaitable[object]]) -> None:
        try:
            async with self._lock:
                await job()
        except (OpenDataSciError, OSError) as error:  # The next foreground job raises the same error.
            _logger.debug("A background job failed: %s", type(error).__name__)
