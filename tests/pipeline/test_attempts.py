"""Who is blamed for a page's bad replies. The lane is scripted; the engine, scheduler and workers are real."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
import pytest_asyncio

from olmwatch.engines.olmocr import OlmocrEngine
from olmwatch.engines.protocol import ChatReply
from olmwatch.errors import Outage
from olmwatch.lanes.lane import Fault, Lane, SendFailed
from olmwatch.lanes.priority import Rank, Size, Ticket
from olmwatch.lanes.scheduler import Scheduler
from olmwatch.meters import Meters
from olmwatch.model import Flag, PageRef, PageResult
from olmwatch.pages.page import PdfPage
from olmwatch.pipeline.readers import ModelReader
from olmwatch.settings import Limits
from olmwatch.settings.schema import OlmocrSettings
from olmwatch.workers.pool import WorkerPool
from tests.engines.cpu.sheets import lacking_font, rectangle, text, unembedded
from tests.support.documents import model_text, pdf_bytes, scanned
from tests.support.waiting import DEADLINE, eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

SIZE, GARBAGE = 256, "!!!!"
BUSY = SendFailed("429", "busy", Fault.SERVER)


def says(text, upright=True):
    return (
        f"---\nprimary_language: en\nis_rotation_valid: {upright}\nrotation_correction: 0\n"
        f"is_table: False\nis_diagram: False\n---\n{text}"
    )


class ScriptedLane(Lane):
    """`answer` is given the number of the document, or None for a probe. It returns a reply's text, or SendFailed."""

    limit, is_paused = 4, False

    def __init__(self):
        super().__init__("scripted")
        self.documents, self.asked, self.verdicts = {}, [], []
        self.answer, self.on_sick = None, lambda: None

    async def run(self):
        await asyncio.Event().wait()

    async def send(self, request):
        self.asked.append(document := self.documents.get(request.png))
        answer = self.answer(document)
        await asyncio.sleep(0)
        if isinstance(answer, SendFailed):
            raise answer
        return ChatReply(answer, "stop", "model", 1, 1)

    def probed(self, failure):
        super().probed(failure)
        self.verdicts.append(failure)
        if failure:
            self.on_sick()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pool():
    async with WorkerPool(1, memory=1 << 30) as pool:
        yield pool


@pytest_asyncio.fixture(loop_scope="module")
async def lane(pool, tmp_path, monkeypatch):
    """`lane.read` reads a document's first page. OCR finds no words on any."""
    monkeypatch.setattr("olmwatch.lanes.lane.FIRST_PAUSE", 0.01)

    async def ocr(*_):
        return PageResult("", "cpu")

    async def read(document, content=None):
        (path := tmp_path / f"{document}.pdf").write_bytes(content or pdf_bytes(document))
        page = PdfPage(pool, PageRef(path, 1), Limits())
        lane.documents[await page.png(SIZE)] = document
        return await asyncio.wait_for(reader.read(page, Ticket(Rank(0, Size.SMALL), document), "a"), DEADLINE)

    lane, meters = ScriptedLane(), Meters()
    engine, scheduler = OlmocrEngine("model", OlmocrSettings(picture_size=SIZE)), Scheduler([lane], meters)
    reader, lane.read = ModelReader(engine, scheduler, meters, SimpleNamespace(ask_engine=ocr)), read
    running = asyncio.create_task(scheduler.run())
    yield lane
    running.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await running


async def test_a_busy_server_is_not_sick_and_is_not_probed_during_its_pause(lane):
    def answer(document):
        if document:
            return GARBAGE
        assert not lane.is_paused
        lane.is_paused = lane.asked.count(None) == 1
        return BUSY if lane.is_paused else says("Two sentences.")

    lane.answer = answer
    reading = asyncio.create_task(lane.read(1))
    await eventually(lambda: lane.is_paused)
    await asyncio.sleep(0.05)
    lane.is_paused = False
    lane.dispatcher.review()
    assert (await reading).flags == (Flag.FALLBACK,)
    assert (lane.asked.count(1), lane.verdicts) == (8, [None, None])


async def test_a_page_that_makes_the_server_sick_is_given_up_and_those_beside_it_are_not(lane):
    server = SimpleNamespace(is_sick=False)

    def answer(document):
        server.is_sick |= document == 1 or len(lane.documents) < 3
        return GARBAGE if server.is_sick else says(model_text(document, 1))

    lane.answer, lane.on_sick = answer, lambda: setattr(server, "is_sick", False)
    results = await asyncio.gather(*map(lane.read, (1, 2, 3)))
    assert [result.flags for result in results] == [(Flag.FALLBACK, Flag.CRASHED_SERVER), (), ()]
    assert len(list(filter(None, lane.verdicts))) <= 6


async def test_a_page_that_meets_three_sicknesses_by_chance_is_still_read(lane):
    server = SimpleNamespace(is_sick=False)

    def answer(document):
        server.is_sick |= document == 1 and len(list(filter(None, lane.verdicts))) < 3
        return GARBAGE if server.is_sick else says("Words.")

    lane.answer, lane.on_sick = answer, lambda: setattr(server, "is_sick", False)
    assert (await lane.read(1)).flags == ()


async def test_a_wordless_page_is_asked_twice_and_flagged(lane):
    lane.answer = lambda document: says("" if document else "Two sentences.")
    result = await lane.read(1, scanned(pdf_bytes(1, lines=[(200, "")])))
    assert (result.text, result.flags, lane.asked) == ("", (Flag.NO_ANSWER,), [1, 1, None])


@pytest.mark.parametrize(("text", "flags"), [(model_text(1, 1), ()), ("The quick brown fox.", (Flag.NO_ANSWER,))])
async def test_text_that_follows_an_empty_reply_is_flagged_unless_it_is_found_on_the_page(lane, text, flags):
    lane.answer = lambda _: says(text if len(lane.asked) > 1 else "")
    result = await lane.read(1)
    assert (result.text, result.flags) == (text, flags)


async def test_a_printed_page_that_opens_like_a_refusal_is_believed(lane):
    lane.answer = lambda _: says("I cannot read this page.\n\nSo said the clerk, and went to lunch.")
    result = await lane.read(1, pdf_bytes(1, lines=[(200, "I cannot read this page.")]))
    assert (result.flags, lane.asked) == ((), [1])


@pytest.mark.parametrize(
    ("printed", "flags"),
    [("Pay the whole amount in one sum.", (Flag.FALLBACK, Flag.NO_ANSWER)), ("None", ())],
)
async def test_a_reply_of_none_is_believed_only_if_the_page_prints_nothing_else(lane, printed, flags):
    lane.answer = lambda document: says("None" if document else "Two sentences.")
    assert (await lane.read(1, pdf_bytes(1, lines=[(200, printed)]))).flags == flags


async def test_a_model_that_only_asks_for_pages_to_be_turned_gives_no_answer(lane):
    lane.answer = lambda document: says("", upright=False) if document or not lane.verdicts else says("Words.")
    assert (await lane.read(1)).flags == (Flag.FALLBACK, Flag.NO_ANSWER)
    assert lane.verdicts[0] == "the reply was empty"


async def test_a_probe_that_cannot_be_drawn_is_no_verdict_on_the_lane(lane, monkeypatch):
    outages, png = [Outage("no worker process could be started")] * 2, PdfPage.png

    async def png_unless_probe(page, *args):
        if page.ref.pdf.name == "probe.pdf" and outages:
            raise outages.pop()
        return await png(page, *args)

    monkeypatch.setattr(PdfPage, "png", png_unless_probe)
    lane.answer = lambda document: GARBAGE if document else says("Words.")
    assert ((await lane.read(1)).flags, outages, lane.verdicts) == ((Flag.FALLBACK,), [], [None, None])


@pytest.mark.parametrize(
    "beside", ["", text("Invoice", 25, 100), "0 1 -1 0 300 0 cm "], ids=["all of the page", "a part", "turned"]
)
async def test_a_page_whose_font_is_missing_is_neither_blank_nor_shown_to_the_model(lane, tmp_path, beside):
    total = "Итого 48 300 рублей"
    made = lacking_font(tmp_path / "made.pdf", beside + unembedded(total, 25, 130), total)
    result = await lane.read(1, made.read_bytes())
    assert (total in result.text, result.flags, result.reusable, lane.asked) == (True, (Flag.FONT_MISSING,), False, [])


@pytest.mark.parametrize(
    "hidden",
    [unembedded("слово", 25, 130, mode=3), unembedded("слово", 25, 130) + rectangle(0, 110, 400, 50)],
    ids=["invisible", "covered"],
)
async def test_hidden_text_needs_no_font(lane, tmp_path, hidden):
    lane.answer = lambda document: says("Invoice")
    made = lacking_font(tmp_path / "made.pdf", text("Invoice", 25, 100) + hidden, "слово")
    result = await lane.read(1, made.read_bytes())
    assert (result.text, result.flags) == ("Invoice", ())
