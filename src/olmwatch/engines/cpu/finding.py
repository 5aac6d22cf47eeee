"""Where the lines are in a picture, and how they slope."""

from collections.abc import Sequence

import cv2
import numpy as np

from olmwatch.engines.cpu import crops
from olmwatch.engines.cpu.networks import Networks, Quad
from olmwatch.engines.cpu.pose import Point, Pose
from olmwatch.engines.cpu.recogniser import Pixels
from olmwatch.engines.cpu.tiles import FAINTEST_INK, STRIDE


def is_mostly_paper(picture: Pixels) -> bool:
    """Whether it is one even colour with little on it, unlike a photo."""
    sample = picture[::8, ::8, 1].astype(int)
    return bool((np.abs(sample - np.median(sample)) <= FAINTEST_INK).mean() > 0.6)


def exact_slant(picture: Pixels, quads: Sequence[Quad], rough: float) -> float:
    """The angle near `rough` at which the ink falls into the sharpest rows.

    The boxes of short words can be a degree off, which is enough to put an amount on the wrong row of an invoice.
    """
    scale = min(1.0, 1200 / max(picture.shape))
    edges = cv2.Canny(crops.shrunk(picture, scale), 60, 160)
    text = np.zeros_like(edges)
    for quad in quads:
        cv2.fillConvexPoly(text, np.round(quad * scale).astype(np.int32), (255,))
    ys, xs = np.nonzero(cv2.bitwise_and(edges, text))
    if not len(ys):
        return rough
    # Without this the pixels' own rows would make every page seem level.
    ys, xs = np.array([ys, xs]) + np.random.default_rng(0).random((2, len(ys)))

    def sharpness(degrees: float) -> float:
        depths = ys * np.cos(np.radians(degrees)) - xs * np.sin(np.radians(degrees))
        return float((np.bincount((depths - depths.min()).astype(int)) ** 2).sum())

    return max((rough + tenths / 10 for tenths in range(-15, 16)), key=sharpness)


def find_lines(picture: Pixels, pose: Pose, size: int, networks: Networks) -> list[Quad]:
    """Quads in the picture's pixels. Each starts at the corner that is top left on the upright page."""
    small, scale, origin = upright(picture, pose, size)
    return [_in_picture(quad, pose, scale, origin) for quad in networks.find(small)]


def upright(picture: Pixels, pose: Pose, size: int) -> tuple[Pixels, float, Point]:
    """The page shrunk and turned upright, by how much it was shrunk, and where on the upright page its corner is."""
    scale = min(1.0, size / max(pose.width, pose.height))
    corners = np.array([pose.upright(x, y) for x in (0, pose.width) for y in (0, pose.height)])
    left, top = corners.min(axis=0).tolist()
    width, height = (int(side) for side in np.ceil(np.ptp(corners, axis=0) * scale / STRIDE - 1e-6) * STRIDE)
    basis = np.array([(0, 0), (width, 0), (0, height)], np.float32)
    matrix = cv2.getAffineTransform(_in_picture(basis, pose, scale, (left, top)) * np.float32(scale), basis)
    small = crops.shrunk(picture, scale)
    paper = np.median(small[::8, ::8], axis=(0, 1)).tolist()
    smoothing = cv2.INTER_CUBIC if pose.degrees else cv2.INTER_NEAREST
    turned = cv2.warpAffine(small, matrix, (width, height), flags=smoothing, borderValue=paper)
    return np.asarray(turned, np.uint8), scale, (left, top)


def _in_picture(points: Quad, pose: Pose, scale: float, origin: Point) -> Quad:
    return np.array([pose.in_picture(*(point / scale + origin)) for point in points], np.float32)
