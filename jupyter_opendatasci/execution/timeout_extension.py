"""Asks whether to keep waiting for a step that has reached its timeout. The step runs on meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ..messages import Output
from ..sandbox.base import BaseSandbox, Execution

MIN_ANSWER_SECONDS = 300.0
"""A step whose question has no answer is stopped after this time, or after its timeout if that is longer."""

type WaitConfirmation = Callable[[float, float], Awaitable[bool]]
"""Receives the seconds that the step has run and those that it may run in total without an answer."""


async def execute_with_extension(
    sandbox: BaseSandbox,
    code: str,
    timeout: float,
    on_output: Callable[[Output], None],
    confirm_wait: WaitConfirmation,
) -> Execution:
    """Run `code`, and call `confirm_wait` each time that `timeout` elapses."""
    start_time, limit = time.monotonic(), timeout + max(timeout, MIN_ANSWER_SECONDS)

    async def extend_while_confirmed() -> None:
        offset = 0.0
        while True:
            await asyncio.sleep(timeout)
            if not await confirm_wait(offset + timeout, offset + limit):
                return sandbox.set_timeout(offset + timeout)
            offset = time.monotonic() - start_time
            sandbox.set_timeout(round(offset + limit))

    task = asyncio.create_task(extend_while_confirmed())
    try:
        return await sandbox.execute(code, limit, on_output)
    finally:
        task.cancel()
        await asyncio.wait([task])
        with suppress(asyncio.CancelledError):
            task.result()
