"""Watching one inbox: look, decide, offer."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from pathlib import PurePosixPath

from loguru import logger

from olmwatch.concurrency import wait
from olmwatch.doors import Document, Door
from olmwatch.errors import Outage
from olmwatch.intake import looking
from olmwatch.intake.doorbell import Doorbell
from olmwatch.intake.original import Original
from olmwatch.intake.premises import Premises
from olmwatch.intake.settling import UNKNOWN, Sighting, Verdict
from olmwatch.ledger import Record
from olmwatch.model import Stamp

IDLE_CPU_SHARE = 0.01  # Sweeps of a huge inbox are spaced out to cost no more of a core than this.
BUSY_CPU_SHARE = 0.2  # Or this, when events keep asking for them.
RECONNECT = 60.0  # Seconds between tries to get events again, when sweeps find files that no event has told of.
BREATH = 0.02  # Seconds in which the events of a busy writer are gathered.


class Inbox:
    def __init__(self, premises: Premises, door: Door, deepest: int, offer: Callable[[Document], None]) -> None:
        self.sightings: dict[str, Sighting] = {}  # Files that are not ready yet.
        self.closed: dict[str, str] = {}  # Folders that cannot be swept, and why.
        self.outage: str | None = None
        self._premises = premises
        self._rules = premises.rules
        self._tree = premises.inbox
        self._door = door
        self._deepest = deepest
        self._offer = offer
        self._offered: dict[str, Original] = {}
        self._doorbell = Doorbell(premises.inbox.path, premises.ignore)
        self._watched: object = None
        self._sweep_by = self._no_sweep_before = self._no_reconnect_before = 0.0

    def resume(self, unfinished: Iterable[Record]) -> None:
        """Offer what an earlier run had begun. It is in the spool, even if it is no longer in the inbox."""
        for record in unfinished:
            self._hand_over(record.name, UNKNOWN, record.size, record.arrived, record.token)

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._look()
                    await self._offer_settled()
                    self.outage = None
                except Outage as outage:
                    self.outage, self._watched, self._sweep_by = str(outage), None, 0.0
                    await asyncio.sleep(min(self._rules.sweep_seconds, 1.0))
                due = min(
                    (sighting.due_at(self._rules) for sighting in self.sightings.values()), default=self._sweep_by
                )
                await wait(
                    self._doorbell.rung, min(min(due, self._sweep_by) - time.monotonic(), self._rules.sweep_seconds)
                )
                await asyncio.sleep(BREATH)
        finally:
            self._doorbell.disconnect()

    @property
    def _needs_events(self) -> bool:
        return self._doorbell.is_deaf or self._watched != self._tree.fingerprint

    async def _look(self) -> None:
        rung, everything = self._doorbell.answer()
        if self._premises.kept.refresh() or everything or self._needs_events:
            self._sweep_by = min(self._sweep_by, self._no_sweep_before)
        if time.monotonic() >= self._sweep_by:
            await self._sweep(announced=everything or bool(rung))
        elif names := [name for name in rung if name.count("/") <= self._deepest]:
            stamps = await self._tree.run(lambda root: {name: looking.stamp(root, name) for name in names})
            found = {name: stamp for name, stamp in stamps.items() if stamp}
            self._take_in(found, stamps.keys() - found.keys())

    async def _sweep(self, announced: bool) -> None:
        await self._tree.run(lambda root: None)
        if self._needs_events:  # Before the sweep, so that no file arrives between the two.
            self._watched, announced = self._tree.fingerprint, True
            await self._doorbell.connect()
        sweep = await self._tree.run(lambda root: looking.sweep(root, self._premises.ignore, self._deepest))
        for folder in sweep.closed.keys() - self.closed.keys():
            logger.warning(f"{self._tree.path / folder} {sweep.closed[folder]}.")
        self.closed = sweep.closed
        began, sighted = time.thread_time(), len(self.sightings)
        self._take_in(sweep.files, sweep.lacks(chain(self.sightings, self._offered, self._premises.kept.stamps)))
        now, cost = time.monotonic(), sweep.cpu_seconds + time.thread_time() - began
        self._sweep_by = now + max(self._rules.sweep_seconds, cost / IDLE_CPU_SHARE)
        self._no_sweep_before = now + cost / BUSY_CPU_SHARE
        # A disk that is mounted again can have its old numbers, but has lost its watches, and no event says so.
        was_unheard = len(self.sightings) > sighted and not announced and not self._tree.remote
        if was_unheard and now >= self._no_reconnect_before:
            self._doorbell.is_deaf, self._no_reconnect_before = True, now + RECONNECT

    def _take_in(self, found: dict[str, Stamp], absent: Collection[str]) -> None:
        now, today, kept = time.monotonic(), time.time(), self._premises.kept
        for name in absent:
            self.sightings.pop(name, None)
            if name in self._offered:
                self._offered[name].gone = True
        for name, stamp in found.items():
            if name in self._offered:
                self._offered[name].gone = False
            elif name in self.sightings:
                self.sightings[name].see(stamp, now)
            elif kept.stamps.get(name) != stamp:
                self.sightings[name] = Sighting(stamp, today, now)
        kept.take_in(found, absent)

    async def _offer_settled(self) -> None:
        now, remote = time.monotonic(), self._tree.remote
        due = [
            name for name, sighting in self.sightings.items() if sighting.verdict(now, self._rules) is not Verdict.WAIT
        ]
        if not due:
            return
        # Of those that were found together, the one that came first is the one whose inode changed first.
        due.sort(key=lambda name: (self.sightings[name].first_seen, self.sightings[name].stamp.ctime_ns, name))
        findings = await self._tree.run(lambda root: [looking.inspect(root, name, remote) for name in due])
        now = time.monotonic()
        for name, finding in zip(due, findings, strict=True):
            sighting = self.sightings[name]
            if finding is None:
                del self.sightings[name]
                continue
            sighting.inspected(*finding, now)
            if sighting.verdict(now, self._rules) is Verdict.READY:
                del self.sightings[name]
                self._hand_over(name, sighting.stamp, sighting.stamp.size, sighting.first_seen)

    def _hand_over(self, name: str, stamp: Stamp, size: int, arrived: float, token: str | None = None) -> None:
        self._offered[name] = original = Original(self._premises, name, stamp)
        self._offer(Document(self._door, PurePosixPath(name), original, size, arrived, self._on_end, token))

    def _on_end(self, document: Document) -> None:
        self._offered.pop(str(document.name), None)
        self._doorbell.ring(str(document.name))  # Something else may have the name by now.
