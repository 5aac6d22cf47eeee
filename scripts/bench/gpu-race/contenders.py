"""olmwatch and olmocr.pipeline, each with the vLLM that it would start."""

import base64
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import hold_memory
import psutil
from PIL import Image
from sampler import fetch, wait_until

from olmwatch.lanes.gpu_plan import VLLM_DEFAULT_SHARES
from olmwatch.lanes.gpus import find_gpus, pinned_to
from olmwatch.lanes.vllm import find_vllm
from olmwatch.lanes.vllm.process import free_port
from olmwatch.settings import ServerSettings
from olmwatch.settings.schema import GIB

TWIN_FLAGS = ("--load-format", "dummy", "--middleware", "twin_replies.Replies")
# What `vllm_server_task` of olmocr 0.4.27 passes, less --disable-log-requests, which is vLLM's default and has gone.
OLMOCR_FLAGS = (
    *("--uvicorn-log-level", "warning", "--served-model-name", "olmocr", "--max-model-len", "16384"),
    *("--tensor-parallel-size", "1", "--data-parallel-size", "1", "--limit-mm-per-prompt", '{"video": 0}'),
)
WARM_UP_PAGES = 16
FAILURE = re.compile(r"(?:Trying vLLM|vLLM could not start|vLLM went down).*")
STAGE = re.compile(r"vLLM is ([\w ]+?)(?: at \S+)?, after (\d+) s")


@dataclass(frozen=True)
class Setup:
    """What both contenders are given."""

    twin: Path
    gpu: int
    scratch: Path
    logs: Path
    patience: float  # The most seconds for a start or a trial.

    def environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))
        private = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"}
        return os.environ | private | {"PYTHONPATH": path, "TWIN_STATE": str(self.scratch)}


class Program:
    """A process and its children, with their output in a log file."""

    def __init__(self, name: str, command: list[object], setup: Setup, variables: dict[str, str]) -> None:
        self._name, self._setup = name, setup
        self.log = setup.logs / f"{name}.log"
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                list(map(str, command)),
                env=setup.environment() | variables,
                cwd=setup.scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until(self, condition, what: str) -> float:
        def is_met():
            has_ended = self._process.poll() is not None
            if not (met := condition()) and has_ended:
                raise ChildProcessError(f"{self._name} ended while we waited for {what}. See {self.log}")
            return met

        return wait_until(is_met, what, self._setup.patience)

    def family(self) -> list[psutil.Process]:
        return [] if self._process.poll() is not None else psutil.Process(self._process.pid).children(recursive=True)

    def stop(self) -> None:
        family = self.family()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(15)
        self._process.kill()
        self._process.wait()
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(family, timeout=5)  # The next vLLM needs their GPU memory.


class Olmwatch:
    """`olmwatch watch`, with a vLLM of its own unless it is given a `server`."""

    def __init__(self, name: str, setup: Setup, server: str | None = None, **server_settings: object) -> None:
        port, listen = free_port(), f"127.0.0.1:{free_port()}"
        self.server = server or f"http://127.0.0.1:{port}"
        self._folder, self._status = setup.scratch / name, f"http://{listen}"
        extra_args = f"{shlex.join(TWIN_FLAGS)} {os.environ.get('OLMWATCH_SERVER__EXTRA_ARGS', '')}"
        settings = {
            "LISTEN": listen,
            "RUNTIME": self._folder / "runtime",  # So that it does not find the lanes of a service on this host.
            "SERVER__DISCOVER": "",
            "SERVER__PORT": port,
            "SERVER__EXTRA_ARGS": extra_args,
            **{f"SERVER__{key.upper()}": value for key, value in server_settings.items()},
        }
        lane = ["--server", f"{server}/v1"] if server else ["--gpus", setup.gpu, "--model", setup.twin]
        command = [sys.executable, "-m", "olmwatch", "watch", self._folder, "--engine", "olmocr", *lane]
        command += ["--debug-log", setup.logs / f"{name}-debug.log"]
        variables = {f"OLMWATCH_{key}": str(value) for key, value in settings.items()}
        self.program = Program(name, command, setup, variables)
        self._kills = 0

    def wait_until_ready(self) -> float:
        def is_ready() -> bool:
            self.require_no_failure()
            return self._is_ready()

        return self.program.wait_until(is_ready, "olmwatch to be ready")

    def require_no_failure(self) -> None:
        """olmwatch would go on, perhaps with slower flags, and the trial would then measure something else."""
        if failures := FAILURE.findall(self.program.log.read_text())[self._kills :]:
            raise ChildProcessError(f"{failures[0]} See {self.program.log}")

    def stages(self) -> dict[str, int]:
        """The second at which each stage of vLLM's latest start began, as the log has it."""
        return {stage: int(second) for stage, second in STAGE.findall(self.program.log.read_text())}

    def drop(self, path: Path) -> None:
        """Move a file or a folder into the inbox."""
        path.rename(self._folder / "inbox" / path.name)

    def has_delivered(self, name: str | Path) -> bool:
        return (self._folder / "outbox" / name).with_suffix(".md").exists()

    def kill_engine(self) -> None:
        """Returns once olmwatch has noticed."""
        self._kills += 1
        for process in self.program.family():
            with suppress(psutil.Error):
                if "EngineCore" in " ".join([process.name(), *process.cmdline()]):
                    process.send_signal(signal.SIGKILL)
        self.program.wait_until(lambda: not self._is_ready(), "olmwatch to miss vLLM's engine")

    def _is_ready(self) -> bool:
        return fetch(f"{self._status}/readyz") is not None


class Pipeline:
    """olmocr.pipeline. Its vLLM is started here, since its own command line fails with versions after 0.11."""

    def __init__(self, setup: Setup) -> None:
        vllm = find_vllm(ServerSettings(command=os.environ.get("OLMWATCH_SERVER__COMMAND", "")))
        if vllm is None:
            raise SystemExit("vllm was not found. Install the gpu extra, or set OLMWATCH_SERVER__COMMAND.")
        port = free_port()
        self.server, self._setup = f"http://127.0.0.1:{port}", setup
        command = [*vllm, "serve", setup.twin, "--host", "127.0.0.1", "--port", port, *OLMOCR_FLAGS, *TWIN_FLAGS]
        variables = pinned_to(setup.gpu) | {
            "OMP_NUM_THREADS": "1",  # As olmocr sets it.
            "PATH": os.pathsep.join([os.path.dirname(vllm[0]), os.environ["PATH"]]),  # As if its venv were active.
        }
        self.program = Program("pipeline-vllm", command, setup, variables)

    def wait_until_ready(self) -> float:
        return self.program.wait_until(lambda: fetch(f"{self.server}/health") is not None, "vLLM to be ready")

    def read(self, files: list[Path]) -> Program:
        """Returns its process as soon as the last result is there."""
        workspace = self._setup.scratch / f"workspace-{time.time_ns()}"
        command = [sys.executable, "-m", "olmocr.pipeline", workspace, "--markdown", "--pdfs", *files]
        client = Program("pipeline", [*command, "--server", f"{self.server}/v1", "--model", "olmocr"], self._setup, {})
        try:
            client.wait_until(lambda: len(list(workspace.rglob("*.md"))) == len(files), "its results")
        except BaseException:
            client.stop()
            raise
        return client


@contextmanager
def smaller_card(gib: int, setup: Setup) -> Iterator[dict[str, float]]:
    """Leave only so much of the GPU's memory free. Yields the settings that give vLLM its usual share of that."""
    holder = Program(f"card-{gib}", [sys.executable, hold_memory.__file__, gib * GIB], setup, pinned_to(setup.gpu))
    try:
        holder.wait_until(lambda: hold_memory.HELD in holder.log.read_text(), "the GPU's memory to be taken")
        (memory,) = (gpu.usable_memory for gpu in find_gpus() if gpu.index == setup.gpu)
        yield {"gpu_memory_utilization": int(max(VLLM_DEFAULT_SHARES) * gib) * GIB / memory}
    finally:
        holder.stop()


def warm_up(server: str) -> float:
    """Have vLLM compile what it leaves until the first request, with pictures that no trial has. Returns seconds."""

    def ask(shade: int) -> str | None:
        png = io.BytesIO()
        Image.new("L", (995, 1288), shade).save(png, "PNG")
        picture = {"url": f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"}
        content = [{"type": "text", "text": "Read this."}, {"type": "image_url", "image_url": picture}]
        body = {"model": "olmocr", "messages": [{"role": "user", "content": content}], "temperature": 0.1}
        data, headers = json.dumps(body | {"max_tokens": 16}).encode(), {"Content-Type": "application/json"}
        return fetch(urllib.request.Request(f"{server}/v1/chat/completions", data, headers), seconds=300)

    began = time.monotonic()
    with ThreadPoolExecutor(WARM_UP_PAGES) as pool:
        if not all(pool.map(ask, range(WARM_UP_PAGES))):
            raise ChildProcessError("vLLM failed its first requests. See its log")
    return time.monotonic() - began
