"""The plain data that every part speaks."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple


class Flag(StrEnum):
    """Why a page may be wrong or incomplete. The values are what users see in `page_flags`."""

    FALLBACK = "fallback"  # The chosen engine gave up; the text is from the text layer or the embedded engine.
    CRASHED_SERVER = "crashed_server"  # It gave up because this page takes the model server down.
    CUT_SHORT = "cut_short"
    ROTATION_UNSURE = "rotation_unsure"
    LOW_CONFIDENCE = "low_confidence"
    SCRIPT_NOT_READABLE = "script_not_readable"
    UNREADABLE = "unreadable"  # The page could not be drawn at all, and its text is empty.
    FILE_DAMAGED = "file_damaged"  # The file is not whole, so pages or parts of them may be missing.
    XFA_FORM = "xfa_form"  # The content is in a form that only Adobe's reader draws.


class Stamp(NamedTuple):
    """What changes when a file does. A writer can put an old mtime back, but not the ctime."""

    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, stat: os.stat_result) -> "Stamp":
        # Windows' "no date" is in 1601, which is more nanoseconds ago than SQLite can count.
        return cls(stat.st_size, stat.st_mtime_ns % (1 << 63), stat.st_ctime_ns % (1 << 63))


class Box(NamedTuple):
    """A rectangle in fractions of the page as a viewer shows it, from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float


WHOLE_PAGE = Box(0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True, slots=True)
class Block:
    """A piece of text and its place on the page."""

    text: str
    box: Box
    label: str = "line"
    confidence: float | None = None


@dataclass(frozen=True, slots=True)
class PageRef:
    """A page, or a strip of one, in a form that can be sent to a worker process."""

    pdf: Path
    number: int  # From 1.
    password: str | None = None
    region: Box = WHOLE_PAGE

    def __repr__(self) -> str:
        return f"page {self.number} of {self.pdf}"  # Never the password.


@dataclass(frozen=True, slots=True)
class PageResult:
    """What was read from one page."""

    text: str
    engine: str  # What made the text: an engine's name, "text-layer", or "none" for a page that none was given.
    model: str | None = None
    flags: tuple[Flag, ...] = ()
    rotation: int = 0  # Degrees counter-clockwise that the page was turned before it was read.
    blocks: tuple[Block, ...] = ()  # In reading order.
    language: str | None = None
    is_table: bool = False
    is_diagram: bool = False
    rotation_wanted: int = 0  # The further turn that the model asked for in its last reply.
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def reusable(self) -> bool:
        """Whether another document with the same content may take this result instead of asking the engine."""
        return Flag.FALLBACK not in self.flags and Flag.UNREADABLE not in self.flags
