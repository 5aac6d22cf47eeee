"""Lines from a PDF's own characters, and what can be said against them without OCR."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from statistics import median

from olmwatch.engines.cpu.glyphs import Glyph
from olmwatch.engines.cpu.lines import Line

Run = Sequence[Glyph]

AGREEMENT = 0.8
SAMPLE_GLYPHS = 40

_GARBAGE = {"Cc", "Cn", "Co", "Cs"}  # Controls, unassigned, private use, surrogates.
_LOOSE_ACCENTS = "¨´¯¸ˆˇ˘˙˚˛˜˝\ufffd"  # noqa: RUF001  TeX draws them apart from their letters.
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def runs_of(glyphs: Iterable[Glyph]) -> list[Run]:
    """Cut where the pen leaves the line, goes back, or skips more than the width of an "m"."""
    runs: list[list[Glyph]] = []
    for glyph in glyphs:
        if runs and _follows(runs[-1][-1], glyph):
            runs[-1].append(glyph)
        else:
            runs.append([glyph])
    return list(runs)


def _follows(last: Glyph, glyph: Glyph) -> bool:
    size = max(last.size, glyph.size)
    level = abs(glyph.baseline - last.baseline) < 0.6 * size
    return level and last.left - 0.3 * size <= glyph.left < last.right + size


def line_of(run: Run) -> Line:
    """With a box like the one that the detector would draw, so that lines of both kinds can be laid out together."""
    size, baseline = median(glyph.size for glyph in run), median(glyph.baseline for glyph in run)
    left, right = min(glyph.left for glyph in run) - 0.15 * size, max(glyph.right for glyph in run) + 0.15 * size
    words = _words(run)
    text = " ".join("".join(glyph.character for glyph in word) for word in words).translate(_LIGATURES)
    text = text.replace("‘‘", "“").replace("’’", "”")  # noqa: RUF001
    spans = tuple(((word[0].left - left) / (right - left), (word[-1].right - left) / (right - left)) for word in words)
    return Line(text, left, baseline - 0.92 * size, right, baseline + 0.28 * size, words=spans)


def _words(run: Run) -> list[Run]:
    starts = [index for index, glyph in enumerate(run) if glyph.after_space or not index]
    return [run[start:stop] for start, stop in pairwise([*starts, len(run)])]


def sound(runs: Iterable[Run]) -> list[Run]:
    """Without those that have stray codes, and those drawn over each other, of which one may be painted out."""
    placed = sorted(((line_of(run), run) for run in runs), key=lambda pair: pair[0].middle)
    overdrawn: set[int] = set()
    for index, (line, _) in enumerate(placed):
        for later in range(index + 1, len(placed)):
            other = placed[later][0]
            if other.middle - line.middle > line.height / 2:
                break
            if min(line.right, other.right) - max(line.left, other.left) > line.height / 2:
                overdrawn.update((index, later))
    return [run for index, (line, run) in enumerate(placed) if index not in overdrawn and _is_clean(line.text)]


def _is_clean(text: str) -> bool:
    return bool(text) and not any(c in _LOOSE_ACCENTS or unicodedata.category(c) in _GARBAGE for c in text)


def samples_by_font(runs: Iterable[Run]) -> dict[int, list[Run]]:
    """For each font, the most used first: its longest stretch, and its longest number if it has one.

    Each font has its own map to Unicode, so one may be scrambled while the others are sound.
    """
    stretches: dict[int, list[Run]] = {}
    for run in runs:
        for font, stretch in groupby(run, key=lambda glyph: glyph.font):
            stretches.setdefault(font, []).append(list(stretch))
    samples = {}
    for font, found in sorted(stretches.items(), key=lambda item: -sum(map(len, item[1]))):
        longest = max(found, key=lambda run: sum(glyph.character.isalnum() for glyph in run))
        groups = (group for run in found for group in groupby(run, key=lambda glyph: glyph.character.isdecimal()))
        number = max((list(digits) for is_number, digits in groups if is_number), key=len, default=[])
        samples[font] = [longest[:SAMPLE_GLYPHS], *([number] if len(number) > 1 else [])]
    return samples


def agree(claimed: str, seen: str) -> bool:
    return SequenceMatcher(None, _skeleton(claimed), _skeleton(seen), autojunk=False).ratio() >= AGREEMENT


def _skeleton(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def is_cyrillic_or_greek(text: str) -> bool:
    """Scripts that the recogniser cannot read, but that a PDF stores letter by letter in the order of reading."""
    letters = [character for character in text if character.isalpha()]
    return sum(unicodedata.name(letter, "").startswith(("CYRILLIC", "GREEK")) for letter in letters) > len(letters) / 2
