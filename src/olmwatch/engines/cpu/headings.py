"""Which short paragraphs are headings. Levels go by fixed ratios to the body, so that a document's pages agree."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from olmwatch.engines.cpu.doubts import SURE
from olmwatch.engines.cpu.lines import BOLD, CELL_GAP, Line

# Times the body's height.
TITLE = 1.6
LARGE = 1.2
SMALLEST = 0.85

MOST_ROWS = 3
MOST_WORDS = 20

_SECTION = re.compile(r"(\d{1,2}(?:\.\d{1,2})*)\.? +(?=[^\W\d])")
_CAPTION = re.compile(r"(?:fig(?:ure)?|tab(?:le|elle)?|abb(?:ildung)?)\.? ?\d", re.IGNORECASE)


class Type(NamedTuple):
    height: float
    stroke: float

    @classmethod
    def of(cls, lines: Sequence[Line]) -> Self:
        """That in which most of the letters are set."""
        return cls(_typical(lines, lambda line: line.height), _typical(lines, lambda line: line.stroke))

    @classmethod
    def of_body(cls, lines: Sequence[Line]) -> Self:
        """The same, unless small print outweighs a body that is too long to be all headings."""
        most = cls.of(lines)
        larger = [line for line in lines if line.height >= LARGE * most.height]
        is_body = len(larger) > 5 and _letters(larger) > 0.2 * _letters(lines)
        return cls.of(larger) if is_body else most


def differ(above: Line, below: Line, body: Type) -> bool:
    """Whether a heading could begin or end between two rows."""
    if not (stands_out(above, body) and stands_out(below, body)):
        return stands_out(above, body) != stands_out(below, body)
    return max(above.stroke, below.stroke) > BOLD * min(above.stroke, below.stroke)


def stands_out(row: Line, body: Type) -> bool:
    size, weight = row.height / body.height, row.stroke / body.stroke if body.stroke else 1.0
    # A scanned line's box grows with its tall letters, so there the strokes must bear the size out.
    is_large = size >= TITLE or (size >= LARGE and (row.confidence == 1 or weight >= 1.12))
    return is_large or (size >= SMALLEST and weight >= BOLD)


def level_of(text: str, rows: Sequence[Line], body: Type, heads_prose: bool) -> int:
    """0 if it is no heading. `heads_prose` is whether running text follows."""
    section = _SECTION.match(text)
    words = text[section.end() :] if section else text
    if len(rows) > MOST_ROWS or not _reads_like_one(words) or min(row.confidence for row in rows) < SURE:
        return 0
    is_set_apart = heads_prose and len(rows) == 1 and (words.isupper() or bool(section and "." in section[1]))
    if not is_set_apart and not (all(stands_out(row, body) for row in rows) and not text.endswith(".")):
        return 0
    if section:
        return min(2 + section[1].count("."), 6)
    size = Type.of(rows).height / body.height
    return 1 if size >= TITLE else 2 if size >= LARGE else 3


def _reads_like_one(text: str) -> bool:
    letters = sum(map(str.isalpha, text))
    if letters < max(3 if text.isascii() else 2, len(text) / 2) or text.count(" ") >= MOST_WORDS:
        return False
    is_whole = not text[0].islower() and text[0] != "(" and not text.endswith((",", ";", "-"))
    return is_whole and not _CAPTION.match(text) and not any(sign in text for sign in (CELL_GAP, "=", "@", "://"))


def _letters(lines: Sequence[Line]) -> int:
    return sum(len(line.text) for line in lines)


def _typical(lines: Sequence[Line], measure: Callable[[Line], float]) -> float:
    remaining = _letters(lines) / 2
    for line in sorted(lines, key=measure):
        remaining -= len(line.text)
        if remaining <= 0:
            return measure(line)
    return 0.0
