"""The text that a PDF carries besides its looks. Worker side."""

import ctypes
import unicodedata
from collections import Counter

import pypdfium2 as pdfium

from olmwatch.model import Box, PageRef
from olmwatch.pages.render import open_page

_MOST_GARBAGE = 0.05
_GARBAGE = {"Cc", "Cn", "Co", "Cs"}  # Controls, unassigned, private use, surrogates.
_FILLERS = "._-=*…·"  # Leaders and rules, which may honestly outnumber the letters.
_GRID = 1 << 20  # pdfium maps whole device pixels only.
# pdfium ends lines as Windows does, and puts one of two marks for a hyphen that it took out of a line's end.
_TIDY = str.maketrans({"\r": None, "\x02": None, "\ufffe": None})


def text_layer(ref: PageRef) -> str:
    with open_page(ref) as page:
        text: str = page.get_textpage().get_text_bounded(*_in_page_space(page, ref.region), errors="replace")
    return usable(text)


def usable(text: str) -> str:
    """The text without its stray codes, or "" if it looks as if its fonts lack a map to Unicode."""
    text = text.translate(_TIDY)
    kept = "".join(character for character in text if not _is_garbage(character))
    classes = Counter(unicodedata.category(character)[0] for character in kept if character not in _FILLERS)
    writing, signs = classes["L"] + classes["M"] + classes["N"], classes["P"] + classes["S"]
    garbled = len(text) - len(kept) > _MOST_GARBAGE * (writing + signs) or signs > 2 * writing
    return "" if garbled else kept.strip()


def _is_garbage(character: str) -> bool:
    return character == "\ufffd" or (character not in "\n\t" and unicodedata.category(character) in _GARBAGE)


def _in_page_space(page: pdfium.PdfPage, region: Box) -> tuple[float, float, float, float]:
    """Left, bottom, right and top in the PDF's own coordinates, which know nothing of /Rotate and the crop box."""
    xs, ys = [], []
    for across, down in ((region.left, region.top), (region.right, region.bottom)):
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium.raw.FPDF_DeviceToPage(page, 0, 0, _GRID, _GRID, 0, round(across * _GRID), round(down * _GRID), x, y)
        xs.append(x.value)
        ys.append(y.value)
    return min(xs), min(ys), max(xs), max(ys)
