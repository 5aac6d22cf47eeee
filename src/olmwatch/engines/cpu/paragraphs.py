"""From rows to paragraphs. A line that wrapped is joined to the next; one that its author ended stays ended."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise

from olmwatch.engines.cpu.hyphens import join_wrapped, words_of
from olmwatch.engines.cpu.lines import Line, Row, is_wide, starts_item
from olmwatch.engines.cpu.order import SHORTEST_PROSE, Passage

CELL_GAP = "  "
SENTENCE_ENDS = tuple(".!?:。！？")  # noqa: RUF001
CLOSERS = "\"')]”’»"  # noqa: RUF001


class Joint(Enum):
    WRAP = auto()
    LINE = auto()
    PARAGRAPH = auto()


def text_of(passages: Sequence[Passage]) -> str:
    words = words_of(line.text for passage in passages for row in passage for line in row)
    text = ""
    for joint, row in _joined(passages):
        if joint is Joint.WRAP:
            text = join_wrapped(text, row.text, words)
        else:
            text += ("\n" if joint is Joint.LINE else "\n\n") + row.text
    return text.lstrip()


def _joined(passages: Sequence[Passage]) -> Iterator[tuple[Joint, Line]]:
    """Each row as one line, with the joint that comes before it."""
    open_ended = False
    for passage in passages:
        rows = [_as_line(row) for row in passage]
        spacing = _usual_spacing(rows)
        joint = Joint.WRAP if open_ended and rows[0].text[0].islower() else Joint.PARAGRAPH
        for index, row in enumerate(rows):
            if index:
                joint = _joint(rows, index, spacing, after=joint)
            yield joint, row
        open_ended = joint is Joint.WRAP and not _ends_sentence(rows[-1].text)


def _as_line(row: Row) -> Line:
    text = row[0].text
    for before, line in pairwise(row):
        apart = (line.left - before.right > line.height and not starts_item(f"{text} ")) or CELL_GAP in text
        text += (CELL_GAP if apart else " ") + line.text
    widest = max(row, key=lambda line: line.width)
    return Line(text, row[0].left, widest.top, max(line.right for line in row), widest.bottom)


def _spacing(above: Line, below: Line) -> float:
    return below.middle - above.middle


def _usual_spacing(rows: Sequence[Line]) -> float:
    """The distance between the lines of a paragraph, in line heights."""
    spacings = sorted(2 * _spacing(*pair) / (pair[0].height + pair[1].height) for pair in pairwise(rows))
    usual = spacings[len(spacings) // 3] if spacings else 1.0
    return min(max(usual, 0.9), 2.0 if len(rows) > 4 else 1.3)


def _joint(rows: Sequence[Line], index: int, spacing: float, after: Joint) -> Joint:
    above, below = rows[index - 1], rows[index]
    height = (above.height + below.height) / 2
    if _spacing(above, below) > 1.4 * spacing * height:
        return Joint.PARAGRAPH
    if CELL_GAP in above.text or CELL_GAP in below.text or starts_item(below.text):
        return Joint.LINE
    if max(above.height, below.height) > 1.6 * min(above.height, below.height):
        return Joint.PARAGRAPH
    indented = 0.5 * height < below.left - above.left < 4 * height and not starts_item(above.text)
    if indented and _ends_sentence(above.text):
        return Joint.PARAGRAPH
    nearby = rows[max(0, index - 3) : index + 2]
    if _wrapped(above, below, margin=max(row.right for row in nearby), in_paragraph=after is Joint.WRAP):
        return Joint.WRAP
    return Joint.PARAGRAPH if after is Joint.WRAP and _ends_sentence(above.text) else Joint.LINE


def _wrapped(above: Line, below: Line, margin: float, in_paragraph: bool) -> bool:
    """Whether `above` ended only because the first word of `below` did not fit."""
    if above.length < SHORTEST_PROSE:
        return False
    first_word = below.text[0] if is_wide(below.text[0]) else below.text.split()[0]
    needed = below.width * (len(first_word) + 1) / len(below.text)
    room = margin - above.right - needed
    if below.text[0].islower() and not _ends_sentence(above.text):
        return room < 0.3 * above.width
    # The longest line of an address or a list is as full as any line of a paragraph, but it is shorter.
    return room < above.height and (in_paragraph or above.length >= 2.5 * SHORTEST_PROSE)


def _ends_sentence(text: str) -> bool:
    return text.rstrip(CLOSERS).endswith(SENTENCE_ENDS)
