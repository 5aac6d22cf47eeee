"""The lines of a page's text layer, and where they lie. Worker side.

This runs for every page, so pdfium is asked about the two ends of each line, and never about each glyph.
"""

import ctypes
import math
import re
from collections.abc import Iterator

import pypdfium2 as pdfium
from pypdfium2 import raw

from olmwatch.model import WHOLE_PAGE, Box, PageRef, Point, PrintedLine
from olmwatch.pages.render import open_page
from olmwatch.pages.text_layer import is_sound, without_garbage

MOST_CHARACTERS = 60_000
MOST_LINES = 5000
SECOND_HAND = 0.9  # The confidence of an invisible line, which is another program's OCR.

_GRID = 1 << 20  # pdfium maps to whole device pixels only.
# pdfium puts one of two marks for the hyphen that ends a line, and no line break after it.
_LINE = re.compile(r"[^\s\x02\ufffe](?:[^\r\n\x02\ufffe]*[^\s\x02\ufffe])?([\x02\ufffe]?)")


def layer_lines(ref: PageRef) -> tuple[PrintedLine, ...]:
    """Those in the region, in the order in which they are drawn. There are none unless the layer is sound."""
    with open_page(ref) as page:
        return lines_of(page, ref.region)


def lines_of(page: pdfium.PdfPage, region: Box) -> tuple[PrintedLine, ...]:
    """`layer_lines`, for a page that is open already."""
    layer = page.get_textpage()
    if not 0 < layer.count_chars() <= MOST_CHARACTERS:
        return ()
    text: str = layer.get_text_range(errors="replace")
    if text.count("\n") > MOST_LINES or not is_sound(text):
        return ()
    return tuple(line for line in _lines(text, layer, to_view(page)) if line.text and _is_in(region, line))


def every_line(page: pdfium.PdfPage) -> list[PrintedLine]:
    """Those of the whole page, sound or not. One of nothing but stray codes has no text."""
    layer = page.get_textpage()
    text: str = layer.get_text_range(errors="replace")
    return [line for line in _lines(text, layer, to_view(page)) if _is_in(WHOLE_PAGE, line)] if text else []


def _lines(text: str, layer: pdfium.PdfTextPage, view: pdfium.PdfMatrix) -> Iterator[PrintedLine]:
    handle, first, last, matrix = layer.raw, raw.FS_RECTF(), raw.FS_RECTF(), raw.FS_MATRIX()
    has_pairs = max(text) > "\uffff"  # pdfium counts in UTF-16.
    done = units = 0
    for found in _LINE.finditer(text):
        ends = []
        for place in (found.start(), found.end() - 1):
            units += len(text[done:place].encode("utf-16-le")) // 2 if has_pairs else place - done
            done = place
            ends.append(raw.FPDFText_GetCharIndexFromTextIndex(handle, units))
        if not (
            raw.FPDFText_GetLooseCharBox(handle, ends[0], first) and raw.FPDFText_GetLooseCharBox(handle, ends[1], last)
        ):
            continue
        raw.FPDFText_GetMatrix(handle, ends[0], matrix)
        mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(handle, ends[0]))
        corners = _corners(first, last, math.atan2(matrix.b, matrix.a))
        bottom_left, bottom_right, top_left = (Point(*view.on_point(x, y)) for x, y in corners)
        yield PrintedLine(
            without_garbage(found[0]).strip() + ("-" if found[1] else ""),
            bottom_left,
            bottom_right,
            top_left,
            confidence=SECOND_HAND if mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE else 1.0,
        )


def _corners(first: raw.FS_RECTF, last: raw.FS_RECTF, angle: float) -> list[tuple[float, float]]:
    """Of the rectangle at that angle which holds both glyphs: bottom left, bottom right and top left."""
    cos, sin = math.cos(angle), math.sin(angle)
    points = [(x, y) for box in (first, last) for x, y in ((box.left, box.bottom), (box.right, box.top))]
    along, up = [x * cos + y * sin for x, y in points], [y * cos - x * sin for x, y in points]
    left, right, bottom, top = min(along), max(along), min(up), max(up)
    return [(a * cos - u * sin, a * sin + u * cos) for a, u in ((left, bottom), (right, bottom), (left, top))]


def to_view(page: pdfium.PdfPage) -> pdfium.PdfMatrix:
    """From the PDF's own coordinates, which know nothing of /Rotate and the crop box, to fractions of the page."""
    corners = []
    for across, down in ((0, 0), (_GRID, 0), (0, _GRID)):
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDF_DeviceToPage(page, 0, 0, _GRID, _GRID, 0, across, down, x, y)
        corners.append(complex(x.value, y.value))
    origin = corners[0]
    # The two edges are at right angles, so a point's fractions are its projections on them.
    right, down_ = (1 / ((corner - origin).conjugate() or 1) for corner in corners[1:])
    shifts = (-(origin * edge.conjugate()).real for edge in (right, down_))
    return pdfium.PdfMatrix(right.real, down_.real, right.imag, down_.imag, *shifts)


def _is_in(region: Box, line: PrintedLine) -> bool:
    x, y = (line.top_left.x + line.bottom_right.x) / 2, (line.top_left.y + line.bottom_right.y) / 2
    return region.left <= x < region.right and region.top <= y < region.bottom
