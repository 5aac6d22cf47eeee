"""Where a model's text and the lines of a second reading disagree."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise

from olmwatch.checks import numbers
from olmwatch.checks.matching import Matching, blanked, free, passages
from olmwatch.checks.words import WIDE, Letters, Span, key, plain
from olmwatch.model import Box, Dispute, Flag, PrintedLine
from olmwatch.pages.text_layer import is_sound

MOST_OF_A_KIND = 10
LONGEST_QUOTE = 200
LONGEST_TEXT = 60_000  # Characters, on either side. Matching costs by their square, and no model writes so many.
LEGIBLE = 0.85  # The confidence from which a line's words count as evidence,
SURE = 0.97  # and its digits.
SHORTEST_PASSAGE = 24  # Letters: about five words.
SHORTEST_ROW = 6
PROSE = 20  # Letters in one line. The labels of a drawing have fewer.

_WORD = re.compile(r"[^\W\d_]{2,}")
_WIDE = re.compile(f"[{WIDE}]")
_FIGURE = re.compile(r"page_(\d{1,5})_(\d{1,5})_(\d{1,5})_(\d{1,5})\.png")
_PICTURE_SIZE = 1288  # olmOCR places a figure in pixels of a picture with this many on its longer side,
_NARROWEST = 0.7  # and, on usual paper, at least this share of them on the other.


def disputes(text: str, lines: Sequence[PrintedLine], *, exact: bool) -> tuple[Dispute, ...]:
    """`text` is a model's Markdown. The lines are `exact` if they are a born-digital layer, and not OCR."""
    if not lines or sum(len(line.text) for line in lines) > LONGEST_TEXT:
        return ()
    comparison = Comparison(text, lines, exact=exact)
    return reported(comparison.missing(), comparison.not_on_page(), comparison.numbers())


def reported(*kinds: Iterator[Dispute]) -> tuple[Dispute, ...]:
    return tuple(dispute for kind in kinds for dispute in islice(kind, MOST_OF_A_KIND))


class Comparison:
    def __init__(self, text: str, lines: Sequence[PrintedLine], *, exact: bool) -> None:
        self._lines, self._exact = lines, exact
        self._plain = plain(text[: 4 * LONGEST_TEXT])
        # A figure's description may quote the page, and need not. At the end, it is the last to find partners.
        own = self._plain.text[: 2 * LONGEST_TEXT]
        described = "\n".join(description for description, _ in self._plain.figures)[:LONGEST_TEXT]
        self._result = Letters(f"{own}\n{described}")
        self._unprinted = [span for span in self._plain.formulas if span[1] <= len(own)]
        self._unprinted.append((len(own), len(self._result.text)))
        self._page = Letters("\n".join(line.text for line in lines))
        self._starts = list(accumulate((len(key(line.text)) for line in lines), initial=0))
        self._spans = list(pairwise(self._starts))
        self._matching = Matching(self._page, self._result, self._spans)

    def missing(self) -> Iterator[Dispute]:
        left = self._matching.on_page
        figures = [_figure_box(found) for _, target in self._plain.figures if (found := _FIGURE.fullmatch(target))]
        for line, span in zip(self._lines, self._spans, strict=True):
            if free(left, span) and (line.margin or not self._is_legible(line) or _lies_in(line, figures)):
                left = blanked(left, span)
        # With so much gone, it does not matter whether it was prose.
        gutted = not self._plain.figures and free(left, (0, len(left))) > max(len(left) / 2, 2 * SHORTEST_PASSAGE)
        for span in passages(left):
            if free(left, span) < SHORTEST_ROW:
                continue
            passage = self._page.text[slice(*self._page.in_text(*span))]
            is_prose = _weight(passage) >= SHORTEST_PASSAGE and max(map(_weight, passage.splitlines())) >= PROSE
            if (is_prose or self._is_row(span) or (gutted and free(left, span) >= SHORTEST_PASSAGE)) and is_sound(
                passage
            ):
                yield Dispute(Flag.TEXT_MISSING, on_page=_quote(self._page, span))

    def not_on_page(self, room: float = 0) -> Iterator[Dispute]:
        """`room` is for how many letters the page has a place that the lines know nothing of."""
        left = self._matching.in_result
        for span in self._unprinted:
            left = blanked(left, self._result.in_key(*span))
        suspects = [span for span in passages(left) if _length(left[slice(*span)]) >= SHORTEST_PASSAGE]
        room += self._illegible() if suspects else 0
        for span in suspects:
            letters = left[slice(*span)].replace(" ", "")
            if len(letters) > room and (self._exact or script(letters) in self._scripts_read()):
                yield Dispute(Flag.TEXT_NOT_ON_PAGE, in_result=_quote(self._result, span))

    def numbers(self) -> Iterator[Dispute]:
        return numbers.differing(self._page, self._result, lambda place: self._line_at(place).confidence >= SURE)

    def _line_at(self, place: int) -> PrintedLine:
        return self._lines[bisect_right(self._starts, place) - 1]

    def _is_legible(self, line: PrintedLine) -> bool:
        return line.confidence >= LEGIBLE

    def _illegible(self) -> int:
        """How many letters may stand where the second reading made no sense."""
        left = self._matching.on_page
        unsure = sum(
            free(left, span) for line, span in zip(self._lines, self._spans, strict=True) if not self._is_legible(line)
        )
        long = [span for span in passages(left) if free(left, span) >= SHORTEST_PASSAGE]
        garbled = sum(
            free(left, span) for span in long if not is_sound(self._page.text[slice(*self._page.in_text(*span))])
        )
        return 2 * (unsure + garbled)

    def _scripts_read(self) -> set[str]:
        keys = (key(line.text) for line in self._lines if self._is_legible(line))
        return {script(letters) for letters in keys if _length(letters) >= SHORTEST_ROW}

    def _is_row(self, span: Span) -> bool:
        """Whether whole lines are gone from beside one that the result has in a table."""
        if not (rows := [self._result.in_key(*row) for row in self._plain.rows if row[1] < len(self._result.text)]):
            return False
        left = self._matching.on_page
        gone = [
            (start, end)
            for start, end in self._spans
            if start < span[1] and end > span[0] and free(left, (start, end)) > 0.7 * (end - start)
        ]
        if sum(end - start for start, end in gone) < SHORTEST_ROW:
            return False
        return any(
            start <= there < end
            for here, there, length in self._matching.pairs
            if here + length == span[0] or here == span[1]
            for start, end in rows
        )


def script(letters: str) -> str:
    """The one that most of them are in, such as LATIN. Digits are read in any."""
    names = Counter(
        "CJK" if _WIDE.match(letter) else unicodedata.name(letter, "?").split()[0]
        for letter in letters[:400]
        if letter.isalpha()
    )
    return max(names, key=names.__getitem__, default="LATIN")


def _length(letters: str) -> int:
    """A Chinese character says as much as three letters."""
    return len(letters) - letters.count(" ") + 2 * len(_WIDE.findall(letters))


def _weight(text: str) -> int:
    """The letters that are in words, which those of a formula are not."""
    return _length("".join(_WORD.findall(" ".join(map(key, text.split())))))


def _quote(letters: Letters, span: Span) -> str:
    quoted = letters.quote(*letters.in_text(*span))
    return quoted if len(quoted) <= LONGEST_QUOTE else f"{quoted[: LONGEST_QUOTE - 53]} … {quoted[-50:]}"


def _figure_box(found: re.Match[str]) -> Box:
    left, top, width, height = (int(pixels) / _PICTURE_SIZE for pixels in found.groups())
    return Box(left, top, (left + width) / _NARROWEST, (top + height) / _NARROWEST)


def _lies_in(line: PrintedLine, boxes: Sequence[Box]) -> bool:
    x, y = (line.top_left.x + line.bottom_right.x) / 2, (line.top_left.y + line.bottom_right.y) / 2
    return any(box.left <= x <= box.right and box.top <= y <= box.bottom for box in boxes)
