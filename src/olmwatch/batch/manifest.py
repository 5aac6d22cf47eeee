"""The record, under --out, of what has been finished and which files are ours. docs/batch.md gives its format."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import PurePosixPath

from olmwatch import names
from olmwatch.batch.storage import Out, as_path
from olmwatch.errors import SettingsError

FORMAT = 1
MOST_PARTS = 32  # With more, they are merged into one.
QUIET = 3600  # Seconds after which nobody is taken to be adding to a part.


@dataclass(frozen=True, slots=True)
class Entry:
    source: str
    name: str  # The path of its results under --out, without a suffix.
    sha256: str | None = None
    version: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 by path.
    replaces: list[str] = field(default_factory=list)  # The SHA-256 of earlier files, until `files` are all written.
    left: list[str] = field(default_factory=list)  # The paths of earlier files that are not among `files`.
    finished: bool = False
    archive: str | None = None  # The source that it came out of.
    at: float = 0.0

    @property
    def ours(self) -> set[str]:
        """A file that somebody has edited since is no longer ours."""
        return {*self.files.values(), *self.replaces}


class Manifest:
    def __init__(self, out: Out) -> None:
        self.entries: dict[str, Entry] = {}
        self._out = out
        self._owners: dict[str, str] = {}  # Sources by folded name.
        self._members: defaultdict[str, set[str]] = defaultdict(set)
        self._unwritten: list[Entry] = []
        self._writing = asyncio.Lock()

    async def load(self) -> None:
        parts = await self._out.read_manifest()
        entries = {
            name: [entry for line in part.split(b"\n") if (entry := self._parse(line, name))]
            for name, part in parts.items()
        }
        for entry in sorted(itertools.chain(*entries.values()), key=lambda entry: entry.at):
            self.remember(entry)
        quiet = [name for name in parts if all(entry.at < time.time() - QUIET for entry in entries[name])]
        if len(quiet) > MOST_PARTS:
            await self._out.add_to_manifest(_lines(list(self.entries.values())))
            await self._out.remove_from_manifest(quiet)

    def owner(self, name: PurePosixPath) -> Entry | None:
        """Whose results have this name, or will."""
        entry = self.entries.get(self._owners.get(_key(name), ""))
        return entry if entry and _key(PurePosixPath(entry.name)) == _key(name) else None

    def members(self, archive: str) -> list[Entry]:
        return [entry for source in self._members.get(archive, ()) if (entry := self.entries.get(source))]

    def remember(self, entry: Entry) -> None:
        """For this run only. An entry that has moved to a new source takes the name, and the files, from the old."""
        if (earlier := self.owner(PurePosixPath(entry.name))) and earlier.source != entry.source:
            del self.entries[earlier.source]
        self.entries[entry.source] = entry
        self._owners[_key(PurePosixPath(entry.name))] = entry.source
        if entry.archive is not None:
            self._members[entry.archive].add(entry.source)

    async def record(self, *entries: Entry) -> None:
        """Durably. Entries that come while a write is under way share the next one."""
        for entry in entries:
            earlier = self.entries.get(entry.source)
            stamped = replace(entry, at=max(time.time(), earlier.at + 0.001 if earlier else 0))  # Clocks can go back.
            self.remember(stamped)
            self._unwritten.append(stamped)
        async with self._writing:
            if batch := list(self._unwritten):
                await self._out.add_to_manifest(_lines(batch))
                del self._unwritten[: len(batch)]

    def _parse(self, line: bytes, part: str) -> Entry | None:
        """None for a line that a crash cut short, or that we cannot have written."""
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads(line)
            if stored["format"] > FORMAT:
                raise SettingsError(f"{self._out.location}: {part} was written by a newer olmwatch. Upgrade this one")
            entry = Entry(**{each.name: stored[each.name] for each in fields(Entry) if each.name in stored})
            return _in_this_locale(entry) if _is_sound(entry) else None
        return None


def _is_sound(entry: Entry) -> bool:
    """Whoever may write to --out may write a manifest, and must not get us to write elsewhere by it."""
    paths = (entry.name, *entry.files, *entry.left)
    stays_inside = not any(part in ("", "..") for path in paths for part in path.split("/"))
    return stays_inside and isinstance(entry.source, str) and isinstance(entry.at, int | float)


def _in_this_locale(entry: Entry) -> Entry:
    """A cron job and a terminal may spell the same name differently."""
    files = {as_path(path): sha256 for path, sha256 in entry.files.items()}
    archive = entry.archive and as_path(entry.archive)
    source, name, left = as_path(entry.source), as_path(entry.name), [as_path(path) for path in entry.left]
    return replace(entry, source=source, name=name, files=files, left=left, archive=archive)


def _lines(entries: list[Entry]) -> bytes:
    return "".join(json.dumps({"format": FORMAT} | asdict(entry)) + "\n" for entry in entries).encode()


def _key(name: PurePosixPath) -> str:
    return str(name.parent / names.folded(name.name))
