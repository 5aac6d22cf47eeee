"""Holding a PDF's text layer against its picture. What passes is exact, and need not be read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np

from olmwatch.engines.cpu import crops, typeset
from olmwatch.engines.cpu.doubts import UNREAD
from olmwatch.engines.cpu.glyphs import Glyph
from olmwatch.engines.cpu.lines import Line
from olmwatch.engines.cpu.networks import Networks
from olmwatch.engines.cpu.recogniser import Pixels
from olmwatch.engines.cpu.tiles import FAINTEST_INK
from olmwatch.engines.cpu.typeset import Run

MOST_FONTS = 24  # Lines in further fonts go to OCR.
MOST_RUNS = 5000  # More means letters drawn in no order, which would take minutes to lay out.
FRINGE = 2  # Pixels of anti-aliasing around a glyph's box.


def confirmed(glyphs: Sequence[Glyph], picture: Pixels, networks: Networks) -> list[Run]:
    """The lines that can be seen, and whose every font says what OCR reads in it."""
    runs = typeset.runs_of(glyphs)
    if len(runs) > MOST_RUNS:
        return []
    grey = np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), np.uint8) if runs else picture
    runs = [run for run in typeset.sound(runs) if all(_shows(glyph, grey) for glyph in run)]
    honest = {
        font
        for font, samples in islice(typeset.samples_by_font(runs).items(), MOST_FONTS)
        if all(_reads_as_claimed(sample, picture, networks) for sample in samples)
    }
    return [run for run in runs if all(glyph.font in honest for glyph in run)]


def without(picture: Pixels, runs: Sequence[Run]) -> Pixels:
    """What is left for OCR: pictures, form fields, outlines of letters, and lines that were not confirmed."""
    rest = picture.copy()
    for run in runs:
        line = typeset.line_of(run)
        around = picture[_span(line.top, line.bottom), _span(line.left, line.right)]
        paper = np.median(around[::3, ::7], axis=(0, 1))
        for glyph in run:
            _pixels_of(glyph, rest)[:] = paper
    return rest


def weighed(run: Run, picture: Pixels) -> Line:
    """Its strokes are measured as a scan's are, since fonts seldom state their weight truly."""
    line = typeset.line_of(run)
    return replace(line, stroke=crops.stroke_width(picture[_span(line.top, line.bottom), _span(line.left, line.right)]))


def _span(start: float, stop: float) -> slice:
    return slice(max(0, round(start) - FRINGE), max(1, round(stop) + FRINGE))


def _pixels_of(glyph: Glyph, picture: Pixels) -> Pixels:
    return picture[_span(glyph.top, glyph.bottom), _span(glyph.left, glyph.right)]


def _shows(glyph: Glyph, grey: Pixels) -> bool:
    """False for white on white, and for what a black bar covers."""
    pixels = _pixels_of(glyph, grey)
    darkest, lightest, _, _ = cv2.minMaxLoc(pixels) if pixels.size else (0, 0, None, None)
    return lightest - darkest > FAINTEST_INK


def _reads_as_claimed(sample: Run, picture: Pixels, networks: Networks) -> bool:
    line = typeset.line_of(sample)
    corners = [(line.left, line.top), (line.right, line.top), (line.right, line.bottom), (line.left, line.bottom)]
    pixels = crops.crop(picture, np.array(corners, np.float32))
    reading = networks.read(pixels)
    if typeset.agree(line.text, reading.text):
        return True
    return typeset.is_cyrillic_or_greek(line.text) and crops.unread_share(pixels, reading) >= UNREAD
