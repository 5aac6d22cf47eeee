"""The two networks: one finds lines of text, the other reads a line."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from rapidocr.ch_ppocr_det.utils import DBPostProcess

from olmwatch.engines.cpu.engine import OtherRecogniser
from olmwatch.engines.cpu.quantise import quantised, suits_this_cpu
from olmwatch.engines.cpu.recogniser import Network, Pixels, Recogniser, bundled
from olmwatch.engines.cpu.tiles import tiles

Quad = NDArray[np.float32]  # Four corners as (x, y), clockwise from the top left.


class Networks:
    """RapidOCR's own pipeline is not used: it drops the lines that it cannot read, and those are what we must flag."""

    def __init__(self, threads: int, other: OtherRecogniser | None) -> None:
        cv2.setNumThreads(1)
        # Not the recogniser: in integers it misreads one more word in 250 of a fax.
        self._detector = Network(quantised(bundled("det")) if suits_this_cpu() else bundled("det"), threads)
        # RapidOCR's values, but that it stops at a thousand lines.
        self._trace = DBPostProcess(0.3, 0.5, max_candidates=10_000, unclip_ratio=1.6, use_dilation=True)
        self.read = Recogniser(other.path if other else None, other.alphabet if other else None, threads).read

    def find(self, picture: Pixels) -> list[Quad]:
        """The lines in a picture whose sides are multiples of `tiles.STRIDE`."""
        # The tiles' answers are joined before lines are traced in them, so no line is cut at a seam.
        likelihood = np.zeros(picture.shape[:2], np.float32)
        blue, green, red = cv2.split(picture)
        for seen, kept in tiles(np.minimum(np.minimum(blue, green), red)):
            answer = self._detector(picture[seen])[0]
            top, left = kept[0].start - seen[0].start, kept[1].start - seen[1].start
            height, width = likelihood[kept].shape
            likelihood[kept] = answer[top : top + height, left : left + width]
        quads, _ = self._trace(likelihood[None, None], (len(picture), len(picture[0])))
        return list(quads.astype(np.float32))


@lru_cache(maxsize=1)
def load(threads: int, other: OtherRecogniser | None) -> Networks:
    return Networks(threads, other)
