"""A number of slots that can change, and a first-come queue for them."""

import asyncio
import contextlib


class Slots:
    def __init__(self):
        self._count = 0
        self._line = []  # An event for each request, set once it has a slot.

    @property
    def running(self):
        return sum(turn.is_set() for turn in self._line)

    @property
    def waiting(self):
        return len(self._line) - self.running

    @property
    def usage(self):
        return min(1.0, self.running / max(1, self._count))

    def resize(self, count):
        self._count = count
        self._admit()

    @contextlib.asynccontextmanager
    async def take(self):
        turn = asyncio.Event()
        self._line.append(turn)
        try:
            self._admit()
            await turn.wait()
            yield
        finally:
            self._line.remove(turn)
            self._admit()

    def _admit(self):
        for turn in self._line[: self._count]:
            turn.set()
