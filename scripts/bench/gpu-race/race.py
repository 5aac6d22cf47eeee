#!/usr/bin/env python3
"""Race olmwatch against olmocr.pipeline on a real GPU, with a weightless twin of olmOCR.

    .venv/bin/python scripts/bench/gpu-race/race.py FOLDER_OF_PDFS [TRIAL...]

  pipeline        olmocr.pipeline reads the backlog, from a vLLM with olmocr's flags
  olmwatch        olmwatch reads the same files, and two letters are dropped meanwhile
  no-letters      the same without letters, which hold the backlog back
  concurrency=N   olmwatch with server.max_concurrency = N, as a client of olmwatch's vLLM
  card=GIB        olmwatch on a smaller card: another process holds the rest of the GPU's memory
  restart         vLLM's engine is killed, and olmwatch brings it back

Without trials, it runs the first two. A trial may name its own number of pages, as in concurrency=64:400. OLMWATCH_*
variables apply to olmwatch, and OLMWATCH_SERVER__COMMAND to both. docs/performance.md has the method.
"""

import argparse
import json
import re
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from backlog import Pages
from contenders import Olmwatch, Pipeline, Setup, smaller_card, warm_up
from sampler import Sampler, read_gpu
from twin import make_twin
from twin_replies import LETTERS, TURNS

from olmwatch.settings import Settings

TRIAL = re.compile(
    r"(pipeline|olmwatch|no-letters|restart|concurrency=(?P<limit>\d+)|card=(?P<gib>\d+))(?::(?P<pages>\d+))?"
)
LETTERS_AT = (0.4, 0.7)  # Shares of the backlog that have reached the server.
SETTLE = Settings.model_fields["settle"].default
COLUMNS = (
    *("trial", "pages", "pages a second", "gpu busy %", "joules a page"),
    *("first token", "delivered", "start", "first requests"),
)


class Race:
    """Runs trials, and keeps a vLLM up until a trial needs a different one."""

    def __init__(self, setup: Setup, pages: Pages) -> None:
        self._setup, self._pages = setup, pages
        self._up: Olmwatch | Pipeline | None = None
        self._kind: tuple[bool, str | None] | None = None  # Of what is up: whether it is olmocr's, and its GiB.
        self._running = ExitStack()
        self._trials = 0
        self._backlogs: dict[int, list[Path]] = {}

    def run(self, trial: str, size: int) -> dict[str, object]:
        self._trials += 1
        asked = TRIAL.fullmatch(trial)
        size = int(asked["pages"] or size)
        start = self._start(asked[1] == "pipeline", asked["gib"])
        for name in (TURNS, LETTERS):
            (self._setup.scratch / name).write_bytes(b"")
        if asked[1] == "restart":
            began = time.monotonic()
            self._up.kill_engine()
            return self._wait_for_vllm(began)
        files = self._backlog(size, is_new_server=bool(start))
        if asked[1] == "pipeline":
            return start | self._time_pipeline(files, size)
        if not asked["limit"]:
            return start | self._time_olmwatch(self._up, files, size, () if asked[1] == "no-letters" else LETTERS_AT)
        client = Olmwatch(f"client-{self._trials}", self._setup, self._up.server, max_concurrency=asked["limit"])
        try:
            client.wait_until_ready()
            return start | self._time_olmwatch(client, files, size, LETTERS_AT)
        finally:
            client.program.stop()

    def close(self) -> None:
        self._running.close()
        self._up = self._kind = None

    def _start(self, is_pipeline: bool, gib: str | None) -> dict[str, object]:
        if self._kind == (is_pipeline, gib):
            return {}
        self.close()
        settings = self._running.enter_context(smaller_card(int(gib), self._setup)) if gib else {}
        began, name = time.monotonic(), f"olmwatch-{self._trials}"
        self._up = Pipeline(self._setup) if is_pipeline else Olmwatch(name, self._setup, **settings)
        self._running.callback(self._up.program.stop)
        self._kind = is_pipeline, gib
        return self._wait_for_vllm(began)

    def _wait_for_vllm(self, began: float) -> dict[str, object]:
        self._up.wait_until_ready()
        times = {"start": round(time.monotonic() - began, 1), "first requests": round(warm_up(self._up.server), 1)}
        return times | ({"stages": self._up.stages()} if isinstance(self._up, Olmwatch) else {})

    def _backlog(self, size: int, is_new_server: bool) -> list[Path]:
        """The same files as before, unless this server may have seen them."""
        if size not in self._backlogs or not is_new_server:
            self._backlogs[size] = self._pages.write_backlog(self._setup.scratch / f"backlog-{self._trials}", size)
        return self._backlogs[size]

    def _time_pipeline(self, files: list[Path], size: int) -> dict[str, object]:
        with Sampler(self._setup.gpu, self._up.server) as sampler:
            client = self._up.read(files)
        client.stop()
        return sampler.summary(size) | {"series": sampler.rows}

    def _time_olmwatch(
        self, olmwatch: Olmwatch, files: list[Path], size: int, letters_at: tuple[float, ...]
    ) -> dict[str, object]:
        scratch = self._setup.scratch
        folder = shutil.copytree(files[0].parent, scratch / f"trial-{self._trials}")
        letters = {
            at: self._pages.write_letter(scratch / f"{folder.name}-letter-{at * 100:.0f}.pdf") for at in letters_at
        }
        dropped: dict[str, float] = {}
        delivered: dict[str, float] = {}

        def is_over() -> bool:
            self._up.require_no_failure()
            for share, letter in letters.items():
                if letter.name not in dropped and (scratch / TURNS).stat().st_size >= share * size:
                    olmwatch.drop(letter)
                    dropped[letter.name] = time.time()
                if letter.name not in delivered and olmwatch.has_delivered(letter.name):
                    delivered[letter.name] = time.time()
            has_backlog = all(olmwatch.has_delivered(f"{folder.name}/{file.name}") for file in files)
            return has_backlog and len(delivered) == len(dropped)

        with Sampler(self._setup.gpu, olmwatch.server) as sampler:
            olmwatch.drop(folder)
            olmwatch.program.wait_until(is_over, "olmwatch's results")
        began = sorted(json.loads(line)["first_token"] for line in (scratch / LETTERS).read_text().splitlines())
        return sampler.summary(size) | {
            "first token": [round(at - drop - SETTLE, 1) for at, drop in zip(began, dropped.values(), strict=False)],
            "delivered": [round(delivered[name] - drop, 1) for name, drop in dropped.items()],
            "letters at second": [round(drop - sampler.began_at, 1) for drop in dropped.values()],
            "series": sampler.rows,
        }


def trial_name(text: str) -> str:
    if not TRIAL.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text} is not one of the trials that --help lists")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("trials", nargs="*", type=trial_name, default=["pipeline", "olmwatch"], metavar="TRIAL")
    parser.add_argument("--pages", type=int, default=1000, help="in the backlog (%(default)s)")
    parser.add_argument("--gpu", type=int, default=0, help="as nvidia-smi counts (%(default)s)")
    parser.add_argument("--out", type=Path, default=Path(".cache/race"), help="for trials.jsonl and logs (%(default)s)")
    parser.add_argument("--twin", type=Path, default=Path(".cache/twin"), help="made if missing (%(default)s)")
    parser.add_argument("--patience", type=float, default=3600, help="most seconds for any wait (%(default)s)")
    return parser.parse_intermixed_args()


def table_row(result: dict[str, object]) -> str:
    cells = (result.get(column, "") for column in COLUMNS)
    return "| " + " | ".join(", ".join(map(str, c)) if isinstance(c, list) else str(c) for c in cells) + " |"


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that no vLLM is left behind.
    gpu, pages, failures = read_gpu(options.gpu).name, Pages(options.folder), 0
    make_twin(options.twin)
    options.out.mkdir(parents=True, exist_ok=True)
    print(f"On {gpu}. Times are in seconds.\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    with tempfile.TemporaryDirectory(prefix="race-") as scratch:
        setup = Setup(options.twin.resolve(), options.gpu, Path(scratch), options.out.resolve(), options.patience)
        with closing(Race(setup, pages)) as race:
            for trial in options.trials:
                try:
                    result = {"trial": trial, "gpu": gpu} | race.run(trial, options.pages)
                except (TimeoutError, ChildProcessError) as error:
                    print(f"{trial} failed: {error}", file=sys.stderr, flush=True)
                    failures += 1
                    race.close()
                    continue
                print(table_row(result), flush=True)
                with (options.out / "trials.jsonl").open("a") as file:
                    print(json.dumps(result), file=file)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
