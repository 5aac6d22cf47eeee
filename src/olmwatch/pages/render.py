"""A page as pixels. Worker side."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pypdfium2 as pdfium
from numpy.typing import NDArray

from olmwatch.errors import PageUnreadable
from olmwatch.model import Box, PageRef
from olmwatch.pages.documents import document

if TYPE_CHECKING:
    from PIL import Image


@contextmanager
def open_page(ref: PageRef) -> Iterator[pdfium.PdfPage]:
    """The whole page, whatever the region. Raises PageUnreadable if pdfium refuses it."""
    try:
        page = document(ref.pdf, ref.password)[ref.number - 1]
        try:
            yield page
        finally:
            page.close()
    except pdfium.PdfiumError as error:
        raise PageUnreadable(f"page {ref.number} is damaged: {error}") from error


def render(ref: PageRef, longest: int) -> "Image.Image":
    """The region as a viewer shows it, in RGB, with `longest` pixels on its longer side."""
    with open_page(ref) as page:
        return draw(page, ref.region, longest)


def draw(page: pdfium.PdfPage, region: Box, longest: int) -> "Image.Image":
    """`render`, for a page that is open already."""
    return as_image(draw_pixels(page, region, longest))


def as_image(pixels: NDArray[np.uint8]) -> "Image.Image":
    from PIL import Image  # A worker that only shows pages to a model does without it.

    return Image.fromarray(pixels)


def draw_pixels(page: pdfium.PdfPage, region: Box, longest: int) -> NDArray[np.uint8]:
    """`draw`, as rows of RGB."""
    across, down = region.right - region.left, region.bottom - region.top
    width, height = pixel_size(page.get_width() * across, page.get_height() * down, longest)
    page_width, page_height = round(width / across), round(height / down)
    # The whole page is placed so that only the region falls on the bitmap.
    placement = (-round(region.left * page_width), -round(region.top * page_height), page_width, page_height, 0)
    flags = pdfium.raw.FPDF_ANNOT | pdfium.raw.FPDF_REVERSE_BYTE_ORDER
    # pdfium draws straight into the array: converting and copying would cost more than a page of text does to draw.
    pixels = np.full((height, width, 3), 255, np.uint8)
    bitmap = pdfium.raw.FPDFBitmap_CreateEx(width, height, pdfium.raw.FPDFBitmap_BGR, pixels.ctypes.data, 3 * width)
    if not bitmap:
        raise MemoryError
    try:
        pdfium.raw.FPDF_RenderPageBitmap(bitmap, page, *placement, flags)
        if page.formenv:
            pdfium.raw.FPDF_FFLDraw(page.formenv, bitmap, page, *placement, flags)
    finally:
        pdfium.raw.FPDFBitmap_Destroy(bitmap)
    return pixels


def pixel_size(width: float, height: float, longest: int) -> tuple[int, int]:
    """Rounds up as pdftoppm does, since olmOCR was trained on its pictures."""
    scale = longest / max(width, height)
    slack = 1e-3  # pdfium's sizes are 32-bit floats.
    return max(1, math.ceil(width * scale - slack)), max(1, math.ceil(height * scale - slack))
