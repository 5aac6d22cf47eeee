"""Which lines of a page are running heads, footers, page numbers and stamps, judged by that page alone.

They lie near an edge, apart from the rest, in type no larger than the body's. To take a title or a paragraph for one
loses text, whereas to miss one only leaves a blemish. So the further in a line lies, the more it must look the part.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from olmwatch.model import WHOLE_PAGE, Box, Margin, PrintedLine

# In fractions of the page, from its edge.
RIM = 0.08  # Next to no body text lies this far out.
REACH = 0.17  # No margin is wider.
SIDE = 0.12

# In heights of a line of the body.
APART = 0.6
SMALLER = 0.9
LARGER = 1.25

MOST_ROWS = 4
MOST_BANDS = 3

_NUMBER = r"(?:\d{1,4}|(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3}))"
_PAGE = r"(?:page|pg?\.|seite|s\.|p[aá]gina|p[aá]g\.|side|sida|sivu|strona|стр\.|страница)"
_FOLIO = re.compile(rf"\W*(?:{_PAGE} ?)?(?:[a-z\d]{{1,2}}-)?{_NUMBER}(?: ?(?:/|of|von|de|sur|di|van) ?\d+)?\W*", re.I)
_IMPRINT = re.compile(
    rf"©|\bcopyright\b|\ball rights reserved|https?://|\bwww\.|\bdoi\b|\bis[sb]n\b|\barxiv:|\bvol\. ?\d"
    rf"|\bdownloaded (?:from|by)\b|\b{_PAGE} ?\d+ ?(?:/|of|von|de|sur|di|van) ?\d|[|•·] \d{{1,4}}$|^\d{{1,4}} [|•·]",
    re.I,
)
_NOTE = re.compile(r"(?:[*†‡§¹²³⁴⁵⁶⁷⁸⁹]|\[\d+\]|\d{1,2}[.)]? ?[^\W\d])")
_CAPTION = re.compile(r"(?:fig(?:ure)?|tab(?:le|elle)?|abb(?:ildung)?|source|notes?)\b\.? ?[\d:]", re.I)
_AMOUNT = re.compile(r"\d[.,]\d\d(?![\d./])")


class _Placed(NamedTuple):
    """A line on the upright page. `near` and `far` are its distances from the edge whose margin is sought."""

    near: float
    far: float
    left: float
    right: float
    text: str
    number: int

    @property
    def height(self) -> float:
        return self.far - self.near


_Row = list[_Placed]


def marked(lines: Sequence[PrintedLine], aspect: float, region: Box = WHOLE_PAGE) -> tuple[PrintedLine, ...]:
    """The same lines, with `margin` set on those that are no part of the body.

    `aspect` is the width over the height, as shown, of what the lines were found in. If that is only a `region` of the
    page, there is no margin where it was cut.
    """
    quarter, level, across = _upright(lines, aspect)
    found: dict[int, Margin] = {}
    if level:
        edges = (region.top <= 0, region.right >= 1, region.bottom >= 1, region.left <= 0)
        top, right, bottom, left = edges[quarter:] + edges[:quarter]
        size = _body_height(level)
        if top:
            found |= dict.fromkeys(_along_edge(level, size, Margin.HEADER), Margin.HEADER)
        if bottom:
            from_below = [_Placed(1 - line.far, 1 - line.near, *line[2:]) for line in level]
            found |= dict.fromkeys(_along_edge(from_below, size, Margin.FOOTER), Margin.FOOTER)
        body = [line for line in level if line.number not in found]
        if sum(len(line.text) for line in body) <= sum(len(lines[number].text) for number in found):
            found, body = {}, level
        found |= dict.fromkeys(_up_the_sides(across, body, left, right), Margin.FOOTER)
    return tuple(
        line if line.margin is found.get(number) else replace(line, margin=found.get(number))
        for number, line in enumerate(lines)
    )


def _upright(lines: Sequence[PrintedLine], aspect: float) -> tuple[int, list[_Placed], list[_Placed]]:
    """The quarter turns clockwise at which most text lies, the lines that run that way, and those that run across."""
    runs = [
        complex((line.bottom_right.x - line.bottom_left.x) * aspect, line.bottom_right.y - line.bottom_left.y)
        for line in lines
    ]
    quarters = [round(math.atan2(run.imag, run.real) / (math.pi / 2)) % 4 for run in runs]
    letters, headings = [0] * 4, [0j] * 4
    for line, run, quarter in zip(lines, runs, quarters, strict=True):
        letters[quarter] += len(line.text)
        headings[quarter] += run
    most = letters.index(max(letters))
    if not headings[most]:
        return 0, [], []
    back = abs(headings[most]) / headings[most]
    width, height = (1.0, aspect) if most % 2 else (aspect, 1.0)
    level, across = [], []
    for number, (line, run, quarter) in enumerate(zip(lines, runs, quarters, strict=True)):
        rise = complex((line.top_left.x - line.bottom_left.x) * aspect, line.top_left.y - line.bottom_left.y)
        centre = (complex((line.bottom_left.x - 0.5) * aspect, line.bottom_left.y - 0.5) + (run + rise) / 2) * back
        wide, high = (abs(rise), abs(run)) if (quarter - most) % 2 else (abs(run), abs(rise))
        x, y, wide, high = centre.real / width + 0.5, centre.imag / height + 0.5, wide / width / 2, high / height / 2
        placed = _Placed(y - high, y + high, x - wide, x + wide, line.text, number)
        if (quarter - most) % 2:
            across.append(placed)
        else:
            level.append(placed)
    return most, level, across


def _body_height(lines: Sequence[_Placed]) -> float:
    """That of the line which holds the median letter."""
    remaining = sum(len(line.text) for line in lines) / 2
    for height, letters in sorted((line.far - line.near, len(line.text)) for line in lines):
        remaining -= letters
        if remaining <= 0:
            return height
    return 0.0


def _along_edge(lines: Sequence[_Placed], size: float, margin: Margin) -> list[int]:
    """Peel bands of lines off one edge, for as long as they look like a margin's."""
    taken: list[int] = []
    band: list[_Placed] = []
    far, peeled = 0.0, 0
    for line in sorted(lines):
        if band and line.near - far > APART * size:
            if peeled == MOST_BANDS or not _is_margin(_rows(band), line.near - far, size, margin, bool(peeled)):
                break
            taken += [each.number for each in band]
            band, peeled = [], peeled + 1
        band.append(line)
        far = max(far, line.far)
        if far > REACH:
            break
    return taken


def _rows(band: Sequence[_Placed]) -> list[_Row]:
    rows: list[_Row] = []
    for line in band:
        if rows and (line.near + line.far) / 2 < rows[-1][0].far:
            rows[-1].append(line)
        else:
            rows.append([line])
    return [sorted(row, key=lambda line: line.left) for row in rows]


def _is_margin(rows: Sequence[_Row], gap: float, size: float, margin: Margin, is_inner: bool) -> bool:
    lines = [line for row in rows for line in row]
    if len(rows) > MOST_ROWS:
        return False
    if len(lines) == 1 and _FOLIO.fullmatch(lines[0].text):
        return lines[0].height < 2 * size and not is_inner
    longest = max(lines, key=lambda line: len(line.text))
    first = rows[0 if margin is Margin.HEADER else -1][0].text
    if longest.height > LARGER * size or _CAPTION.match(first):
        return False
    is_small, is_far_out = longest.height < SMALLER * size, max(line.far for line in lines) < RIM
    is_numbered = len(rows[0]) <= 3 and any(_FOLIO.fullmatch(line.text) for line in (rows[0][0], rows[0][-1]))
    if margin is Margin.FOOTER and _NOTE.match(first) and not is_far_out:
        return False
    if any(_IMPRINT.search(line.text) for line in lines) and (is_small or len(rows) == 1):
        return True
    if _is_prose(rows if margin is Margin.HEADER else rows[::-1]) or any(_AMOUNT.search(line.text) for line in lines):
        return False
    if is_numbered and len(rows) <= 2:
        return True
    if margin is Margin.FOOTER:
        return is_far_out and (is_small or gap > size)
    # A lone line at the top, in the body's type, may well be the title.
    return is_far_out and len(rows) <= 2 and (is_small or len(rows[0]) > 1)


def _is_prose(rows: Sequence[_Row]) -> bool:
    """Whether a sentence runs on from row to row, or has begun on the page before."""
    texts = [row[0].text for row in rows]
    if texts[0][:1].islower() and texts[0].count(" ") > 1:
        return True
    return any(above.count(" ") > 5 and below[:1].islower() for above, below in pairwise(texts))


def _up_the_sides(across: Sequence[_Placed], body: Sequence[_Placed], left: bool, right: bool) -> list[int]:
    if not across:
        return []
    start, stop = min(SIDE, *(line.left for line in body)), max(1 - SIDE, *(line.right for line in body))
    return [line.number for line in across if (left and line.right < start) or (right and line.left > stop)]
