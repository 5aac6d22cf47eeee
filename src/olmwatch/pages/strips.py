"""Where to cut a long page, such as a receipt or a screenshot, that would be unreadable if shrunk to one picture."""

import math

import numpy as np
from numpy.typing import NDArray

_LEGAL = 14 * 72  # The longest office paper, in points. Up to here, shrinking costs a page no more than any other.
_STRIP = 1.4  # A strip's length in widths: about a sheet of paper.
_MOST_STRIPS = 200
_LEEWAY = 0.2  # How far, in strips, a cut may move to find a gap.


def strip_count(width: float, height: float) -> int:
    """Into how many strips to cut a page of this size in points, across its longer side."""
    long, short = max(width, height), min(width, height)
    if height > width:
        cut = long > (2.5 if long > _LEGAL else 5) * short
    else:
        # The lines of a wide page most likely run along it, and a cut would part them. So it is the last resort.
        cut = long > 4 * short and long > 2 * _LEGAL
    length = max(short * _STRIP, 0 if height > width else _LEGAL)
    return min(math.ceil(long / length), _MOST_STRIPS) if cut else 1


def cuts(grey: NDArray[np.uint8], count: int) -> list[int]:
    """The rows at which `count` strips begin and end, each in the best gap between lines near its even share."""
    rows = len(grey)
    # Strokes, not darkness, are counted: the text may be light on dark, and a table's rules run through every gap.
    strokes = np.count_nonzero(np.abs(np.diff(grey.astype(np.int16), axis=1)) > 16, axis=1)
    share = rows / count
    found = [0]
    for index in range(1, count):
        start = round((index - _LEEWAY) * share)
        found.append(start + _middle_of_widest_gap(strokes[start : round((index + _LEEWAY) * share) + 1]))
    return [*found, rows]


def _middle_of_widest_gap(strokes: NDArray[np.intp]) -> int:
    quiet = np.concatenate(([False], strokes <= strokes.min() + 0.02 * np.ptp(strokes), [False]))
    starts, ends = np.flatnonzero(np.diff(quiet)).reshape(-1, 2).T
    widest = np.argmax(ends - starts)
    return int(starts[widest] + ends[widest]) // 2
