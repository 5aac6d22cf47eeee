"""A page's worth of text, and its lines as a second reading gives them."""

import textwrap

from olmwatch.model import Point, PrintedLine

FIRST = "The harbour office opens at seven, and every master must report there before any cargo is put ashore."
SECOND = "Fees are reckoned by the length of the vessel. A berth for the winter costs 1,234.50 and is paid in advance."
THIRD = "Whoever leaves a boat unattended for longer than a month will find it moved to the far side of the basin."
INVENTED = "Quantum widgets enjoy remarkable popularity among discerning customers throughout Luxembourg."
PARAGRAPHS = [FIRST, SECOND, THIRD]


def text(*paragraphs):
    return "\n\n".join(paragraphs)


def wrapped(*paragraphs):
    return [row for paragraph in paragraphs for row in textwrap.wrap(paragraph, 60)]


def line(words, y=0.5, x=0.1, **more):
    return PrintedLine(words, Point(x, y), Point(x + len(words) / 100, y), Point(x, y - 0.018), **more)


def lines(rows, **more):
    return [line(row, 0.2 + 0.02 * number, **more) for number, row in enumerate(rows)]
