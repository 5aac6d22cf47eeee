"""How a page lies in its picture, and the way between the picture and the upright page."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from olmwatch import model
from olmwatch.engines.cpu.lines import Line
from olmwatch.model import Box, PrintedLine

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

    def printed(self, line: Line) -> PrintedLine:
        """Where a line of the upright page lies in the picture."""

        def corner(across: float, down: float) -> model.Point:
            x, y = _turn(across * line.width / 2, down * line.height / 2, -line.turn)
            x, y = self.in_picture(x + (line.left + line.right) / 2, y + line.middle)
            return model.Point(round(x / self.width, 4), round(y / self.height, 4))

        edges = tuple(round(1000 * edge) for word in line.words for edge in word)
        return PrintedLine(line.text, corner(-1, 1), corner(1, 1), corner(-1, -1), edges, round(line.confidence, 3))


class Grid(NamedTuple):
    """The rules of what may be a table, on the upright page, with its outer edges."""

    xs: Sequence[float]
    ys: Sequence[float]


@dataclass(frozen=True, slots=True)
class Sheet:
    """Everything that was found on a page, read or not."""

    pose: Pose
    lines: Sequence[Line]
    asides: Sequence[Line] = ()  # What runs another way: a stamp up the margin, the labels of a chart.
    grids: Sequence[Grid] = ()


def box_around(lines: Iterable[PrintedLine]) -> Box:
    xs: list[float] = []
    ys: list[float] = []
    for line in lines:
        for axis, found in enumerate((xs, ys)):
            start, end, top = line.bottom_left[axis], line.bottom_right[axis], line.top_left[axis]
            found.extend((start, end, top, top + end - start))
    return Box(*(round(min(max(edge, 0.0), 1.0), 4) for edge in (min(xs), min(ys), max(xs), max(ys))))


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
