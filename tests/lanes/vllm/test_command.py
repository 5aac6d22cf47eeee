import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import olmwatch
from olmwatch.engines import catalogue, docling
from olmwatch.engines.protocol import Serving
from olmwatch.lanes.gpu_plan import GpuGroup, plan_gpus
from olmwatch.lanes.gpus import Gpu
from olmwatch.lanes.vllm import find_vllm, plan_launch
from olmwatch.lanes.vllm.command import Host, choose_flags
from olmwatch.settings import Settings
from olmwatch.settings.schema import GIB, ServerSettings

SERVING = Serving("org/model", "short", 16384, 1, args=("--limit-mm-per-prompt", '{"video": 0}'))
RECORDINGS = Path(__file__).parents[2] / "recordings"
ONE_GPU = GpuGroup(("1",))


def launch(gpus=ONE_GPU, environ=None, **settings):
    environ = {"PATH": "/usr/bin"} | (environ or {})
    return plan_launch(["/venv/bin/vllm"], ServerSettings(**settings), SERVING, gpus, 30024, environ)


def value(launch, flag):
    """As argparse sees it: the last one counts."""
    return dict(zip(launch.argv, launch.argv[1:], strict=False)).get(flag)


def test_by_default_the_engines_model_is_served_on_loopback_with_graphs_and_caching_left_on():
    assert " ".join(launch().argv) == (
        "/venv/bin/vllm serve org/model --host 127.0.0.1 --port 30024 --served-model-name short --max-model-len 16384 "
        "--tensor-parallel-size 1 --data-parallel-size 1 --uvicorn-log-level warning --allowed-origins [] "
        '--allowed-media-domains none.invalid --mm-processor-cache-gb 0 --limit-mm-per-prompt {"video": 0}'
    )


def test_settings_beat_defaults_and_extra_arguments_beat_both():
    chosen = launch(model="~/mine", max_model_len=4096, dtype="half", max_num_seqs=8, extra_args="--max-num-seqs 2")
    assert chosen.argv[2] == str(Path.home() / "mine")
    assert [value(chosen, flag) for flag in ("--max-model-len", "--dtype", "--max-num-seqs")] == ["4096", "half", "2"]


def test_the_planned_share_of_memory_is_used_unless_the_user_set_one():
    gpus = GpuGroup(("0",), 0.8)
    assert value(launch(gpus), "--gpu-memory-utilization") == "0.8"
    assert value(launch(gpus, gpu_memory_utilization=0.5), "--gpu-memory-utilization") == "0.5"


@pytest.mark.parametrize("address", ["--host 0.0.0.0", "--host=::", "--hos 0.0.0.0", "--port 8000", "--uds /tmp/s"])
def test_extra_arguments_cannot_move_the_server(address):
    moved = launch(extra_args=f"--seed -1 {address} --hf-token x")
    assert moved.argv == (*launch().argv, "--seed", "-1", "--hf-token", "x")
    assert moved.ignored == tuple(address.split())


@pytest.mark.parametrize("version", ["0.11.2", "0.35.0"])
def test_real_vllm_knows_every_flag(version):
    known = (RECORDINGS / f"vllm-{version}/serve-flags.txt").read_text().split()
    everything = launch(gpu_memory_utilization=0.5, max_num_seqs=8, dtype="half")
    assert {word for word in everything.argv if word.startswith("--")} <= set(known)


def test_the_server_is_pinned_to_its_gpus_whatever_else_is_set():
    env = launch(
        GpuGroup(("2", "3")), {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    ).env
    assert (env["CUDA_VISIBLE_DEVICES"], env["CUDA_DEVICE_ORDER"]) == ("2,3", "PCI_BUS_ID")


def test_without_gpus_of_its_own_the_server_sees_what_we_see():
    assert "CUDA_VISIBLE_DEVICES" not in launch(GpuGroup()).env
    assert launch(GpuGroup(), {"CUDA_VISIBLE_DEVICES": "3"}).env["CUDA_VISIBLE_DEVICES"] == "3"


def test_the_environment_is_ours_with_the_settings_on_top_and_telemetry_off():
    ours = {"HF_HOME": "/hf", "CC": "gcc", "OMP_NUM_THREADS": "4", "VLLM_NO_USAGE_STATS": "0"}
    env = launch(environ=ours, env={"CC": "clang"}).env
    assert (env["HF_HOME"], env["CC"], env["OMP_NUM_THREADS"]) == ("/hf", "clang", "4")
    assert env["VLLM_NO_USAGE_STATS"] == env["HF_HUB_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    "name", ["OLMWATCH_PASSWORDS", "olmwatch_server__api_key", "NOTIFY_SOCKET", "WATCHDOG_USEC", "VLLM_API_KEY"]
)
def test_what_is_meant_for_us_alone_is_not_passed_on(name):
    assert name not in launch(environ={name: "secret"}).env


def test_what_torch_compiles_is_kept_beside_vllms_own_cache_unless_the_user_has_a_place():
    name = "TORCHINDUCTOR_CACHE_DIR"
    assert launch(environ={"HOME": "/h"}).env[name] == "/h/.cache/vllm/inductor"
    assert launch(environ={"HOME": "/h"}, env={"VLLM_CACHE_ROOT": "/v"}).env[name] == "/v/inductor"
    assert launch(environ={"HOME": "/h", name: "/mine"}).env[name] == "/mine"


def test_compilers_are_put_on_the_path_without_reordering_it():
    assert launch(env={"CUDA_HOME": "/cuda"}).env["PATH"] == "/cuda/bin:/venv/bin:/usr/bin"
    assert launch(environ={"PATH": "/mine:/venv/bin"}).env["PATH"] == "/mine:/venv/bin"


def program(folder):
    folder.mkdir(exist_ok=True)
    (folder / "vllm").touch(0o755)
    return str(folder / "vllm")


def test_a_configured_command_is_used_even_if_it_is_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_vllm(ServerSettings(command="env/vllm -x")) == ("env/vllm", "-x")
    installed = program(tmp_path / "env")
    assert find_vllm(ServerSettings(command="env/vllm -x")) == (installed, "-x")


def test_the_vllm_beside_python_is_preferred_to_the_one_on_the_path(tmp_path):
    python = tmp_path / "bin/python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    env = {
        "PATH": str(tmp_path / "path"),
        "PYTHONPATH": os.pathsep.join([str(Path(olmwatch.__path__[0]).parent), *sys.path]),
    }
    script = """
import sys
from olmwatch.lanes.vllm import find_vllm
from olmwatch.settings.schema import ServerSettings
for _ in sys.stdin:
    print(*find_vllm(ServerSettings()) or ["none"], flush=True)
"""
    with subprocess.Popen([python, "-c", script], env=env, stdin=-1, stdout=-1, text=True) as finder:

        def found():
            print(file=finder.stdin, flush=True)
            return finder.stdout.readline().strip()

        assert found() == "none"
        assert program(tmp_path / "path") == found()
        assert program(python.parent) == found()


def olmocr_serving(**settings):
    return catalogue.model_engines(Settings(olmocr=settings))["olmocr"].serving


OLMOCR = olmocr_serving()
SIZES = ("--api-server-count", "--max-num-seqs", "--max-num-batched-tokens", "--max-model-len")


def group(gib, cards=1, **settings):
    found = [Gpu(index, f"GPU-{index}", "card", int(gib * GIB), int((gib - 0.1) * GIB)) for index in range(cards)]
    return plan_gpus(found, None, {}, ServerSettings(**settings), OLMOCR).groups[0]


def flags(gib=79.2, cards=1, cores=16, ram=128, vllm=(0, 26, 0), serving=OLMOCR, **settings):
    host = Host(cores, ram * GIB, vllm)
    chosen = choose_flags(ServerSettings(**settings), serving, group(gib, cards, **settings), host)
    return {flag.name: flag.value for flag in chosen}


@pytest.mark.parametrize(
    ("machine", "sizes"),
    [
        ({}, ["4", "1024", "8192", None]),
        ({"cards": 8, "cores": 64, "ram": 512}, ["3", "1024", "8192", None]),
        ({"cores": 4}, [None, "1024", "8192", None]),
        ({"ram": 16}, [None, "1024", "8192", None]),
        ({"gib": 44.4}, ["2", "512", "8192", None]),
        ({"gib": 23.6, "cores": 4, "ram": 16}, [None, "128", "4096", None]),
        ({"gib": 11.7}, [None, "16", "2048", "10372"]),
        ({"gpu_memory_utilization": 0.139}, ["4", "16", "2048", "10372"]),
        ({"extra_args": "-O3 --seed 1 --gpu_memory_utilization=0.139 --x"}, ["4", "16", "2048", "10372"]),
        ({"gpu_memory_utilization": 0.139, "extra_args": "--gpu-mem 0.9"}, ["4", "1024", "8192", None]),
        ({"extra_args": "--gpu-memory-utilization 90%"}, ["4", "1024", "8192", None]),
        ({"extra_args": "--gpu-memory-utilization nan"}, ["4", "1024", "8192", None]),
    ],
)
def test_vllm_is_sized_by_the_card_the_host_and_the_lanes(machine, sizes):
    assert list(map(flags(**machine).get, SIZES)) == sizes


@pytest.mark.parametrize(("vllm", "compiled"), [(None, False), ((0, 11, 2), False), ((0, 35, 0), True)])
def test_the_encoder_is_compiled_only_by_a_version_that_is_known_to_do_it(vllm, compiled):
    assert ("--compilation-config" in flags(vllm=vllm)) is compiled


def test_an_older_vllm_gets_no_flag_and_another_model_none_that_is_sized_for_olmocr():
    assert flags(vllm=(0, 10, 1)) == {}
    assert not flags(serving=docling.SERVING).keys() & {"--mm-processor-kwargs", "--max-num-seqs"}


@pytest.mark.parametrize("size", [256, 1288, 1301, 2000, 3583])
def test_no_picture_that_we_send_is_shrunk(size):
    chosen = flags(serving=olmocr_serving(picture_size=size))
    side = round((size + 1) / 28) * 28  # As Qwen rounds it. Poppler may draw a pixel more.
    assert side**2 <= json.loads(chosen["--mm-processor-kwargs"])["max_pixels"] <= 12845056 + 1


@pytest.mark.parametrize("size", [1288, 1428, 2400])
def test_the_picture_that_vllm_prepares_for_is_as_large_as_a_square_page(size):
    pixels = json.loads(flags(serving=olmocr_serving(picture_size=size))["--mm-processor-kwargs"])["max_pixels"]
    huge = 9999999  # 0.11.2 has Qwen's smart_resize shrink a square of this side.
    assert math.floor(huge / math.sqrt(huge * huge / pixels) / 28) == math.ceil(size / 28)


@pytest.mark.parametrize("version", ["0.11.2", "0.35.0"])
def test_real_vllm_knows_every_chosen_flag(version):
    known = (RECORDINGS / f"vllm-{version}/serve-flags.txt").read_text().split()
    assert flags().keys() | flags(gib=11.7).keys() <= set(known)


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"max_num_seqs": 3}, "--max-num-seqs"),
        ({"max_model_len": 12000}, "--max-model-len"),
        ({"extra_args": "--max_num_batched_tokens=512"}, "--max-num-batched-tokens"),
        ({"extra_args": "--mm-processor-kwargs.max_pixels 9"}, "--mm-processor-kwargs"),
        ({"extra_args": "--allowed-orig '[]'"}, "--allowed-origins"),
    ],
)
def test_a_flag_that_the_user_gave_is_not_chosen(settings, flag):
    def chosen(**settings):
        launch = plan_launch(["vllm"], ServerSettings(**settings), OLMOCR, group(11.7), 1, {})
        assert launch.argv.count("--max-model-len") == 1
        return {each.name for each in launch.chosen}

    assert chosen() - chosen(**settings) == {flag}
