"""The real window, scheduler and lane against the model of a GPU, on a clock that skips every wait.

Only HTTP and the drawing of pages are stood in for, so minutes of a GPU's work take about a second, and come out the
same each time.
"""

import asyncio
import itertools
import selectors
import sys
import time
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from olmwatch import clock
from olmwatch.concurrency import task_group, wait
from olmwatch.engines import olmocr
from olmwatch.engines.protocol import ChatReply, ChatRequest
from olmwatch.lanes import chat_format
from olmwatch.lanes.client import ListedModel, read_delay
from olmwatch.lanes.priority import Rank, Size, Ticket
from olmwatch.lanes.scheduler import PageRequests, Scheduler
from olmwatch.lanes.server_lane import ServerLane
from olmwatch.meters import Meters
from olmwatch.pipeline.backlog import SMALL_PAGES, Arrivals
from olmwatch.settings import ServerSettings
from tests.support.model_server.gpu import Gpu, Sequence
from tests.support.model_server.wire import gpu_metrics

# The load of the runs on an H100: the mean prompt, and the lengths of olmOCR 2's published replies to 14 pages.
PROMPT = 1789
LENGTHS = (2272, 655, 1575, 1051, 255, 545, 278, 1039, 456, 351, 1028, 1094, 1042, 803)
SETTLING = 2.0  # Seconds before a dropped file is taken. They count in a real run's times, but not in these.
DRAWING_SECONDS, DRAWING_WORKERS = 0.2, 8
URL = "http://127.0.0.1/v1"  # Nothing connects to it.


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        return self._now

    def _skip(self, seconds):
        self._now += seconds
        assert self._now < 24 * 3600, "the work does not end"
        return []


def run_virtually(work):
    """Run the coroutine on a virtual clock, which the lanes read too."""
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        now = runner.get_loop().time
        patches = [mock.patch.object(clock, "_clock", SimpleNamespace(read=now))] + [
            mock.patch.object(module, "time", SimpleNamespace(monotonic=now))
            for name, module in list(sys.modules.items())
            if name.startswith("olmwatch.lanes.") and getattr(module, "time", None) is time
        ]
        for patch in patches:
            patch.start()
        try:
            return runner.run(work)
        finally:
            for patch in patches:
                patch.stop()


def _now():
    return asyncio.get_running_loop().time()


class _Client:
    """Takes the place of lanes.client.Client. A request's `max_tokens` is the length of its reply."""

    url = URL

    def __init__(self, gpu, has_metrics):
        self.first_tokens = {}  # When each request had it, by prompt.
        self._gpu, self._has_metrics = gpu, has_metrics

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def check_health(self):
        pass

    async def models(self):
        return [ListedModel("olmocr", "olmocr")]

    async def load(self):
        return chat_format.parse_load(gpu_metrics("olmocr", self._gpu)) if self._has_metrics else None

    async def chat(self, request, model, on_token):
        news, heard = asyncio.Event(), 0
        sequence = Sequence(PROMPT, request.max_tokens, notify=news.set)
        self._gpu.submit(sequence)
        while heard < sequence.length:
            await wait(news, 20)
            if (tokens := self._gpu.tokens_of(sequence)) > heard:
                heard = tokens
                self.first_tokens.setdefault(request.prompt, _now())
                on_token(0)
        age = _now() - self.first_tokens[request.prompt]
        await asyncio.sleep(read_delay(age, heard, age, self._gpu.running) / 2)  # The real client is this late.
        return ChatReply("", "stop", model.source, PROMPT, heard)


@dataclass(frozen=True)
class Letter:
    """Seconds from its arrival."""

    first_token: float
    read: float


class Site:
    """One lane, its server, and the documents that arrive. Use it in `async with`, inside `run_virtually`.

    `own` is whether the server is a vLLM that olmwatch started. `others` is how many requests other clients keep there.
    """

    def __init__(self, profile, *, own=False, metrics=True, others=0, **settings):
        self.gpu = Gpu(profile)
        self.others_served = 0
        self._others = others
        self._client = _Client(self.gpu, metrics)
        self._drawing = asyncio.Semaphore(DRAWING_WORKERS)
        self._ages, self._arrivals = itertools.count(), Arrivals()
        kind, meters = type("Lane", (ServerLane,), {"is_own": own}), Meters()
        with mock.patch("olmwatch.lanes.server_lane.Client", return_value=self._client):
            self.lane = kind("model", lambda: URL, None, ServerSettings(**settings), olmocr.SERVING, meters)
        self._scheduler = Scheduler([self.lane], meters)

    async def __aenter__(self):
        work = [self.gpu.run(), self._scheduler.run(), *map(self._other_client, range(self._others))]
        self._tasks = [asyncio.create_task(each) for each in work]
        await asyncio.sleep(1)
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def backlog(self, pages, lengths=LENGTHS, each=10):
        """Files of `each` pages that arrive together, ranked as the pipeline ranks them. Returns the pages a second."""
        began, lengths = _now(), itertools.cycle(lengths)
        async with task_group() as group:
            for _ in range(pages // each):
                group.create_task(self._document(self._ticket(each), list(itertools.islice(lengths, each))))
        return pages / (_now() - began)

    async def letter(self, after, lengths=(900,)):
        await asyncio.sleep(after)
        began, ticket = _now(), self._ticket(len(lengths))
        await self._document(ticket, lengths)
        return Letter(self._client.first_tokens[f"{ticket.age}/0"] - began, _now() - began)

    def _ticket(self, pages):
        guess = Rank(0, *self._arrivals.add(_now()))
        return Ticket(Rank(0, Size.LARGE) if pages > SMALL_PAGES else guess, next(self._ages))

    async def _document(self, ticket, lengths):
        async with task_group() as group:
            for number, length in enumerate(lengths):
                await self._scheduler.window.enter(ticket)
                group.create_task(self._page(ticket, ChatRequest(f"{ticket.age}/{number}", b"", length, 0)))

    async def _page(self, ticket, request):
        async with self._drawing:
            await asyncio.sleep(DRAWING_SECONDS)
        await self._scheduler.ask(PageRequests(ticket), request)
        self._scheduler.window.leave(ticket)

    async def _other_client(self, number):
        for turn in itertools.count(number):
            news = asyncio.Event()
            sequence = Sequence(PROMPT, LENGTHS[turn % len(LENGTHS)], notify=news.set)
            self.gpu.submit(sequence)
            while sequence.tokens < sequence.length:
                await wait(news, None)
            self.others_served += 1


@dataclass(frozen=True)
class Outcome:
    """What came of a backlog. Rates are in pages a second, from its first file to its last page."""

    rate: float
    others_rate: float
    letters: list[Letter]
    preemptions: int
    largest_batch: int
    fullest_cache: float


def simulate(profile, pages, *, letters_at=(), lengths=LENGTHS, each=50, **site):
    """Read a backlog at a `Site`, and drop a letter of 900 tokens at each of the given seconds."""

    async def work():
        async with Site(profile, **site) as at:
            began, batch, cache = _now(), 0, 0.0
            letters = asyncio.gather(*map(at.letter, letters_at))
            backlog = asyncio.create_task(at.backlog(pages, lengths, each))
            while not (await asyncio.wait([backlog], timeout=0.5))[0]:
                batch, cache = max(batch, at.gpu.running), max(cache, at.gpu.usage)
            others_rate = at.others_served / (_now() - began)
            return Outcome(backlog.result(), others_rate, await letters, at.gpu.preemptions, batch, cache)

    return run_virtually(work())
