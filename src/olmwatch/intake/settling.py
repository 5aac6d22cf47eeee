"""Has this file stopped changing? Every file goes through here, however it was noticed."""

from dataclasses import dataclass
from enum import Enum, auto

from olmwatch.model import Stamp
from olmwatch.settings.schema import InboxRules

UNKNOWN = Stamp(0, 0, 0)  # Equal to no file's, so that the content decides.
LOOK_AGAIN = 1.0  # Seconds between looks inside a file that is not whole. Closing it changes no stamp.


class Verdict(Enum):
    WAIT = auto()
    INSPECT = auto()
    READY = auto()


@dataclass(slots=True)
class Sighting:
    stamp: Stamp
    first_seen: float  # Seconds since the epoch. The other times are monotonic.
    changed_at: float
    inspected_at: float | None = None
    unfinished: str | None = None  # Why it did not look whole, when it was inspected.

    def see(self, stamp: Stamp, now: float) -> None:
        if stamp != self.stamp:
            self.stamp, self.changed_at, self.inspected_at, self.unfinished = stamp, now, None, None

    def inspected(self, stamp: Stamp, unfinished: str | None, now: float) -> None:
        if stamp == self.stamp:
            self.inspected_at, self.unfinished = now, unfinished
        self.see(stamp, now)

    def due_at(self, rules: InboxRules) -> float:
        """When it should next be inspected."""
        if self.inspected_at is None:
            return self.changed_at + rules.settle
        return min(self.inspected_at + LOOK_AGAIN, self.changed_at + rules.patience)

    def verdict(self, now: float, rules: InboxRules) -> Verdict:
        # A stalled upload looks just like a damaged file, so only time can tell them apart.
        if self.inspected_at is not None and (
            self.unfinished is None or self.inspected_at >= self.changed_at + rules.patience
        ):
            return Verdict.READY
        return Verdict.INSPECT if now >= self.due_at(rules) else Verdict.WAIT
