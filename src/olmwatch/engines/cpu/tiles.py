"""The parts of a picture that the detector must see. Its time and memory go by the pixel, blank or not."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import cv2
import numpy as np
from numpy.typing import NDArray

STRIDE = 32  # The detector takes only sides that are multiples of this.
LARGEST = 54 * STRIDE  # A tile this large needs about 700 MB.
CONTEXT = 2 * STRIDE
FAINTEST_INK = 24  # Grey levels.
RULE = 33  # A straight edge of so many pixels is a rule's or a shaded box's. The largest letters have others too.
SURROUND = 2  # Cells of paper around the ink. With fewer, a large letter by itself is not seen as writing.

Window = tuple[slice, slice]  # Rows and columns.


def tiles(grey: NDArray[np.uint8]) -> Iterator[tuple[Window, Window]]:
    """Each part to look at, and the part of that for which the answer counts. The latter never overlap."""
    height, width = grey.shape
    inked = _inked(grey)
    for rows, columns in product(_spans(len(inked)), _spans(len(inked[0]))):
        for island in _islands(inked, (rows, columns)):
            down, across = (
                slice(max(limit.start, span.start - SURROUND) * STRIDE, min(limit.stop, span.stop + SURROUND) * STRIDE)
                for span, limit in zip(island, (rows, columns), strict=True)
            )
            yield (_widened(down, rows, height), _widened(across, columns, width)), (down, across)


def _inked(grey: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each cell, whether it has edges other than those of rules."""
    edges = (cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > FAINTEST_INK).astype(np.uint8)
    # Small print is all edge, and as straight as a rule. But along a rule, the grey itself stays the same.
    rules = np.zeros_like(edges)
    for along in (np.ones((1, RULE), np.uint8), np.ones((RULE, 1), np.uint8)):
        even = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, along) <= FAINTEST_INK
        rules[cv2.dilate(cv2.erode(edges, along) * even, along) > 0] = 1
    edges[cv2.dilate(rules, np.ones((7, 7), np.uint8)) > 0] = 0
    return np.asarray(edges.reshape(len(grey) // STRIDE, STRIDE, -1, STRIDE).any(axis=(1, 3)))


def _islands(inked: NDArray[np.bool_], window: Window) -> Iterator[Window]:
    """The inked parts of a window, in cells, cut apart along wide blanks."""
    down, across = (_stretches(np.nonzero(inked[window])[axis] + window[axis].start) for axis in (0, 1))
    if len(down) == len(across) == 1:
        yield down[0], across[0]
    else:
        for part in product(down, across):
            yield from _islands(inked, part)


def _stretches(cells: NDArray[np.intp]) -> list[slice]:
    cells = np.unique(cells)
    parts = np.split(cells, np.flatnonzero(np.diff(cells) > 2 * SURROUND) + 1)
    return [slice(int(part[0]), int(part[-1]) + 1) for part in parts if len(part)]


def _spans(cells: int) -> list[slice]:
    count = math.ceil(cells * STRIDE / (LARGEST - 2 * CONTEXT))
    return [slice(*pair) for pair in pairwise(cells * index // count for index in range(count + 1))]


def _widened(span: slice, cells: slice, limit: int) -> slice:
    """At a seam, the detector must see how the print goes on. Anywhere else there is only paper."""
    before = CONTEXT if span.start == cells.start * STRIDE else 0
    after = CONTEXT if span.stop == cells.stop * STRIDE else 0
    return slice(max(0, span.start - before), min(limit, span.stop + after))
