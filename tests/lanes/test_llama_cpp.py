"""The client and the test server are held to recordings of the real llama-server, and a lane is run on both."""

import asyncio
import contextlib
import json
from dataclasses import replace

import pytest
from loguru import logger

from olmwatch.engines import docling, surya
from olmwatch.engines.protocol import ChatRequest
from olmwatch.errors import RequestFailed, SettingsError
from olmwatch.lanes import chat_format, client, llama_cpp
from olmwatch.lanes.lane import LaneState
from olmwatch.lanes.priority import Rank, Size, Ticket
from olmwatch.lanes.scheduler import PageRequests, Scheduler
from olmwatch.lanes.server_lane import ServerLane
from olmwatch.lanes.throttle import ServerLoad
from olmwatch.meters import Meters
from olmwatch.settings import ServerSettings
from tests.support.documents import picture_bytes
from tests.support.model_server import ModelServer
from tests.test_model_server import KEY, RECORDINGS, messages, replay, samples, send, shape

MODEL = "granite-docling-258M.gguf"
DOCTAGS = "<doctag><otsl><loc_1><loc_1><loc_9><loc_9><fcel>120<fcel>3.5<nl></otsl></doctag>"
NOT_COPIED = {"models", "timings", "prompt_tokens_details", "tags", "aliases"}


def recording(name):
    return json.loads((RECORDINGS / "llama-server" / f"{name}.json").read_text())


def body(name):
    return "".join(recording(name)["body"])


def recorded_reply(name):
    reader = chat_format.ReplyReader("asked", patient=False)
    reader.feed(body(name).encode())
    return reader, reader.reply()


def page_request(document=1):
    return ChatRequest(
        docling.PROMPT, picture_bytes(document), docling.MAX_TOKENS, 0, needs_special_tokens=True, prompt_tokens=1280
    )


class TestTheClient:
    def test_a_real_reply_gives_the_pages_text_without_the_end_token(self):
        reader, reply = recorded_reply("chat-stream")
        llama_cpp.require_special_tokens(page_request(), reply)
        assert (reply.finish, reply.model, reply.text[-9:]) == ("stop", MODEL, "</doctag>")
        assert "The ferry crossed the bay twice a day in March." in docling.parse(reply.text).markdown
        assert reader.prompt_steps > 10
        assert docling.PROMPT_TOKENS > reply.input_tokens > reply.output_tokens > 0

    def test_a_real_reply_without_special_tokens_is_refused(self):
        with pytest.raises(llama_cpp.SpecialTokensDropped):
            llama_cpp.require_special_tokens(page_request(), recorded_reply("chat-stream-no-special")[1])

    @pytest.mark.parametrize("name", ["error-shared-context", "error-json-schema"])
    def test_an_error_in_a_stream_fails_the_reply(self, name):
        with pytest.raises(chat_format.ReplyFailed):
            recorded_reply(name)

    def test_its_models_load_and_errors_are_understood(self):
        [card] = json.loads(body("models"))["data"]
        assert client._model(card) == client.ListedModel(MODEL, MODEL, 8192, on_llama_cpp=True)
        assert [chat_format.parse_load(body(f"metrics-{name}")) for name in ("idle", "busy")] == [
            ServerLoad(0, 0),
            ServerLoad(2, 3),
        ]
        assert chat_format.error_type(body("error-prompt-too-long").encode()) == llama_cpp.CONTEXT_EXCEEDED


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """By the size of their context."""
    with contextlib.ExitStack() as stack:
        yield {
            tokens: stack.enter_context(
                ModelServer(
                    tmp_path_factory.mktemp("llama"), model=MODEL, llama=True, flags=("--max-model-len", str(tokens))
                )
            )
            for tokens in (8192, 900, 256)
        }


@pytest.fixture
def server(servers):
    yield servers[8192]
    servers[8192].set(seconds=0, special=True, metrics=True, shared_slots=999, api_key=None, held=[])
    servers[8192].wait_idle()


def shapes(text):
    """The kinds of message in a reply, in the order of their first appearance."""

    def copied(value):
        if isinstance(value, dict):
            value = value | {"meta": {"n_ctx": value["meta"]["n_ctx"]}} if "meta" in value else value
            return {name: copied(each) for name, each in value.items() if name not in NOT_COPIED}
        return list(map(copied, value)) if isinstance(value, list) else value

    return list(dict.fromkeys(json.dumps(shape(copied(each)), sort_keys=True) for each in messages(text)))


class TestTheTestServer:
    @pytest.mark.parametrize(
        ("name", "behaviour"),
        [
            *((name, {}) for name in ("health", "models", "chat-stream", "chat-stream-length")),
            *((f"error-{name}", {}) for name in ("wrong-key", "bad-picture", "json-schema", "prompt-too-long")),
            ("chat-stream-no-special", {"special": False}),
            ("error-metrics-off", {"metrics": False}),
            ("error-shared-context", {"shared_slots": 0}),
        ],
    )
    def test_a_recorded_request_gets_a_reply_like_the_real_one(self, servers, server, name, behaviour):
        server.set(api_key=KEY, **behaviour)
        reply = replay(servers[256] if name == "error-prompt-too-long" else server, recording(name))
        text = reply.read().decode()
        assert (reply.status, shapes(text)) == (recording(name)["status"], shapes(body(name)))
        assert ("<|end_of_text|>" in text) == ("<|end_of_text|>" in body(name))

    def test_metrics_wait_while_a_picture_is_encoded_and_health_does_not(self, server):
        assert (recording("encoding-metrics")["broken"], recording("encoding-health")["status"]) == (
            "TimeoutError",
            200,
        )
        assert samples(send(server, "/metrics").read().decode()).items() <= samples(body("metrics-idle")).items()
        server.set(seconds=3000)
        with contextlib.closing(replay(server, recording("chat-stream"))) as stream:
            stream.readline()
            assert send(server, "/health").status == 200
            with pytest.raises(TimeoutError):
                send(server, "/metrics", seconds=0.2)


class RunningLane:
    def __init__(self, server, **settings):
        self.meters, self.warnings = Meters(), []
        settings = ServerSettings(poll_interval=0.05, **settings)
        self.lane = ServerLane("llama", lambda: server.url, None, settings, docling.SERVING, self.meters)
        self.scheduler = Scheduler([self.lane], self.meters)

    async def __aenter__(self):
        self._sink = logger.add(lambda line: self.warnings.append(line.record["message"]), level="WARNING")
        logger.enable("olmwatch")
        self.running = asyncio.create_task(self.scheduler.run())
        return self

    async def __aexit__(self, *_):
        self.running.cancel()
        await asyncio.gather(self.running, return_exceptions=True)
        logger.remove(self._sink)

    def ask(self, request):
        return asyncio.create_task(self.scheduler.ask(PageRequests(Ticket(Rank(0, Size.SMALL), 0)), request))

    async def refusal(self, request):
        asking = self.ask(request)
        with pytest.raises(SettingsError) as refusal:
            await self.running
        asking.cancel()
        assert self.warnings == []
        return str(refusal.value)


class TestALane:
    async def test_the_silence_while_pictures_are_encoded_is_no_stall_and_no_outage(self, server):
        server.set(seconds=1.8)  # A tile takes twice stall_seconds, and both pages together twelve times as long.
        async with RunningLane(server, stall_seconds=0.3) as run:
            replies = await asyncio.gather(run.ask(page_request(1)), run.ask(page_request(2)))
            assert ([reply.finish for reply in replies], run.lane.state) == (["stop"] * 2, LaneState.READY)
        assert (run.warnings, len(server.requests(1)), len(server.requests(2))) == ([], 1, 1)

    async def test_a_server_that_hangs_is_still_given_up_on(self, server):
        server.hold(3, 1)
        async with RunningLane(server, stall_seconds=0.05) as run:
            with pytest.raises(RequestFailed, match=r"no token came for 0\.5 s"):
                await run.ask(page_request(3))

    async def test_a_context_that_cannot_hold_the_picture_ends_the_start_with_its_remedy(self, servers):
        async with RunningLane(servers[256]) as run:
            assert await run.refusal(page_request()) == (
                f"{servers[256].url} has a context of 256 tokens that is too small for a picture of a page. "
                "Start llama-server with --parallel 1 --ctx-size 8192, or with the same multiple of both"
            )

    async def test_a_context_that_cuts_replies_short_is_told_of_once(self, servers):
        servers[900].say(4, 1, DOCTAGS, front_matter=False)
        async with RunningLane(servers[900]) as run:
            assert [(await run.ask(page_request(4))).finish for _ in range(2)] == ["length"] * 2
        [warning] = run.warnings
        assert "900 tokens that is too small for the whole text" in warning

    async def test_pages_that_overflow_a_shared_context_lose_no_attempt_and_go_one_by_one(self, server):
        server.set(shared_slots=1, seconds=0.1)
        async with RunningLane(server) as run:
            replies = await asyncio.gather(*(run.ask(page_request(number)) for number in range(10, 16)))
            assert ([reply.finish for reply in replies], run.lane.limit) == (["stop"] * 6, 1)
        [warning] = run.warnings
        assert "Context size has been exceeded" in warning and "--ctx-size 8192" in warning

    async def test_a_table_whose_numbers_have_run_together_is_never_delivered(self, server):
        server.say(5, 1, DOCTAGS, front_matter=False)
        server.set(special=False)
        async with RunningLane(server) as run:
            assert (await run.refusal(page_request(5))).endswith("Start llama-server with --special")

    async def test_a_layout_is_asked_for_without_its_schema_and_the_real_model_is_named(self, server):
        request = replace(page_request(6), prompt=surya.LAYOUT.prompt, extra=surya.LAYOUT.extra)
        async with RunningLane(server, model="another/name") as run:
            reply = await run.ask(request)
        assert (len(surya.regions(reply.text)), reply.model, run.warnings) == (1, MODEL, [])

    async def test_a_vllm_whose_context_is_too_small_is_told_of_in_its_own_flags(self, model_server):
        async with RunningLane(model_server(flags=("--max-model-len", "256"))) as run:
            assert "Start vLLM with --max-model-len 8192" in await run.refusal(page_request())
