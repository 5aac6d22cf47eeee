"""What every document's life draws on, whichever door it came in by."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from olmwatch.concurrency import task_group
from olmwatch.engines.cpu import CpuEngine
from olmwatch.lanes.choice import Choice
from olmwatch.lanes.cpu_lane import CpuLane, cpu_shares
from olmwatch.lanes.scheduler import Scheduler
from olmwatch.ledger import Ledger
from olmwatch.meters import Meters
from olmwatch.pages.pool import WorkerPool
from olmwatch.pages.resources import usable_cpus
from olmwatch.pipeline.naming import Namer
from olmwatch.pipeline.pace import Pace
from olmwatch.pipeline.patience import Patience
from olmwatch.pipeline.reader import Reader
from olmwatch.pipeline.spool import Spool
from olmwatch.settings import Settings

MOST_WORKERS = 16  # Each draws some 25 pages a second, which is more than any GPU reads.


class Works:
    def __init__(self, settings: Settings, choice: Choice, state: Path, ledger: Ledger, meters: Meters) -> None:
        self.limits = settings.limits
        self.ledger = ledger
        self.meters = meters
        self.spool = Spool(state)
        self.namer = Namer(ledger)
        self.patience = Patience()
        self.pace = Pace()
        # One more than there are cores, so that a file that hangs its worker leaves the others at full strength.
        self.pool = WorkerPool(
            settings.workers or min(usable_cpus() + 1, MOST_WORKERS), memory=self.limits.worker_memory
        )
        workers, threads = cpu_shares(settings.cpu)
        self._embedded = Reader(
            CpuEngine(settings.cpu, threads), Scheduler([CpuLane(workers, self.limits)], meters), meters
        )
        self.reader: Reader[Any, Any] = self._embedded
        if choice.engine is not None:
            self.reader = Reader(choice.engine, Scheduler(choice.lanes, meters), meters, understudy=self._embedded)
        self._content_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the workers and the lanes up. If a lane finds that the settings are wrong, that is raised here."""
        async with self.pool, task_group() as group:
            lanes = [group.create_task(reader.scheduler.run()) for reader in {self.reader, self._embedded}]
            yield
            for task in lanes:
                task.cancel()

    def content_lock(self, sha256: str) -> asyncio.Lock:
        """Held while this content is being read, so that a twin waits for the results instead of asking again."""
        return self._content_locks.setdefault(sha256, asyncio.Lock())
