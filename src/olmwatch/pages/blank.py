"""Whether a picture of a page shows anything to read.

A model that is shown a blank page invents text, and a page that is wrongly called blank is lost without a trace.
The second is worse, so only what is known to be harmless is overlooked: grain, specks, the paper's shade, scan edges.
Lengths are pixels of a page that is drawn about 1,300 pixels long, where one pixel is 0.2 mm.
"""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_EDGE = 0.04  # The share of each side in which a scanner's shadow may lie.
_SPECK = 5  # The digits of 6-point type are 7 pixels tall.
_FAINTEST = 10  # Grey levels between the faintest mark and its paper.
_GRAIN = 5.0  # A mark stands out by this many standard deviations of the paper's grain.
_PAPER_WINDOW = 31
_UNEVEN = 60  # Grey levels by which the shade of empty paper may vary.


def is_blank(grey: Pixels) -> bool:
    if grey.min() == grey.max():
        return True
    if min(grey.shape) < _PAPER_WINDOW or _is_plainly_written(grey):
        return False
    return not _has_marks(grey)


def _inner(grey: Pixels) -> Pixels:
    down, across = (round(side * _EDGE) for side in grey.shape)
    return grey[down:-down, across:-across]


def _is_plainly_written(grey: Pixels) -> bool:
    """Settles nearly every page in a fraction of a millisecond: more sharp strokes than any dust makes."""
    rows = _inner(grey)[::4].astype(np.int16)
    return np.count_nonzero(np.abs(rows[:, 2:] - rows[:, :-2]) > 80) > 1500


def _has_marks(grey: Pixels) -> bool:
    import cv2  # It takes as long to import as ten pages take to draw, and most workers never need it.

    cv2.setNumThreads(1)
    paper = np.asarray(cv2.medianBlur(grey, _PAPER_WINDOW), np.uint8)
    if np.ptp(_inner(paper)) > _UNEVEN:
        return True
    contrast = np.abs(cv2.GaussianBlur(grey.astype(np.float32) - paper, (3, 3), 0))
    grain = 1.48 * float(np.median(contrast[::3, ::3]))
    ink = (contrast > max(_FAINTEST, _GRAIN * grain)).astype(np.uint8)
    _, _, marks, _ = cv2.connectedComponentsWithStats(ink)
    height, width = grey.shape
    for left, top, across, down, _ in marks[1:]:
        at_edge = left == 0 or top == 0 or left + across == width or top + down == height
        if max(across, down) > _SPECK and not at_edge:
            return True
    return False
