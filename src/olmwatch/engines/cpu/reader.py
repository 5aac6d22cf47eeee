"""The reading of one page, from top to bottom."""

from dataclasses import replace

import cv2

from olmwatch.engines.cpu import networks, ocr, spot_check
from olmwatch.engines.cpu.engine import OcrRequest
from olmwatch.engines.cpu.finding import find_lines, is_mostly_paper
from olmwatch.engines.cpu.glyphs import glyphs_of
from olmwatch.engines.cpu.networks import Networks
from olmwatch.engines.cpu.pose import Pose, Sheet
from olmwatch.engines.cpu.recogniser import Pixels
from olmwatch.engines.cpu.result import result_of
from olmwatch.engines.cpu.rules import find_grids
from olmwatch.model import PageRef, PageResult
from olmwatch.names import as_unicode
from olmwatch.pages.render import draw_pixels, open_page

DETAIL = 2  # Finding lines costs by the pixel and reading them by the line, so reading gets a finer picture for free.
LARGEST_PICTURE = 6400  # Pixels on the longer side, unless the settings ask for more.
SMALL_PRINT = 13  # Lines of fewer pixels than this merge or go unseen.
FEWEST_GLYPHS = 200  # Fewer may be only a stamp or a header on a page that lies another way.
TOLERATED_SKEW = 1.0  # Degrees. With more, short words get boxes at the wrong angle and close lines merge.


def read_page(request: OcrRequest) -> PageResult:
    result = result_of(sheet_of(request), request.page.region)
    return replace(result, model=as_unicode(request.recogniser.path.name)) if request.recogniser else result


def sheet_of(request: OcrRequest) -> Sheet:
    nets = networks.load(request.threads, request.recogniser)
    picture = _draw(request.page, request.picture_size)
    runs = spot_check.confirmed(glyphs_of(request.page, picture.shape[1], picture.shape[0]), picture, nets)
    if sum(map(len, runs)) < FEWEST_GLYPHS:
        return _read_scan(request, picture, nets)
    pose, rest = Pose.level(picture.shape), spot_check.without(picture, runs)
    sheet = ocr.read_lines(rest, find_lines(rest, pose, request.picture_size, nets), pose, nets)
    exact = [spot_check.weighed(run, picture).moved(*pose.upright(0, 0)) for run in runs]
    return replace(sheet, lines=[*exact, *sheet.lines], grids=find_grids(picture, pose))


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
    return replace(ocr.read_lines(picture, quads, pose, nets), grids=find_grids(picture, pose))


def _draw(page: PageRef, size: int) -> Pixels:
    with open_page(page) as opened:
        pixels = draw_pixels(opened, page.region, max(size, min(DETAIL * size, LARGEST_PICTURE)))
    cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, dst=pixels)
    return pixels
