"""The check of one page against its text layer, or against OCR. Worker side."""

import functools
import sys
from collections.abc import Sequence

from olmwatch.checks.compare import Comparison, disputes, reported
from olmwatch.model import Dispute, PageRef, PrintedLine
from olmwatch.pages.artwork import Ink
from olmwatch.pages.layer_lines import lines_of
from olmwatch.pages.render import open_page


def against_layer(ref: PageRef, text: str) -> tuple[Dispute, ...] | None:
    """None if the layer cannot judge the page. A partial one, or another program's OCR, can accuse but not clear it."""
    with open_page(ref) as page:
        if not (lines := lines_of(page, ref.region)):
            return None
        exact = all(line.confidence == 1 for line in lines)
        comparison = Comparison(text, lines, exact=exact)
        if comparison.is_in_another_script():  # Old fonts for Hindi or Greek pass their letters off as Latin ones.
            return None
        # Drawing costs more than all the rest, so it waits until the text is about to be accused.
        ink = functools.cache(lambda: Ink(page, lines))

        def room(before: PrintedLine | None, after: PrintedLine | None) -> int:
            # OCR that passed over so much of a page is no witness to what is not on it.
            is_patchy = not exact and 4 * ink().room(None, None) > sum(len(line.text) for line in lines)
            return sys.maxsize if is_patchy else ink().room(before, after)

        missing = comparison.missing(shows=lambda line: ink().shows(line))
        found = reported(missing, comparison.not_on_page(room), comparison.numbers())
        return found if found or (exact and not any(comparison.not_on_page())) else None


def against_ocr(text: str, lines: Sequence[PrintedLine]) -> tuple[Dispute, ...]:
    return disputes(text, lines, exact=False)
