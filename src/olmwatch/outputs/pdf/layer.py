"""A plan as a content stream."""

import math
from collections.abc import Iterator

from olmwatch.outputs.pdf.direction import letters_from_left
from olmwatch.outputs.pdf.font import EM, WIDTH, Font
from olmwatch.outputs.pdf.plan import Plan
from olmwatch.outputs.pdf.rows import Row, Token, Word

_TYPE_SIZE, _BASELINE = 0.8, 0.25  # In heights of a row, which has some paper above and below its type.
# Poppler, and so most viewers on Linux, has these limits, in sizes of the type.
_NARROWEST_LETTER = 0.15  # A narrower one is taken to be printed over the one before.
_NARROWEST_SPACE = 0.2  # Words that are closer become one.


def content(plan: Plan, font: Font, name: str) -> bytes:
    """It leaves the graphics state as it finds it. `name` is the font's, among the page's resources."""
    lines = [f"q {_matrix(plan.rightwards, plan.middle)} cm"]
    for row in plan.rows:
        lines += ["BT 3 Tr", *_operators(row, font, name), "ET"]
    return "\n".join([*lines, "Q\n"]).encode()


def _operators(row: Row, font: Font, name: str) -> Iterator[str]:
    size = _TYPE_SIZE * row.height
    # Poppler breaks up a word that lies on a slope. So each is set level, around its own middle.
    direction = 1j**row.quarter_turns
    level = (row.direction / direction).real
    words = sorted(_joined(row), key=lambda word: word.start)
    last_size, last_place = None, None
    for word, following in zip(words, [*(word.start for word in words[1:]), math.inf], strict=True):
        width = max(word.end - word.start, 0.1 * size)
        width = max(min(width, following - word.start - _NARROWEST_SPACE * size), width / 2)
        middle = row.at(word.start + width / 2)
        width *= level
        letter = width / len(word.token.text)
        own_size = max(round(min(size, letter / _NARROWEST_LETTER), 1), 0.1)
        if own_size != last_size:
            yield f"{name} {_number(own_size)} Tf"
        start = middle / direction - complex(width / 2, (0.5 - _BASELINE) * row.height)
        place = complex(round(start.real, 1), round(start.imag, 1))
        if last_place is None:
            move = f"{_matrix(direction, place * direction)} Tm"
        else:
            move = f"{_number((place - last_place).real)} {_number((place - last_place).imag)} Td"
        last_size, last_place = own_size, place
        stretch = _number(round(100 * letter / (own_size * WIDTH / EM), 1))
        yield f"{move} {stretch} Tz{font.encode(letters_from_left(word.token.text) + ' ')}Tj"


def _joined(row: Row) -> list[Word]:
    """With the characters of a script without spaces together again, as far as they stand together."""
    words: list[Word] = []
    for word in row.words:
        if words and not word.token.after and abs(word.start - words[-1].end) < 2 * row.height:
            last = words.pop()
            words.append(Word(Token(last.token.text + word.token.text), last.start, max(last.end, word.end)))
        else:
            words.append(word)
    return words


def _matrix(turn: complex, shift: complex) -> str:
    return " ".join(map(_number, (turn.real, turn.imag, -turn.imag, turn.real, shift.real, shift.imag)))


def _number(value: float) -> str:
    return f"{value:z.4f}".rstrip("0").rstrip(".")
