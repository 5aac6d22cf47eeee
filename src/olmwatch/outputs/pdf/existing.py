"""The text that a page has already: whether a search finds the page's words in it. Worker side."""

import re
import unicodedata
from itertools import groupby

from olmwatch.model import PageRef
from olmwatch.outputs.text import FORMULA, without_markdown
from olmwatch.pages.text_layer import text_layer

GOOD_SHARE = 0.8  # Another program's OCR has its slips, and so has ours.
LONGEST_LAPSE = 3  # More words than this in a row are a passage, such as a picture of text among real text.

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_TERM = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")


def needs_layer(ref: PageRef, text: str) -> bool:
    """Whether a search of the page as it is would miss `text`, which may be Markdown. Raises PageUnreadable."""
    wanted = terms(without_markdown(FORMULA.sub(" ", text)))
    if not wanted:
        return False
    present = set(terms(text_layer(ref)))
    found = [term in present for term in wanted]
    lapse = max((len(list(run)) for is_found, run in groupby(found) if not is_found), default=0)
    return sum(found) < GOOD_SHARE * len(found) or lapse > LONGEST_LAPSE


def terms(text: str) -> list[str]:
    """What somebody might search for."""
    return _TERM.findall(unicodedata.normalize("NFKC", text).casefold())
