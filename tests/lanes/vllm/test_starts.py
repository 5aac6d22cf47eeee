"""Starts that depend on the machine: the model's cache, and the kind of GPU."""

from olmwatch.lanes.lane import LaneState
from olmwatch.lanes.vllm import command, supervisor
from tests.support.hub_cache import cache_model
from tests.support.waiting import eventually

UNREACHABLE = "OSError: We couldn't connect to 'https://huggingface.co' to load the files"


async def test_the_hub_is_used_only_while_the_cache_lacks_something(vllm, supervise, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    server = supervise(env={"HF_HUB_CACHE": str(tmp_path / "hub")})
    await eventually(lambda: server.state is LaneState.READY)

    cache_model(tmp_path, "org/model")
    vllm.set(startup_failure=UNREACHABLE, count=1)
    server.restart("it was hung.")
    await eventually(lambda: server.state is LaneState.READY)
    assert [launch.env.get("HF_HUB_OFFLINE") for launch in vllm.launches()] == [None, "1", None]
    assert server.restarts == 1


async def test_a_gpu_that_cannot_run_the_model_is_not_tried_again(vllm, supervise, monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_SECONDS", 0)
    vllm.set(startup_failure="RuntimeError: ('Quantization scheme is not supported for ', 'the current GPU. ')")
    server = supervise()
    await eventually(lambda: server.hopeless and server.pid is None)
    assert (server.states, server.restarts) == (["down"], 0)
    assert "--engine docling" in server.problem
    assert "not supported for the current GPU" in server.problem


async def test_a_failed_start_is_tried_again_without_the_flags_that_are_only_for_speed(
    vllm, supervise, monkeypatch, log
):
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(command, "usable_cpus", lambda: 16)
    monkeypatch.setattr(command, "usable_memory", lambda: 128 << 30)
    vllm.set(startup_failure="RuntimeError: Process ApiServer_1 died", count=1)
    server = supervise(memory=80 << 30)
    await eventually(lambda: server.state is LaneState.READY)
    assert ["--api-server-count" in launch.argv for launch in vllm.launches()] == [True, False]
    assert "--allowed-origins" in vllm.launches()[1].argv
    assert "Trying vLLM without --api-server-count" in log["WARNING"][0]

    # The fault may have passed, so the flags get one more try. After a second failure they cost no further start.
    vllm.set(startup_failure="RuntimeError: Process ApiServer_1 died", count=1)
    for _ in range(2):
        server.restart("it was hung.")
        await eventually(lambda: server.state is LaneState.READY)
    assert ["--api-server-count" in launch.argv for launch in vllm.launches()[2:]] == [True, False, False]


async def test_the_stage_of_a_start_is_shown_until_vllm_is_ready(vllm, supervise, log):
    vllm.set(load_seconds=600)
    server = supervise()
    await eventually(lambda: server.stage == "fetching or loading the weights")
    assert "gpu0: vLLM is fetching or loading the weights, after" in log["INFO"][-1]
    vllm.set(load_seconds=0)
    await eventually(lambda: server.state is LaneState.READY)
    assert server.stage is None
