"""How the settings would have vLLM started, without starting it."""

import os
from collections.abc import Sequence
from dataclasses import replace

from olmwatch.engines import catalogue
from olmwatch.engines.protocol import Serving
from olmwatch.lanes.gpus import GpuGroup
from olmwatch.lanes.vllm import Launch, plan_launch
from olmwatch.settings import Settings

ANY_PORT = "PORT"  # Stands for a free one that is picked at each start.


def serving_for(settings: Settings) -> Serving:
    named = settings.engine in catalogue.MODEL_ENGINES
    engine = settings.engine if named else catalogue.engine_for([settings.server.model or ""])
    return catalogue.MODEL_ENGINES[engine].serving


def may_start_vllm(settings: Settings) -> bool:
    return settings.engine != "cpu" and bool(settings.gpus or not settings.server.urls)


def launch_for(settings: Settings, command: Sequence[str], group: GpuGroup, index: int = 0) -> Launch:
    port = settings.server.port
    launch = plan_launch(command, settings.server, serving_for(settings), group, (port or 0) + index, os.environ)
    if port:
        return launch
    at = launch.argv.index("--port", len(command)) + 1
    return replace(launch, argv=(*launch.argv[:at], ANY_PORT, *launch.argv[at + 1 :]))
