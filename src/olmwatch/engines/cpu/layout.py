"""From loose lines to passages, past the typography that is not text or not where it seems to be."""

import re
from collections.abc import Sequence
from dataclasses import replace

from olmwatch.engines.cpu.lines import CELL_GAP, Line
from olmwatch.engines.cpu.order import SHORTEST_PROSE, Passage, reading_order

_LEADER = re.compile(r"(?: ?[.·…]){5,} ?")


def arrange(lines: Sequence[Line]) -> list[Passage]:
    return reading_order(_with_initials_attached(_without_leaders(lines)))


def _without_leaders(lines: Sequence[Line]) -> list[Line]:
    """A row of dots only leads the eye from one cell to the next."""
    plain = (replace(line, text=_LEADER.sub(CELL_GAP, line.text).strip()) for line in lines)
    return [line for line in plain if line.text]


def _with_initials_attached(lines: Sequence[Line]) -> list[Line]:
    """Give a drop capital, which stands beside several lines, to the first of them."""
    result = list(lines)
    for initial in (line for line in lines if len(line.text) == 1 and line.text.isupper()):
        beside = sorted((line for line in result if _is_beside(initial, line)), key=lambda line: line.top)
        if len(beside) > 1 and (beside[0].text[0].islower() or beside[0].text.split()[0].isupper()):
            result.remove(initial)
            for line in beside:
                result[result.index(line)] = replace(line, left=initial.left)
            first = replace(beside[0], left=initial.left)
            joined = replace(first, text=initial.text + first.text, printed=initial.printed + first.printed)
            result[result.index(first)] = joined
    return result


def _is_beside(initial: Line, line: Line) -> bool:
    touches = (initial.left + initial.right) / 2 < line.left < initial.right + line.height / 2
    smaller = line.height < 0.6 * initial.height and line.length >= SHORTEST_PROSE
    return touches and smaller and initial.top < line.middle < initial.bottom
