"""`olmwatch run` and `olmwatch images`: sources in, a tree of results out."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from loguru import logger

from olmwatch.batch import session
from olmwatch.batch.local import LocalStorage
from olmwatch.batch.manifest import Manifest
from olmwatch.batch.places import Places
from olmwatch.batch.results import Results
from olmwatch.batch.sources import ARCHIVE_NAME, DOCUMENTS, Finder, Input, Wanted
from olmwatch.batch.state import state_for
from olmwatch.batch.tally import Summary, Tally
from olmwatch.disk.folder import Access
from olmwatch.disk.threads import in_thread
from olmwatch.doors import Document, Gate
from olmwatch.errors import SettingsError
from olmwatch.intake.ignore import Ignore
from olmwatch.lanes.choice import Choice
from olmwatch.meters import Meters
from olmwatch.model import ALL_PAGES, PageSelection
from olmwatch.outputs import formats
from olmwatch.settings import Settings
from olmwatch.wording import count

Choose = Callable[[Settings, Meters], Awaitable[Choice]]
Show = Callable[[Tally], AbstractAsyncContextManager[None]]  # Shows progress for as long as it is entered.


@dataclass(frozen=True, slots=True)
class Order:
    sources: Sequence[str]
    state: Path | None = None
    pages: PageSelection = ALL_PAGES
    resume: bool = True
    wanted: Wanted = DOCUMENTS
    gate: Gate | None = None


async def to_folder(order: Order, out: str, settings: Settings, choose: Choose, show: Show) -> Summary:
    if not out:
        raise SettingsError("--out is empty. Name a folder")
    places, meters = Places(LocalStorage(Access(settings.mode, settings.group))), Meters()
    storage = places.of(out)
    location = storage.absolute(out)
    found = await _find(order, places, settings)  # Before --out is made, in case a source is misspelt.
    with state_for(location, order.state, settings.keep_text_days) as state:
        folder = await in_thread(lambda: storage.out(location, state))
        manifest = Manifest(folder)
        await manifest.load()
        results = Results(folder, manifest)
        inputs = await in_thread(lambda: results.without_results(found))
        async with session.opened(settings, await choose(settings, meters), meters, state) as batch:
            engine = batch.reader.engine
            results.settings = {
                "engine": engine.name,
                "recipe": engine.recipe,
                "formats": ",".join(sorted(settings.formats)),
                "pages": str(order.pages),
            }
            # Only what is not the default, so that a manifest from before these settings still fits.
            results.settings |= {
                name: str(value) for name, value in asdict(settings.finish).items() if value != _default(name)
            }
            # That the GPU is away today is no reason to replace what it read with the CPU's reading.
            by_default = settings.engine == "auto" and batch.choice.engine is None
            todo = await results.left_to_do(inputs, keep_better=by_default) if order.resume else inputs
            for each in todo:
                results.plan(each.found.location, each.name)
            tally = Tally(batch, len(todo), already_done=len(inputs) - len(todo))

            def observe(document: Document) -> None:
                results.observe(document)
                tally.observe(document)

            async with show(tally):
                door = batch.door(observe, results.destination, order.pages, order.resume, order.gate)
                await batch.read(door, todo)
            return tally.summary()


def _default(setting: str) -> object:
    return Settings.model_fields[setting].default


async def to_stdout(order: Order, settings: Settings, choose: Choose, show: Show) -> Summary:
    """Prints the Markdown, or the one other format that was asked for."""
    inputs, meters = await _find(order, Places(LocalStorage(Access())), settings), Meters()
    if len(inputs) > 1:
        raise SettingsError(f"--out - prints one document, but there are {len(inputs):,}. Name a folder instead")
    if ARCHIVE_NAME.search(inputs[0].found.location):
        raise SettingsError(f"--out - prints one document, but {inputs[0].name} is an archive. Name a folder instead")
    wanted = formats.PLAIN.get("markdown" if "markdown" in settings.formats else settings.formats[0])
    if wanted is None:
        raise SettingsError(f"--out - can print only {', '.join(formats.PLAIN)}. Name a folder instead")
    printed: list[bytes] = []
    with state_for(None, None, 0) as state:
        async with session.opened(settings, await choose(settings, meters), meters, state) as batch:
            tally = Tally(batch, 1)

            def observe(document: Document) -> None:
                tally.observe(document)
                if document.reading is not None:
                    printed.append(wanted.render(document.reading))

            async with show(tally):
                await batch.read(batch.door(observe, pages=order.pages, gate=order.gate), inputs)
    for content in printed:
        sys.stdout.buffer.write(content if content.endswith(b"\n") else content + b"\n")
    sys.stdout.buffer.flush()  # While a closed pipe can still be handled.
    return tally.summary()


async def _find(order: Order, places: Places, settings: Settings) -> list[Input]:
    finder = Finder(places, Ignore(settings.ignore), order.wanted)
    inputs = await in_thread(lambda: finder.find(order.sources))
    suffixes = tuple(each.suffix for each in formats.PLAIN.values())
    if others := [location for location in finder.passed_over if not location.endswith(suffixes)]:
        more = f" and {count(len(others) - 3, 'other file')}" if len(others) > 3 else ""
        logger.info(f"Passing over what is no {order.wanted.description}: {', '.join(others[:3])}{more}.")
    return inputs
