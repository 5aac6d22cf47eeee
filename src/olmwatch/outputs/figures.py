"""name.assets/: the figures that name.md links to."""

import re
from pathlib import PurePosixPath

from olmwatch import names

_NAME = re.compile(r"page-[0-9]+-figure-[0-9]+\.png")


def is_figure(path: PurePosixPath) -> bool:
    """Typora calls its folders name.assets too, and the pictures in those are somebody's own."""
    return path.parent.name.endswith(names.ASSETS_SUFFIX) and _NAME.fullmatch(path.name) is not None
