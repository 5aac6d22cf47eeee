"""What the place of a line says about whether a model may leave it out."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from olmwatch.model import Box, PrintedLine

RIM = 0.06  # Of the page.

_FIGURE = re.compile(r"page_(\d{1,5})_(\d{1,5})_(\d{1,5})_(\d{1,5})\.png")
_PICTURE_SIZE = 1288  # olmOCR places a figure in pixels of a picture with this many on its longer side,
_NARROWEST = 0.7  # and, on usual paper, at least this share of them on the other.


def is_on_rim(line: PrintedLine) -> bool:
    """Which lines are margins is decided so as never to lose text. Here it is worse to miss one."""
    across, down = (abs(end - start) for start, end in zip(line.bottom_left, line.bottom_right, strict=True))
    axis = int(across > down)
    return not RIM < (line.bottom_left[axis] + line.top_left[axis]) / 2 < 1 - RIM


def is_block(lines: Sequence[PrintedLine]) -> bool:
    """Whether most of them begin right under the one before."""
    close = [
        math.dist(upper.bottom_left, lower.top_left) < 0.6 * math.dist(upper.bottom_left, upper.top_left)
        for upper, lower in pairwise(lines)
    ]
    return 2 * sum(close) > len(close)


def figure_box(target: str) -> Box | None:
    """Large enough to hold the figure, whichever side of the page is the longer."""
    if not (found := _FIGURE.fullmatch(target)):
        return None
    left, top, width, height = (int(pixels) / _PICTURE_SIZE for pixels in found.groups())
    return Box(left, top, (left + width) / _NARROWEST, (top + height) / _NARROWEST)
