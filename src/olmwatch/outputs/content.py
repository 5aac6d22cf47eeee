"""A result's bytes, which are in memory or, if they may be many, in a file in the spool. All of it blocks."""

import hashlib
import io
from pathlib import Path

from olmwatch.doors import Content


def opened(content: Content) -> io.BufferedReader | io.BytesIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def sha256(content: Content) -> str:
    with opened(content) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
