"""Where on its page a figure is said to be."""

from typing import NamedTuple

from olmwatch.model import Box


class Guess(NamedTuple):
    """olmOCR's coordinates, in pixels of the upright picture. They are rough, and their scale is not certain."""

    x: int
    y: int
    width: int
    height: int

    def box(self, width: float, height: float, longest: int) -> Box | None:
        """In fractions of a picture of this shape, with `longest` pixels. None if most of it lies outside."""
        scale = longest / max(width, height)
        across, down = width * scale, height * scale
        right, bottom = min(self.x + self.width, across), min(self.y + self.height, down)
        if 2 * (right - self.x) <= self.width or 2 * (bottom - self.y) <= self.height:
            return None
        return Box(self.x / across, self.y / down, right / across, bottom / down)


class Place(NamedTuple):
    box: Box  # The figure's own; or, with a guess, that of the page or strip which the model was shown.
    rotation: int  # Degrees counter-clockwise that make it upright.
    guess: Guess | None = None
