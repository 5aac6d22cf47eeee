"""name.md: the text."""

from olmwatch.model import Reading


def render(reading: Reading) -> bytes:
    return reading.text.encode()
