"""A page's picture for people to look at. Worker side."""

import io

from olmwatch.model import PageRef
from olmwatch.pages.render import draw, open_page

WIDTH = 1200
LONGEST = 8000  # A till receipt is still legible at this length.


def page_jpeg(ref: PageRef, rotation: int) -> bytes:
    """Turned counter-clockwise by a multiple of 90 degrees."""
    with open_page(ref) as page:
        size = page.get_size()
        picture = draw(page, ref.region, min(round(WIDTH * max(size) / min(size)), LONGEST))
    file = io.BytesIO()
    picture.rotate(rotation, expand=True).save(file, "JPEG", quality=85)
    return file.getvalue()
