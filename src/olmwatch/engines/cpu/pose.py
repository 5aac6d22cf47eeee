"""How a page lies in its picture, and the way between the picture and the upright page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from olmwatch.engines.cpu.lines import Line
from olmwatch.model import Box

MOST_SKEW = 20.0  # Degrees.

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Pose:
    """A picture of this size is upright once it is turned counter-clockwise by `degrees`."""

    width: int
    height: int
    degrees: float = 0.0

    @classmethod
    def level(cls, shape: Sequence[int]) -> Self:
        return cls(width=shape[1], height=shape[0])

    @property
    def rotation(self) -> int:
        """The nearest whole number of quarter turns, in degrees."""
        return round(self.degrees / 90) % 4 * 90

    def upright(self, x: float, y: float) -> Point:
        """Where a point of the picture lies on the upright page, whose origin is its centre."""
        return _turn(x - self.width / 2, y - self.height / 2, self.degrees)

    def in_picture(self, x: float, y: float) -> Point:
        x, y = _turn(x, y, -self.degrees)
        return x + self.width / 2, y + self.height / 2

    def box(self, line: Line) -> Box:
        """The part of the picture that holds a line of the upright page."""
        corners = [self.in_picture(x, y) for x in (line.left, line.right) for y in (line.top, line.bottom)]
        xs = [min(max(x / self.width, 0.0), 1.0) for x, _ in corners]
        ys = [min(max(y / self.height, 0.0), 1.0) for _, y in corners]
        return Box(*(round(edge, 5) for edge in (min(xs), min(ys), max(xs), max(ys))))


@dataclass(frozen=True, slots=True)
class Sheet:
    """Everything that was found on a page, read or not."""

    pose: Pose
    lines: Sequence[Line]
    asides: Sequence[Line] = ()  # What runs another way: a stamp up the margin, the labels of a chart.


def _turn(x: float, y: float, degrees: float) -> Point:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return x * cos + y * sin, y * cos - x * sin


def prevailing_slant(strokes: Sequence[Point]) -> float:
    """The clockwise angle, from -45 to 135 degrees, that most of the length of these strokes runs along.

    A stroke is the long side of a line. It does not say which of its ends the line starts at.
    """
    slants = [((math.degrees(math.atan2(y, x)) + 45) % 180 - 45, math.hypot(x, y)) for x, y in strokes]
    square = [(slant, length) for slant, length in slants if abs((slant + 45) % 90 - 45) <= MOST_SKEW]
    # Slanted labels on a chart do not make the page slanted, unless there is next to nothing else.
    if _total(square) > 0.1 * _total(slants):
        slants = square
    level = [(slant, length) for slant, length in slants if slant < 45]
    steep = [(slant, length) for slant, length in slants if slant >= 45]
    most = sorted(max(level, steep, key=_total))
    remaining = _total(most) / 2
    for slant, length in most:
        remaining -= length
        if remaining <= 0:
            return slant
    return 0.0


def _total(slants: Sequence[tuple[float, float]]) -> float:
    return sum(length for _, length in slants)
