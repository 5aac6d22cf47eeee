"""The formats that can be asked for."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from olmwatch.model import Reading
from olmwatch.outputs import dolma, markdown


class Format(NamedTuple):
    suffix: str
    render: Callable[[Reading], bytes]


# In the order in which they appear. Scripts wait for the Markdown, so it is last.
FORMATS = {
    "json": Format(".json", dolma.render),
    "markdown": Format(".md", markdown.render),
}


def render(reading: Reading, wanted: Collection[str]) -> dict[str, bytes]:
    """Contents by suffix."""
    return {each.suffix: each.render(reading) for name, each in FORMATS.items() if name in wanted}
