"""From the order in which text is read to the order in which it stands, from left to right.

A PDF holds the second, and viewers work their way back. They do so run by run, so Unicode's full algorithm, with its
nested levels, would gain nothing.
"""

import unicodedata
from collections.abc import Sequence
from itertools import groupby

_OF_WORDS = {"R": True, "AL": True, "L": False}  # Whether a class of character reads from the right.
_OF_LETTERS = _OF_WORDS | {"EN": False, "AN": False}


def is_right_to_left(text: str) -> bool:
    """Whether most of its letters are."""
    if text.isascii():
        return False
    sides = [_OF_WORDS.get(unicodedata.bidirectional(letter)) for letter in text]
    return sides.count(True) > sides.count(False)


def words_from_left(words: Sequence[str]) -> list[int]:
    """The indexes of a line's words."""
    sides = [is_right_to_left(word) if any(map(str.isalpha, word)) else None for word in words]
    return _from_left(sides, is_right_to_left("".join(words)))


def letters_from_left(word: str) -> str:
    if word.isascii():
        return word
    sides = [_OF_LETTERS.get(unicodedata.bidirectional(letter)) for letter in word]
    return "".join(word[index] for index in _from_left(sides, True in sides))


def _from_left(sides: Sequence[bool | None], from_right: bool) -> list[int]:
    """What has no side takes that of its neighbours if they agree, and else that of the whole."""
    settled: list[bool] = []
    for side, run in groupby(sides):
        end = len(settled) + len(list(run))
        is_enclosed = bool(settled) and end < len(sides) and sides[end] == settled[-1]
        taken = side if side is not None else settled[-1] if is_enclosed else from_right
        settled += [taken] * (end - len(settled))
    runs = [list(run)[:: -1 if side else 1] for side, run in groupby(range(len(sides)), settled.__getitem__)]
    return [index for run in runs[:: -1 if from_right else 1] for index in run]
