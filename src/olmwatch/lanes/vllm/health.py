"""Telling a vLLM that is loading, or just busy, from one that is dead."""

import asyncio
import time

import aiohttp

from olmwatch.lanes.vllm.child import Child
from olmwatch.lanes.vllm.command import HOST
from olmwatch.lanes.vllm.diagnosis import SEE_THE_LOG, Cause, Failure, port_taken
from olmwatch.lanes.vllm.ports import stranger_listens
from olmwatch.lanes.vllm.transcript import Transcript
from olmwatch.settings.schema import MIB, ServerSettings

LOADING_POLL_SECONDS = 0.25
LOADING_REPLY_SECONDS = 5.0
BYTES_THAT_SHOW_PROGRESS = 4 * MIB
REFUSALS_THAT_MEAN_DEATH = 3


async def until_loaded(child: Child, transcript: Transcript, port: int, settings: ServerSettings) -> Failure | None:
    """Wait until vLLM answers, for as long as it shows progress."""
    news, moved, progress_at = 0, 0, time.monotonic()
    while not await _healthy(port, LOADING_REPLY_SECONDS):
        moved_now = await asyncio.to_thread(child.bytes_moved)
        if transcript.news != news or abs(moved_now - moved) >= BYTES_THAT_SHOW_PROGRESS:
            news, moved, progress_at = transcript.news, moved_now, time.monotonic()
        elif time.monotonic() - progress_at > settings.load_seconds:
            return Failure(
                Cause.OTHER,
                f"it showed no progress for {settings.load_seconds:g} s. "
                f"If it is only slow, raise server.load_seconds. {SEE_THE_LOG}",
            )
        await asyncio.sleep(min(settings.poll_interval, LOADING_POLL_SECONDS))
    if await asyncio.to_thread(lambda: stranger_listens(port, child.census())):
        return port_taken(port)
    return None


async def until_unhealthy(port: int, settings: ServerSettings) -> Failure:
    """Wait until /health fails for good. A server under load may be slow to answer, but does not refuse."""
    refusals = 0
    while refusals < REFUSALS_THAT_MEAN_DEATH:
        await asyncio.sleep(settings.poll_interval)
        healthy = await _healthy(port, settings.stall_seconds)
        if healthy is None:
            return Failure(Cause.OTHER, f"it did not answer for {settings.stall_seconds:g} s. {SEE_THE_LOG}")
        refusals = 0 if healthy else refusals + 1
    return Failure(Cause.OTHER, f"its health check fails. {SEE_THE_LOG}")


async def _healthy(port: int, seconds: float) -> bool | None:
    """What /health says, or None if it says nothing in time."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=seconds), trust_env=False) as session,
            session.get(f"http://{HOST}:{port}/health", allow_redirects=False) as reply,
        ):
            return reply.status == 200
    except TimeoutError:
        return None
    except (aiohttp.ClientError, OSError):
        return False
