"""The detector joins what stands across a narrow gutter or in neighbouring cells. The ink shows where to part it."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from olmwatch.engines.cpu.lines import Line

Span = tuple[float, float]  # In fractions of a line's length.

# In line heights.
WORD_GAP = 0.15
WIDE_GAP = 0.6
SURELY_APART = 1.2
PADDING = 0.15


def parted(line: Line, places: Sequence[float], blanks: Sequence[Span]) -> list[Line]:
    """The line cut at each blank that is much wider than those between its words.

    `places` has the middle of each character but the spaces, in fractions of the line's length.
    """
    positions = [index for index, character in enumerate(line.text) if character != " "]
    widths = [(stop - start) * line.length for start, stop in blanks]
    spaces = [width for width in widths if width > WORD_GAP]
    wide = min(max(WIDE_GAP, 2 * median(spaces)), SURELY_APART) if len(spaces) > 2 else SURELY_APART
    pieces = []
    first, left = 0, line.left
    for (start, stop), width in zip(blanks, widths, strict=True):
        before = bisect(places, (start + stop) / 2)
        if width < wide or not 0 < before < len(positions) or positions[before] <= first:
            continue
        cut = positions[before]
        if line.text[cut - 1] == " " or width >= SURELY_APART:
            right = line.left + start * line.width + PADDING * line.height
            pieces.append(replace(line, text=line.text[first:cut].strip(), left=left, right=right))
            first, left = cut, line.left + stop * line.width - PADDING * line.height
    return [*pieces, replace(line, text=line.text[first:], left=left)]
