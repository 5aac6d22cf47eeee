import asyncio
from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from olmwatch.document import Document, Source, SourceOptions, State
from olmwatch.lanes.priority import PageWindow
from olmwatch.pipeline.backlog import Backlog
from olmwatch.settings import InboxSettings, Limits
from tests.support.waiting import eventually

INBOX = InboxSettings(name="inbox", path="/in", outbox="/out", failed="/failed")
SOURCE = Source("inbox", SourceOptions(INBOX), None)
GIB = 1 << 30


@pytest.fixture
async def backlog():
    """Its documents are opened, found to have one page, and then read for ever. A .tif is checked for ever."""

    async def process(item):
        item.document.has_children = item.document.name.suffix == ".zip"
        item.document.state, item.document.pages = State.READING, int(not item.document.has_children)
        item.pages_finishing = int(item.document.name.suffix == ".tif")
        item.backlog.wake()
        await asyncio.Event().wait()

    window = PageWindow()
    window.fit(8)
    backlog = Backlog(process, window, Limits(spool_size=GIB, active_documents=200))
    running = asyncio.create_task(backlog.run())
    yield backlog
    running.cancel()
    await asyncio.wait([running])


def add(backlog, name, size, parent=None):
    backlog.add(document := Document(SOURCE, PurePosixPath(name), None, size, 0, print, parent=parent))
    return document


def reading(backlog):
    return [document for document in backlog.documents if document.state is State.READING]


async def test_the_active_set_follows_the_lanes_and_not_the_backlog(backlog):
    documents = [add(backlog, f"{number}.pdf", 1000) for number in range(1000)]
    await eventually(lambda: len(reading(backlog)) >= 14)
    await asyncio.sleep(0.3)
    assert reading(backlog) == documents[: len(reading(backlog))]
    assert len(reading(backlog)) < 50


async def test_scans_that_wait_for_their_check_neither_idle_the_lanes_nor_keep_a_letter_out(backlog):
    for number in range(300):
        add(backlog, f"{number}.tif", 1000)
    await eventually(lambda: len(reading(backlog)) >= 100)
    urgent = replace(SOURCE, options=SourceOptions(INBOX.model_copy(update={"priority": 1})))
    backlog.add(letter := Document(urgent, PurePosixPath("letter.pdf"), None, 1000, 0, print))
    await eventually(lambda: letter in reading(backlog))
    assert len(reading(backlog)) == 101


async def test_an_archive_that_fills_the_spool_holds_up_neither_its_members_nor_a_letter(backlog):
    archive = add(backlog, "a.zip", 2 * GIB)
    await eventually(lambda: reading(backlog))
    members = [add(backlog, f"a/{number}.pdf", 1000, archive) for number in range(10)]
    await eventually(lambda: reading(backlog) == [archive, *members])
    letter, large = add(backlog, "letter.pdf", 1000), add(backlog, "large.pdf", GIB // 2)
    await eventually(lambda: letter in reading(backlog))
    assert large not in reading(backlog)


async def test_a_letter_is_no_bulk_job_however_many_attachments_were_just_found(backlog):
    mail = add(backlog, "a.zip", 1000)
    members = [add(backlog, f"a/{number}.pdf", 1000, mail) for number in range(100)]
    letter = add(backlog, "letter.pdf", 1000)
    assert backlog.documents[letter].ticket < backlog.documents[members[0]].ticket
