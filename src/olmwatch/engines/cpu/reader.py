"""The reading of one page, from top to bottom."""

import numpy as np

from olmwatch.engines.cpu import networks
from olmwatch.engines.cpu.doubts import believable, flags_for
from olmwatch.engines.cpu.engine import MODEL, NAME, OcrRequest
from olmwatch.engines.cpu.ocr import Sheet, scan
from olmwatch.engines.cpu.order import reading_order
from olmwatch.engines.cpu.paragraphs import text_of
from olmwatch.model import Block, PageResult
from olmwatch.pages.render import render

DETAIL = 2  # Finding lines costs by the pixel and reading them by the line, so reading gets a finer picture for free.


def read_page(request: OcrRequest) -> PageResult:
    return result_of(sheet_of(request))


def sheet_of(request: OcrRequest) -> Sheet:
    picture = np.ascontiguousarray(np.asarray(render(request.page, DETAIL * request.picture_size))[:, :, ::-1])
    return scan(picture, request.picture_size, networks.load(request.threads))


def result_of(sheet: Sheet) -> PageResult:
    passages = reading_order([line for line in sheet.lines if believable(line)])
    passages += [[[line]] for line in sheet.sideways if believable(line)]
    lines = [line for passage in passages for row in passage for line in row]
    return PageResult(
        text_of(passages),
        engine=NAME,
        model=MODEL,
        flags=flags_for(sheet.lines),
        rotation=sheet.pose.rotation,
        blocks=tuple(Block(line.text, sheet.pose.box(line), confidence=round(line.confidence, 3)) for line in lines),
    )
