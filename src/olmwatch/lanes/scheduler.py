"""Hands requests to lanes as they have room, sends them again after an outage, and isolates pages that cause one."""

import asyncio
import contextlib
import functools
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Generic

from loguru import logger

from olmwatch.concurrency import task_group, wait
from olmwatch.errors import PageCrashesServer, ReplyTooSlow, RequestFailed
from olmwatch.lanes.lane import (
    EngineDown,
    Fault,
    HealthMonitor,
    Lane,
    LaneState,
    LaneWasSick,
    Probe,
    ReplyT,
    RequestT,
    SendFailed,
)
from olmwatch.lanes.priority import PageWindow, PriorityQueue, Ticket
from olmwatch.meters import Meters

# A crash says little about any one of the pages that the server held. After this many crashes a page is sent alone,
# and if the server crashes again, the page is given up.
CRASHES_BEFORE_ISOLATION = 2
# If so many pages are given up with none read in between, the server crashes on anything. Suspect pages then pause for
# that many seconds, or until another page is read, and are tried again.
MOST_GIVEN_UP_IN_A_ROW = 2
SUSPECT_PAUSE = 120.0
# After a page has met this many sicknesses, each of its requests is a trial: it is sent alone, between two probes.
# A sickness can begin during one trial by chance, so the page is given up only when a second trial fails too.
SICKNESSES_BEFORE_TRIAL = 2
FAILED_TRIALS_TO_GIVE_UP = 2


@dataclass(slots=True, eq=False)
class PageRequests(Generic[RequestT, ReplyT]):
    """What the scheduler remembers of a page's requests, of which several may be under way."""

    ticket: Ticket
    probe: Probe[RequestT, ReplyT] | None = None
    crashes: int = 0
    sicknesses: int = 0
    failed_trials: int = 0
    failed_on: Lane[RequestT, ReplyT] | None = None
    latest: Lane[RequestT, ReplyT] | None = None  # The last lane that answered, or failed through no outage.
    # All such lanes, each with its `HealthMonitor.changes` at the time.
    lanes: dict[Lane[RequestT, ReplyT], int] = field(default_factory=dict)

    def tried(self, lane: Lane[RequestT, ReplyT], changes: int) -> None:
        self.latest = lane
        self.lanes[lane] = min(changes, self.lanes.get(lane, changes))

    def start_again(self) -> None:
        """Forget the attempts that a sick lane spoiled, but not that this page may have made the lane sick."""
        self.sicknesses += 1
        self.lanes.clear()


@dataclass(frozen=True, slots=True)
class _Grant(Generic[RequestT, ReplyT]):
    """A slot in a lane. It copies the page's counts, which the page's other requests may change meanwhile."""

    lane: Lane[RequestT, ReplyT]
    crashes: int
    ticket: Ticket
    urgent: bool
    is_trial: bool

    @property
    def alone(self) -> bool:
        return self.is_trial or self.crashes >= CRASHES_BEFORE_ISOLATION


class _TrialFailed(Exception):
    """The lane passed a probe, was sent one request, and then failed a probe."""


class Scheduler(Generic[RequestT, ReplyT]):
    """The queue of one engine's requests, and the lanes that serve it."""

    def __init__(self, lanes: Sequence[Lane[RequestT, ReplyT]], meters: Meters) -> None:
        self.lanes = lanes
        self.window = PageWindow()
        self.has_worked = False
        self._meters = meters
        self._given_up = 0
        self._waiting: PriorityQueue[
            tuple[PageRequests[RequestT, ReplyT], asyncio.Future[_Grant[RequestT, ReplyT]]]
        ] = PriorityQueue()
        self._in_flight: Counter[Ticket] = Counter()
        self._reserved: dict[Lane[RequestT, ReplyT], asyncio.Event] = {}  # For a page that is sent alone.
        self._open_to_probes: set[Lane[RequestT, ReplyT]] = set()  # Reserved lanes whose trial awaits a probe.
        self._health = {lane: HealthMonitor(lane, functools.partial(self._send_probe, lane)) for lane in lanes}
        self._probes = {lane: deque[asyncio.Future[None]]() for lane in lanes}  # Probes that wait for a slot.
        self._until_down: set[asyncio.Timeout] = set()
        for lane in lanes:
            lane.dispatcher = self
        self.review()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def ready(self) -> bool:
        return any(lane.state in (LaneState.READY, LaneState.UNLOADED) for lane in self.lanes)

    def problem(self) -> str | None:
        """Why it is of no use to queue more work now, if it is. A model is loaded, and kept so, by a first request."""
        if all(lane.problem for lane in self.lanes):
            return self.lanes[0].problem
        return "the model is loading" if self._waiting and not self.ready else None

    @contextlib.asynccontextmanager
    async def unless_down(self) -> AsyncIterator[None]:
        """Cancels whatever waits inside, and raises EngineDown, as soon as there is a `problem`."""
        if self.problem():
            raise EngineDown
        try:
            async with asyncio.timeout(None) as interruptible:
                self._until_down.add(interruptible)
                try:
                    yield
                finally:
                    self._until_down.discard(interruptible)
        except TimeoutError:
            raise EngineDown from None

    async def run(self) -> None:
        async with task_group() as group:
            for lane in self.lanes:
                group.create_task(lane.run())
                group.create_task(self._health[lane].run())

    async def ask(self, page: PageRequests[RequestT, ReplyT], request: RequestT) -> ReplyT:
        """Waits out any outage. Raises RequestFailed or PageCrashesServer if the fault may be the request's.

        Raises LaneWasSick if a probe has since shown that the page's earlier requests went to a sick lane.
        """
        while True:
            async with self._slot(page) as grant:
                self._start_again_if_sick(page)
                lane, changes = grant.lane, self._health[grant.lane].changes
                try:
                    with self._meters.stage_seconds.labels("request").time():
                        reply = await (self._trial(lane, page, request) if grant.is_trial else lane.send(request))
                except SendFailed as error:
                    failure = error
                except _TrialFailed:
                    break
                else:
                    self.has_worked = True
                    page.tried(lane, changes)
                    return reply
            logger.debug(f"{lane.name}: {failure}")
            self._meters.retries.labels(failure.cause).inc()
            page.failed_on = lane
            if failure.fault is not Fault.SERVER:
                page.tried(lane, changes)
            if failure.fault is Fault.EITHER:
                page.crashes = max(page.crashes, grant.crashes + 1)  # Requests that fell together count once.
                if grant.crashes >= CRASHES_BEFORE_ISOLATION:
                    await self._give_up(page, f"the model server went down {page.crashes} times while reading it")
            await asyncio.sleep(failure.delay)
            if failure.fault is Fault.REQUEST:
                raise (ReplyTooSlow if failure.cause == "slow" else RequestFailed)(str(failure))
        page.failed_trials += 1
        if page.failed_trials >= FAILED_TRIALS_TO_GIVE_UP:
            await self._give_up(page, "the model server can read no page after it has been sent this one")
        raise LaneWasSick

    async def _trial(
        self, lane: Lane[RequestT, ReplyT], page: PageRequests[RequestT, ReplyT], request: RequestT
    ) -> ReplyT:
        """Send a request to a reserved lane, between two probes. Raises SendFailed or _TrialFailed."""
        if not await self._passes_probe(lane, page):
            raise SendFailed("it fell sick before the request was sent", "error", Fault.SERVER)
        try:
            reply = await lane.send(request)
        except SendFailed as failure:
            if failure.fault is not Fault.REQUEST or await self._passes_probe(lane, page):
                raise
        else:
            if await self._passes_probe(lane, page):
                return reply
        raise _TrialFailed

    async def _passes_probe(self, lane: Lane[RequestT, ReplyT], page: PageRequests[RequestT, ReplyT]) -> bool:
        self._open_to_probes.add(lane)
        try:
            self._hand_out()
            await self._check(lane, page)
        finally:
            self._open_to_probes.remove(lane)
        return lane.sickness is None

    async def _check(self, lane: Lane[RequestT, ReplyT], page: PageRequests[RequestT, ReplyT]) -> None:
        assert page.probe is not None
        await self._health[lane].check(page.probe)

    def page_read(self, page: PageRequests[RequestT, ReplyT]) -> None:
        self._given_up = 0
        if page.latest:
            self._health[page.latest].page_read()

    def page_failed(self, page: PageRequests[RequestT, ReplyT]) -> bool:
        """Record a failed attempt. Returns whether so many pages have failed that it is time to probe."""
        return page.latest is not None and self._health[page.latest].page_failed(id(page))

    async def probe(self, page: PageRequests[RequestT, ReplyT]) -> None:
        """Raises LaneWasSick unless each lane that tried the page has been healthy since, and passes the probe now."""
        self._start_again_if_sick(page)
        await asyncio.gather(*(self._check(lane, page) for lane in page.lanes))
        self._start_again_if_sick(page)

    async def probe_after_crash(self, page: PageRequests[RequestT, ReplyT]) -> None:
        """Like `probe`. But the page's lanes are down and some may stay so, so the first open lane is probed."""
        while not (lane := next((lane for lane in self.lanes if lane.is_open), None)):
            for each in self.lanes:
                each.wake()
            await asyncio.sleep(0.2)
        page.tried(lane, self._health[lane].changes)
        await self._check(lane, page)
        self._start_again_if_sick(page)

    def _start_again_if_sick(self, page: PageRequests[RequestT, ReplyT]) -> None:
        if any(lane.sickness or self._health[lane].changes != changes for lane, changes in page.lanes.items()):
            raise LaneWasSick

    async def _send_probe(self, lane: Lane[RequestT, ReplyT], request: RequestT) -> ReplyT:
        """A server that is merely busy is asked again, until its refusals have lasted so long that the lane is down."""
        while True:
            try:
                return await self._send_first(lane, request)
            except SendFailed as failure:
                if failure.cause != "busy" or failure.fault is not Fault.SERVER or lane.state is not LaneState.READY:
                    raise
                await asyncio.sleep(failure.delay)

    async def _send_first(self, lane: Lane[RequestT, ReplyT], request: RequestT) -> ReplyT:
        """Send in the lane's next free slot, ahead of all pages. Raises SendFailed."""
        self._probes[lane].append(granted := asyncio.get_running_loop().create_future())
        self._hand_out()
        try:
            await granted
            return await lane.send(request)
        finally:
            if granted.done() and not granted.cancelled():
                self._vacate(lane)

    async def _give_up(self, page: PageRequests[RequestT, ReplyT], why: str) -> None:
        """Raises PageCrashesServer; or, if the server seems to fail on any page, returns after a pause."""
        if self._given_up < MOST_GIVEN_UP_IN_A_ROW:
            self._given_up += 1
            page.lanes.clear()  # Their sickness since then was caused by this page, and does not excuse it.
            raise PageCrashesServer(why)
        until = time.monotonic() + SUSPECT_PAUSE
        while self._given_up and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    def review(self) -> None:
        self.window.fit(sum(lane.limit for lane in self.lanes))
        self._hand_out()

    @contextlib.asynccontextmanager
    async def _slot(self, page: PageRequests[RequestT, ReplyT]) -> AsyncIterator[_Grant[RequestT, ReplyT]]:
        granted: asyncio.Future[_Grant[RequestT, ReplyT]] = asyncio.get_running_loop().create_future()
        asked_at = time.monotonic()
        self._waiting.join(page.ticket, (page, granted))
        for each in self.lanes:
            each.wake()
        self._hand_out()
        try:
            grant = await granted
            while grant.alone and grant.lane.in_flight > 1:
                await wait(self._reserved[grant.lane], None)
            self._meters.stage_seconds.labels("slot").observe(time.monotonic() - asked_at)
            yield grant
        finally:
            if granted.done() and not granted.cancelled():
                self._release(granted.result())

    def _release(self, grant: _Grant[RequestT, ReplyT]) -> None:
        lane = grant.lane
        lane.urgent -= grant.urgent
        self._in_flight[grant.ticket] -= 1
        if not self._in_flight[grant.ticket]:
            del self._in_flight[grant.ticket]
        if grant.alone:
            del self._reserved[lane]
        self._vacate(lane)

    def _vacate(self, lane: Lane[RequestT, ReplyT]) -> None:
        lane.in_flight -= 1
        if lane in self._reserved:
            self._reserved[lane].set()
        self._hand_out()

    def _hand_out(self) -> None:
        while self._until_down and self.problem():
            self._until_down.pop().reschedule(0)
        for lane, probes in self._probes.items():
            is_trial_probe = lane in self._open_to_probes
            may_send = not lane.is_paused and (is_trial_probe or lane not in self._reserved)
            while probes and may_send and lane.in_flight - is_trial_probe < lane.limit:
                if not (slot := probes.popleft()).cancelled():
                    lane.in_flight += 1
                    slot.set_result(None)
        lanes = [lane for lane in self.lanes if lane.is_open and lane not in self._reserved and not self._probes[lane]]
        while self._waiting:
            urgent = self._overtakes(self._waiting.most_urgent) and any(lane.has_room(urgent=True) for lane in lanes)
            if not (free := [lane for lane in lanes if lane.has_room(urgent)]):
                break
            page, granted = self._waiting.take_most_urgent() if urgent else self._waiting.take()
            if granted.cancelled():
                continue
            # Avoid the lane that last failed the page, even if the others are full: a broken lane always has room.
            lane = min(lanes, key=lambda lane: (lane is page.failed_on, lane not in free, lane.in_flight / lane.limit))
            lane.in_flight += 1
            lane.urgent += urgent
            self._in_flight[page.ticket] += 1
            grant = _Grant(lane, page.crashes, page.ticket, urgent, page.sicknesses >= SICKNESSES_BEFORE_TRIAL)
            if grant.alone:
                self._reserved[lane] = asyncio.Event()
                lanes.remove(lane)
            granted.set_result(grant)

    def _overtakes(self, ticket: Ticket) -> bool:
        """Whether this is a small document that has arrived behind a bulk job, which now fills the lanes."""
        return ticket.is_small and any(
            other.age < ticket.age and other.rank > ticket.rank and not other.is_small for other in self._in_flight
        )
