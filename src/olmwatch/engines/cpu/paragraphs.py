"""From rows to paragraphs. A line that wrapped is joined to the next; one that its author ended stays ended."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise

from olmwatch.engines.cpu.hyphens import join_wrapped, words_of
from olmwatch.engines.cpu.lines import CELL_GAP, Line, Row, is_list_mark, is_wide, starts_item, usual_height
from olmwatch.engines.cpu.order import SHORTEST_PROSE, Passage

PARAGRAPH_SPACING = 1.4  # Times the usual distance between lines.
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
    unfinished: Line | None = None
    for passage in passages:
        rows = [_as_line(row) for row in passage]
        spacing = _usual_spacing(rows)
        joint = Joint.WRAP if unfinished and _goes_on_in_next_column(unfinished, rows[0]) else Joint.PARAGRAPH
        for index, row in enumerate(rows):
            if index:
                joint = _joint(rows, index, spacing, after=joint)
            yield joint, row
        unfinished = rows[-1] if joint is Joint.WRAP else None


def _goes_on_in_next_column(last: Line, first: Line) -> bool:
    return first.top < last.top and _in_mid_sentence(last, first)


def _as_line(row: Row) -> Line:
    text = row[0].text
    for before, line in pairwise(row):
        apart = line.left - before.right > 0.75 * line.height and not is_list_mark(text)
        text += (CELL_GAP if apart else " ") + line.text
    widest = max(row, key=lambda line: line.width)
    return Line(text, row[0].left, widest.top, max(line.right for line in row), widest.bottom)


def _spacing(above: Line, below: Line) -> float:
    return below.middle - above.middle


def _usual_spacing(rows: Sequence[Line]) -> float:
    """The distance between the lines of a paragraph, in line heights."""
    spacings = sorted(2 * _spacing(*pair) / (pair[0].height + pair[1].height) for pair in pairwise(rows))
    usual = spacings[len(spacings) // 3] if spacings else 1.0
    if sum(CELL_GAP in row.text for row in rows) > len(rows) / 2:
        return min(max(usual, 0.9), 3.0)
    # A few lines far apart are more likely a few paragraphs than one with double spacing.
    return min(max(usual, 0.9), 2.0 if len(rows) > 4 else 1.3)


def _joint(rows: Sequence[Line], index: int, spacing: float, after: Joint) -> Joint:
    above, below = rows[index - 1], rows[index]
    nearby = rows[max(0, index - 3) : index + 3]
    height = usual_height(nearby)  # One line's box is a poor measure: it grows with every tall letter.
    distance = _spacing(above, below) / (spacing * height)
    if CELL_GAP in above.text or CELL_GAP in below.text or starts_item(below.text):
        return Joint.PARAGRAPH if distance > PARAGRAPH_SPACING else Joint.LINE
    room = _room_left(above, below, margin=max(row.right for row in nearby))
    if _in_mid_sentence(above, below) and above.length >= SHORTEST_PROSE and room < 0.3 * above.width and distance < 2:
        return Joint.WRAP
    indented = 0.5 * height < below.left - above.left < 4 * height and not starts_item(above.text)
    resized = max(above.height, below.height) > 1.6 * min(above.height, below.height)
    if distance > PARAGRAPH_SPACING or resized or (indented and _ends_sentence(above.text)):
        return Joint.PARAGRAPH
    # The longest line of an address or a list is as full as any line of a paragraph, but it is shorter.
    if room < height and above.length >= SHORTEST_PROSE * (1 if after is Joint.WRAP else 2.5):
        return Joint.WRAP
    return Joint.PARAGRAPH if after is Joint.WRAP and _ends_sentence(above.text) else Joint.LINE


def _room_left(above: Line, below: Line, margin: float) -> float:
    """What would be left of the line above if it took the first word of the line below."""
    first_word = below.text[0] if is_wide(below.text[0]) else below.text.split()[0]
    return margin - above.right - below.width * (len(first_word) + 1) / len(below.text)


def _in_mid_sentence(above: Line, below: Line) -> bool:
    first_word = below.text.split()[0]
    is_address = "@" in first_word or "." in first_word[:-1]
    return first_word[0].islower() and not is_address and not _ends_sentence(above.text)


def _ends_sentence(text: str) -> bool:
    return text.rstrip(CLOSERS).endswith(SENTENCE_ENDS)
