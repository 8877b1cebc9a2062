"""Polling with a timeout."""

import asyncio
import time

TIMEOUT_SECONDS = 60
_INTERVAL_SECONDS = 0.02


def wait_until(condition):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} s"
        time.sleep(_INTERVAL_SECONDS)
    return result


async def wait_until_async(condition):
    """Run `wait_until` in a thread, so that the event loop keeps running."""
    return await asyncio.to_thread(wait_until, condition)
