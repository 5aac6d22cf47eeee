"""The parts of a picture that the detector must see. Its time and memory go by the pixel, blank or not."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

STRIDE = 32  # The detector takes only sides that are multiples of this.
LARGEST = 54 * STRIDE  # A tile this large needs about 700 MB.
CONTEXT = 2 * STRIDE
FAINTEST_INK = 24  # Grey levels.

Window = tuple[slice, slice]  # Rows and columns.


def tiles(grey: NDArray[np.uint8]) -> Iterator[tuple[Window, Window]]:
    """Each part to look at, and the part of that for which the answer counts. The latter never overlap."""
    height, width = grey.shape
    cells = grey.reshape(height // STRIDE, STRIDE, width // STRIDE, STRIDE)
    inked = np.ptp(cells, axis=(1, 3)) > FAINTEST_INK
    for (top, bottom), (left, right) in product(_spans(len(inked)), _spans(len(inked[0]))):
        rows, columns = np.nonzero(inked[top:bottom, left:right])
        if len(rows):
            down = slice(max(top, top + rows.min() - 1) * STRIDE, min(bottom, top + rows.max() + 2) * STRIDE)
            across = slice(max(left, left + columns.min() - 1) * STRIDE, min(right, left + columns.max() + 2) * STRIDE)
            yield (_widened(down, height), _widened(across, width)), (down, across)


def _spans(cells: int) -> Iterator[tuple[int, int]]:
    count = math.ceil(cells * STRIDE / (LARGEST - 2 * CONTEXT))
    return pairwise(cells * index // count for index in range(count + 1))


def _widened(span: slice, limit: int) -> slice:
    return slice(max(0, span.start - CONTEXT), min(limit, span.stop + CONTEXT))
