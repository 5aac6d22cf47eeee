"""The check of one page against its text layer, or against OCR. Worker side."""

from collections.abc import Sequence

from olmwatch.checks.compare import Comparison, disputes, reported
from olmwatch.model import Dispute, PageRef, PrintedLine
from olmwatch.pages.artwork import artwork
from olmwatch.pages.layer_lines import lines_of
from olmwatch.pages.render import open_page


def against_layer(ref: PageRef, text: str) -> tuple[Dispute, ...] | None:
    """None if the layer cannot judge the page. A partial one, or another program's OCR, can accuse but not clear it."""
    with open_page(ref) as page:
        if not (lines := lines_of(page, ref.region)):
            return None
        exact = all(line.confidence == 1 for line in lines)
        comparison = Comparison(text, lines, exact=exact)
        if not reported(comparison.missing(), comparison.not_on_page(), comparison.numbers()):
            return () if exact else None
        room = artwork(page).room if exact else 0
        return reported(comparison.missing(), comparison.not_on_page(room), comparison.numbers()) or None


def against_ocr(text: str, lines: Sequence[PrintedLine]) -> tuple[Dispute, ...]:
    return disputes(text, lines, exact=False)
