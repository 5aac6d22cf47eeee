"""A lane and its scheduler, against servers that are not quite vLLM."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from olmwatch.engines import olmocr
from olmwatch.engines.protocol import ChatRequest
from olmwatch.errors import PageCrashesServer
from olmwatch.lanes.lane import LaneState
from olmwatch.lanes.priority import Rank, Size, Ticket
from olmwatch.lanes.scheduler import MOST_GIVEN_UP_IN_A_ROW, PageRequests, Scheduler
from olmwatch.lanes.server_lane import ServerLane
from olmwatch.meters import Meters
from olmwatch.settings import ServerSettings
from tests.support.waiting import eventually


class Gateway:
    """It does not stream, has no metrics, and answers 502 to any path that it does not know."""

    def __init__(self):
        self.models_status, self.refuses, self.is_fragile, self.down_for = 200, None, False, 0
        self.crashes, self.models = 0, {"data": [{"id": "olmocr"}]}

    async def handle(self, request):
        if request.path == "/v1/models":
            status, self.down_for = (503 if self.down_for else self.models_status), max(self.down_for - 1, 0)
            return web.json_response(self.models, status=status)
        if request.path != "/v1/chat/completions":
            return web.Response(status=502)
        prompt = (await request.json())["messages"][0]["content"][0]["text"]
        if self.is_fragile:
            self.down_for, self.crashes = 2, self.crashes + 1
            return web.Response(status=500)
        if prompt == self.refuses:
            return web.Response(status=503)
        return web.json_response({"choices": [{"message": {"content": prompt}, "finish_reason": "eos"}]})

    def ask(self, number):
        request = ChatRequest(str(number), b"%d" % number, 10, 0)
        return asyncio.create_task(self.scheduler.ask(PageRequests(Ticket(Rank(0, Size.SMALL), number)), request))


@pytest.fixture
async def gateway(request):
    gateway, meters = Gateway(), Meters()
    runner = web.ServerRunner(web.Server(gateway.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url, settings = (
        f"http://127.0.0.1:{runner.addresses[0][1]}/v1",
        ServerSettings(poll_interval=0.1, max_concurrency=1, model=getattr(request, "param", None)),
    )
    gateway.lane = ServerLane("gateway", lambda: url, None, settings, olmocr.SERVING, meters)
    gateway.scheduler = Scheduler([gateway.lane], meters)
    running = asyncio.create_task(gateway.scheduler.run())
    yield gateway
    running.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await running
    await runner.cleanup()


async def test_one_page_that_is_always_refused_holds_up_no_other(gateway):
    gateway.refuses = "0"
    refused, *others = [gateway.ask(number) for number in range(50)]
    replies = await asyncio.gather(*others)
    assert [(reply.text, reply.finish) for reply in replies] == [(str(number), "stop") for number in range(1, 50)]
    refused.cancel()


async def test_a_404_while_the_backend_is_redeployed_is_an_outage(gateway):
    await eventually(lambda: gateway.lane.state is LaneState.READY)
    gateway.models_status = 404
    await eventually(lambda: gateway.lane.state is LaneState.DOWN)
    gateway.models_status = 200
    assert (await gateway.ask(1)).text == "1"


async def test_a_server_that_dies_of_anything_does_not_have_every_page_given_up(gateway):
    gateway.is_fragile = True
    pages = [gateway.ask(number) for number in range(5)]
    await eventually(lambda: gateway.crashes >= 3 * len(pages))
    gateway.is_fragile = False
    await gateway.ask(9)
    gateway.scheduler.page_read(PageRequests(Ticket(Rank(0, Size.SMALL), 9)))
    outcomes = await asyncio.gather(*pages, return_exceptions=True)
    assert sum(isinstance(outcome, PageCrashesServer) for outcome in outcomes) == MOST_GIVEN_UP_IN_A_ROW


@pytest.mark.parametrize("gateway", ["mine"], indirect=True)
async def test_any_list_of_models_will_do_when_the_model_is_named(gateway):
    gateway.models = ["not", "cards"]
    assert (await gateway.ask(1)).model == "mine"
