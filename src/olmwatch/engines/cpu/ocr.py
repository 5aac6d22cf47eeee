"""From a picture to the lines on it, whichever way up it is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from olmwatch.engines.cpu import crops
from olmwatch.engines.cpu.direction import in_reading_order
from olmwatch.engines.cpu.doubts import SURE
from olmwatch.engines.cpu.finding import exact_slant
from olmwatch.engines.cpu.gaps import parted
from olmwatch.engines.cpu.lines import Line
from olmwatch.engines.cpu.networks import Networks, Quad
from olmwatch.engines.cpu.pose import Pose, Sheet, prevailing_slant
from olmwatch.engines.cpu.recogniser import LINE_HEIGHT, Pixels, Reading

SAMPLES = 5  # Lines read both ways up to tell which way is up.
SAMPLE_LENGTH = 10  # In line heights.
DECISIVE = 30  # A lead of so many letters is more than one line can give.
SHAKY = 0.8  # A line of print with one letter as unsure as this gets a second reading.
PARALLEL = 0.9  # The cosine of the widest angle between a line and the page that it belongs to.


def usual_thickness(quads: Sequence[Quad]) -> float:
    """The height of the lines, whichever way they run."""
    return median(min(crops.size(quad)) for quad in quads)


def find_pose(picture: Pixels, quads: Sequence[Quad], networks: Networks) -> Pose:
    """The lines' shapes tell how they run, and reading a few from both ends tells where they start."""
    lying = [crops.turned(quad, int(np.argmax(crops.size(quad)))) for quad in quads]
    long = [quad for quad in lying if crops.length(quad) >= 2]
    # In line heights, or one tall shape in a figure would outweigh a line of text.
    slant = prevailing_slant([tuple(((quad[1] - quad[0]) / crops.size(quad)[1]).tolist()) for quad in long])
    parallel = [quad for quad in long if abs(_heading(quad, slant)) > PARALLEL]
    as_is = flipped = 0.0
    for quad in sorted(parallel, key=crops.length, reverse=True)[:SAMPLES]:
        sample = crops.start_of(quad if _heading(quad, slant) > 0 else crops.turned(quad, 2), SAMPLE_LENGTH)
        as_is += networks.read(crops.crop(picture, sample)).weight
        flipped += networks.read(crops.crop(picture, crops.turned(sample, 2))).weight
        if abs(as_is - flipped) > DECISIVE:
            break
    # Most pages are the right way up, and a script that cannot be read gives a little noise either way.
    upside_down = flipped > (1.2 * as_is + 2 if slant < 45 else as_is)
    return Pose(picture.shape[1], picture.shape[0], exact_slant(picture, quads, slant) + 180 * upside_down)


def read_lines(picture: Pixels, quads: Sequence[Quad], pose: Pose, networks: Networks) -> Sheet:
    lines: list[Line] = []
    asides: list[Line] = []
    for found in quads:
        quad, pixels, reading = _best_reading(picture, found, networks)
        unread = crops.unread_share(pixels, reading)
        if reading.weakest < SHAKY and reading.confidence >= SURE:
            reading = max(reading, networks.read(crops.softened(pixels)), key=lambda attempt: attempt.weight)
        is_level = _heading(quad, pose.degrees) > PARALLEL
        if not is_level and len(reading.text) < 3:  # A lone digit's box may lie at any angle.
            quad, is_level = found, True
        line = _line(reading, unread, quad, pose)
        for piece in parted(line, reading.places, crops.writing(pixels)):
            start = (piece.left - line.left) / line.width * pixels.shape[1] if is_level else 0
            own = pixels[:, max(0, round(start)) :][:, : math.ceil(piece.length * LINE_HEIGHT)]
            weighed = replace(piece, stroke=crops.stroke_width(own) * piece.height / LINE_HEIGHT)
            (lines if is_level else asides).append(in_reading_order(weighed))
    return Sheet(pose, lines, asides)


def _line(reading: Reading, unread: float, quad: Quad, pose: Pose) -> Line:
    # Measured from the centre, so that a line that slopes a little does not grow tall.
    (x, y), (width, height) = pose.upright(*quad.mean(axis=0).tolist()), crops.size(quad)
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    across, down = (quad[1] - quad[0]).tolist()
    return Line(reading.text, *box, reading.confidence, unread, math.degrees(math.atan2(down, across)) - pose.degrees)


def _heading(quad: Quad, degrees: float) -> float:
    """1 if it is read in that direction, -1 if against it, and 0 if across it."""
    x, y = quad[1] - quad[0]
    return float(np.cos(np.arctan2(y, x) - np.radians(degrees)))


def _best_reading(picture: Pixels, quad: Quad, networks: Networks) -> tuple[Quad, Pixels, Reading]:
    """Read a line as the page lies, and other ways round if its shape or a poor reading suggests it."""

    def read(quarters: int) -> tuple[Quad, Pixels, Reading]:
        turned = crops.turned(quad, quarters)
        pixels = crops.crop(picture, turned)
        return turned, pixels, networks.read(pixels)

    plain = read(0)
    if crops.length(quad) < 0.6:
        other = max(read(1), read(3), key=lambda attempt: attempt[2].weight)
    elif crops.length(quad) > 2 and plain[2].text and plain[2].confidence < SURE:
        other = read(2)
    else:
        return plain
    return other if other[2].confidence >= SURE and other[2].weight > plain[2].weight + 1 else plain
