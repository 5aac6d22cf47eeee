"""Checks of the engine: which it is, what it needs of this machine, and whether each lane reads the test page."""

import asyncio
import contextlib
import re
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from olmwatch.concurrency import task_group
from olmwatch.engines import catalogue
from olmwatch.engines.cpu import CpuEngine
from olmwatch.errors import NoEngine, OlmwatchError, SettingsError
from olmwatch.filetypes.prepare import Prepared, prepare
from olmwatch.lanes.choice import EngineChoice, borrow_lanes, choose_engine, choose_engines, for_server, lane_settings
from olmwatch.lanes.cpu_lane import CpuLane, cpu_shares
from olmwatch.lanes.gpu_lane import GpuLane
from olmwatch.lanes.gpu_plan import other_engine
from olmwatch.lanes.lane import Lane, LaneState
from olmwatch.lanes.priority import Rank, Size, Ticket
from olmwatch.lanes.registry import Registry
from olmwatch.lanes.scheduler import Scheduler
from olmwatch.lanes.server_lane import ServerLane
from olmwatch.meters import Meters
from olmwatch.ops import sample_pages
from olmwatch.ops.doctor import gpu_checks, service_checks, vllm_checks
from olmwatch.ops.doctor.findings import Exit, Finding, FindingLog, failed, from_message, ok, skipped, warning
from olmwatch.pages.page import PdfPage
from olmwatch.pipeline.readers import Reader
from olmwatch.service.status import Status
from olmwatch.settings import Settings
from olmwatch.workers.pool import WorkerPool

GPU_LANE = re.compile(r"gpu(?:(?:\d|MIG-|GPU-)[^:.]*)?")  # As in `GpuGroup.lane_name`; a server's is its host.
CHOOSE_SECONDS = 30.0
GOOD_RECALL = 0.8
SEE_THE_LOG = "Run doctor again with --debug-log FILE, and read the server's own log"


class EngineChecks:
    """Checks the driver, vLLM and each lane, either for a new choice of engines or for the running service's."""

    def __init__(self, settings: Settings, driver: gpu_checks.NvidiaDriver, log: FindingLog) -> None:
        self._settings = settings
        self._driver = driver
        self._log = log
        self._meters = Meters()

    async def check_chosen_engines(self) -> None:
        """Check the engines that `watch` would choose now."""
        settings, driver, log = self._settings, self._driver, self._log
        choices, findings = await self._choose()
        starts_vllm = any(isinstance(lane, GpuLane) for choice in choices for lane in choice.lanes)
        planned = vllm_checks.vllm_settings(settings)
        needs_gpus = starts_vllm if choices else bool(planned)
        fell_back = bool(choices) and choices[0].engine is None and settings.engine == "auto"
        plans = [await gpu_checks.plan_for(driver, each) for each in planned] if needs_gpus or fell_back else []
        if fell_back and (driver.gpus or driver.problem):
            unfit = [gpu for plan in plans for gpu in plan.unfit]
            remedy = "Mend that, or set engine to cpu if it is meant: the embedded engine is far slower"
            if unfit and not any(plan.obstacles for plan in plans):
                remedy = f"To read on a GPU, {other_engine(unfit)}"
            findings[0] = warning("engine", findings[0].detail, remedy)
        log.add(*gpu_checks.check_gpus(driver, needs_gpus, plans))
        if needs_gpus:
            await self._check_vllms(planned)
        log.add(*findings, *self._inboxes_without_engine(choices))
        if starts_vllm:
            print("Starting vLLM. That can take minutes, and longer if it must download the model.", file=sys.stderr)
        await self._try(choices, "there is no engine")

    async def check_running_engines(self, service: Status, state: Path) -> None:
        """Check the running service's engines on its own lanes, since a second vLLM would find the GPUs taken."""
        log = self._log
        self._settings = self._settings.model_copy(update={"engine": service.engine})
        has_gpus = any(GPU_LANE.fullmatch(lane.name) for lane in service.lanes)
        log.add(*gpu_checks.check_gpus(self._driver, needed=has_gpus))
        if has_gpus:
            await self._check_vllms(vllm_checks.vllm_settings(self._settings))
        log.add(ok("engine", f"{service.engine}, as the running service has it"))
        for name in dict.fromkeys(inbox.escalate for inbox in service.inboxes if inbox.escalate):
            log.add(ok("escalate", f"{name} reads flagged pages again"))
        if service_checks.is_loading(service):
            print("Waiting for the service to load its model.", file=sys.stderr)
            with contextlib.suppress(TimeoutError):
                service = await service_checks.until_loaded(state, service, self._settings.server.load_seconds)
        log.add(*service_checks.check_lanes(service))
        if any(lane.state == LaneState.READY for lane in service.lanes):
            unshared = "the service does not share its servers. Give doctor the same --server and key"
            await self._try(await self._borrow(service), unshared)
        else:
            unloaded = "the service has unloaded its model until a file arrives"
            log.add(skipped("page", unloaded if service.ready else "no server is up"))

    async def _choose(self) -> tuple[list[EngineChoice], list[Finding]]:
        try:
            async with asyncio.timeout(CHOOSE_SECONDS):
                choices = await choose_engines(self._settings, self._meters)
        except NoEngine as error:
            return [], [from_message("engine", str(error), "Choose another with --engine", Exit.NO_ENGINE)]
        except SettingsError as error:
            return [], [from_message("engine", str(error), "Correct that setting", Exit.SETTINGS)]
        except TimeoutError:
            return [], [failed("engine", "none could be chosen in time", gpu_checks.REMEDY, Exit.NO_ENGINE)]
        return choices, [ok("engine", str(choice).removeprefix("Engine: ").rstrip(".")) for choice in choices]

    def _inboxes_without_engine(self, choices: Sequence[EngineChoice]) -> Iterator[Finding]:
        at_hand = {None, "auto", catalogue.EMBEDDED, *(choice.name for choice in choices)}
        for inbox in self._settings.inbox if choices else ():
            if inbox.engine not in at_hand:
                detail = f"inbox {inbox.name} is for {inbox.engine}, which no lane runs"
                yield failed("engine", detail, "Add a [[lane]] for it", Exit.SETTINGS)
        seconds = dict.fromkeys(rules.escalate for rules in (self._settings, *self._settings.inbox) if choices)
        for name in filter(None, seconds):
            if name in at_hand:
                yield ok("escalate", f"{name} reads flagged pages again")
            else:
                yield failed("escalate", f"no lane runs {name}", "Add a [[lane]] for it", Exit.SETTINGS)

    async def _borrow(self, service: Status) -> list[EngineChoice]:
        """Each of the service's lanes that is ready."""
        settings = self._settings
        entries = (entry for entry in Registry(settings.runtime).entries() if entry.pid == service.pid and entry.lanes)
        choices = [borrow_lanes(entry, settings, self._meters) for entry in entries]
        for each in (for_server(settings), *(lane_settings(settings, table) for table in settings.lane)):
            if each.server.urls:  # The service does not publish servers that take a key.
                with contextlib.suppress(SettingsError):
                    choices.append(await choose_engine(each.model_copy(update={"gpus": None}), self._meters))
        by_lane = {lane.name: replace(choice, lanes=[lane]) for choice in choices for lane in choice.lanes}
        by_lane[catalogue.EMBEDDED] = EngineChoice(None, [], "the service uses it")
        return [by_lane[lane.name] for lane in service.lanes if lane.state == LaneState.READY and lane.name in by_lane]

    async def _try(self, choices: Sequence[EngineChoice], why_none: str) -> None:
        findings = await _try_lanes(choices, self._settings, self._meters) if choices else [skipped("page", why_none)]
        self._log.add(*findings)

    async def _check_vllms(self, planned: Sequence[Settings]) -> None:
        found = await asyncio.gather(*(vllm_checks.check_vllm(each, self._driver.cuda) for each in planned))
        self._log.add(*dict.fromkeys(finding for findings in found for finding in findings))


async def _try_lanes(choices: Sequence[EngineChoice], settings: Settings, meters: Meters) -> list[Finding]:
    limits = settings.limits
    readers = [reader for choice in choices for reader in _readers(choice, settings, meters)]
    with tempfile.TemporaryDirectory(prefix="olmwatch-doctor-") as scratch:
        async with WorkerPool(1, memory=limits.worker_memory) as pool:
            try:
                picture, converted = Path(scratch, "page.png"), Path(tempfile.mkdtemp(dir=scratch))
                await pool.run(sample_pages.write_test_page, picture, timeout=limits.page_seconds)
                prepared = await prepare(pool, picture, converted, (), limits)
            except (OlmwatchError, OSError, MemoryError) as error:
                remedy = "Check limits.worker_memory, limits.page_seconds, and the space in TMPDIR"
                return [failed("page", f"the test page could not be made: {error}", remedy)]
            assert isinstance(prepared, Prepared)
            seconds = settings.server.stall_seconds + limits.page_seconds
            checks = [_try_lane(reader, PdfPage(pool, prepared.ref(1), limits), seconds) for reader in readers]
            findings = [finding for found in await asyncio.gather(*checks) for finding in found]
    return _as_a_whole(findings)


def _as_a_whole(findings: list[Finding]) -> list[Finding]:
    """If any lane is up there is an engine, so the failure of another lane does not give exit status 3."""
    if any(finding.check == "page" for finding in findings):
        return [replace(each, exit=Exit.OTHER) if each.exit is Exit.NO_ENGINE else each for each in findings]
    return [*findings, skipped("page", "no server is up")]


def _readers(choice: EngineChoice, settings: Settings, meters: Meters) -> list[Reader[Any, Any]]:
    """One reader for each lane, so that a working lane cannot hide a broken one."""
    if choice.engine is None:
        engine = CpuEngine(settings.cpu, cpu_shares(settings.cpu)[1])
        return [Reader(engine, Scheduler([CpuLane(1, settings.limits)], meters), meters)]
    return [Reader(choice.engine, Scheduler([lane], meters), meters) for lane in choice.lanes]


async def _try_lane(reader: Reader[Any, Any], page: PdfPage, seconds: float) -> list[Finding]:
    (lane,) = reader.scheduler.lanes
    findings = []
    try:
        async with task_group() as group:
            running = group.create_task(reader.scheduler.run())
            await _until(lambda: lane.state is LaneState.READY or bool(lane.problem))  # The lane has its own deadline.
            if lane.problem:
                remedy = "Start the server, or correct its URL"
                findings.append(from_message("server", f"{lane.name}: {lane.problem}", remedy, Exit.NO_ENGINE))
            else:
                if isinstance(lane, ServerLane):
                    findings.append(ok("server", f"{lane.name} answers at {lane.locate()}"))
                findings.append(await _read(reader, lane, page, seconds))
            running.cancel()
    except SettingsError as error:
        return [from_message("server", str(error), SEE_THE_LOG, Exit.SETTINGS)]
    return findings


async def _read(reader: Reader[Any, Any], lane: Lane[Any, Any], page: PdfPage, seconds: float) -> Finding:
    who = f"{reader.engine.name} on {lane.name}" if isinstance(lane, ServerLane) else "the embedded engine"
    started = time.monotonic()
    ticket = Ticket(Rank(0, Size.SMALL), 0)
    reading = asyncio.create_task(reader.ask_engine(page, ticket))  # Unlike `read`, it has no fallback.
    try:
        await _until(lambda: reading.done() or bool(lane.problem) or time.monotonic() - started > seconds)
        if not reading.done():
            return from_message("page", f"{who}: {lane.problem or f'no reply in {seconds:g} s'}", SEE_THE_LOG)
        result = reading.result()
    except OlmwatchError as error:
        return failed("page", f"{who} could not read the test page: {error}", SEE_THE_LOG)
    finally:
        reading.cancel()
    remedy = "Check that server.model is a model for this engine, and leave server.dtype unset"
    if not result.text.strip():
        return failed("page", f"{who} found no text on the test page", remedy)
    if sample_pages.recall(result.text) < GOOD_RECALL:
        return warning("page", f"{who} misread the test page as {textwrap.shorten(result.text, 80)!r}", remedy)
    return ok("page", f"{who} read the test page in {time.monotonic() - started:.1f} s")


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110 - A lane has no event for its state.
        await asyncio.sleep(0.05)
