import contextlib
import itertools

import pytest
import pytest_asyncio

from olmwatch.concurrency import task_group
from olmwatch.filetypes.prepare import prepare
from olmwatch.lanes.choice import choose_engine
from olmwatch.lanes.priority import Rank, Size, Ticket
from olmwatch.meters import Meters
from olmwatch.pages.page import PdfPage
from olmwatch.pipeline.readers import Readers
from olmwatch.settings import Limits, Settings
from olmwatch.workers.pool import WorkerPool
from tests.support.model_server import ModelServer


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def drawing_pool():
    async with WorkerPool(1, memory=1 << 30) as pool:
        yield pool


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """Each test has documents of its own."""
    with ModelServer(tmp_path_factory.mktemp("server"), model="some/model") as server:
        yield server


@pytest.fixture
def read(drawing_pool, shared_server, tmp_path):
    """Has an engine read a file's first page on a real lane, with no fallback. Keywords are settings."""
    folders = (tmp_path / str(number) for number in itertools.count())

    async def read(content, changes=None, **values):
        (scratch := next(folders) / "scratch").mkdir(parents=True)
        (source := scratch.with_name("source")).write_bytes(content)
        prepared = await prepare(drawing_pool, source, scratch, (), Limits())
        settings, meters = Settings.model_validate({"server": {"urls": shared_server.url}} | values), Meters()
        readers = Readers(settings, [await choose_engine(settings, meters)], meters)
        reader = readers.named(None, **changes or {})
        async with task_group() as group:
            lanes = group.create_task(reader.scheduler.run())
            with contextlib.ExitStack() as stack:
                stack.callback(lanes.cancel)
                return await reader.ask_engine(
                    PdfPage(drawing_pool, prepared.ref(1), Limits()), Ticket(Rank(0, Size.SMALL), 0)
                )

    return read
