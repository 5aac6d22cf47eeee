"""Which lines to keep, and when to tell the user not to trust a page."""

from collections.abc import Sequence

from olmwatch.engines.cpu.lines import Line, is_wide
from olmwatch.model import Flag

NOISE = 0.5  # Below this confidence a reading is a guess.
SURE = 0.85
SHORTEST_EVIDENCE = 3.0  # In line heights. Specks, logos and bits of photos are shorter.
UNREAD = 0.25  # A line with this share of its ink unread has characters that the recogniser does not know.


def believable(lines: Sequence[Line]) -> list[Line]:
    """All but the guesses, and what the networks make of specks, icons and unknown scripts."""
    has_ideographs = any(sum(map(is_wide, line.text)) > 1 for line in lines)
    # An unknown script yields stray look-alikes: Hebrew comes out as "inn Da 7in7".
    floor = SURE if Flag.SCRIPT_NOT_READABLE in flags_for(lines) else NOISE

    def is_text(line: Line) -> bool:
        if len(line.text) > 2:
            return line.confidence >= (SURE if line.unread >= UNREAD else floor)
        is_icon = any(map(is_wide, line.text)) and not has_ideographs
        return bool(line.text) and line.confidence >= SURE and line.unread < 0.5 and not is_icon

    return [line for line in lines if is_text(line)]


def flags_for(lines: Sequence[Line]) -> tuple[Flag, ...]:
    """Judge a page by every line that was found on it, believable or not."""
    evidence = [line for line in lines if line.length >= SHORTEST_EVIDENCE]
    total = sum(line.length for line in evidence)
    # The icon before a short label is unread ink too, but little of it.
    foreign = sum(line.length for line in evidence if line.unread >= UNREAD and line.unread * line.length >= 2)
    unsure = sum(line.length for line in evidence if line.text and line.unread < UNREAD and line.confidence < SURE)
    flags = []
    if foreign and foreign >= min(0.2 * total, 15):
        flags.append(Flag.SCRIPT_NOT_READABLE)
    if unsure and unsure >= min(0.1 * total, 60):
        flags.append(Flag.LOW_CONFIDENCE)
    return tuple(flags)
