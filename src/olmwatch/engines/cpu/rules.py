"""Where the rules on a page cross to make a grid."""

import cv2
import numpy as np
from numpy.typing import NDArray

from olmwatch.engines.cpu.finding import upright
from olmwatch.engines.cpu.pose import Grid, Pose
from olmwatch.engines.cpu.recogniser import Pixels
from olmwatch.engines.cpu.tiles import FAINTEST_INK

# In pixels of a picture of this size.
SIZE = 1600
THICKEST = 7
SHORTEST = 35
NARROWEST_CELL = 6  # Between rules that were thickened by five. Less is a double rule.

# The share of a grid that a rule must run through. Merged cells interrupt it.
ACROSS = 0.5
DOWN = 0.4


def find_grids(picture: Pixels, pose: Pose) -> list[Grid]:
    grey, scale, origin = upright(np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), np.uint8), pose, SIZE)
    thin = (cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, _bar(THICKEST, THICKEST)) > FAINTEST_INK).astype(np.uint8)
    # Each is thickened first, so that a rule that wanders by a pixel is still one rule.
    level = cv2.morphologyEx(cv2.dilate(thin, _bar(2, 1)), cv2.MORPH_OPEN, _bar(1, 2 * SHORTEST + 1))
    plumb = cv2.morphologyEx(cv2.dilate(thin, _bar(1, 2)), cv2.MORPH_OPEN, _bar(SHORTEST, 1))
    if not (level.any() and plumb.any()):
        return []
    _, shapes, extents, _ = cv2.connectedComponentsWithStats(cv2.dilate(cv2.bitwise_or(level, plumb), _bar(5, 5)))
    grids = []
    for shape, (left, top, width, height, _) in enumerate(extents[1:].tolist(), 1):
        window = slice(top, top + height), slice(left, left + width)
        if min(width, height) > SHORTEST:
            own = shapes[window] == shape
            xs = _borders(cv2.dilate(plumb[window] * own, _bar(1, 5)).mean(axis=0) > DOWN)
            ys = _borders(cv2.dilate(level[window] * own, _bar(5, 1)).mean(axis=1) > ACROSS)
            if min(len(xs), len(ys)) > 2:
                grids.append(
                    Grid([(left + x) / scale + origin[0] for x in xs], [(top + y) / scale + origin[1] for y in ys])
                )
    return grids


def _borders(ruled: NDArray[np.bool_]) -> list[float]:
    """The middle of each rule, and both ends, whether they are ruled or not."""
    places = np.array([0, *np.flatnonzero(ruled), len(ruled)])
    return [float(rule.mean()) for rule in np.split(places, np.flatnonzero(np.diff(places) > NARROWEST_CELL) + 1)]


def _bar(height: int, width: int) -> NDArray[np.uint8]:
    return np.ones((height, width), np.uint8)
