"""The first look at a page: is it blank, ordinary or long? Worker side."""

from itertools import pairwise

import numpy as np
import pypdfium2 as pdfium
from PIL import Image

from olmwatch.model import WHOLE_PAGE, Box, PageRef
from olmwatch.pages.blank import Pixels, is_blank
from olmwatch.pages.png import encode
from olmwatch.pages.render import draw, open_page
from olmwatch.pages.strips import cuts, strip_count

_JUDGING_SIZE = 1288


def survey(ref: PageRef, picture_size: int | None) -> tuple[list[Box], bytes | None]:
    """The regions that hold something to read; and, if that is all of it and a size is given, its PNG."""
    with open_page(ref) as page:
        count = strip_count(*page.get_size()) if ref.region == WHOLE_PAGE else 1
        if count > 1:
            return _strips(page, count), None
        picture = draw(page, ref.region, picture_size or _JUDGING_SIZE)
        if is_blank(_grey(picture)):
            return [], None
        return [ref.region], encode(picture) if picture_size else None


def _strips(page: pdfium.PdfPage, count: int) -> list[Box]:
    tall = page.get_height() > page.get_width()
    grey = _grey(draw(page, WHOLE_PAGE, min(count * _JUDGING_SIZE, 60_000)))
    grey = grey if tall else np.ascontiguousarray(grey.T)
    spans = [(a / len(grey), b / len(grey)) for a, b in pairwise(cuts(grey, count)) if not is_blank(grey[a:b])]
    return [Box(0.0, start, 1.0, end) if tall else Box(start, 0.0, end, 1.0) for start, end in spans]


def _grey(picture: Image.Image) -> Pixels:
    return np.asarray(picture.convert("L"))
