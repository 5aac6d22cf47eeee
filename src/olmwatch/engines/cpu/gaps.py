"""The blanks in a line's ink show where its words end, and where the detector joined two columns or cells."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from olmwatch.engines.cpu.lines import Line, Span

# In line heights.
WORD_GAP = 0.15
WIDE_GAP = 0.6
SURELY_APART = 1.2
PADDING = 0.15
HALF_LETTER = 0.2


class _Word(NamedTuple):
    text: str
    start: float
    stop: float


def parted(line: Line, places: Sequence[float], writing: Sequence[Span]) -> list[Line]:
    """The line with its words placed, and cut at each blank that is much wider than those between them.

    `places` has the middle of each character but the spaces, and `writing` the stretches of ink.
    """
    if not line.text:
        return [line]
    blanks = [(before[1], after[0]) for before, after in pairwise(writing)]
    spaces = [width for start, stop in blanks if (width := (stop - start) * line.length) > WORD_GAP]
    wide = min(max(WIDE_GAP, 2 * median(spaces)), SURELY_APART) if len(spaces) > 2 else SURELY_APART
    words = _words(line, places, writing, blanks)
    cuts = [at for at, pair in enumerate(pairwise(words), 1) if (pair[1].start - pair[0].stop) * line.length >= wide]
    pieces = []
    for first, last in pairwise([0, *cuts, len(words)]):
        start = words[first].start - PADDING / line.length if first else 0.0
        stop = words[last - 1].stop + PADDING / line.length if last < len(words) else 1.0
        pieces.append(_piece(line, words[first:last], start, stop))
    return pieces


def _words(line: Line, places: Sequence[float], writing: Sequence[Span], blanks: Sequence[Span]) -> list[_Word]:
    positions = [index for index, character in enumerate(line.text) if character != " "]
    half = HALF_LETTER / line.length
    widest: dict[int, Span] = {}  # By the number of characters before it.
    for start, stop in sorted(blanks, key=lambda blank: blank[1] - blank[0]):
        widest[bisect(places, (start + stop) / 2)] = (start, stop)
    words = []
    first, left = 0, max(writing[0][0] if writing else 0.0, places[0] - 3 * half)
    for count, position in enumerate(positions[1:], 1):
        between = (places[count - 1] + places[count]) / 2
        start, stop = widest.get(count, (between, between))
        if line.text[position - 1] == " " or (stop - start) * line.length >= SURELY_APART:
            words.append(_Word(line.text[first:position].strip(), left, start))
            first, left = position, stop
    right = min(writing[-1][1] if writing else 1.0, places[-1] + 3 * half)
    return [*words, _Word(line.text[first:], left, max(right, left))]


def _piece(line: Line, words: Sequence[_Word], start: float, stop: float) -> Line:
    along, half = ((start + stop) / 2 - 0.5) * line.width, (stop - start) * line.width / 2
    centre, turn = (line.left + line.right) / 2, math.radians(line.turn)
    return replace(
        line,
        text=" ".join(word.text for word in words),
        left=centre - half,
        right=centre + half,
        words=tuple(((word.start - start) / (stop - start), (word.stop - start) / (stop - start)) for word in words),
    ).moved(along * math.cos(turn), along * math.sin(turn))
