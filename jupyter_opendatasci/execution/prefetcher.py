"""Sends variables while the model is still writing the step that reads them."""

import asyncio

from ..code_analysis.name_usage import NameUsage, find_partial_reads
from ..concurrency import run_on_caller_thread
from .step_executor import StepExecutor
from .task_queue import TaskQueue
from .variable_serializer import VariableBatch


class Prefetcher:
    def __init__(self, executor: StepExecutor, queue: TaskQueue) -> None:
        self._executor = executor
        self._queue = queue
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._scanned_length = 0
        self._is_active = True

    def scan_code(self, partial_code: str) -> None:
        transaction, growth = self._executor.transaction, len(partial_code) - self._scanned_length
        # Scanning after every token would take quadratic time.
        if 0 <= growth < self._scanned_length // 50 or transaction.is_outdated:
            return
        self._scanned_length = len(partial_code)
        names = find_partial_reads(partial_code) - self._tasks.keys() - transaction.known_names
        # This reads no value, and saves a job on the caller thread for each keyword.
        if names := {name for name in names if name in transaction.workspace.variables}:
            self._tasks |= dict.fromkeys(names, asyncio.create_task(self._serialize_variables(names)))

    def cancel(self) -> None:
        self._is_active = False
        for task in self._tasks.values():
            task.cancel()

    async def _serialize_variables(self, names: set[str]) -> None:
        transaction = self._executor.transaction
        batch, _ = await run_on_caller_thread(lambda: transaction.build_batch(NameUsage(names), {}))
        self._queue.submit(lambda: self._preload_batch(batch))

    async def _preload_batch(self, batch: VariableBatch) -> None:
        if self._is_active:
            await self._executor.session.synchronize()
            await self._executor.session.load_batch(batch)
