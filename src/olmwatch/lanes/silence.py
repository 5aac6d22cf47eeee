"""Telling a request that is stuck from one that is waiting its turn at the server."""

from collections.abc import Collection
from dataclasses import dataclass

OVERTAKEN_AFTER = 1.0  # Requests sent closer together than this may reach the server's queue in either order.
LONGEST_EXCUSE = 10  # Stall times for which a queue is believed, though the server produces nothing.


@dataclass(eq=False, slots=True)
class Flight:
    sent_at: float
    heard_at: float  # When it last got a token, or was last seen to be in the queue.
    started: bool = False


class Silence:
    def __init__(self, stall_seconds: float) -> None:
        self._stall = stall_seconds
        self.progress_at = -float("inf")  # When the server last produced a token, for anyone.
        self._busy_since = 0.0
        self._latest_started = -float("inf")  # The `sent_at` of the newest request that has had a token.

    def take_off(self, now: float, others: int) -> Flight:
        if not others:
            self._busy_since = now
        return Flight(now, now)

    def hear(self, flight: Flight, now: float) -> None:
        flight.heard_at = self.progress_at = now
        if not flight.started:
            flight.started = True
            self._latest_started = max(self._latest_started, flight.sent_at)

    def excuse_queued(self, flights: Collection[Flight], waiting: int, now: float) -> None:
        """The server has `waiting` requests in its queue, which is first come, first served."""
        if not waiting or self.quiet_for(now) > LONGEST_EXCUSE * self._stall:
            return
        unstarted = [f for f in flights if not f.started and f.sent_at + OVERTAKEN_AFTER > self._latest_started]
        for flight in sorted(unstarted, key=lambda flight: flight.sent_at)[-waiting:]:
            flight.heard_at = now

    def is_stuck(self, flight: Flight, now: float) -> bool:
        return now - flight.heard_at >= self._stall

    def quiet_for(self, now: float) -> float:
        """How long the server has had work of ours and produced nothing."""
        return now - max(self.progress_at, self._busy_since)
