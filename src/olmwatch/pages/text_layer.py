"""The text that a PDF carries besides its looks. Worker side."""

import ctypes
import math
import re
import unicodedata
from collections import Counter
from itertools import filterfalse

import pypdfium2 as pdfium

from olmwatch.model import Box, PageRef
from olmwatch.pages.render import open_page

_MOST_GARBAGE = 0.05
_GARBAGE = {"Cc", "Cn", "Co", "Cs"}  # Controls, unassigned, private use, surrogates.
_FILLERS = "._-=*…·"  # Leaders and rules, which may honestly outnumber the letters.
_LATIN_WORD = re.compile(r"\b[A-Za-zÀ-ÖØ-öø-ɏ]{4,}\b")
_OTHER_SCRIPT = re.compile("[\u0370-\u1dff\u2e80-\ud7ff\ufb1d-\ufeff]")
_SAMPLE = 2000  # Characters.
_FEWEST_WORDS = 6
# With c for a consonant: a word without a vowel, or with too many of one kind in a row. An accent passes for a vowel.
_SOUNDS = str.maketrans("bcdfghjklmnpqrstvwxzaeiouy", "c" * 20 + "v" * 6)
_UNSPEAKABLE = re.compile(r"(?:\bc{4}|c{5}|v{4})\w*")
_ONE_SOUND = re.compile("sch|[cstp]h|[csrt]z|ck")
_MOST_CONSONANTS = 0.77
_MOST_ODD = 0.12  # Of the words.
_FEWEST_PLAIN = 0.3  # Cyrillic or Greek that is taken for Latin-1 has an accent on every letter.
_GRID = 1 << 20  # pdfium maps whole device pixels only.
# pdfium ends lines as Windows does, and puts one of two marks for a hyphen that it took out of a line's end.
_TIDY = str.maketrans({"\r": None, "\x02": None, "\ufffe": None})


def text_layer(ref: PageRef) -> str:
    with open_page(ref) as page:
        text: str = page.get_textpage().get_text_bounded(*_in_page_space(page, ref.region), errors="replace")
    return usable(text)


def usable(text: str) -> str:
    """The text without its stray codes, or "" if it is not sound."""
    return without_garbage(text).strip() if is_sound(text) else ""


def without_garbage(text: str) -> str:
    return text if text.isprintable() else "".join(filterfalse(_is_garbage, text.translate(_TIDY)))


def is_sound(text: str) -> bool:
    """False if it looks as if its fonts lack a map to Unicode, or have a wrong one."""
    classes: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if ord(character) not in _TIDY and character not in _FILLERS:
            classes["garbage" if _is_garbage(character) else unicodedata.category(character)[0]] += count
    writing, signs = classes["L"] + classes["M"] + classes["N"], classes["P"] + classes["S"]
    return (
        classes["garbage"] <= _MOST_GARBAGE * (writing + signs)
        and signs <= 2 * writing
        and not _is_scrambled(text[:_SAMPLE])
    )


def _is_scrambled(text: str) -> bool:
    """Whether it is Latin, in the words of no language. Each counts once, so a column of "Mbps" decides nothing."""
    words = set(_LATIN_WORD.findall(text))
    if len(words) < _FEWEST_WORDS or 10 * len(_OTHER_SCRIPT.findall(text)) > len(text):
        return False
    spelling = " ".join(words).lower()
    if len(spelling.encode("ascii", "ignore")) - len(words) < _FEWEST_PLAIN * (len(spelling) - len(words)):
        return True
    sounds = _ONE_SOUND.sub("c", spelling).translate(_SOUNDS)
    if sounds.count("c") > _MOST_CONSONANTS * (len(spelling) - len(words)):
        return True
    return len(_UNSPEAKABLE.findall(sounds)) > _MOST_ODD * len(words) + math.sqrt(len(words))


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
