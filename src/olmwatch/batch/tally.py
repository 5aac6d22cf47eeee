"""How far a batch has come, and what came of it."""

import time
from collections import Counter
from dataclasses import dataclass, field

from olmwatch import names
from olmwatch.batch.session import Session
from olmwatch.doors import Document, State


@dataclass(slots=True)
class Summary:
    engine: str
    documents: int = 0  # Delivered in this run. An archive counts as its members.
    already_done: int = 0
    failed: dict[str, str] = field(default_factory=dict)  # Reasons, by source.
    pages: int = 0
    pages_reused: int = 0
    flags: dict[str, int] = field(default_factory=dict)
    retries: dict[str, int] = field(default_factory=dict)
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Progress:
    ended: int
    total: int
    pages_read: int
    pages_left: int  # An estimate.
    pages_a_second: float
    waiting_for: str | None

    @property
    def seconds_left(self) -> float | None:
        return self.pages_left / self.pages_a_second if self.pages_a_second else None


class Tally:
    def __init__(self, session: Session, total: int, already_done: int = 0) -> None:
        self.total = total
        self._session = session
        self._summary = Summary(session.choice.name, already_done=already_done)
        self._flags: Counter[str] = Counter()
        self._ended = 0
        self._began = time.monotonic()

    def observe(self, document: Document) -> None:
        self._ended += document.archive is None
        if document.state is State.FAILED:
            self._summary.failed[names.as_unicode(document.origin.source)] = str(document.error)
        elif document.reading is not None:
            self._summary.documents += 1
            self._summary.pages += len(document.reading.pages)
            self._flags.update(flag.value for page in document.reading.pages.values() for flag in page.flags)

    def progress(self) -> Progress:
        works, in_hand = self._session.works, self._session.backlog.documents
        unseen = self.total - self._ended - sum(document.archive is None for document in in_hand)
        scheduler = self._session.reader.scheduler
        lane = scheduler.lanes[0]
        held_up = next((document.waits_for for document in in_hand if document.waits_for), None)
        return Progress(
            ended=self._ended,
            total=self.total,
            pages_read=sum(works.meters.totals(works.meters.pages, by="outcome").values()),
            pages_left=works.pace.pages_left(in_hand, max(unseen, 0)),
            pages_a_second=works.pace.pages_a_minute(time.monotonic()) / 60,
            waiting_for=held_up if scheduler.ready else f"{lane.name} is {lane.state}",
        )

    def summary(self) -> Summary:
        summary, meters = self._summary, self._session.works.meters
        tokens = meters.totals(meters.tokens, by="direction")
        summary.input_tokens, summary.output_tokens = tokens.get("input", 0), tokens.get("output", 0)
        summary.pages_reused = meters.totals(meters.pages, by="outcome").get("reused", 0)
        summary.flags, summary.retries = dict(self._flags), meters.totals(meters.retries, by="cause")
        summary.seconds = round(time.monotonic() - self._began, 2)
        return summary
