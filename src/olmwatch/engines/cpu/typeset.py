"""Lines from a PDF's own characters, and what can be said against them without OCR."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from statistics import median

from olmwatch.engines.cpu.direction import has_leftward
from olmwatch.engines.cpu.doubts import VIETNAMESE_TONES
from olmwatch.engines.cpu.glyphs import Glyph
from olmwatch.engines.cpu.lines import Line, is_wide

Run = Sequence[Glyph]

AGREEMENT = 0.8
SAMPLE_GLYPHS = 25
SPACE = 0.12  # Of the type's size. No kerning is as wide, and no space narrower.

_GARBAGE = {"Cc", "Cn", "Co", "Cs"}  # Controls, unassigned, private use, surrogates.
_LOOSE_ACCENTS = "¨´¯¸ˆˇ˘˙˚˛˜˝\ufffd"  # noqa: RUF001  TeX draws them apart from their letters.
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def runs_of(glyphs: Iterable[Glyph]) -> list[Run]:
    """Cut where the pen leaves the line, goes back or skips more than an "m", and after a drop capital."""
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
    is_initial = last.size > 2 * glyph.size and last.character.isupper()
    return level and not is_initial and last.left - 0.3 * size <= glyph.left < last.right + size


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
    """pdfium misses the narrow spaces of a page that places each letter by itself."""
    space = max(-SPACE / 4, median(glyph.skip for glyph in run)) + SPACE
    starts = [at for at, glyph in enumerate(run) if at and (glyph.after_space or _is_parted(run[at - 1], glyph, space))]
    return [run[start:stop] for start, stop in pairwise([0, *starts, len(run)])]


def _is_parted(last: Glyph, glyph: Glyph, space: float) -> bool:
    return glyph.skip > space and glyph.left - last.right > space * glyph.size and not is_wide(glyph.character)


def sound(runs: Iterable[Run]) -> list[Run]:
    """Without those that have stray codes, and those drawn over each other, of which one may be painted out."""
    placed = sorted(((line_of(run), run) for run in runs), key=lambda pair: pair[0].middle)
    overdrawn: set[int] = set()
    for index, (line, _) in enumerate(placed):
        for later in range(index + 1, len(placed)):
            other = placed[later][0]
            if other.middle - line.middle > line.height / 2:
                break
            low, high = sorted((line, other), key=lambda each: each.height)
            is_initial = (
                len(high.text) == 1 and high.height > 2 * low.height
            )  # Its box reaches over the lines beside it.
            if min(line.right, other.right) - max(line.left, other.left) > line.height / 2 and not is_initial:
                overdrawn.update((index, later))
    return [run for index, (line, run) in enumerate(placed) if index not in overdrawn and _is_clean(line.text)]


def _is_clean(text: str) -> bool:
    if has_leftward(text):  # PDFs store such letters in either order, and often as the shapes that they take.
        return False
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
    """OCR may read a letter that it does not know as a plainer one, or skip it."""
    return any(
        SequenceMatcher(None, _skeleton(text), _skeleton(seen), autojunk=False).ratio() >= AGREEMENT
        for text in (claimed, VIETNAMESE_TONES.sub("", claimed))
        if text
    )


def _skeleton(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def is_cyrillic_or_greek(text: str) -> bool:
    """Scripts that the recogniser cannot read, but that a PDF stores letter by letter in the order of reading."""
    letters = [character for character in text if character.isalpha()]
    return sum(unicodedata.name(letter, "").startswith(("CYRILLIC", "GREEK")) for letter in letters) > len(letters) / 2
