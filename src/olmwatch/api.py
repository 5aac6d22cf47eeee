"""The Python API. `olmwatch` exports all of it, and nothing else in the package is public."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from olmwatch.batch import session
from olmwatch.batch.local import LocalStorage
from olmwatch.batch.places import Places
from olmwatch.batch.sources import Finder, Input
from olmwatch.batch.state import state_for
from olmwatch.disk.folder import Access
from olmwatch.disk.threads import in_thread
from olmwatch.doors import Document
from olmwatch.errors import DocumentError, SettingsError
from olmwatch.intake.ignore import Ignore
from olmwatch.lanes.choice import Chooser
from olmwatch.meters import Meters
from olmwatch.model import ALL_PAGES, PageSelection
from olmwatch.settings import Settings
from olmwatch.settings.load import Sources

Source = str | os.PathLike[str]

UNCOLLECTED = 16  # Results that may wait for a slow caller before no more documents are begun.


@dataclass(frozen=True, slots=True)
class Page:
    number: int  # From 1.
    text: str
    flags: tuple[str, ...]  # Why it may be wrong or incomplete.
    engine: str


@dataclass(frozen=True, slots=True)
class Result:
    source: str
    text: str = ""
    pages: tuple[Page, ...] = ()
    error: str | None = None  # Why it could not be read. Only `read_many` and `aread_many` give such results.

    @property
    def flags(self) -> tuple[str, ...]:
        """Those of all its pages."""
        return tuple(dict.fromkeys(flag for page in self.pages for flag in page.flags))


def read(source: Source, *, pages: str | None = None, config: Source | None = None, **settings: Any) -> Result:
    """Read one file. Keywords are settings: `engine="cpu"`, `server="http://gpu-host:8000/v1"`, `limits={...}`.

    Raises DocumentError if it cannot be read, SettingsError if it is not there, and NoEngine.
    """
    with contextlib.closing(read_many(source, pages=pages, config=config, **settings)) as results:
        return _only(source, [result for _, result in zip(range(2), results, strict=False)])


async def aread(source: Source, *, pages: str | None = None, config: Source | None = None, **settings: Any) -> Result:
    """`read`, for asyncio."""
    found: list[Result] = []
    async with contextlib.aclosing(aread_many(source, pages=pages, config=config, **settings)) as results:
        while len(found) < 2 and (result := await anext(results, None)):
            found.append(result)
    return _only(source, found)


def read_many(
    sources: Source | Iterable[Source], *, pages: str | None = None, config: Source | None = None, **settings: Any
) -> Generator[Result, None, None]:
    """Read files, folders, globs, lists and archives, and yield each result as it is finished.

    A document that fails gives a Result with an `error`, and the others go on.
    """
    # On a loop of its own, so that reading goes on while the caller works, and so that it works in a notebook.
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    results = aread_many(sources, pages=pages, config=config, **settings)

    async def following() -> Result | None:
        return await anext(results, None)

    async def close() -> None:
        with contextlib.suppress(RuntimeError):  # It is still running if the caller was interrupted while waiting.
            await results.aclose()
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await loop.shutdown_default_executor()

    try:
        while result := asyncio.run_coroutine_threadsafe(following(), loop).result():
            yield result
    finally:
        if not sys.is_finalizing():  # By then the thread is frozen. Workers and vLLM end when we do.
            asyncio.run_coroutine_threadsafe(close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


async def aread_many(
    sources: Source | Iterable[Source], *, pages: str | None = None, config: Source | None = None, **settings: Any
) -> AsyncGenerator[Result, None]:
    """`read_many`, for asyncio. To stop early, wrap it in `contextlib.aclosing`."""
    named = [os.fspath(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    try:
        selection = PageSelection.parse(pages) if pages else ALL_PAGES
    except ValueError as error:
        raise SettingsError(f"pages: {error}") from None
    results: asyncio.Queue[Result | None] = asyncio.Queue()
    reading = asyncio.create_task(_read(named, selection, _settings(config, settings), results))
    reading.add_done_callback(lambda _: results.put_nowait(None))
    try:
        while result := await results.get():
            yield result
        reading.result()
    finally:
        reading.cancel()
        await asyncio.wait([reading])


async def _read(
    sources: list[str], pages: PageSelection, settings: Settings, results: asyncio.Queue[Result | None]
) -> None:
    def observe(document: Document) -> None:
        if document.error is not None:
            results.put_nowait(Result(document.origin.source, error=document.error))
        elif (reading := document.reading) is not None:
            read = (Page(n, page.text, tuple(map(str, page.flags)), page.engine) for n, page in reading.pages.items())
            results.put_nowait(Result(reading.source, reading.text, tuple(read)))

    async def at_the_callers_pace(inputs: list[Input]) -> AsyncGenerator[Input, None]:
        for given in inputs:
            while results.qsize() >= UNCOLLECTED:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            yield given

    finder, meters = Finder(Places(LocalStorage(Access())), Ignore(settings.ignore)), Meters()
    inputs = await in_thread(lambda: finder.find(sources))
    with state_for(None, None, 0) as state:
        async with session.opened(settings, await Chooser(settings, meters).choose(), meters, state) as batch:
            await batch.read(batch.door(observe, pages=pages), at_the_callers_pace(inputs))


def _settings(config: Source | None, given: Mapping[str, Any]) -> Settings:
    flags = dict(given)
    if isinstance(flags.get("server"), str | list | tuple):
        flags["server"] = {"urls": flags["server"]}
    return Sources("run", Path(config) if config else None, flags, flags_are="the arguments").load()


def _only(source: Source, results: list[Result]) -> Result:
    if len(results) != 1:
        raise SettingsError(f"{source} is more than one document. Use read_many")
    if results[0].error is not None:
        raise DocumentError(f"{results[0].source} {results[0].error}")
    return results[0]
