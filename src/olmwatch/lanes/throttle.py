"""How many requests to keep at a server: enough to fill it, and too few to queue there.

A queue at the server is one that a small document cannot overtake, and one that a crash makes us send twice.
"""

import math
from dataclasses import dataclass

FIRST_LIMIT = 4
FULL_CACHE = 0.9
SHORTEST_REST = 1.0  # Seconds before trying for more again. It doubles each time that there is no more to be had.
LONGEST_REST = 30.0


@dataclass(frozen=True, slots=True)
class Load:
    """What a server says of itself, counting all of its clients."""

    running: int
    waiting: int
    cache: float = 0.0  # The share of the KV cache in use.
    generated: float | None = None  # Tokens since it started.

    @property
    def excess(self) -> int:
        # A big batch always has a few newcomers waiting for their prefill.
        return self.waiting - self.running // 12


class Throttle:
    """Told what happens, with the time. `wanted` means that the lane is at its limit and more requests wait."""

    def __init__(self, ceiling: int) -> None:
        self.limit = min(FIRST_LIMIT, ceiling)
        self._ceiling = ceiling
        self._step = 1
        self._rest = SHORTEST_REST
        self._rest_until = -math.inf
        self._crowded = False
        self._full_at = 0
        self._sighted = False  # Whether the server's metrics account for our requests.
        self._quickest = math.inf
        self._met_a_queue = False
        self._credit = 0.0

    def is_searching(self, now: float) -> bool:
        """Whether the next `observe` may change the limit, and so should come soon."""
        return self._crowded or now >= self._rest_until

    def observe(self, load: Load | None, ours: int, wanted: bool, now: float, streaming: int = 0) -> None:
        """`ours` requests are at the server, and `streaming` of them have had a token."""
        # Behind a load balancer, the metrics are those of one server among several.
        self._sighted = load is not None and 2 * (load.running + load.waiting) >= ours
        if load is None or not self._sighted:
            return
        was_crowded, self._crowded = self._crowded, load.excess > 0
        if self._crowded:
            if was_crowded:  # Once is only a burst of arrivals.
                self._crowded = False
                # All of it is ours, and the queue is not for a prefill, or is where it was last time. So this is the
                # server's max_num_seqs, which will not change soon.
                is_its_size = load.running + load.waiting == ours and load.running in (streaming, self._full_at)
                self._full_at = load.running
                self._lower(max(ours - load.excess, self.limit // 2), now, rest=LONGEST_REST if is_its_size else None)
        elif wanted and load.cache < FULL_CACHE and now >= self._rest_until:
            if self._step > 1:  # The last step was taken up, so there may be more room than there was.
                self._rest = SHORTEST_REST
            self._raise(self._step)
            self._step = min(2 * self._step, max(2, self.limit // 4))

    def first_token(self, seconds: float, wanted: bool, now: float) -> None:
        """Without metrics, a queue shows as a late first token."""
        if self.limit == 1 and seconds > self._quickest:
            self._quickest += (seconds - self._quickest) / 4  # No queue of ours: the server has become slower.
        self._quickest = min(self._quickest, seconds)
        if self._sighted:
            return
        if seconds > 1.5 * self._quickest + 0.5:
            if now - seconds >= self._rest_until:  # It was sent after the last cut had taken effect.
                self._lower(self.limit - max(1, self.limit // 6), now, rest=seconds)
        elif wanted and now >= self._rest_until:
            self._credit += 1 / self.limit if self._met_a_queue else 1
            if self._credit >= 1:
                self._credit = 0
                self._raise(1)

    def refused(self, now: float) -> None:
        """The server said that it has too much to do. A burst of refusals counts once."""
        if now >= self._rest_until:
            self._lower(self.limit // 2, now, rest=SHORTEST_REST)

    def _raise(self, by: int) -> None:
        self.limit = min(self.limit + by, self._ceiling)

    def _lower(self, to: int, now: float, rest: float | None = None) -> None:
        if to >= self.limit:
            return  # Those sent before the last cut are still there.
        self.limit = max(1, to)
        self._step, self._credit, self._met_a_queue = 1, 0, True
        self._rest_until = now + (self._rest if rest is None else rest)
        self._rest = min(2 * self._rest, LONGEST_REST)
