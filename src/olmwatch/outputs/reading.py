"""What a format is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from olmwatch.model import PageResult


@dataclass(frozen=True, slots=True)
class Reading:
    """A document that has been read. Formats depend on nothing else, so a repeated delivery writes the same bytes."""

    source: str
    sha256: str
    arrived: float
    engine: str
    pages: Sequence[PageResult]

    def page_texts(self) -> list[str]:
        """Joined, they are the document's text as olmOCR has it: a newline after each page with text but the last."""
        last = len(self.pages) - 1
        return [page.text + "\n" if page.text and index < last else page.text for index, page in enumerate(self.pages)]
