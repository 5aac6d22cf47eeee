"""Lossless pictures for the model, made quickly. Worker side."""

import io
import zlib

from PIL import Image

from olmwatch.model import PageRef
from olmwatch.pages.render import render

_TURNS = {90: Image.Transpose.ROTATE_90, 180: Image.Transpose.ROTATE_180, 270: Image.Transpose.ROTATE_270}


def page_png(ref: PageRef, longest: int, rotation: int) -> bytes:
    picture = render(ref, longest)
    return encode(picture.transpose(_TURNS[rotation]) if rotation else picture)


def encode(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return file.getvalue()
