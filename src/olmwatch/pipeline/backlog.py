"""One source's waiting documents, and the few of them that are active.

Each source has its own backlog, so that a share that hangs fills only its own active set.
"""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

from olmwatch.concurrency import task_group, wait
from olmwatch.document import Document, Source, State, Withdrawn
from olmwatch.lanes.priority import PageWindow, PriorityQueue, Rank, Size, Ticket, ahead_of
from olmwatch.settings import Limits

SMALL_PAGES = 10
SMALL_BYTES = 128 << 20  # Until its pages have been counted, any file up to this size may be small.
BULK_FILES = 16  # Files beyond so many in a burst are a bulk job, however small each is.
MOST_OPENING = 4  # Documents that are copied and opened at once.
TOP_PRIORITY = 1 << 63  # No inbox's priority is this high.

EngineProblem = Callable[[], str | None]  # Says why an engine is down, if it is.

_ages, _bursts = itertools.count(), itertools.count()  # Shared by all backlogs, since they compete for the same lanes.


def rank(source: Source, size: Size, turn: int = 0) -> Rank:
    """An awaited document leads, unless it is so large that it would hold up a scanned letter."""
    priority = source.options.inbox.priority if source.options.inbox else 0
    if source.options.scheduling != "awaited":
        return Rank(-priority, size, turn)
    return Rank(-priority, Size.LARGE_BUT_AWAITED) if size is Size.LARGE else Rank(-TOP_PRIORITY, Size.SMALL)


class Arrivals:
    """Sorts one source's small files into bursts, in which each comes within a second of the last.

    A burst's first files can be minutes of work, so each is a turn later than the one before it, as is each new burst.
    So letters take turns with those files, and none of them is overtaken by more than BULK_FILES later bursts.
    """

    def __init__(self) -> None:
        self._last = -math.inf
        self._burst = self._files = 0

    def add(self, now: float) -> tuple[Size, int]:
        """The size and the turn of a file that comes now."""
        if now - self._last >= 1:
            self._burst, self._files = next(_bursts), 0
        self._last, self._files = now, self._files + 1
        return (Size.SMALL, self._burst + self._files) if self._files <= BULK_FILES else (Size.IN_BULK, 0)


class Demoted(Exception):
    """A document that was started early as a small one has turned out to be large, and has to wait for its turn."""


class Postponed(Demoted):
    """A document has been read, but the engine for its flagged pages is down. It gives up its place until that ends."""

    def __init__(self, problem: EngineProblem) -> None:
        super().__init__()
        self.problem = problem


@dataclass(eq=False, slots=True)
class BacklogItem:
    """A document's place in a backlog."""

    document: Document
    ticket: Ticket
    backlog: "Backlog"
    is_withdrawn: bool = False
    pages_finishing: int = 0  # Read, but not yet checked. That can take the embedded engine far longer.
    pages_escalating: int = 0  # Those of them that wait for the second engine.
    # How each page was first read, or None once it is in the metrics. A postponed document passes its pages twice.
    outcomes: dict[int, str | None] = field(default_factory=dict)
    _interruptible: asyncio.Timeout | None = None

    @property
    def is_opening(self) -> bool:
        return self.document.state is State.WAITING and not self.document.waits_for

    @property
    def pages_left(self) -> int:
        """The pages that are not yet read and checked. A document that is being opened counts as one page."""
        document = self.document
        if document.state is State.READING and document.pages and not document.waits_for:
            return document.pages - document.pages_read
        return int(self.is_opening)

    @contextlib.contextmanager
    def escalating(self, problem: EngineProblem) -> Iterator[None]:
        """Marks the time for which one of its pages waits for the second engine."""
        self.pages_escalating += 1
        self.document.second_engine_problem = problem
        try:
            yield
        finally:
            self.pages_escalating -= 1
            if not self.pages_escalating:
                self.document.second_engine_problem = None

    def withdraw(self) -> None:
        if self._interruptible is not None and not self.is_withdrawn:
            self._interruptible.reschedule(0)  # Cancelling the task could be mistaken for the service's stopping.
        self.is_withdrawn = True

    @contextlib.asynccontextmanager
    async def unless_withdrawn(self) -> AsyncIterator[None]:
        """On `withdraw`, cancels whatever is under way inside, and raises Withdrawn."""
        try:
            async with asyncio.timeout(None) as self._interruptible:
                if self.is_withdrawn:
                    raise TimeoutError
                yield
        except TimeoutError:
            if not self.is_withdrawn:
                raise
            raise Withdrawn("it is no longer wanted") from None
        finally:
            self._interruptible = None


class Backlog:
    """Starts waiting documents in order of rank, when the lanes will soon need their pages."""

    def __init__(
        self, process: Callable[[BacklogItem], Coroutine[Any, Any, None]], window: PageWindow, limits: Limits
    ) -> None:
        self.documents: dict[Document, BacklogItem] = {}  # Waiting or active, in order of arrival.
        self._process = process
        self._window = window
        self._limits = limits
        self._waiting: PriorityQueue[BacklogItem] = PriorityQueue()
        self._active: set[BacklogItem] = set()
        self._postponed: dict[EngineProblem, set[BacklogItem]] = {}  # By the engine that they wait for.
        self._withdrawn: list[BacklogItem] = []  # They are started out of turn, only to be cleared away.
        self._changed = asyncio.Event()
        self._arrivals = Arrivals()

    @property
    def unopened(self) -> int:
        """How many documents wait for their turn, or are being opened. Postponed ones do not count."""
        return len(self._waiting) + sum(item.document.state is State.WAITING for item in self._active)

    @property
    def awaits_second_engine(self) -> bool:
        """Whether every document that is left has to wait until the engine for flagged pages is back."""
        working = self._working
        any_waits = any(self._postponed.values()) or len(working) < len(self._active)
        return any_waits and not self._waiting and all(item.document.has_children for item in working)

    def add(self, document: Document, age: int | None = None, held_for: str | None = None) -> None:
        """A child is given its parent's `age`, and so takes the parent's place in the queue.

        With a reason in `held_for`, the document does not start until it is released.
        """
        ticket = Ticket(self._guess_rank(document), next(_ages) if age is None else age)
        self.documents[document] = item = BacklogItem(document, ticket, self)
        document.held_for = held_for
        if held_for is None:
            self._waiting.join(ticket, item)
            self._changed.set()

    def release(self, document: Document) -> None:
        if document.held_for is not None and (item := self.documents.get(document)):
            document.held_for = None
            self._waiting.join(item.ticket, item)
            self._changed.set()

    def withdraw(self, document: Document) -> None:
        """Stop work on a document, unless it has been delivered. It ends when its copy and its record are gone."""
        if (item := self.documents.get(document)) is None:
            return
        item.withdraw()
        self.release(document)
        postponed = next((items for items in self._postponed.values() if item in items), set())
        if postponed or self._waiting.leave(item):  # It may have a copy and a record from an earlier run.
            postponed.discard(item)
            self._withdrawn.append(item)
            self._changed.set()

    def _guess_rank(self, document: Document) -> Rank:
        source = document.source
        if source.options.scheduling == "in-order" or document.size > SMALL_BYTES:
            return rank(source, Size.LARGE)
        if document.parent:  # It is no arrival, or no letter would come alone while a folder of mails is being opened.
            return rank(source, Size.IN_BULK)
        return rank(source, *self._arrivals.add(time.monotonic()))

    def counted(self, item: BacklogItem, pages: int, may_be_demoted: bool) -> None:
        """Rank a document by its pages, now that they are known. Raises Demoted if that costs it its turn."""
        as_large = rank(item.document.source, Size.LARGE)
        self._changed.set()
        if pages > SMALL_PAGES and item.ticket.rank != as_large:
            item.ticket = Ticket(as_large, item.ticket.age)
            others = self._active_work(but=item)
            if may_be_demoted and (
                self._waiting.has_older_than(item.ticket) or ahead_of(item.ticket, others) >= self._room
            ):
                raise Demoted

    def wake(self) -> None:
        """Look again for room, since an active document has come a step further."""
        self._changed.set()

    async def run(self) -> None:
        async with task_group() as group:
            while True:
                while self._withdrawn:
                    self._active.add(withdrawn := self._withdrawn.pop())
                    group.create_task(self._run_item(withdrawn))
                for problem in [problem for problem in self._postponed if not problem()]:
                    for each in self._postponed.pop(problem):
                        self._waiting.join(each.ticket, each)
                while item := self._waiting.admit(self._room, self._active_work(), self._fits):
                    if (awaited := item.document.second_engine_problem) and awaited():  # It has gone down again.
                        self._postponed.setdefault(awaited, set()).add(item)
                        continue
                    item.document.second_engine_problem = None
                    self._active.add(item)
                    group.create_task(self._run_item(item))
                # The lanes' limits and states change by themselves.
                await wait(self._changed, 0.25 if self._waiting or self._postponed else None)

    @property
    def _working(self) -> list[BacklogItem]:
        """The active items, less those whose pages the second engine held when it went down. Its window bounds them."""
        return [item for item in self._active if not item.document.waits_for_second_engine]

    def _active_work(self, but: BacklogItem | None = None) -> list[tuple[Ticket, int]]:
        """Pages left, by ticket. Those that await only their check do not count until the active set is half full."""
        working = self._working
        may_go_ahead = 2 * len(working) < self._limits.active_documents
        return [
            (item.ticket, max(item.pages_left - item.pages_finishing * may_go_ahead, 0))
            for item in working
            if item is not but
        ]

    @property
    def _room(self) -> int:
        """Enough pages to fill the window again while the next documents are being opened."""
        return self._window.size + self._window.size // 2

    def _fits(self, ticket: Ticket, item: BacklogItem) -> bool:
        working = self._working
        if sum(other.is_opening and other.ticket.rank <= ticket.rank for other in working) >= MOST_OPENING:
            return False
        # Parents only wait for their children, which may be queued behind this item.
        if all(other.document.has_children for other in working):
            return True
        if len(working) >= self._limits.active_documents:
            return False
        # A child's bytes are counted with its parent's, and a small document that outranks all may go over the limit.
        is_first_small = ticket.is_small and all(
            o.ticket.rank > ticket.rank for o in working if not o.document.has_children
        )
        spooled = sum(other.document.size for other in working if not other.document.parent)
        return bool(item.document.parent) or is_first_small or spooled + item.document.size <= self._limits.spool_size

    async def _run_item(self, item: BacklogItem) -> None:
        try:
            await self._process(item)
        except Postponed as postponed:
            if item.is_withdrawn:
                self._withdrawn.append(item)
            else:
                item.document.state, item.document.second_engine_problem = State.WAITING, postponed.problem
                self._postponed.setdefault(postponed.problem, set()).add(item)
            return
        except Demoted:
            if not item.is_withdrawn:
                self._waiting.join(item.ticket, item)
                return
        finally:
            self._active.remove(item)
            self._changed.set()
        del self.documents[item.document]
        if item.document.backs:
            self.release(item.document.backs)
        item.document.source.hooks.ended(item.document)
        item.document.on_end(item.document)
