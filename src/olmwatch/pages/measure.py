"""The size of a picture file. Worker side."""

import io

import pillow_heif
from PIL import Image

from olmwatch.pages.frames import orientation

Image.MAX_IMAGE_PIXELS = None  # limits.megapixels takes its place.

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "JPEG2000", "AVIF", "HEIF")


def measure(data: bytes) -> tuple[int, int] | None:
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            width, height = picture.size
            # Pillow gives a TIFF's size upright already.
            return (height, width) if picture.format != "TIFF" and orientation(picture) > 4 else (width, height)
    except MemoryError:
        raise
    except Exception:  # Pillow's plugins have no common exception.
        return None
