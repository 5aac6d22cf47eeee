"""One worker's way through a workspace: lock a group, have it read, write its results, and flag it as done."""

import asyncio
import functools
import random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from loguru import logger

from olmwatch import names
from olmwatch.batch.places import Places
from olmwatch.batch.session import Session
from olmwatch.batch.sources import Input
from olmwatch.concurrency import task_group, wait
from olmwatch.disk import threads
from olmwatch.doors import Document, Door, NameRefused, State
from olmwatch.errors import SettingsError
from olmwatch.model import Reading
from olmwatch.wording import count
from olmwatch.workspace import index, records
from olmwatch.workspace.index import Group
from olmwatch.workspace.locks import Locks
from olmwatch.workspace.markdown import MarkdownNames
from olmwatch.workspace.records import Line
from olmwatch.workspace.store import Store, patiently

MOST_UNOPENED = 2  # Documents whose pages have not been counted. Any of them may have thousands.


@dataclass(eq=False, slots=True)
class Underway:
    group: Group
    left: set[str]
    readings: dict[str, list[Reading]] = field(default_factory=dict)  # By path. An archive has many.
    versions: dict[str, str] = field(default_factory=dict)  # By path, of those that have not failed.
    missing: set[str] = field(default_factory=set)
    is_whole: bool = True  # Whether every file that is there could be looked at from this machine.
    has_failures: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


def has_room(documents: Iterable[Document], window: int) -> bool:
    """Whether the lanes would run dry without another group."""
    unopened = unread = 0
    for document in documents:
        unopened += document.state is State.WAITING
        unread += (document.pages or 0) - document.pages_read
        if unopened >= MOST_UNOPENED or unread >= window:
            return False
    return True


class Worker:
    def __init__(
        self,
        store: Store,
        locks: Locks,
        places: Places,
        name_of: Callable[[str], PurePosixPath],
        markdown: MarkdownNames | None,
        most_groups: int,
        largest_file: int,
        standing: Mapping[str, str],
    ) -> None:
        """`standing` has the versions of the paths whose results need no new reading."""
        self.left_to_others: list[Group] = []
        self.failed: dict[str, str] = {}  # Reasons, by source, of what failed outside the pipeline.
        self._store = store
        self._locks = locks
        self._places = places
        self._name_of = name_of
        self._markdown = markdown
        self._most_groups = most_groups
        self._largest = largest_file
        self._standing = standing
        self._underway: set[Underway] = set()
        self._by_path: dict[str, Underway] = {}
        self._changed = asyncio.Event()

    async def run(self, session: Session, door: Door, groups: Sequence[Group]) -> None:
        """Returns when each group is done, or is another worker's. The door must tell `observe` of each document."""
        try:
            async with task_group() as tasks:
                refresher = tasks.create_task(self._locks.keep_fresh())
                await session.read(door, self._inputs(session, groups, tasks))
                while self._underway:
                    await wait(self._changed, None)
                refresher.cancel()
        except BaseException:
            await threads.let_finish(3)  # One of them may be writing a lock.
            await self._locks.release_all()
            raise

    def observe(self, document: Document) -> None:
        path = (document.archive or document).origin.source
        underway = self._by_path[path]
        if document.state is State.FAILED:
            underway.has_failures = True
            underway.versions.pop(path, None)
        if document.state is State.DONE and document.reading is not None:
            underway.readings.setdefault(path, []).append(document.reading)
        if document.archive is None:
            # It could not even be copied, though it is there and is not too large.
            underway.is_whole &= document.sha256 is not None or not 0 < document.size <= self._largest
            self._end(underway, path)

    async def _inputs(
        self, session: Session, groups: Sequence[Group], tasks: asyncio.TaskGroup
    ) -> AsyncIterator[Input]:
        left = await patiently(functools.partial(self._in_order, groups))
        while left:
            passed_over = []
            for group in left:
                await self._until_room_for(group, session)
                if not await patiently(functools.partial(self._locks.take, group)):
                    passed_over.append(group)
                    continue
                underway = Underway(group, set(group.paths))
                self._underway.add(underway)
                self._by_path |= dict.fromkeys(group.paths, underway)
                tasks.create_task(self._see_through(underway))
                for path in dict.fromkeys(group.paths):
                    if given := await self._input(underway, path):
                        yield given
            # Another round, for as long as one brings work: others may have stopped in the meantime.
            done, got_none = await patiently(lambda: index.done(self._store)), len(passed_over) == len(left)
            left = [group for group in passed_over if group.hash not in done]
            if left and got_none:
                self.left_to_others = left
                logger.info(
                    f"Leaving {count(len(left), 'group')} to other workers. "
                    "If they have died, run this again when their locks are 30 minutes old."
                )
                return

    def _in_order(self, groups: Sequence[Group]) -> list[Group]:
        """At random, so that workers seldom meet. But first what we began before, and last what others have begun."""
        locked = {f"{index.LOCKS}/{name}" for name in self._store.names(index.LOCKS)}

        def rank(group: Group) -> int:
            return 1 if group.lock not in locked else 0 if self._locks.ledger_has_pages_of(group) else 2

        return sorted(random.sample(groups, len(groups)), key=rank)

    async def _until_room_for(self, group: Group, session: Session) -> None:
        while (
            len(self._underway) >= self._most_groups
            or not has_room(session.backlog.documents, session.reader.scheduler.window.size)
            or not self._by_path.keys().isdisjoint(group.paths)  # An index that was put together by hand may repeat.
        ):
            await wait(self._changed, 0.05)

    async def _input(self, underway: Underway, path: str) -> Input | None:
        if path in self._standing:
            underway.versions[path] = self._standing[path]
            self._end(underway, path)
            return None
        try:
            storage = self._places.of(path)
            found = await patiently(lambda: storage.file(path))
        except SettingsError as refusal:
            self._keep_open(underway, path, f"cannot be looked at ({refusal})")
            self._end(underway, path)
            return None
        if found is None:
            underway.missing.add(path)
            self._end(underway, path)
            return None
        underway.versions[path] = found.version
        return Input(found, self._name_of(path), storage)

    def _keep_open(self, underway: Underway, path: str, trouble: str) -> None:
        """A share that is not mounted, or a wrong profile, must not finish every group with nothing in it."""
        self.failed[path] = f"{trouble}. Its group stays unfinished."
        underway.is_whole = False

    def _miss(self, underway: Underway, path: str) -> None:
        if path.startswith("s3://"):
            self.failed[path] = "is no longer there."
            underway.has_failures = True
        else:
            hint = "" if path.startswith("/") else " (the index names it from the folder where it was added)"
            self._keep_open(underway, path, f"is not there{hint}")

    def _end(self, underway: Underway, path: str) -> None:
        del self._by_path[path]
        underway.left.remove(path)
        if not underway.left:
            underway.ended.set()
        self._changed.set()

    async def _see_through(self, underway: Underway) -> None:
        group = underway.group
        if underway.left:
            await underway.ended.wait()
        earlier = await patiently(lambda: records.lines(self._store, group))
        for path in sorted(underway.missing - earlier.keys()):
            self._miss(underway, path)
        # Before the results, which are what tells the next run that a text is not new.
        for path in underway.readings if self._markdown else ():
            await self._write_markdown(underway, path, earlier.get(path, ()))
        if underway.is_whole or underway.readings:
            await patiently(lambda: self._store.write(group.results, _merged(earlier, underway)))
        if underway.is_whole:
            await patiently(lambda: self._store.write(group.done_flag, records.done_flag(underway.versions)))
            if underway.has_failures:
                logger.info(f"A group is done, though some of it failed. To try it again, delete {group.done_flag}.")
        await patiently(lambda: self._locks.release(group))
        self._underway.remove(underway)
        self._changed.set()

    async def _write_markdown(self, underway: Underway, path: str, earlier: Sequence[Line]) -> None:
        """Somebody may have corrected a file, so only a new text replaces one."""
        assert self._markdown
        readings = underway.readings[path]
        files = self._markdown.of(path, [reading.source for reading in readings])
        texts = {line.source: line.text for line in earlier}
        for reading in readings:
            is_new = texts.get(names.as_unicode(reading.source)) != reading.text
            write = functools.partial(self._store.write, files[reading.source], reading.text.encode(), replace=is_new)
            try:
                await patiently(write)
            except NameRefused as refusal:
                self.failed[reading.source] = f"is in results/, but cannot be written to {refusal}."
                underway.versions.pop(path, None)


def _merged(earlier: dict[str, list[Line]], underway: Underway) -> bytes:
    """A path that gave no new reading keeps the lines that it had."""
    return records.jsonl(earlier | {path: list(map(Line.of, some)) for path, some in underway.readings.items()})
