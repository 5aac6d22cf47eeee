"""The pixels of one line."""

import cv2
import numpy as np

from olmwatch.engines.cpu.networks import Pixels, Quad, Reading

REACH = 0.55  # How far from its middle, in line heights, the ink of the widest character goes.


def size(quad: Quad) -> tuple[float, float]:
    """The length of its first side, along which it is read, and of its second."""
    return float(np.linalg.norm(quad[1] - quad[0])), float(np.linalg.norm(quad[3] - quad[0]))


def turned(quad: Quad, quarters: int) -> Quad:
    """The same place, to be read after so many quarter turns counter-clockwise."""
    return np.roll(quad, -quarters, axis=0)


def crop(picture: Pixels, quad: Quad) -> Pixels:
    width, height = (max(1, round(side)) for side in size(quad))
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    matrix = cv2.getPerspectiveTransform(quad, corners)
    line = cv2.warpPerspective(picture, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return shrunk(np.asarray(line, np.uint8), 48 / height)


def shrunk(picture: Pixels, scale: float) -> Pixels:
    """Averaged down. The networks' own resizing skips pixels, and with them thin strokes."""
    if scale >= 1:
        return picture
    height, width = (max(1, round(side * scale)) for side in picture.shape[:2])
    return np.asarray(cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def unread_share(line: Pixels, reading: Reading) -> float:
    """The share of a line's ink that lies far from every character that was read.

    The recogniser skips the letters that it does not know and stays confident, so only the ink can tell.
    """
    height, width = line.shape[:2]
    _, light = cv2.threshold(cv2.cvtColor(line, cv2.COLOR_BGR2GRAY), 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    ink = light == 0 if light.mean() > 0.5 else light == 1
    # Rules, underlines and rows of dots are too thin to count.
    inked = np.flatnonzero(ink[height // 5 : height - height // 5].sum(axis=0) > 0.15 * height)
    if len(inked) < height / 2:
        return 0.0
    if not reading.places:
        return 1.0
    distance = np.abs(inked[:, None] - np.array(reading.places) * width).min(axis=1)
    return float((distance > REACH * height).mean())
