"""Private copies of the documents that are being worked on."""

import asyncio
import hashlib
import shutil
from collections.abc import Collection
from pathlib import Path

from olmwatch.disk.tree import outage


class Workspace:
    """One document's folder in the spool."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.original = folder / "original"
        self.scratch = folder / "scratch"
        # For whatever has taken the original's place by the time that it has been read.
        self.newer = folder / "newer"
        self.newer_scratch = folder / "newer-scratch"

    async def make(self, scratch: Path) -> None:
        try:
            # Not in a thread, which could outlive a withdrawal and undo `remove`.
            scratch.mkdir(parents=True, exist_ok=True)  # noqa: ASYNC240
        except OSError as error:
            raise outage(f"cannot write to {self._folder.parent}", error) from error

    async def give_up(self, scratch: Path) -> None:
        """What was half unpacked when the disk ran full must not keep it full."""
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)

    async def holds(self, sha256: str | None) -> bool:
        """The copy is never synced, so a power cut may have left anything."""
        return sha256 is not None and await asyncio.to_thread(_sha256, self.original) == sha256

    async def newer_begins_with_original(self) -> bool:
        def compare() -> bool:
            with self.original.open("rb") as original, self.newer.open("rb") as newer:
                return all(newer.read(len(chunk)) == chunk for chunk in iter(lambda: original.read(1 << 20), b""))

        return await asyncio.to_thread(compare)

    async def remove(self) -> None:
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)


class Spool:
    def __init__(self, state: Path) -> None:
        self._folder = state / "spool"

    def workspace(self, token: str) -> Workspace:
        return Workspace(self._folder / token)

    def keep_only(self, tokens: Collection[str]) -> None:
        """Clear up after a crash."""
        for folder in self._folder.glob("*"):
            if folder.name not in tokens:
                shutil.rmtree(folder, ignore_errors=True)


def _sha256(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None
