"""Lossless pictures for the model, made quickly. Worker side."""

import struct
import zlib

import numpy as np
from PIL import Image

from olmwatch.model import PageRef
from olmwatch.pages.render import render

_TURNS = {90: Image.Transpose.ROTATE_90, 180: Image.Transpose.ROTATE_180, 270: Image.Transpose.ROTATE_270}
_GREY, _RGB = 0, 2


def page_png(ref: PageRef, longest: int, rotation: int) -> bytes:
    picture = render(ref, longest)
    return encode(picture.transpose(_TURNS[rotation]) if rotation else picture)


def encode(picture: Image.Image) -> bytes:
    """An RGB picture as a PNG, in one channel if it has no colour.

    Pillow cannot be told to skip PNG's row filters, which more than double the time and make a page no smaller.
    """
    pixels = np.asarray(picture)
    grey = all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
    samples = pixels[..., 0] if grey else pixels.reshape(picture.height, -1)
    rows = np.zeros((picture.height, 1 + samples.shape[1]), np.uint8)  # Each begins with its filter: none.
    rows[:, 1:] = samples
    header = struct.pack(">IIBBBBB", *picture.size, 8, _GREY if grey else _RGB, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
