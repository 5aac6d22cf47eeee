"""Whose fault it is when a server that says it is well fails a request."""

PAGES_THAT_ACCUSE = 4  # So many different pages in a row, and none read: it is the server.
BENEFIT_OF_DOUBT = 600.0  # Seconds. After that a page spends its attempts, or a run of bad ones could block the lane.


class Failures:
    """The pages that have failed since the last success."""

    def __init__(self) -> None:
        self._first_failed: dict[int, float] = {}

    @property
    def accuse_server(self) -> bool:
        return len(self._first_failed) >= PAGES_THAT_ACCUSE

    def clear(self) -> None:
        self._first_failed.clear()

    def add(self, page: int, now: float) -> float:
        """Returns how long this page has been failing."""
        return now - self._first_failed.setdefault(page, now)

    def excuse(self, failing_for: float) -> bool:
        return self.accuse_server and failing_for < BENEFIT_OF_DOUBT
