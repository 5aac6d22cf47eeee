"""The two networks in rapidocr's wheel: one finds lines of text, the other reads a line."""

import os
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from olmwatch.engines.cpu.tiles import tiles

LINE_HEIGHT = 48  # The pixels of a line as the recogniser sees it.

Pixels = NDArray[np.uint8]  # Rows of blue, green, red.
Quad = NDArray[np.float32]  # Four corners as (x, y), clockwise from the top left.


@dataclass(frozen=True, slots=True)
class Reading:
    text: str
    confidence: float
    places: tuple[float, ...] = ()  # The middle of each character but the spaces, in fractions of the line's length.
    weakest: float = 1.0  # The lowest confidence in a letter or a digit.

    @property
    def weight(self) -> float:
        """How much was read with confidence. It tells which way up a line is."""
        return sum(map(str.isalnum, self.text)) * self.confidence**4


class Networks:
    def __init__(self, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import cv2
        from rapidocr import RapidOCR

        cv2.setNumThreads(1)
        models = files("rapidocr") / "models"
        ocr: Any = RapidOCR(
            params={
                "Global.log_level": "critical",
                "EngineConfig.onnxruntime.intra_op_num_threads": min(threads, os.cpu_count() or 1),
                "EngineConfig.onnxruntime.inter_op_num_threads": 1,
                "EngineConfig.onnxruntime.enable_cpu_mem_arena": False,
                # Given no path, rapidocr turns to the network.
                "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
                "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
                # By default it enlarges a narrow picture without bound, and stops at a thousand lines.
                "Det.limit_side_len": 32,
                "Det.max_candidates": 10_000,
                # Every line is padded to this width. The default of 320 triples the cost of a table's short cells.
                "Rec.rec_img_shape": [3, LINE_HEIGHT, 128],
            }
        )
        # RapidOCR's own pipeline drops the lines that it cannot read, and those are what we must flag.
        self._detector = ocr._load_det_model()
        self._recogniser = ocr._load_rec_model()

    def find(self, picture: Pixels) -> list[Quad]:
        """The lines in a picture whose sides are multiples of `tiles.STRIDE`."""
        # The tiles' answers are joined before lines are traced in them, so no line is cut at a seam.
        likelihood = np.zeros(picture.shape[:2], np.float32)
        prepare = self._detector.get_preprocess()
        for seen, kept in tiles(picture.min(axis=2)):
            answer = self._detector.session(prepare(picture[seen]))[0, 0]
            top, left = kept[0].start - seen[0].start, kept[1].start - seen[1].start
            height, width = likelihood[kept].shape
            likelihood[kept] = answer[top : top + height, left : left + width]
        quads, _ = self._detector.postprocess_op(likelihood[None, None], likelihood.shape)
        return list(quads.astype(np.float32))

    def read(self, line: Pixels) -> Reading:
        from rapidocr.ch_ppocr_rec import TextRecInput

        output = self._recogniser(TextRecInput(img=line, return_word_box=True))
        words = output.word_results[0]
        places = tuple((step + 0.5) / words.line_txt_len for steps in words.word_cols for step in steps)
        text = output.txts[0]
        weakest = min((sure for c, sure in zip(text, words.confs, strict=False) if c.isalnum()), default=1.0)
        return Reading(" ".join(text.split()), float(output.scores[0]), places, weakest)


@lru_cache(maxsize=1)
def load(threads: int) -> Networks:
    return Networks(threads)
