"""Waiting on conditions. The deadlines are generous: they end a broken test, and measure nothing."""

import asyncio
import time

DEADLINE = 90


def until(condition, what=None, deadline=DEADLINE):
    """Wait until `condition()` is true, and return it."""
    end = time.monotonic() + deadline
    while not (result := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what or condition}"
        time.sleep(0.03)
    return result


async def eventually(condition, what=None, deadline=DEADLINE):
    """`until`, for tests that run an event loop."""
    end = time.monotonic() + deadline
    while not (result := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what or condition}"
        await asyncio.sleep(0.02)
    return result
