"""`olmwatch doctor`: the checks in their order. A failure stops only those that depend on it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from olmwatch.disk.identity import Identities
from olmwatch.doctor import driver, folders, launches, running, toolchain
from olmwatch.doctor.findings import (
    PATIENCE,
    Exit,
    Finding,
    Verdict,
    failed,
    from_message,
    ok,
    promptly,
    skipped,
    warning,
)
from olmwatch.doctor.inotify import check_inotify
from olmwatch.doctor.masking import Masker
from olmwatch.doctor.model_cache import check_model
from olmwatch.doctor.trial import try_lanes
from olmwatch.errors import NoEngine, SettingsError
from olmwatch.lanes.choice import Choice, Chooser
from olmwatch.lanes.gpu_lane import GpuLane
from olmwatch.lanes.gpus import GpuGroup
from olmwatch.lanes.lane import LaneState
from olmwatch.lanes.registry import Registry
from olmwatch.lanes.vllm import find_vllm
from olmwatch.meters import Meters
from olmwatch.service.office import find_state
from olmwatch.service.status import Status
from olmwatch.settings import Settings, layout, secrets
from olmwatch.settings.load import Sources, state_folder

CORRECT_IT = "Correct it; olmwatch.toml's sample explains each setting"
CHECK_THE_SHARE = "Check the share or disk that it is on"


class Report:
    """Passes each finding on as it is made, with its secrets masked."""

    def __init__(self, show: Callable[[Finding], None], say: Callable[[str], None]) -> None:
        self.findings: list[Finding] = []
        self.say = say  # Why the next one will take a while.
        self.masker = Masker(Settings(), os.environ)
        self._show = show

    def add(self, *findings: Finding) -> None:
        for finding in findings:
            masked = replace(finding, detail=self.masker.text(finding.detail))
            self.findings.append(masked)
            self._show(masked)


async def examine(sources: Sources, report: Report) -> None:
    try:
        settings = await promptly(sources.load)
    except (SettingsError, TimeoutError) as error:
        report.add(*_mistakes(str(error).splitlines() or ["the config file does not answer"]))
        report.add(*driver.check_driver(found := await _find_driver(), needed=False), *driver.list_gpus(found))
        report.add(skipped("page", "the folders and the engine are checked once the settings can be read"))
        return
    report.masker = Masker(settings, os.environ)
    await Examination(sources, settings, report).run()


class Examination:
    def __init__(self, sources: Sources, settings: Settings, report: Report) -> None:
        self._sources = sources
        self._settings = settings
        self._report = report
        self._meters = Meters()
        self._state = state_folder(settings)
        self._service: Status | None = None

    async def run(self) -> None:
        await self._check_settings()
        await self._check_service(state_answers=await self._check_folders())
        await self._check_engine()

    async def _check_settings(self) -> None:
        settings, file = self._settings, self._sources.file()
        try:
            found = await promptly(lambda: list(self._mistakes(lambda path: Path(os.path.realpath(path)))))
        except TimeoutError:  # Which folder it is shows below.
            found = list(layout.mistakes(settings.inbox, self._state, lambda path: path))
        try:
            found += await promptly(lambda: list(dict.fromkeys(self._unreadable_secrets())))
        except TimeoutError:
            found.append(f"the file of passwords or of the key does not answer. {CHECK_THE_SHARE}")
        self._report.add(*_mistakes(found) or [ok("settings", f"read from {file}" if file else "no config file")])

    def _mistakes(self, resolve: Callable[[Path], Path]) -> Iterator[str]:
        return layout.mistakes(self._settings.inbox, self._state, resolve)

    def _unreadable_secrets(self) -> Iterator[str]:
        readers: list[Callable[[], object]] = [
            functools.partial(secrets.passwords, inbox) for inbox in self._settings.inbox
        ]
        for read in (*readers, functools.partial(secrets.api_key, self._settings.server)):
            try:
                read()
            except SettingsError as error:
                yield f"{error}. Let {folders.user()} read it, or correct the setting"

    async def _check_folders(self) -> bool:
        """Returns whether the state folder answers."""
        inboxes, sources = self._settings.inbox, self._sources
        if sources.folder or not inboxes:  # A service may be running that was given its state by a flag.
            with contextlib.suppress(SettingsError, TimeoutError):
                if "state" not in sources.flags:
                    self._state = await promptly(lambda: find_state(sources, sources.folder))
        state, disk = await _look("state", self._state, lambda: folders.check_state(self._state))
        identities = Identities(self._state) if state.verdict is Verdict.OK else None
        trees = [(inbox, role, path) for inbox in inboxes for role, path in layout.trees(inbox).items()]
        looks = await asyncio.gather(
            *(_look(tree[1], tree[2], functools.partial(folders.check_tree, *tree, identities)) for tree in trees)
        )
        self._report.add(state, *(finding for finding, _ in looks))
        if not inboxes:
            self._report.add(skipped("inbox", "none is set. Name a DIR, or add an [[inbox]] to the config file"))

        places = [(self._state, disk), *((path, disk) for (*_, path), (_, disk) in zip(trees, looks, strict=True))]
        disks = {disk.device: (disk, path) for path, disk in reversed(places) if disk}
        self._report.add(*(folders.check_disk(*each) for each in reversed(disks.values())))
        answering = [inbox.path for inbox in inboxes if dict(places)[inbox.path]]
        with contextlib.suppress(TimeoutError):
            self._report.add(*[await promptly(lambda: check_inotify(answering))] if answering else [])
        return disk is not None

    async def _check_service(self, state_answers: bool) -> None:
        try:
            self._service = await running.ask_service(self._state) if state_answers else None
        except TimeoutError:
            self._report.add(failed("service", f"the service on {self._state} does not answer", "Restart it"))
            return
        self._report.add(
            *running.check_service(self._service), running.check_port(self._settings.listen, self._service)
        )

    async def _check_engine(self) -> None:
        found, service = await _find_driver(), self._service
        # A flag that asks for something else is a wish to try that instead.
        if service and self._settings.engine in ("auto", service.engine) and "urls" not in self._server_flags:
            self._settings = self._settings.model_copy(update={"engine": service.engine})
            choice = await self._services_engine(service, found)
        else:
            choice = await self._own_engine(found)
        if isinstance(choice, str):
            self._report.add(skipped("page", choice))
            return
        if any(isinstance(lane, GpuLane) for lane in choice.lanes):
            self._report.say("Starting vLLM. That can take minutes, and longer if it must download the model.")
        self._report.add(*await try_lanes(choice, self._settings, self._meters))

    @property
    def _server_flags(self) -> Iterable[str]:
        return list(self._sources.flags.get("server", ()))

    async def _own_engine(self, found: driver.Driver) -> Choice | str:
        """The engine that `watch` would choose, or why there is none."""
        settings, choice = self._settings, None
        try:
            async with asyncio.timeout(3 * PATIENCE):
                choice = await Chooser(settings, self._meters).choose()
            verdict = ok("engine", str(choice).removeprefix("Engine: ").rstrip("."))
        except (NoEngine, SettingsError) as error:
            status = Exit.NO_ENGINE if isinstance(error, NoEngine) else Exit.SETTINGS
            verdict = from_message("engine", str(error), CORRECT_IT, status)
        except TimeoutError:
            verdict = failed("engine", "none could be chosen in time", driver.REMEDY, Exit.NO_ENGINE)
        local = any(isinstance(lane, GpuLane) for lane in choice.lanes) if choice else launches.may_start_vllm(settings)
        fell_back = choice is not None and choice.engine is None and settings.engine == "auto"
        if fell_back and (found.gpus or found.problem):
            remedy = "Mend that, or set engine to cpu if it is meant: the embedded engine is far slower"
            verdict = warning("engine", verdict.detail, remedy)
        self._report.add(*driver.check_driver(found, needed=local))
        if local or fell_back:
            self._report.add(*driver.check_gpus(found, settings, launches.serving_for(settings), os.environ))
        else:
            self._report.add(*driver.list_gpus(found))
        if local:
            await self._check_vllm(found)
        self._report.add(verdict)
        return choice or "there is no engine"

    async def _services_engine(self, service: Status, found: driver.Driver) -> Choice | str:
        """The running service's lanes, or why they cannot be used. A second vLLM would take its GPU memory."""
        settings = self._settings
        local = any(lane.name.startswith("gpu") and ":" not in lane.name for lane in service.lanes)
        self._report.add(*driver.check_driver(found, needed=local), *driver.list_gpus(found))
        if local:
            await self._check_vllm(found)
        self._report.add(ok("engine", f"{service.engine}, as the running service has it"))
        if service.engine == "cpu":
            return Choice(None, [], "the service uses it")
        if running.is_loading(service):
            self._report.say("Waiting for the service to load its model.")
            with contextlib.suppress(TimeoutError):
                service = await running.until_loaded(self._state, service, settings.server.load_seconds)
        self._report.add(*running.check_lanes(service))
        ready = {lane.name for lane in service.lanes if lane.state == LaneState.READY}
        if not ready:
            return "the service has unloaded its model until a file arrives" if service.ready else "no server is up"
        chooser = Chooser(settings.model_copy(update={"gpus": None}), self._meters)
        entry = next((entry for entry in Registry(settings.runtime).entries() if entry.pid == service.pid), None)
        if entry and (shared := {name: url for name, url in entry.lanes.items() if name in ready}):
            return chooser.lanes_of(replace(entry, lanes=shared))
        if settings.server.urls:  # The service does not publish a server that takes a key.
            with contextlib.suppress(SettingsError):
                return await chooser.choose()
        return "the service does not share its servers. Give doctor the same --server and key"

    async def _check_vllm(self, found: driver.Driver) -> None:
        settings = self._settings
        if (command := find_vllm(settings.server)) is None:
            return  # The engine's check says so.
        launch, serving = launches.launch_for(settings, command, GpuGroup()), launches.serving_for(settings)
        model = launch.argv[len(command) + 1]
        try:
            self._report.add(
                *await promptly(lambda: toolchain.check_toolchain(launch, found.cuda), 3 * toolchain.PATIENCE)
            )
        except TimeoutError:
            self._report.add(failed("vllm", f"{command[0]} does not answer", CHECK_THE_SHARE))
        try:
            self._report.add(await promptly(lambda: check_model(model, launch.env, serving.memory_needed)))
        except (TimeoutError, OSError):
            self._report.add(failed("model", f"the folder that should hold {model} does not answer", CHECK_THE_SHARE))


async def _look(check: str, path: Path, look: Callable[[], Finding]) -> tuple[Finding, folders.Disk | None]:
    try:
        finding = await promptly(look)
    except TimeoutError:
        return failed(check, f"{path} does not answer", CHECK_THE_SHARE), None
    except OSError as error:
        return failed(check, f"cannot use {path}: {error.strerror}", CHECK_THE_SHARE), None
    with contextlib.suppress(OSError):
        return finding, await promptly(lambda: folders.Disk.under(path))
    return finding, None


async def _find_driver() -> driver.Driver:
    try:
        return await promptly(driver.find_driver)
    except TimeoutError:
        return driver.Driver(problem="the NVIDIA driver does not answer")


def _mistakes(messages: Iterable[str]) -> list[Finding]:
    return [from_message("settings", message, CORRECT_IT, Exit.SETTINGS) for message in messages]
