"""Takes a corrected document through the pipeline's later stages again.

It stores no text that the ledger does not have already, so `keep_text_days` still counts from the first reading.
"""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from loguru import logger

from olmwatch import names
from olmwatch.concurrency import task_group
from olmwatch.document import Document, Origin, Source
from olmwatch.errors import PageError
from olmwatch.filetypes.prepared import Prepared
from olmwatch.lanes.priority import Size, Ticket
from olmwatch.ledger import Record
from olmwatch.ledger.deliveries import Delivery, Revision
from olmwatch.model import Doubt, PageResult, Reading
from olmwatch.pipeline.backlog import Backlog, BacklogItem, rank
from olmwatch.pipeline.context import PipelineContext
from olmwatch.pipeline.document_run import DocumentRun
from olmwatch.pipeline.readers import AnyReader
from olmwatch.pipeline.stages.checking import check, checked
from olmwatch.pipeline.stages.delivering import announcement, deliver, make_formats, render, store_fields
from olmwatch.pipeline.stages.extracting import extract
from olmwatch.pipeline.stages.indexing import index
from olmwatch.pipeline.stages.reading import PageRun
from olmwatch.settings.schema import FormatName
from olmwatch.wording import count
from olmwatch.workers.pool import in_worker

if TYPE_CHECKING:
    import olmwatch.checks.readings

_compared_with = in_worker(lambda: olmwatch.checks.readings.compared_with)


class RevisionRun(DocumentRun):
    """The run of a document that has been delivered before."""

    has_pages = False  # Whether there is a PDF to `use`.
    is_stand_in = False  # Whether its pages are those of name.pdf, for lack of the original.

    def __init__(
        self,
        context: PipelineContext,
        backlog: Backlog,
        source: Source,
        origin: Origin,
        record: Record,
        formats: tuple[FormatName, ...],
    ) -> None:
        assert source.options.inbox is not None
        settings = source.options.inbox.model_copy(update={"formats": formats})
        source = replace(source, options=replace(source.options, settings=settings))
        name = PurePosixPath(record.name)
        document = Document(source, name, origin, record.size, record.arrived, lambda _: None, record.token)
        item = BacklogItem(document, Ticket(rank(source, Size.SMALL), 0), backlog)
        super().__init__(context, context.readers.named(settings.engine), item)
        self.sha256 = record.sha256 or ""
        self.spool_dir = context.spool.dir_of(f"{record.token}-revised")
        self._checks_at_once = asyncio.Semaphore(context.readers.embedded.scheduler.window.size)

    @property
    def reading(self) -> Reading:
        assert self.document.reading is not None
        return self.document.reading

    def use(self, pages: Prepared, is_stand_in: bool) -> None:
        self.opened, self.is_stand_in, self.has_pages = pages, is_stand_in, True
        if is_stand_in:  # Its pages have been turned already.
            self.options = replace(self.options, settings=self.options.settings.model_copy(update={"upright": False}))
        self.spooled.add(pages.pdf)

    def page(self, number: int, was_delivered: bool = True) -> PageRun:
        return _PageAgain(self, number, self._checks_at_once, was_delivered)

    async def add_doubt(self, doubt: Doubt) -> None:
        self.document.reading = self.reading.with_doubt(doubt)


class _PageAgain(PageRun):
    """A page whose new readings are not stored."""

    run: RevisionRun

    def _stored(self, reader: AnyReader) -> PageResult | None:
        return None if self.run.is_stand_in else super()._stored(reader)  # Its pages may have been turned.

    async def _read_by(self, reader: AnyReader) -> PageResult:
        async with reader.scheduler.unless_down():
            return await reader.read(self.pdf.other(self.pdf.ref), self.run.item.ticket, self.run.record.name)


async def read_again(run: RevisionRun, number: int, first: PageResult, engine: str) -> PageResult:
    """Another engine's reading of a page, checked, and flagged where it differs from the first. Raises EngineDown."""
    readers, settings = run.context.readers, run.options.settings
    page = run.page(number, was_delivered=False)
    second = await page.second_reading(readers.with_languages(readers.named(engine), settings.languages))
    second = await checked(page, second, "off" if settings.check == "off" else "full")
    try:
        second = await page.pdf.run(_compared_with, second, first)
    except PageError as error:
        logger.debug(f"{page.pdf.ref} was not compared with its first reading: {error}")
    return replace(second, flags=tuple(dict.fromkeys(second.flags + run.prepared.flags)))


async def remake(run: RevisionRun, revision: Revision) -> None:
    """Leave the revised document's files in `run.files`. Without its pages, nothing is looked for anew."""
    run.document.reading = revision.reading
    stages: list[Callable[[RevisionRun], Awaitable[None]]]
    stages = (
        [_find_positions, functools.partial(extract, open_page=run.page), render] if run.has_pages else [make_formats]
    )
    for stage in stages:
        await run.retry(functools.partial(stage, run))


async def redeliver(run: RevisionRun) -> None:
    """Give `run.files` to `run.destination`, under the name that the document has."""
    await run.retry(functools.partial(deliver, run))


async def finish(run: RevisionRun, revision: Revision, delivery: Delivery) -> None:
    """Record that the latest revision is delivered. It stays in the ledger to the end, so all can be repeated."""
    ledger, record, reading = run.context.ledger, run.record, run.reading
    if revision.has_text:
        outlined = await asyncio.to_thread(Delivery.of, reading, delivery.formats)
        pages, doubts = outlined.pages, outlined.doubts
        for number, page in reading.pages.items():
            if pages[number] != delivery.pages[number]:
                ledger.pages.put_corrected(record, number, page)
        await index(run)
    else:
        pages, doubts = {n: replace(each, page=reading.pages[n]) for n, each in delivery.pages.items()}, ()
    await store_fields(run)
    record.note_flags(reading.pages.values())
    run.save()
    if run.options.receiver is not None:
        paths = (record.folder / file.name(record.stem or "", suffix) for suffix, file in delivery.files.items())
        about = {"revision": revision.number, "files": [names.as_unicode(str(path)) for path in paths]}
        body = announcement(record, delivery.source, reading.fields, about)
        # The same revision is announced again if it later reaches a result that it could not reach at first.
        call = f"{record.token}-r{revision.number}{'-partly' if delivery.not_remade else ''}"
        ledger.announcements.add(run.options.receiver, call, body, time.time())
    formats = tuple(dict.fromkeys([*delivery.formats, *run.options.settings.formats]))
    ledger.deliveries.end_revision(record.token, replace(delivery, formats=formats, pages=pages, doubts=doubts))
    logger.info(f"Corrected: {record.name}; {count(record.flagged, 'page')} left to check [inbox {record.source}]")


async def _find_positions(run: RevisionRun) -> None:
    """Find where the words are printed, if a format needs that. Neither the ledger nor name.json says."""
    pages = {n: replace(page, lines=()) if run.is_stand_in else page for n, page in run.reading.pages.items()}
    async with task_group() as group:
        checks = {number: group.create_task(check(run.page(number), page)) for number, page in pages.items()}
    run.document.reading = replace(run.reading, pages={number: task.result() for number, task in checks.items()})
