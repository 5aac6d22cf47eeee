"""Lossless pictures for the model, made quickly. Worker side."""

import struct
from typing import TYPE_CHECKING

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from olmwatch.model import PageRef
from olmwatch.pages.render import draw_pixels, open_page

if TYPE_CHECKING:
    from PIL import Image

_GREY, _RGB = 0, 2
_BAND = 32  # Rows that are looked at together: few enough to stay in the CPU's cache.


def page_png(ref: PageRef, longest: int, rotation: int) -> bytes:
    with open_page(ref) as page:
        return encode(np.rot90(draw_pixels(page, ref.region, longest), rotation // 90))


def encode(picture: "NDArray[np.uint8] | Image.Image") -> bytes:
    """An RGB picture as a PNG, in one channel if it has no colour.

    Pillow cannot be told to skip PNG's row filters, which more than double the time and make a page no smaller.
    ISA-L takes a fifth of the time of zlib's fastest level, for 8% more bytes.
    """
    pixels = np.ascontiguousarray(picture)
    height, width, _ = pixels.shape
    grey = _is_grey(pixels.reshape(height, -1))
    samples = pixels[..., 0] if grey else pixels.reshape(height, -1)
    rows = np.empty((height, 1 + samples.shape[1]), np.uint8)
    rows[:, 0], rows[:, 1:] = 0, samples  # Each begins with its filter: none.
    header = struct.pack(">IIBBBBB", width, height, 8, _GREY if grey else _RGB, 0, 0, 0)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, data in ((b"IHDR", header), (b"IDAT", isal_zlib.compress(rows.data, 2)), (b"IEND", b"")):
        parts += (
            struct.pack(">I", len(data)),
            kind,
            data,
            struct.pack(">I", isal_zlib.crc32(data, isal_zlib.crc32(kind))),
        )
    return b"".join(parts)


def _is_grey(rows: NDArray[np.uint8]) -> bool:
    """Compares each sample with the next, since numpy is many times slower at stepping through one channel."""
    within_a_pixel = np.arange(rows.shape[1] - 1) % 3 != 2
    bands = (rows[top : top + _BAND] for top in range(0, len(rows), _BAND))
    return not any(((band[:, 1:] != band[:, :-1]) & within_a_pixel).any() for band in bands)
