"""Which lines to keep, and when to tell the user not to trust a page."""

from collections.abc import Sequence

from olmwatch.engines.cpu.lines import Line
from olmwatch.model import Flag

NOISE = 0.5  # Below this confidence a reading is a guess.
SURE = 0.85
SHORTEST_EVIDENCE = 3.0  # In line heights. Specks, logos and bits of photos are shorter.
UNREAD = 0.25  # A line with this share of its ink unread has characters that the recogniser does not know.


def believable(line: Line) -> bool:
    if not line.text:
        return False
    # One or two characters are what the networks make of a speck, and an unknown script yields stray look-alikes.
    suspect = len(line.text) <= 2 or line.unread >= UNREAD
    return line.confidence >= (SURE if suspect else NOISE)


def flags_for(lines: Sequence[Line]) -> tuple[Flag, ...]:
    """Judge a page by every line that was found on it, believable or not."""
    evidence = [line for line in lines if line.length >= SHORTEST_EVIDENCE]
    total = sum(line.length for line in evidence)
    foreign = sum(line.length for line in evidence if line.unread >= UNREAD)
    unsure = sum(line.length for line in evidence if line.unread < UNREAD and line.confidence < SURE)
    flags = []
    if foreign and foreign >= min(0.2 * total, 30):
        flags.append(Flag.SCRIPT_NOT_READABLE)
    if unsure and unsure >= min(0.1 * total, 60):
        flags.append(Flag.LOW_CONFIDENCE)
    return tuple(flags)
