"""Whether a picture of a page shows anything to read.

A model that is shown a blank page invents text, and a page that is wrongly called blank is lost without a trace.
The second is worse, so only what is known to be harmless is overlooked: grain, specks, the paper's shade, scan edges.
"""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

JUDGING_SIZE = 1288  # The length of the picture that is judged. A pixel is then about 0.2 mm of office paper.
_EDGE = 0.05  # The share of each side in which a scanner's shadow may lie.
_SHARP = 80  # Grey levels across the edge of a printed stroke.
_UNEVEN = 60  # Grey levels by which the shade of empty paper may vary.


def is_blank(grey: Pixels) -> bool:
    if is_uniform(grey):
        return True
    if min(grey.shape) < 1 / _EDGE or is_plainly_written(grey):
        return False
    # OpenCV takes as long to import as several pages take to draw, and many workers never need it.
    from olmwatch.pages.marks import has_marks, paper_shade

    paper = paper_shade(grey)
    return int(np.ptp(_inner(paper))) <= _UNEVEN and not has_marks(grey, paper, _EDGE)


def is_uniform(grey: Pixels) -> bool:
    return bool(grey.min() == grey.max())


def _inner(grey: Pixels) -> Pixels:
    down, across = (round(side * _EDGE) for side in grey.shape)
    return grey[down:-down, across:-across]


def is_plainly_written(grey: Pixels) -> bool:
    """Settles nearly every page in a millisecond: some row crosses more sharp strokes than dust would make."""
    inner = _inner(grey)
    for first in range(0, 32, 4):  # Every fourth row in the end, but a page of text is known by the first few.
        rows = inner[first::32].astype(np.int16)
        if np.count_nonzero(np.abs(rows[:, 2:] - rows[:, :-2]) > _SHARP, axis=1).max(initial=0) > 32:
            return True
    return False
