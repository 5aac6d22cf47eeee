"""The characters that a PDF page draws, placed in its picture."""

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from olmwatch.engines.cpu.pose import Point
from olmwatch.model import Box, PageRef
from olmwatch.pages.render import open_page

MOST_GLYPHS = 50_000
MOSTLY_PICTURE = 0.6  # Of the page's area. The text of a scan is another program's OCR, however it is hidden.

_GRID = 1 << 20  # pdfium maps to whole device pixels only.
_LINE_END_HYPHENS = (0x2, 0xFFFE)


class Glyph(NamedTuple):
    character: str
    left: float  # The box of its ink, in the picture's pixels.
    top: float
    right: float
    bottom: float
    baseline: float
    size: float
    font: int
    after_space: bool = False


def glyphs_of(ref: PageRef, width: int, height: int) -> list[Glyph]:
    """Those that are upright and meant to be seen, in the order in which they are drawn. A scan has none."""
    with open_page(ref) as page:
        text = page.get_textpage()
        if not 0 < text.count_chars() <= MOST_GLYPHS or _is_scan(page):
            return []
        glyphs = _upright_glyphs(text, _placement(page, ref.region, width, height))
        return [glyph for glyph in glyphs if 0 <= glyph.left + glyph.right < 2 * width and 0 <= glyph.baseline < height]


def _is_scan(page: pdfium.PdfPage) -> bool:
    area = 0.0
    for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        # A picture is a unit square, scaled by its own matrix and by those of the forms that it lies in.
        scale, holder = 1.0, picture
        while holder is not None:
            a, b, c, d, _, _ = holder.get_matrix().get()
            scale, holder = scale * abs(a * d - b * c), holder.container
        area += scale
    return bool(area > MOSTLY_PICTURE * page.get_width() * page.get_height())


def _placement(page: pdfium.PdfPage, region: Box, width: int, height: int) -> Callable[[float, float], Point]:
    """From the PDF's own coordinates, which know nothing of /Rotate and the crop box, to the picture's."""

    def place(x: float, y: float) -> Point:
        across, down = ctypes.c_int(), ctypes.c_int()
        raw.FPDF_PageToDevice(page, 0, 0, _GRID, _GRID, 0, x, y, across, down)
        return (
            (across.value / _GRID - region.left) / (region.right - region.left) * width,
            (down.value / _GRID - region.top) / (region.bottom - region.top) * height,
        )

    return place


def _upright_glyphs(text: pdfium.PdfTextPage, place: Callable[[float, float], Point]) -> Iterator[Glyph]:
    after_space = False
    matrix, x, y = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    for index in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(text, index)
        character = "-" if code in _LINE_END_HYPHENS else chr(min(code, 0x10FFFF))
        if character.isspace():
            after_space = True
            continue
        drawn = raw.FPDFText_GetTextObject(text, index)
        if not drawn or raw.FPDFTextObj_GetTextRenderMode(drawn) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            continue
        raw.FPDFText_GetMatrix(text, index, matrix)
        raw.FPDFText_GetCharOrigin(text, index, x, y)
        em = raw.FPDFText_GetFontSize(text, index)
        start, baseline = place(x.value, y.value)
        ahead = place(x.value + em * matrix.a, y.value + em * matrix.b)
        size = baseline - place(x.value + em * matrix.c, y.value + em * matrix.d)[1]
        if size <= 0 or abs(math.atan2(ahead[1] - baseline, ahead[0] - start)) > math.radians(1):
            continue
        left, bottom, right, top = text.get_charbox(index)
        xs, ys = zip(place(left, bottom), place(right, top), strict=True)
        font = ctypes.cast(raw.FPDFTextObj_GetFont(drawn), ctypes.c_void_p).value or 0
        yield Glyph(character, min(xs), min(ys), max(xs), max(ys), baseline, size, font, after_space)
        after_space = False
