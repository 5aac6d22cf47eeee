"""The checks of the engine: which it is, what it needs of this machine, and whether it reads."""

import asyncio
import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from olmwatch.doctor import driver, launches, running, toolchain
from olmwatch.doctor.findings import PATIENCE, Exit, Finding, failed, from_message, ok, promptly, skipped, warning
from olmwatch.doctor.folders import CHECK_THE_SHARE
from olmwatch.doctor.model_cache import check_model
from olmwatch.doctor.report import Report
from olmwatch.doctor.trial import try_lanes
from olmwatch.errors import NoEngine, SettingsError
from olmwatch.lanes.choice import Choice, Chooser
from olmwatch.lanes.gpu_lane import GpuLane
from olmwatch.lanes.gpus import GpuGroup
from olmwatch.lanes.lane import LaneState
from olmwatch.lanes.registry import Registry
from olmwatch.lanes.vllm import find_vllm
from olmwatch.meters import Meters
from olmwatch.service.status import Status
from olmwatch.settings import Settings

GPU_LANE = re.compile(r"gpu(?:(?:\d|MIG-|GPU-)[^:.]*)?")  # As the Chooser names them; a server's is its host.


class EngineChecks:
    def __init__(self, settings: Settings, found: driver.Driver, report: Report) -> None:
        self._settings = settings
        self._driver = found
        self._report = report
        self._meters = Meters()

    async def check_own(self) -> None:
        """The engine that `watch` would choose now."""
        settings, found, report = self._settings, self._driver, self._report
        choice, verdict = await self._choose()
        local = any(isinstance(lane, GpuLane) for lane in choice.lanes) if choice else launches.may_start_vllm(settings)
        fell_back = choice is not None and choice.engine is None and settings.engine == "auto"
        if fell_back and (found.gpus or found.problem):
            remedy = "Mend that, or set engine to cpu if it is meant: the embedded engine is far slower"
            verdict = warning("engine", verdict.detail, remedy)
        report.add(*driver.check_driver(found, needed=local))
        planned = driver.check_gpus(found, settings, launches.serving_for(settings), os.environ)
        report.add(*planned if local or fell_back else driver.list_gpus(found))
        if local:
            await self._check_vllm()
        report.add(verdict)
        if choice and local:
            report.say("Starting vLLM. That can take minutes, and longer if it must download the model.")
        await self._try(choice or "there is no engine")

    async def check_services(self, service: Status, state: Path) -> None:
        """The running service's engine, on its lanes: a second vLLM would find their GPUs taken."""
        report = self._report
        self._settings = self._settings.model_copy(update={"engine": service.engine, "gpus": None})
        local = any(GPU_LANE.fullmatch(lane.name) for lane in service.lanes)
        report.add(*driver.check_driver(self._driver, needed=local), *driver.list_gpus(self._driver))
        if local:
            await self._check_vllm()
        report.add(ok("engine", f"{service.engine}, as the running service has it"))
        if running.is_loading(service):
            report.say("Waiting for the service to load its model.")
            with contextlib.suppress(TimeoutError):
                service = await running.until_loaded(state, service, self._settings.server.load_seconds)
        report.add(*running.check_lanes(service))
        await self._try(await self._borrow(service))

    async def _choose(self) -> tuple[Choice | None, Finding]:
        try:
            async with asyncio.timeout(3 * PATIENCE):
                choice = await Chooser(self._settings, self._meters).choose()
        except NoEngine as error:
            return None, from_message("engine", str(error), "Choose another with --engine", Exit.NO_ENGINE)
        except SettingsError as error:
            return None, from_message("engine", str(error), "Correct that setting", Exit.SETTINGS)
        except TimeoutError:
            return None, failed("engine", "none could be chosen in time", driver.REMEDY, Exit.NO_ENGINE)
        return choice, ok("engine", str(choice).removeprefix("Engine: ").rstrip("."))

    async def _borrow(self, service: Status) -> Choice | str:
        """The service's lanes that are ready, or why there are none to use."""
        if service.engine == "cpu":
            return Choice(None, [], "the service uses it")
        ready = {lane.name for lane in service.lanes if lane.state == LaneState.READY}
        if not ready:
            return "the service has unloaded its model until a file arrives" if service.ready else "no server is up"
        chooser, lanes = Chooser(self._settings, self._meters), {}
        choice = None
        for entry in Registry(self._settings.runtime).entries():
            if entry.pid == service.pid and entry.lanes:
                choice = chooser.lanes_of(entry)
                lanes = {lane.name: lane for lane in choice.lanes}
        if self._settings.server.urls:  # It does not publish those that take a key.
            with contextlib.suppress(SettingsError):
                choice = await chooser.choose()
                lanes |= {lane.name: lane for lane in choice.lanes}
        if choice is None or not ready & lanes.keys():
            return "the service does not share its servers. Give doctor the same --server and key"
        return replace(choice, lanes=[lane for name, lane in lanes.items() if name in ready])

    async def _try(self, choice: Choice | str) -> None:
        if isinstance(choice, str):
            self._report.add(skipped("page", choice))
        else:
            self._report.add(*await try_lanes(choice, self._settings, self._meters))

    async def _check_vllm(self) -> None:
        settings, report, cuda = self._settings, self._report, self._driver.cuda
        if (command := find_vllm(settings.server)) is None:
            return  # The choice of engine says so.
        launch = launches.launch_for(settings, command, GpuGroup())
        try:
            report.add(*await promptly(lambda: toolchain.check_toolchain(launch, cuda), 3 * toolchain.PATIENCE))
        except TimeoutError:
            report.add(failed("vllm", f"{command[0]} does not answer", CHECK_THE_SHARE))
        model, room = launch.argv[len(command) + 1], launches.serving_for(settings).memory_needed
        try:
            report.add(await promptly(lambda: check_model(model, launch.env, room)))
        except OSError:
            report.add(failed("model", f"the folder that should hold {model} does not answer", CHECK_THE_SHARE))
