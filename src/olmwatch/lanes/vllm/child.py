"""One run of vLLM: its processes, under a guard, and what they print."""

import asyncio
import json
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from olmwatch.lanes.vllm.command import Launch

GUARD = Path(__file__).with_name("guard.py")
STOP_SECONDS = 5.0


class Child:
    def __init__(self, guard: asyncio.subprocess.Process) -> None:
        self.pid: int | None = None  # Of vLLM's top process.
        self.status: int | None = None  # Its exit status, or minus the signal that ended it.
        self.error: OSError | None = None  # Why it could not be run at all.
        self.gone = asyncio.Event()  # Set once every process has ended, and all that they printed has been read.
        self._guard = guard
        self._known: list[psutil.Process] = []

    def census(self) -> list[psutil.Process]:
        """The processes of this run. Blocks."""
        with suppress(psutil.Error):
            found = psutil.Process(self._guard.pid).children(recursive=True)
            self._known = found or self._known
            return found
        return []

    def bytes_moved(self) -> int:
        """How much they have read and written, which is all that shows of a quiet download. Blocks."""
        total = 0
        for process in self.census():
            with suppress(psutil.Error, AttributeError, ValueError, OSError):  # Not every kernel keeps count.
                io = process.io_counters()
                total += io.read_bytes + io.write_chars
        return total

    async def _follow(self, news: asyncio.StreamReader, program: str, on_output: Callable[[bytes], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            output = tasks.create_task(self._read_output(on_output))
            await self._read_news(news, program)
            if self.status is None:
                self._kill_unguarded()
            await asyncio.wait([output], timeout=1)
            output.cancel()
        await self._guard.wait()
        self.gone.set()

    async def _read_output(self, on_output: Callable[[bytes], None]) -> None:
        assert self._guard.stdout
        while chunk := await self._guard.stdout.read(1 << 14):
            on_output(chunk)
            await asyncio.sleep(0)  # A flood must not keep the loop from its other work.
        on_output(b"\n")

    async def _read_news(self, news: asyncio.StreamReader, program: str) -> None:
        with suppress(ConnectionError):
            async for line in news:
                match json.loads(line):
                    case {"pid": pid}:
                        self.pid = pid
                    case {"status": status}:
                        self.status = status
                    case {"errno": number}:
                        self.error = OSError(number, os.strerror(number), program)

    def _kill_unguarded(self) -> None:
        """Somebody killed the guard, so its job falls to us."""
        if self.pid is not None:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        for process in self._known:
            with suppress(psutil.Error):
                process.kill()  # psutil knows a process by its start time too, so a reused pid is safe.


@asynccontextmanager
async def running(launch: Launch, on_output: Callable[[bytes], None]) -> AsyncIterator[Child]:
    """Run vLLM for the length of the block. Raises OSError if not even the guard can be started."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            guard = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", GUARD),
                stdin=theirs.fileno(),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                start_new_session=True,  # Out of reach of whatever is sent to the daemon's process group.
            )
        news, orders = await asyncio.open_unix_connection(sock=ours)
        child = Child(guard)
        follower = asyncio.create_task(child._follow(news, launch.argv[0], on_output))
        try:
            orders.write(json.dumps({"argv": launch.argv, "env": dict(launch.env)}).encode() + b"\n")
            yield child
        finally:
            with suppress(OSError):
                orders.write_eof()
            try:
                # A process stuck in the driver cannot be killed. The guard keeps at it; we need not wait.
                await asyncio.wait([follower], timeout=STOP_SECONDS)
            finally:
                follower.cancel()
                orders.close()
                await asyncio.sleep(0)  # The transport lets go of the socket on the loop's next turn.
