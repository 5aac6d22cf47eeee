"""Reading the pages of one document: each once, in order, as the window has room."""

import time
from dataclasses import replace

from olmwatch.concurrency import task_group
from olmwatch.doors import Withdrawn
from olmwatch.errors import DocumentError
from olmwatch.ledger import Record
from olmwatch.model import Flag, PageResult
from olmwatch.pages.page import Page
from olmwatch.pages.prepare import Prepared
from olmwatch.pipeline.backlog import Job
from olmwatch.pipeline.reader import NOBODY
from olmwatch.pipeline.readers import AnyReader
from olmwatch.pipeline.works import Works

# Each may have cost a worker, or a minute. With this many and no more that were read, the file itself is the trouble.
MOST_UNDRAWABLE = 4


class PageReading:
    def __init__(
        self,
        works: Works,
        reader: AnyReader,
        job: Job,
        record: Record,
        sha256: str,
        prepared: Prepared,
        numbers: list[int],
    ) -> None:
        self._works = works
        self._reader = reader
        self._job = job
        self._document = job.document
        self._record = record
        self._sha256 = sha256
        self._prepared = prepared
        self._numbers = numbers
        circle = job.document.door.circle
        self._recipe = f"{reader.engine.recipe} for {circle}" if circle else reader.engine.recipe
        self._results: dict[int, PageResult] = {}
        self._undrawable = 0

    async def run(self) -> dict[int, PageResult]:
        numbers = self._numbers
        async with self._works.content_lock(f"{self._sha256} {self._recipe} {self._document.door.pages}"):
            if self._document.door.reuse:
                known = self._works.ledger.pages.get(self._sha256, self._recipe, self._record.token)
                for number in known.keys() & numbers:
                    self._add(number, known[number], "reused")
            # Again if it stopped for a reason that the pages then in flight took away.
            while (unread := [number for number in numbers if number not in self._results]) and not self._should_stop:
                await self._read(unread)
        if self._is_hopeless:
            raise DocumentError(
                "has pages that cannot be drawn: it is damaged, or they need more time or memory than is allowed. "
                "Scan or export it again."
            )
        if len(self._results) < len(numbers):
            raise Withdrawn("it has been taken out of the inbox")
        return {n: replace(self._results[n], flags=self._results[n].flags + self._prepared.flags) for n in numbers}

    @property
    def _should_stop(self) -> bool:
        return self._document.origin.gone or self._is_hopeless

    @property
    def _is_hopeless(self) -> bool:
        many = self._undrawable >= MOST_UNDRAWABLE and 2 * self._undrawable > len(self._numbers)
        none_yet = self._undrawable == len(self._results) >= min(MOST_UNDRAWABLE, len(self._numbers))
        return many or none_yet

    async def _read(self, numbers: list[int]) -> None:
        window, ticket = self._reader.scheduler.window, self._job.ticket
        async with task_group() as group:
            for number in numbers:
                await window.enter(ticket)
                if self._should_stop:
                    window.leave(ticket)
                    break
                group.create_task(self._read_one(number)).add_done_callback(lambda _: window.leave(ticket))

    async def _read_one(self, number: int) -> None:
        works, document = self._works, self._document
        page = Page(works.pool, self._prepared.ref(number), works.limits)
        result = await works.patience.until(
            document, lambda: self._reader.read(page, self._job.ticket, self._record.name)
        )

        async def record() -> None:
            works.ledger.pages.put(self._sha256, self._recipe, number, result, self._record.token)

        await works.patience.until(document, record)
        works.pace.page_read(time.monotonic())
        for flag in result.flags + self._prepared.flags:
            works.meters.flags.labels(flag).inc()
        self._add(number, result, outcome(result))

    def _add(self, number: int, result: PageResult, how: str) -> None:
        self._results[number] = result
        self._undrawable += outcome(result) == "unreadable"
        self._document.pages_read = len(self._results)
        self._works.meters.pages.labels(self._record.door, self._reader.engine.name, how).inc()
        self._job.backlog.review()


def outcome(result: PageResult) -> str:
    if Flag.FALLBACK in result.flags:
        return "fallback"
    if Flag.UNREADABLE in result.flags:
        return "unreadable"
    return "blank" if result.engine == NOBODY else "read"
