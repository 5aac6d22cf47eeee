"""The one rule that orders documents, pages and requests: the most urgent first, with a share for the oldest."""

import asyncio
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

OLDEST_SHARE = 4  # The oldest document gets one part in this many, whatever overtakes it. So nothing starves.


class Size(IntEnum):
    """How large a job a document is taken to be. At equal priority, the lower value goes first."""

    SMALL = 0
    LARGE_BUT_AWAITED = 1
    IN_BULK = 2
    LARGE = 3


class Rank(NamedTuple):
    """How urgent a document is. The lower goes first."""

    negated_priority: int
    size: Size
    turn: int = 0  # Of a small file. Those that come together take turns with those that come later.


class Ticket(NamedTuple):
    """A document's place in every queue. A smaller ticket is more urgent."""

    rank: Rank
    age: int  # Order of arrival.

    @property
    def is_small(self) -> bool:
        return self.rank.size is Size.SMALL


@dataclass(slots=True)
class _Queued(Generic[T]):
    ticket: Ticket
    item: T
    taken: bool = False


class PriorityQueue(Generic[T]):
    """A queue that serves the most urgent ticket, but keeps a share of the turns for the oldest."""

    def __init__(self) -> None:
        self._by_urgency: list[tuple[Ticket, int, _Queued[T]]] = []
        self._by_age: list[tuple[int, int, _Queued[T]]] = []
        self._joined = itertools.count()
        self._turns = itertools.count(1)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def join(self, ticket: Ticket, item: T) -> None:
        entry, order = _Queued(ticket, item), next(self._joined)
        heapq.heappush(self._by_urgency, (ticket, order, entry))
        heapq.heappush(self._by_age, (ticket.age, order, entry))
        self._length += 1

    def leave(self, item: T) -> bool:
        """Remove the item, and say whether it was in the queue."""
        entry = next((entry for _, _, entry in self._by_age if entry.item is item and not entry.taken), None)
        if entry is not None:
            self._remove(entry)
        return entry is not None

    def has_older_than(self, ticket: Ticket) -> bool:
        return bool(self) and self._by_age[0][0] < ticket.age

    @property
    def most_urgent(self) -> Ticket:
        return self._by_urgency[0][0]

    def take_most_urgent(self) -> T:
        """The next item for a slot that is reserved for urgent ones. The oldest has no share of those slots."""
        return self._remove(self._by_urgency[0][2])

    def take(self) -> T:
        """The next item for a free slot."""
        heap = self._by_age if next(self._turns) % OLDEST_SHARE == 0 else self._by_urgency
        return self._remove(heap[0][2])

    def admit(self, room: int, held: Collection[tuple[Ticket, int]], fits: Callable[[Ticket, T], bool]) -> T | None:
        """The next item that may be prepared (opened or drawn), if any. `held` says how much `room` each ticket uses.

        Only what more urgent tickets hold counts against the room. So an urgent newcomer is prepared at once, and
        competes for the very next slot.
        """
        if not self:
            return None
        oldest, urgent = self._by_age[0][2], self._by_urgency[0][2]
        held_by_elders = sum(amount for ticket, amount in held if ticket.age <= oldest.ticket.age)
        if held_by_elders < max(1, room // OLDEST_SHARE) and fits(oldest.ticket, oldest.item):
            return self._remove(oldest)
        if ahead_of(urgent.ticket, held) < room and fits(urgent.ticket, urgent.item):
            return self._remove(urgent)
        return None

    def _remove(self, entry: _Queued[T]) -> T:
        entry.taken = True
        self._length -= 1
        while self._by_age and self._by_age[0][2].taken:
            heapq.heappop(self._by_age)
        while self._by_urgency and self._by_urgency[0][2].taken:
            heapq.heappop(self._by_urgency)
        if len(self._by_age) + len(self._by_urgency) > 4 * self._length + 64:  # Taken entries behind a stuck head.
            self._by_age = sorted(place for place in self._by_age if not place[2].taken)
            self._by_urgency = sorted(place for place in self._by_urgency if not place[2].taken)
        return entry.item


def ahead_of(ticket: Ticket, held: Collection[tuple[Ticket, int]]) -> int:
    return sum(amount for other, amount in held if other <= ticket)


class PageWindow:
    """Bounds the pages that are drawn or in flight, so that memory follows the lanes and not the backlog."""

    def __init__(self) -> None:
        self.size = 1
        self._held: Counter[Ticket] = Counter()
        self._waiting: PriorityQueue[tuple[Ticket, asyncio.Future[None]]] = PriorityQueue()

    def fit(self, slots: int) -> None:
        """Make room for a page in every slot, and for enough drawn pages to refill those that end together."""
        self.size = slots + slots // 2 + 2
        self._admit()

    async def enter(self, ticket: Ticket) -> None:
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.join(ticket, (ticket, admitted))
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():
                self.leave(ticket)
            raise

    def leave(self, ticket: Ticket) -> None:
        self._held[ticket] -= 1
        if not self._held[ticket]:
            del self._held[ticket]
        self._admit()

    def _admit(self) -> None:
        while waiter := self._waiting.admit(self.size, self._held.items(), self._fits):
            ticket, admitted = waiter
            if not admitted.cancelled():
                self._held[ticket] += 1
                admitted.set_result(None)

    def _fits(self, ticket: Ticket, _: object) -> bool:
        return self._held.total() < 2 * self.size or not ahead_of(ticket, self._held.items())
