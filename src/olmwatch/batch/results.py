"""The results under --out: what need not be read again, what each source's results are called, and replacing them."""

import asyncio
import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from loguru import logger

from olmwatch import names
from olmwatch.batch.manifest import Entry, Manifest
from olmwatch.batch.origin import Source, sha256_of
from olmwatch.batch.sources import ARCHIVE_NAME, Input
from olmwatch.batch.storage import Out
from olmwatch.disk.threads import in_thread
from olmwatch.doors import Content, Document, State
from olmwatch.errors import SettingsError
from olmwatch.outputs import content, figures, formats, pdf
from olmwatch.wording import count

LONGEST_SUFFIX = ".json"  # Of the usual ones. A name that is too long for another is shortened again.


class Results:
    def __init__(self, out: Out, manifest: Manifest) -> None:
        self.settings: dict[str, str] = {}  # What shapes this run's results.
        self._out = out
        self._manifest = manifest
        self._spoiled: set[Document] = set()  # Archives with a member that failed.
        self._numbers: dict[PurePosixPath, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def without_results(self, inputs: Sequence[Input]) -> list[Input]:
        """--out may lie within a source, and so may that of another run, whose figures are known by their names."""
        entries = self._manifest.entries.values()
        ours = {f"{self._out.location}/{path}": entry for entry in entries for path in (*entry.files, *entry.left)}

        def is_result(each: Input) -> bool:
            entry = ours.get(each.found.location)
            # A scanner may have put a new document under the name of a searchable PDF.
            return entry is not None and (each.name.suffix != pdf.SUFFIX or sha256_of(each) in entry.ours)

        return [each for each in inputs if not is_result(each) and not figures.is_figure(each.name)]

    async def left_to_do(self, inputs: Sequence[Input], keep_better: bool) -> list[Input]:
        """With `keep_better`, what another engine made of a source stands, even if it is not all that is asked for."""
        await self._follow_moves(inputs)
        known = [(each, entry) for each in inputs if (entry := self._manifest.entries.get(each.found.location))]
        better = {entry.source for _, entry in known if keep_better and self._is_another_engines(entry)}
        fitting = {entry.source for _, entry in known if self._fits(entry, whatever_engine=entry.source in better)}
        files = {source: self._files(self._manifest.entries[source]) for source in fitting | better}
        present = await self._out.existing([path for paths in files.values() for path in paths])
        whole = {source for source in fitting if present.issuperset(files[source])}
        spared = {source for source in better - whole if not present.isdisjoint(files[source])}
        done = await self._unchanged(
            [(each, entry) for each, entry in known if entry.source in whole or entry.source in spared]
        )
        if short := sorted(done & spared):
            logger.warning(
                f"Leaving {count(len(short), 'source')} without all the results that are asked for (the first is "
                f"{short[0]}), so as not to replace what another engine read. Run again when that is back, or "
                "with --engine cpu."
            )
        return [each for each in inputs if each.found.location not in done]

    def plan(self, source: str, name: PurePosixPath) -> Entry:
        """Give a source its name. Called in the order of the sources, so that names do not depend on who ends first."""
        if entry := self._manifest.entries.get(source):
            return entry
        # An archive has no files of its own, so a.zip leaves a.md to a.pdf.
        stem = names.split(name.name)[0]
        wanted = name.name if ARCHIVE_NAME.search(name.name) or stem in (".", "..") else stem
        numbers = self._numbers[name.parent / wanted]
        candidates = (name.parent / names.numbered(wanted, number, LONGEST_SUFFIX) for number in numbers)
        entry = Entry(source, str(next(each for each in candidates if self._manifest.owner(each) is None)))
        self._manifest.remember(entry)
        return entry

    def destination(self, document: Document) -> "_Own":
        entry = self.plan(document.origin.source, document.name)
        version = document.origin.version if isinstance(document.origin, Source) else ""
        now = replace(
            entry,
            sha256=document.sha256,
            version=str(document.archive.sha256) if document.archive else version,
            settings=self.settings,
            finished=document not in self._spoiled,
            archive=document.archive.origin.source if document.archive else None,
        )
        return _Own(self._out, self._manifest, now, document.door.formats, is_archive=document.reading is None)

    def observe(self, document: Document) -> None:
        if document.archive and document.state is State.FAILED:
            self._spoiled.add(document.archive)
        self._spoiled.discard(document)

    def _files(self, entry: Entry) -> list[str]:
        """With those of an archive's members, but not of the ones that it used to have."""
        members = [member for member in self._manifest.members(entry.source) if member.version == entry.sha256]
        return [path for each in (entry, *members) for path in each.files]

    def _is_another_engines(self, entry: Entry) -> bool:
        return entry.settings.get("engine") != self.settings["engine"]

    def _fits(self, entry: Entry, whatever_engine: bool) -> bool:
        forgiven = {"engine", "recipe"} if whatever_engine else set()
        compared = (entry.settings.keys() | self.settings.keys()) - forgiven
        return entry.finished and all(entry.settings.get(key) == self.settings.get(key) for key in compared)

    async def _unchanged(self, known: Sequence[tuple[Input, Entry]]) -> set[str]:
        """The sources that have the content which was read."""
        changed = [(each, entry) for each, entry in known if each.found.version != entry.version]
        touched = await in_thread(lambda: [(each, entry) for each, entry in changed if sha256_of(each) == entry.sha256])
        await self._manifest.record(*(replace(entry, version=each.found.version) for each, entry in touched))
        same = {entry.source for each, entry in known if each.found.version == entry.version}
        return same | {entry.source for _, entry in touched}

    async def _follow_moves(self, inputs: Sequence[Input]) -> None:
        """A folder of sources that has been moved or renamed is not a new set of documents."""
        named = {each.found.location for each in inputs}
        strays: defaultdict[PurePosixPath, dict[str | None, Entry]] = defaultdict(dict)  # By name, then by content.
        for entry in self._manifest.entries.values():
            if entry.source not in named and entry.archive is None:
                strays[PurePosixPath(entry.name).parent / os.path.basename(entry.source)][entry.sha256] = entry
        newcomers = [each for each in inputs if each.found.location not in self._manifest.entries]

        def pair() -> list[tuple[Input, Entry]]:
            return [
                (each, entry)
                for each in newcomers
                if (alike := strays.get(each.name))
                and (entry := alike.pop(sha256_of(each) or "", None))
                and self._has_left(entry, each)
            ]

        moved = []
        for each, entry in await in_thread(pair):
            old, new = entry.source, each.found.location
            moved.append(replace(entry, source=new, version=each.found.version))
            for member in self._manifest.members(old):
                moved.append(replace(member, source=new + member.source.removeprefix(old), archive=new))
        await self._manifest.record(*moved)

    def _has_left(self, entry: Entry, given: Input) -> bool:
        """Whether `given` is the entry's source in a new place or spelling, and not a second copy of it. Blocks."""
        inside = f"{self._out.location}/"
        if given.found.location.startswith(inside) and not entry.source.startswith(inside):
            return True  # The manifest has been copied along with it.
        with contextlib.suppress(OSError, ValueError):
            if os.path.samefile(entry.source, given.found.location):
                return True  # By way of a link, or of another mount.
        with contextlib.suppress(SettingsError):
            is_on_same_storage = ("://" in entry.source) == ("://" in given.found.location)
            return is_on_same_storage and given.storage.file(entry.source) is None
        return False


class _Own:
    """The Destination of one source, which may replace its own earlier results and nothing else."""

    def __init__(self, out: Out, manifest: Manifest, entry: Entry, wanted: Collection[str], is_archive: bool) -> None:
        self.stem = PurePosixPath(entry.name).name
        self._out = out
        self._manifest = manifest
        self._entry = entry
        self._wanted = wanted
        self._is_archive = is_archive
        self._folder = PurePosixPath(entry.name).parent  # Where they were before, however it is named this time.

    async def holds_any(self, folder: PurePosixPath, stem: str, suffixes: Collection[str]) -> bool:
        if (owner := self._manifest.owner(self._folder / stem)) and owner.source != self._entry.source:
            return True
        return await self._out.destination(self._ours(stem)).holds_any(self._folder, stem, suffixes)

    async def publish(self, folder: PurePosixPath, stem: str, files: Mapping[str, Content], token: str) -> None:
        if not files and not self._is_archive:
            return
        name, earlier = str(self._folder / stem), self._ours(stem)
        hashes = await asyncio.to_thread(lambda: {name + end: content.sha256(each) for end, each in files.items()})
        had = {*self._entry.files, *self._entry.left} if stem == self.stem else set()
        left = sorted(path for path in had - hashes.keys() if path.startswith(name))
        stale = {path for path in left if files and formats.would_be_made(path.removeprefix(name), self._wanted)}
        entry = replace(self._entry, name=name, files=hashes, left=left)
        if files:
            # First, so that after a crash, even on another machine, whatever was written is known to be ours.
            await self._manifest.record(replace(entry, replaces=sorted(earlier), finished=False))
            destination = self._out.destination(earlier)
            await destination.publish(self._folder, stem, files, token)
            if stale:
                await destination.remove(self._folder, stem, [path.removeprefix(name) for path in stale])
        # Those of a format that was not asked for this time are still there, and still ours.
        gone = {sha256 for path, sha256 in self._entry.files.items() if path in hashes or path in stale}
        await self._manifest.record(replace(entry, replaces=sorted(earlier - gone), left=sorted({*left} - stale)))

    def _ours(self, stem: str) -> set[str]:
        """Under another name, a file that is just like ours is a copy that somebody has made."""
        return self._entry.ours if stem == self.stem else set()
