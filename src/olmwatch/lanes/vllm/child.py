"""One run of vLLM: its processes, under a guard, and what they print."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil

from olmwatch.lanes.vllm.command import Launch

GUARD = Path(__file__).with_name("guard.py")


class Child:
    """Starts vLLM. Raises OSError if not even the guard can be started. End it with `stop`, then `close`."""

    def __init__(self, launch: Launch, on_output: Callable[[bytes], None]) -> None:
        self.pid: int | None = None  # Of vLLM's top process.
        self.status: int | None = None  # Its exit status, or minus the signal that ended it.
        self.error: OSError | None = None  # Why it could not be run at all.
        self._launch = launch
        self._on_output = on_output
        self._known: list[psutil.Process] = []
        self._line, theirs = socket.socketpair()
        with theirs:
            try:
                # Not asyncio's subprocess, which is killed when its loop closes: the guard must finish its job.
                self._guard = subprocess.Popen(
                    [sys.executable, "-I", "-S", GUARD],
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # Out of reach of whatever is sent to the daemon's process group.
                )
            except OSError:
                self._line.close()
                raise
        self._follower = asyncio.create_task(self._follow())

    async def wait(self) -> None:
        """Until every process has ended, and all that they printed has been read."""
        await asyncio.shield(self._follower)

    async def stop(self, seconds: float) -> bool:
        """Have the guard end every process, and say whether it did in time. One stuck in the driver can take long."""
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
        done, _ = await asyncio.wait([self._follower], timeout=seconds)
        return bool(done)

    def close(self) -> None:
        """Stop listening. The guard takes that as the word to end whatever is left."""
        self._follower.cancel()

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

    async def _follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            output = tasks.create_task(self._read_output())
            await self._talk_to_guard()
            if self.status is None:
                self._kill_unguarded()
            await asyncio.wait([output], timeout=2)  # A process that escaped a killed guard may hold the pipe open.
            output.cancel()
        while self._guard.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def _read_output(self) -> None:
        output = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(output), self._guard.stdout
        )
        with closing(pipe):
            while chunk := await output.read(1 << 14):
                self._on_output(chunk)
                await asyncio.sleep(0)  # A flood must not keep the loop from its other work.
        self._on_output(b"\n")

    async def _talk_to_guard(self) -> None:
        news, orders = await asyncio.open_unix_connection(sock=self._line)
        with closing(orders), suppress(ConnectionError):
            orders.write(json.dumps({"argv": self._launch.argv, "env": dict(self._launch.env)}).encode() + b"\n")
            async for line in news:
                match json.loads(line):
                    case {"pid": pid}:
                        self.pid = pid
                    case {"status": status}:
                        self.status = status
                    case {"errno": number}:
                        self.error = OSError(number, os.strerror(number), self._launch.argv[0])

    def _kill_unguarded(self) -> None:
        """If somebody killed the guard, its job falls to us."""
        if self.pid is not None:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        for process in self._known:
            with suppress(psutil.Error):
                process.kill()  # psutil knows a process by its start time too, so a reused pid is safe.
