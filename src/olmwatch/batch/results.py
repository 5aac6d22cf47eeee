"""The results under --out: what need not be read again, what each source's results are called, and replacing them."""

import asyncio
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from olmwatch import names
from olmwatch.batch.manifest import Entry, Manifest
from olmwatch.batch.origin import Source, sha256_of
from olmwatch.batch.sources import Input
from olmwatch.batch.storage import Out
from olmwatch.disk.threads import in_thread
from olmwatch.doors import Content, Document, State
from olmwatch.outputs import content

LONGEST_SUFFIX = ".json"  # Of the usual ones. A name that is too long for another is shortened again.


class Results:
    def __init__(self, out: Out, manifest: Manifest) -> None:
        self.settings: dict[str, str] = {}  # What shapes this run's results.
        self._out = out
        self._manifest = manifest
        self._spoiled: set[Document] = set()  # Archives with a member that failed.

    def without_results(self, inputs: Sequence[Input]) -> list[Input]:
        """--out may lie within a source."""
        ours = {f"{self._out.location}/{path}" for entry in self._manifest.entries.values() for path in entry.files}
        return [each for each in inputs if each.found.location not in ours]

    async def left_to_do(self, inputs: Sequence[Input], keep_better: bool) -> list[Input]:
        """With `keep_better`, the results of another engine stand."""
        await self._follow_moves(inputs)
        finished = [(each, entry) for each in inputs if (entry := self._finished(each, keep_better))]
        files = {
            each.found.location: [path for e in (entry, *self._manifest.members(entry.source)) for path in e.files]
            for each, entry in finished
        }
        present = await self._out.existing([path for paths in files.values() for path in paths])
        whole = [(each, entry) for each, entry in finished if present.issuperset(files[each.found.location])]
        changed = [(each, entry) for each, entry in whole if each.found.version != entry.version]
        touched = await in_thread(lambda: [(each, entry) for each, entry in changed if sha256_of(each) == entry.sha256])
        await self._manifest.record(*(replace(entry, version=each.found.version) for each, entry in touched))
        done = {each.found.location for each, entry in whole if each.found.version == entry.version}
        done |= {each.found.location for each, _ in touched}
        return [each for each in inputs if each.found.location not in done]

    def plan(self, source: str, name: PurePosixPath) -> Entry:
        """Give a source its name. Called in the order of the sources, so that names do not depend on who ends first."""
        if entry := self._manifest.entries.get(source):
            return entry
        wanted = names.split(name.name)[0]
        candidates = (name.with_name(names.numbered(wanted, n, LONGEST_SUFFIX)) for n in itertools.count(1))
        entry = Entry(source, str(next(each for each in candidates if self._manifest.owner(each) is None)))
        self._manifest.remember(entry)
        return entry

    def destination(self, document: Document) -> "_Own":
        entry = self.plan(document.origin.source, document.name)
        now = replace(
            entry,
            sha256=document.sha256,
            version=document.origin.version if isinstance(document.origin, Source) else "",
            settings=self.settings,
            finished=document not in self._spoiled,
            archive=document.archive.origin.source if document.archive else None,
        )
        return _Own(self._out, self._manifest, now, is_archive=document.reading is None)

    def observe(self, document: Document) -> None:
        if document.archive and document.state is State.FAILED:
            self._spoiled.add(document.archive)
        self._spoiled.discard(document)

    def _finished(self, given: Input, keep_better: bool) -> Entry | None:
        entry = self._manifest.entries.get(given.found.location)
        if entry is None or not entry.finished:
            return None
        is_better = keep_better and entry.settings.get("engine") != self.settings["engine"]
        forgiven = {"engine", "recipe"} if is_better else set()
        return entry if all(entry.settings.get(k) == v for k, v in self.settings.items() if k not in forgiven) else None

    async def _follow_moves(self, inputs: Sequence[Input]) -> None:
        """A folder of sources that has been moved or renamed is not a new set of documents."""
        named = {each.found.location for each in inputs}
        for each in inputs:
            if each.found.location in self._manifest.entries:
                continue
            stem = names.split(each.name.name)[0]
            owners = (self._manifest.owner(each.name.with_name(names.numbered(stem, n))) for n in itertools.count(1))
            strays = [entry for entry in itertools.takewhile(bool, owners) if entry and entry.source not in named]
            if strays and (entry := await in_thread(lambda: _moved(each, strays))):  # noqa: B023
                old, new = entry.source, each.found.location
                members = [
                    replace(m, source=new + m.source.removeprefix(old), archive=new)
                    for m in self._manifest.members(old)
                ]
                await self._manifest.record(replace(entry, source=new), *members)


def _moved(given: Input, strays: Sequence[Entry]) -> Entry | None:
    gone = [entry for entry in strays if given.storage.file(entry.source) is None]
    sha256 = sha256_of(given) if gone else None
    return next((entry for entry in gone if sha256 and entry.sha256 == sha256), None)


class _Own:
    """The Destination of one source, which may replace its own earlier results and nothing else."""

    def __init__(self, out: Out, manifest: Manifest, entry: Entry, is_archive: bool) -> None:
        self._is_archive = is_archive
        self.stem = PurePosixPath(entry.name).name
        self._out = out
        self._manifest = manifest
        self._entry = entry
        self._folder = PurePosixPath(entry.name).parent  # Where they were before, however it is named this time.

    async def holds_any(self, folder: PurePosixPath, stem: str, suffixes: Collection[str]) -> bool:
        if (owner := self._manifest.owner(self._folder / stem)) and owner.source != self._entry.source:
            return True
        return await self._out.destination(self._entry.ours).holds_any(self._folder, stem, suffixes)

    async def publish(self, folder: PurePosixPath, stem: str, files: Mapping[str, Content], token: str) -> None:
        entry, name = self._entry, str(self._folder / stem)
        hashes = await asyncio.to_thread(
            lambda: {name + suffix: content.sha256(each) for suffix, each in files.items()}
        )
        if not files and not self._is_archive:
            return
        if files:
            # First, so that after a crash, even on another machine, whatever was written is known to be ours.
            earlier = sorted(entry.ours)
            await self._manifest.record(replace(entry, name=name, files=hashes, replaces=earlier, finished=False))
            await self._out.destination(entry.ours).publish(self._folder, stem, files, token)
        # Those of a format that was not asked for this time are still there, and still ours.
        others = sorted({sha256 for path, sha256 in entry.files.items() if path not in hashes} | set(entry.replaces))
        await self._manifest.record(replace(entry, name=name, files=hashes, replaces=others))
