"""Where to cut a long page, such as a receipt or a screenshot, that would be unreadable if shrunk to one picture."""

import math

import numpy as np
from numpy.typing import NDArray

_LETTER, _LEGAL = 11 * 72, 14 * 72  # Points. Up to these lengths, shrinking costs a page no more than any other.
_MOST_STRIPS = 200
_LEEWAY = 0.15  # How far, in strips, a cut may move to find a gap.


def strip_count(width: float, height: float) -> int:
    """Into how many strips to cut a page of this size in points, across its longer side."""
    if height > (2.5 if height > _LEGAL else 5) * width:
        count = height / min(max(_LETTER, 0.8 * width), 2 * width)
    # The lines of a wide page most likely run along it, and a cut would part them. So it is the last resort.
    elif width > max(4 * height, 2 * _LEGAL):
        count = width / max(_LEGAL, 1.4 * height)
    else:
        count = 1
    return min(math.ceil(count), _MOST_STRIPS)


def cuts(grey: NDArray[np.uint8], count: int) -> list[int]:
    """The rows at which `count` strips begin and end, each in the best gap between lines near its even share."""
    rows = len(grey)
    share = rows / count
    found = [0]
    for index in range(1, count):
        start = round((index - _LEEWAY) * share)
        found.append(start + _middle_of_widest_gap(grey[start : round((index + _LEEWAY) * share) + 1]))
    return [*found, rows]


def _middle_of_widest_gap(grey: NDArray[np.uint8]) -> int:
    # Strokes, not darkness, are counted: the text may be light on dark, and a table's rules run through every gap.
    strokes = np.count_nonzero(np.abs(np.diff(grey.astype(np.int16), axis=1)) > 16, axis=1)
    quiet = np.concatenate(([False], strokes <= strokes.min() + 0.02 * np.ptp(strokes), [False]))
    starts, ends = np.flatnonzero(np.diff(quiet)).reshape(-1, 2).T
    widest = np.argmax(ends - starts)
    return int(starts[widest] + ends[widest]) // 2
