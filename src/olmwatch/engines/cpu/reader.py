"""The reading of one page, from top to bottom."""

from dataclasses import replace

import numpy as np

from olmwatch.engines.cpu import networks, ocr, spot_check
from olmwatch.engines.cpu.doubts import believable, flags_for
from olmwatch.engines.cpu.engine import MODEL, NAME, OcrRequest
from olmwatch.engines.cpu.finding import find_lines, is_mostly_paper
from olmwatch.engines.cpu.glyphs import glyphs_of
from olmwatch.engines.cpu.layout import arrange
from olmwatch.engines.cpu.networks import Networks, Pixels
from olmwatch.engines.cpu.paragraphs import text_of
from olmwatch.engines.cpu.pose import Pose, Sheet, box_around
from olmwatch.engines.cpu.typeset import line_of
from olmwatch.model import WHOLE_PAGE, Block, Box, PageRef, PageResult
from olmwatch.pages.margins import marked
from olmwatch.pages.render import render

DETAIL = 2  # Finding lines costs by the pixel and reading them by the line, so reading gets a finer picture for free.
LARGEST_PICTURE = 6400  # Pixels on the longer side, unless the settings ask for more.
SMALL_PRINT = 13  # Lines of fewer pixels than this merge or go unseen.
FEWEST_GLYPHS = 200  # Fewer may be only a stamp or a header on a page that lies another way.
TOLERATED_SKEW = 1.0  # Degrees. With more, short words get boxes at the wrong angle and close lines merge.


def read_page(request: OcrRequest) -> PageResult:
    return result_of(sheet_of(request), request.page.region)


def sheet_of(request: OcrRequest) -> Sheet:
    nets = networks.load(request.threads)
    picture = _draw(request.page, request.picture_size)
    runs = spot_check.confirmed(glyphs_of(request.page, picture.shape[1], picture.shape[0]), picture, nets)
    if sum(map(len, runs)) < FEWEST_GLYPHS:
        return _read_scan(request, picture, nets)
    pose, rest = Pose.level(picture.shape), spot_check.without(picture, runs)
    sheet = ocr.read_lines(rest, find_lines(rest, pose, request.picture_size, nets), pose, nets)
    exact = [line_of(run).moved(*pose.upright(0, 0)) for run in runs]
    return replace(sheet, lines=[*exact, *sheet.lines])


def _read_scan(request: OcrRequest, picture: Pixels, nets: Networks) -> Sheet:
    size = request.picture_size
    quads = find_lines(picture, Pose.level(picture.shape), size, nets)
    too_small = ocr.usual_thickness(quads) < SMALL_PRINT * DETAIL if quads else is_mostly_paper(picture)
    if too_small and 2 * size * DETAIL <= LARGEST_PICTURE:
        size *= 2
        picture = _draw(request.page, size)
        quads = find_lines(picture, Pose.level(picture.shape), size, nets)
    pose = ocr.find_pose(picture, quads, nets)
    if abs(pose.degrees) > TOLERATED_SKEW:
        quads = find_lines(picture, pose, size, nets)
    return ocr.read_lines(picture, quads, pose, nets)


def result_of(sheet: Sheet, region: Box = WHOLE_PAGE) -> PageResult:
    pose, level, asides = sheet.pose, believable(sheet.lines), believable(sheet.asides)
    seen = marked([pose.printed(line) for line in level + asides], pose.width / pose.height, region)
    placed = [replace(line, printed=(printed,)) for line, printed in zip(level + asides, seen, strict=True)]
    passages = arrange(placed[: len(level)]) + [[[line]] for line in placed[len(level) :]]
    lines = [line for passage in passages for row in passage for line in row]
    return PageResult(
        text_of(passages),
        engine=NAME,
        model=MODEL,
        flags=flags_for(sheet.lines),
        rotation=pose.rotation,
        blocks=tuple(
            Block(line.text, box_around(line.printed), confidence=round(line.confidence, 3)) for line in lines
        ),
        lines=tuple(printed for line in lines for printed in line.printed),
    )


def _draw(page: PageRef, size: int) -> Pixels:
    image = render(page, max(size, min(DETAIL * size, LARGEST_PICTURE)))
    return np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)
