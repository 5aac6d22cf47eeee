"""From a picture to the lines on it, whichever way up it is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from olmwatch.engines.cpu import crops
from olmwatch.engines.cpu.doubts import SURE
from olmwatch.engines.cpu.finding import find_lines
from olmwatch.engines.cpu.lines import Line
from olmwatch.engines.cpu.networks import Networks, Pixels, Quad, Reading
from olmwatch.engines.cpu.pose import Pose, prevailing_slant

SAMPLES = 5  # Lines read both ways up to tell which way is up.
SAMPLE_LENGTH = 10  # In line heights.
TOLERATED_SKEW = 1.0  # Degrees. With more, short words get boxes at the wrong angle and close lines merge.


@dataclass(frozen=True, slots=True)
class Sheet:
    """Everything that was found on a page, read or not."""

    pose: Pose
    lines: Sequence[Line]
    sideways: Sequence[Line] = ()  # Stamps up the margin, labels of axes: outside the flow of the text.


def scan(picture: Pixels, size: int, networks: Networks) -> Sheet:
    """Look for lines at `size` pixels, and read them at the picture's full resolution."""
    height, width = picture.shape[:2]
    quads = find_lines(picture, Pose(width, height), size, networks)
    pose = Pose(width, height, _degrees_to_upright(picture, quads, networks))
    if abs(pose.degrees) > TOLERATED_SKEW:
        quads = find_lines(picture, pose, size, networks)
    lines: list[Line] = []
    sideways: list[Line] = []
    for quad in quads:
        quarters, reading = _best_reading(picture, quad, networks)
        unread = crops.unread_share(crops.crop(picture, crops.turned(quad, quarters)), reading)
        (sideways if quarters % 2 else lines).append(_line(quad, pose, reading, unread))
    return Sheet(pose, lines, sideways)


def _degrees_to_upright(picture: Pixels, quads: Sequence[Quad], networks: Networks) -> float:
    lying = [crops.turned(quad, int(np.argmax(crops.size(quad)))) for quad in quads]
    long = [quad for quad in lying if _length(quad) >= 2]
    slant = prevailing_slant([tuple((quad[1] - quad[0]).tolist()) for quad in long])
    along = np.array([np.cos(np.radians(slant)), np.sin(np.radians(slant))])
    parallel = [quad for quad in long if abs((quad[1] - quad[0]) @ along) > 0.9 * crops.size(quad)[0]]
    as_is = flipped = 0.0
    for quad in sorted(parallel, key=_length, reverse=True)[:SAMPLES]:
        sample = _start_of(quad if (quad[1] - quad[0]) @ along > 0 else crops.turned(quad, 2))
        as_is += networks.read(crops.crop(picture, sample)).weight
        flipped += networks.read(crops.crop(picture, crops.turned(sample, 2))).weight
    # Most pages are the right way up, and a script that cannot be read gives a little noise either way.
    return slant + 180 if flipped > (1.2 * as_is + 2 if slant < 45 else as_is) else slant


def _length(quad: Quad) -> float:
    width, height = crops.size(quad)
    return width / height


def _start_of(quad: Quad) -> Quad:
    share = min(1.0, SAMPLE_LENGTH / _length(quad))
    start = quad.copy()
    start[[1, 2]] = quad[[0, 3]] + (quad[[1, 2]] - quad[[0, 3]]) * share
    return start


def _best_reading(picture: Pixels, quad: Quad, networks: Networks) -> tuple[int, Reading]:
    """Read a line as the page lies, and other ways round if its shape or a poor reading suggests it."""

    def read(quarters: int) -> tuple[int, Reading]:
        return quarters, networks.read(crops.crop(picture, crops.turned(quad, quarters)))

    plain = read(0)
    length = _length(quad)
    if length < 0.6:
        others = [read(1), read(3)]
    elif length > 2 and plain[1].text and plain[1].confidence < SURE:
        others = [read(2)]
    else:
        return plain
    best = max(others, key=lambda other: other[1].weight)
    return best if best[1].confidence >= SURE and best[1].weight > plain[1].weight + 1 else plain


def _line(quad: Quad, pose: Pose, reading: Reading, unread: float) -> Line:
    # Measured from the centre, so that a line that slopes by itself does not grow tall.
    x, y = pose.upright(*quad.mean(axis=0).tolist())
    width, height = crops.size(quad)
    return Line(reading.text, x - width / 2, y - height / 2, x + width / 2, y + height / 2, reading.confidence, unread)
