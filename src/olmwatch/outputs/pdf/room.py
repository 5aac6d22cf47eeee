"""A place for words that nobody saw on the page, such as handwriting: near their neighbours, and clear of the rest."""

from collections.abc import Iterator, Sequence

from olmwatch.outputs.pdf.direction import is_right_to_left
from olmwatch.outputs.pdf.rows import LETTER, Area, Row, Token, spread, text_of, width_of

_MARGIN = 0.05  # Of the page.
_ROWS_TO_A_PAGE = 50  # Of ordinary print.
_SMALLEST = 0.25  # Of the size of that print. A gap that needs smaller type is passed over.


def near(level: float, tokens: Sequence[Token], page: Area, taken: Sequence[Row]) -> list[Row]:
    """Set them in the empty band across the page that is nearest to that level, and large enough."""
    across, up = _MARGIN * (page.right - page.left), _MARGIN * (page.top - page.bottom)
    inner = Area(page.left + across, page.bottom + up, page.right - across, page.top - up)
    usual = max(min(page.right - page.left, page.top - page.bottom) * 1.3 / _ROWS_TO_A_PAGE, 1.0)
    for band in sorted(_bands(inner, taken), key=lambda band: max(band.bottom - level, level - band.top)):
        if band.top - band.bottom >= _SMALLEST * usual:
            rows = fill(tokens, band, usual)
            if rows[0].height >= _SMALLEST * usual:
                return rows
    # Type of any size can be found, but a viewer mixes up words that lie on each other.
    widest = max(
        _bands(inner._replace(bottom=page.bottom, top=page.top), taken), key=lambda band: band.top - band.bottom
    )
    return fill(tokens, widest if widest.top - widest.bottom >= usual else inner, usual)


def fill(tokens: Sequence[Token], area: Area, tallest: float) -> list[Row]:
    """Set them from the top of the area down, in the largest type with which they fit."""
    width, height = area.right - area.left, min(tallest, area.top - area.bottom)
    while len(lines := list(_wrapped(tokens, width / (LETTER * height)))) * height > area.top - area.bottom:
        height *= 0.9
    rows = []
    for number, line in enumerate(lines, 1):
        length = min(width, width_of(line) * LETTER * height)
        left = area.right - length if is_right_to_left(text_of(line)) else area.left
        origin = complex(left, area.top - number * height)
        rows.append(Row(origin, 1, length, height, spread(line, 0, length), is_guess=True))
    return rows


def _wrapped(tokens: Sequence[Token], letters: float) -> Iterator[list[Token]]:
    line: list[Token] = []
    used = 0
    for token in tokens:
        width = width_of([token]) + bool(token.after)
        if line and (token.after == "\n" or used + width > letters):
            yield line
            line, used = [], 0
        line.append(token)
        used += width
    yield line


def _bands(page: Area, taken: Sequence[Row]) -> Iterator[Area]:
    top = page.top
    for area in sorted((row.area for row in taken), key=lambda area: -area.top):
        yield page._replace(bottom=max(area.top, page.bottom), top=top)
        top = min(top, area.bottom)
    yield page._replace(top=top)
