"""Keeps one vLLM up."""

import asyncio
import os
import re
import shlex
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from loguru import logger

from olmwatch.concurrency import wait
from olmwatch.engines.protocol import Serving
from olmwatch.lanes.gpu_plan import GpuGroup
from olmwatch.lanes.lane import LaneState
from olmwatch.lanes.model_files import offline_variables
from olmwatch.lanes.vllm.command import HOST, Launch, plan_launch
from olmwatch.lanes.vllm.process import VllmProcess, free_port, is_free, until_loaded, until_unhealthy
from olmwatch.lanes.vllm.server_log import Cause, ServerLog, VllmFailure, cannot_run, diagnose, port_taken
from olmwatch.settings.schema import ServerSettings
from olmwatch.storage.threads import in_thread

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 60.0
STABLE_SECONDS = 60.0
CLEARING_SECONDS = 60.0
SHUTDOWN_SECONDS = 5.0
FAULTS_OF_FLAGS = (Cause.FLAG, Cause.MEMORY, Cause.COMPILER, Cause.OTHER)  # An optional flag could cause these.


def pause_after(failures: int) -> float:
    """How long to wait after this many failures with no stable spell between them."""
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 32), LONGEST_PAUSE_SECONDS)


@dataclass(eq=False, repr=False)
class Supervisor:
    """Starts one vLLM, watches it, and starts it again when it fails."""

    name: str
    _command: Sequence[str]
    settings: ServerSettings
    serving: Serving
    gpus: GpuGroup
    _fixed_port: int | None
    state: LaneState = LaneState.LOADING
    problem: str | None = None  # The last failure and its remedy, until vLLM is ready again.
    restarts: int = 0  # Starts that followed a failure.
    failed_starts: int = 0  # In a row.
    hopeless: bool = False  # See VllmFailure.hopeless.
    on_change: Callable[[], None] = lambda: None
    _process: VllmProcess | None = None
    _interrupted: asyncio.Event = field(default_factory=asyncio.Event)  # The run, or the pause, should end.
    _ready_at: float | None = None
    _failures: int = 0
    _log: ServerLog | None = None
    _on_one_gpu: bool = False
    _plain: bool = False  # A start with the optional flags has failed.
    _has_run_plain: bool = False
    _given_up: bool = False
    _offline: bool = False  # This start was kept from the hub, because the model seemed to be cached.
    _needs_hub: bool = False  # The last such start lacked a file after all.
    _reported: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._port = self._fixed_port or free_port()

    @property
    def url(self) -> str:
        """It may change while vLLM is not ready, if the port was ours to choose."""
        return f"http://{HOST}:{self._port}/v1"

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def stage(self) -> str | None:
        """What vLLM is doing while it loads."""
        return self._log.stage if self._log and self.state is LaneState.LOADING else None

    @property
    def cache_tokens(self) -> int | None:
        """The size of the KV caches of all its engines, according to its log."""
        each = self._log.cache_tokens if self._log else None
        return each and each * (1 if self._on_one_gpu else self.settings.data_parallel_size)

    def restart(self, reason: str) -> None:
        """Replace a vLLM that is hung or sick. It does nothing unless vLLM is ready."""
        if self.state is LaneState.READY:
            self._interrupted.set()
            self._fail(VllmFailure(Cause.OTHER, reason))

    def unload(self) -> None:
        """End vLLM, which frees its GPUs, until `wake`."""
        if self.state is not LaneState.UNLOADED:
            logger.info(f"{self.name}: unloading the model.")
            self._interrupted.set()
            self._enter(LaneState.UNLOADED)

    def wake(self) -> None:
        if self.state is LaneState.UNLOADED:
            self._interrupted.set()
            self._enter(LaneState.LOADING)

    async def run(self) -> None:
        """Keep vLLM up until cancelled."""
        if ignored := self._launch().ignored:
            logger.warning(
                f"{self.name}: ignoring {shlex.join(ignored)} in server.extra_args. "
                "vLLM listens only on loopback, at server.port."
            )
        try:
            while True:
                self._interrupted.clear()
                match self.state:
                    case LaneState.UNLOADED:
                        await self._interrupted.wait()
                    case LaneState.DOWN:
                        await self._pause()
                    case _:
                        await self._run_once()
        finally:
            self._enter(LaneState.DOWN)

    async def _pause(self) -> None:
        await wait(self._interrupted, None if self._given_up else pause_after(self._failures))
        if self.state is LaneState.DOWN:
            self.restarts += 1
            self._enter(LaneState.LOADING)

    async def _run_once(self) -> None:
        self._ready_at = None
        try:
            if self._fixed_port is None and not is_free(self._port):
                self._port = free_port()
            if is_free(self._port):
                await self._run_process()
            else:
                self._fail(port_taken(self._port))
        except OSError as error:
            self._fail(cannot_run(error))
        finally:
            self._process = self._log = None

    async def _run_process(self) -> None:
        launch, log = await self._offline_if_cached(self._launch()), ServerLog()
        self._log, began = log, time.monotonic()
        level = "DEBUG" if self.failed_starts else "INFO"

        def on_output(chunk: bytes) -> None:
            before = self.stage
            for line in log.add(chunk):
                logger.debug("{}: {}", self.name, line)
            if self.stage != before:
                logger.log(level, f"{self.name}: vLLM is {self.stage}, after {time.monotonic() - began:.0f} s.")

        if self.problem is None:
            logger.info(f"{self.name}: starting vLLM. That can take minutes, and longer if it must download the model.")
        process = self._process = VllmProcess(launch, on_output)
        try:
            failure = await _first(self._interrupted.wait(), _exit_failure(process, log), self._watch(process, log))
            if isinstance(failure, VllmFailure) and not self._interrupted.is_set():
                self._fail(failure)
            # The next vLLM needs the memory that this one holds.
            if not await process.stop(CLEARING_SECONDS):
                self._report("a process of vLLM cannot be killed. If nvidia-smi hangs too, reboot.")
        finally:
            with closing(process):
                await process.stop(SHUTDOWN_SECONDS)

    async def _watch(self, process: VllmProcess, log: ServerLog) -> VllmFailure | None:
        started_at = time.monotonic()
        if failure := await until_loaded(process, log, self._port, self.settings):
            return failure
        if self._interrupted.is_set():
            return None
        log.lines.clear()  # Errors that it logged while loading are not the cause of a later failure.
        self._ready_at = time.monotonic()
        self.problem, self.failed_starts, self.hopeless = None, 0, False
        if self._plain and not self._has_run_plain:  # The fault may pass, so the next start tries the flags once more.
            self._plain, self._has_run_plain = False, True
        logger.info(f"{self.name}: vLLM is ready at {self.url}, after {self._ready_at - started_at:.0f} s.")
        self._enter(LaneState.READY)
        return await until_unhealthy(self._port, self.settings)

    def _launch(self) -> Launch:
        settings, gpus = self.settings, self.gpus
        if self._on_one_gpu:
            settings = settings.model_copy(update={"tensor_parallel_size": 1, "data_parallel_size": 1})
            gpus = replace(gpus, ids=gpus.ids[:1])
        return plan_launch(self._command, settings, self.serving, gpus, self._port, os.environ, self._plain)

    async def _offline_if_cached(self, launch: Launch) -> Launch:
        """This is decided at each start, since the previous start may have downloaded the model."""
        model = self.settings.model or self.serving.model
        variables = {} if self._needs_hub else await in_thread(lambda: offline_variables(model, launch.env))
        self._offline, self._needs_hub = bool(variables), False
        return replace(launch, env={**launch.env, **variables})

    def _fail(self, failure: VllmFailure) -> None:
        if self._ready_at is not None:
            if time.monotonic() - self._ready_at >= STABLE_SECONDS:
                self._failures = 0
            self._reported.clear()
            self.problem = f"vLLM went down: {failure.message}"
        elif self._offline and failure.cause in (Cause.NETWORK, Cause.NO_MODEL):
            self._needs_hub = True
            self._report("The cached model lacks a file. Trying vLLM with the model hub.")
            return
        elif failure.cause is Cause.NCCL and self._can_shrink():
            self._on_one_gpu = True
            self._report(f"Trying vLLM on one GPU, with parallel sizes of 1, because {failure.message}")
            return
        elif failure.cause in FAULTS_OF_FLAGS and (flags := [f.name for f in self._launch().chosen if f.optional]):
            self._plain = True
            self._report(f"Trying vLLM without {' and '.join(flags)}, which is slower, because {failure.message}")
            return
        else:
            self._on_one_gpu = self._plain = False  # Neither helped, and the model may need all of its GPUs.
            self.failed_starts += 1
            self.hopeless, self._given_up = failure.hopeless, failure.final
            self.problem = f"vLLM could not start: {failure.message}"
        self._failures += 1
        self._report(self.problem)
        self._enter(LaneState.DOWN)

    def _can_shrink(self) -> bool:
        return not self._on_one_gpu and self.settings.tensor_parallel_size * self.settings.data_parallel_size > 1

    def _report(self, problem: str) -> None:
        """Warn of each problem once, however often it comes back before vLLM has been up again."""
        gist = re.sub(r"[\w.-]*\d[\w.-]*", "", problem)[:120]  # Sizes, pids and request ids differ each time.
        logger.log("DEBUG" if gist in self._reported else "WARNING", f"{self.name}: {problem}")
        self._reported.add(gist)

    def _enter(self, state: LaneState) -> None:
        if state is not self.state:
            self.state = state
            self.on_change()


async def _exit_failure(process: VllmProcess, log: ServerLog) -> VllmFailure:
    await process.wait()
    return cannot_run(process.error) if process.error else diagnose(log.lines, process.status)


async def _first(*waits: Coroutine[Any, Any, object]) -> object:
    """The result of whichever ends first. If several end together, the earliest argument wins."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in waits]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
    return next(task for task in tasks if task in done).result()
