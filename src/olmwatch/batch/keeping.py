"""--keep-server: leave the model loaded when the batch ends, by having `olmwatch serve` own it."""

import asyncio
import os
import subprocess
import sys

from loguru import logger

from olmwatch.errors import NoEngine
from olmwatch.lanes.choice import Choice, Chooser
from olmwatch.lanes.gpu_lane import GpuLane
from olmwatch.lanes.registry import Registry
from olmwatch.meters import Meters
from olmwatch.settings import Settings
from olmwatch.settings.load import state_home


async def choose_and_keep(settings: Settings, meters: Meters) -> Choice:
    choice = await Chooser(settings, meters).choose()
    if not choice.lanes or not all(isinstance(lane, GpuLane) for lane in choice.lanes):
        return choice
    log = state_home() / "serve.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    handed_on = {
        "OLMWATCH_CONFIG": os.devnull,
        "OLMWATCH_SERVER": settings.server.model_dump_json(exclude_defaults=True, exclude={"api_key"}),
        "OLMWATCH_GPUS": ",".join(settings.gpus or ()),
    } | ({"OLMWATCH_RUNTIME": str(settings.runtime)} if settings.runtime else {})
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("OLMWATCH_")}
    with log.open("wb") as console:
        # Not through asyncio, which kills its children when the loop closes.
        server = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", "-m", "olmwatch", "serve", "--engine", choice.name],
            env=inherited | handed_on,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            start_new_session=True,
        )
    logger.info(f"Starting olmwatch serve, which stays until you run: kill {server.pid}. Its log is {log}.")
    while server.poll() is None:
        for entry in Registry(settings.runtime).entries():
            if entry.pid == server.pid and entry.lanes and b"Serving at" in log.read_bytes():
                return Chooser(settings, meters).lanes_of(entry)
        await asyncio.sleep(0.2)
    raise NoEngine(log.read_text(errors="replace").strip())
