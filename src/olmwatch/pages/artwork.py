"""What a page shows besides the text of its layer. Worker side."""

from itertools import islice
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

_MOST_OBJECTS = 20_000
_LETTER_AREA = 60  # Square points that a letter of small print takes up, with its share of the space around it.
_SEGMENTS_A_LETTER = 12
_SIMPLE_SHAPE = 8  # Segments. A rule or a box has no more.
_SILENT = {raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_UNDERLINE}


class Artwork(NamedTuple):
    room: float  # How many letters its pictures, outlines, form fields and notes could show.
    covers_text: bool  # As a scan does that is laid over its OCR.


def artwork(page: pdfium.PdfPage) -> Artwork:
    pictures = covering = segments = 0.0
    objects = page.get_objects()
    for drawn in islice(objects, _MOST_OBJECTS):
        if drawn.type == raw.FPDF_PAGEOBJ_TEXT:
            covering = 0
        elif drawn.type == raw.FPDF_PAGEOBJ_IMAGE:
            area = picture_area(drawn)
            pictures, covering = pictures + area, covering + area
        elif drawn.type == raw.FPDF_PAGEOBJ_PATH and (count := raw.FPDFPath_CountSegments(drawn)) > _SIMPLE_SHAPE:
            segments += count
    if next(objects, None) is not None:
        return Artwork(float("inf"), covers_text=False)
    room = (pictures + _annotated_area(page)) / _LETTER_AREA + segments / _SEGMENTS_A_LETTER
    return Artwork(room, covering > page.get_width() * page.get_height() / 2)


def picture_area(picture: pdfium.PdfObject) -> float:
    """A picture is a unit square, scaled by its own matrix and by those of the forms that it lies in."""
    area, holder = 1.0, picture
    while holder is not None:
        a, b, c, d, _, _ = holder.get_matrix().get()
        area, holder = area * abs(a * d - b * c), holder.container
    return area


def _annotated_area(page: pdfium.PdfPage) -> float:
    area, box = 0.0, raw.FS_RECTF()
    for index in range(min(raw.FPDFPage_GetAnnotCount(page), _MOST_OBJECTS)):
        note = raw.FPDFPage_GetAnnot(page, index)
        if raw.FPDFAnnot_GetSubtype(note) not in _SILENT and raw.FPDFAnnot_GetRect(note, box):
            area += abs((box.right - box.left) * (box.top - box.bottom))
        raw.FPDFPage_CloseAnnot(note)
    return area
