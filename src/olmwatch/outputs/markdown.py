"""name.md: the text."""

from olmwatch.outputs.reading import Reading


def render(reading: Reading) -> bytes:
    return "".join(reading.page_texts()).encode()
