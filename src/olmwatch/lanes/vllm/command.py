"""Where vLLM is, and the exact arguments and environment that it gets.

Some flags are chosen to suit the GPUs, the host and vLLM's version. None of them lowers a precision or alters a
picture. docs/gpus.md lists them, and docs/performance.md has the figures.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from olmwatch.engines.protocol import PageDemand, Serving
from olmwatch.lanes.gpu_plan import VLLM_DEFAULT_SHARES, GpuGroup, asked_share
from olmwatch.lanes.gpus import pinned_to
from olmwatch.settings.schema import GIB, ServerSettings
from olmwatch.vllm_builds import installed_version, why_not_pinned
from olmwatch.wording import count
from olmwatch.workers.resources import usable_cpus, usable_memory

HOST = "127.0.0.1"
NEWER_VLLM = "newer-vllm/bin/vllm"  # Within our own environment. scripts/bootstrap.py puts it there.

# vLLM answers some routes without a key, so where it listens is never left to extra arguments.
ADDRESS_FLAGS = ("--host", "--port", "--uds")

# These are meant for olmwatch alone. VLLM_API_KEY is another server's key, and would make this one demand it.
# In another program's PROMETHEUS_MULTIPROC_DIR, vLLM would mix its metrics with those of earlier runs.
PRIVATE_VARIABLES = (
    *("OLMWATCH_", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_FDS", "LISTEN_PID"),
    *("VLLM_API_KEY", "PROMETHEUS_MULTIPROC_DIR"),
)

DEFAULT_VARIABLES = {
    "OMP_NUM_THREADS": "1",  # Or each vLLM starts a thread for every core, and they fight.
    "PYTHONUNBUFFERED": "1",  # Its last output must reach us before it dies.
}
NO_TELEMETRY = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

OLDEST_KNOWN = (0, 11, 2)  # An older vLLM gets none of these flags.
COMPILES_ENCODER = (0, 26)  # The oldest vLLM on which compiling the vision encoder has been tried.

GPU_MEMORY_AN_API_SERVER = 20 * GIB  # A card's memory stands for its speed.
MOST_API_SERVERS = 4  # For each engine.
CORES_AN_API_SERVER = 2
CORES_KEPT = 2  # In each lane, for vLLM's engine and for drawing pages.
HOST_MEMORY_AN_API_SERVER = 4 * GIB  # Under full load, as measured beside an H100.
HOST_MEMORY_KEPT = 12 * GIB  # In each lane, likewise.

LEAST_CACHE = 1 * GIB  # The part of `Serving.memory_needed` that is KV cache.
SMALL_CACHE = 3 * GIB
MOST_SEQS = 1024
ROOMY = 16 * GIB  # Of memory that vLLM may take.
# vLLM's own default goes by the whole card, and 8,192 tokens need 1 GiB even if its share of that card is small.
STEP_TOKENS = ((36 * GIB, 8192), (ROOMY, 4096), (0, 2048))

SHORT_NAMES = {"-asc": "--api-server-count", "-cc": "--compilation-config", "-O": "--compilation-config"}


@dataclass(frozen=True, slots=True)
class VllmFlag:
    """One flag of `vllm serve`, and why it is given."""

    name: str
    value: str
    reason: str
    optional: bool = False  # It is only for speed, and could keep vLLM from starting.


@dataclass(frozen=True, slots=True)
class Host:
    """What the flags depend on, besides the GPUs and the model."""

    cores: int
    memory: int
    vllm: tuple[int, ...] | None  # The version, if it can be told.


@dataclass(frozen=True, slots=True)
class Launch:
    """The command line and environment of one start of vLLM."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    ignored: tuple[str, ...] = ()  # What was left out of server.extra_args.
    chosen: tuple[VllmFlag, ...] = ()  # The flags in `argv` that we chose for this machine.


def find_vllm(settings: ServerSettings, serving: Serving | None = None) -> tuple[str, ...] | None:
    """In this order: server.command, the newer vllm if it is needed, the vllm beside Python, the vllm on PATH."""
    if settings.command:
        program, *args = settings.command
        program = os.path.expanduser(program)
        found = shutil.which(program)
        return (os.path.abspath(found) if found else program, *args)
    needs_newer = (serving and serving.min_vllm) or why_not_pinned()
    newer = needs_newer and shutil.which(os.path.join(sys.prefix, NEWER_VLLM))
    found = newer or shutil.which("vllm", path=os.path.dirname(sys.executable)) or shutil.which("vllm")
    return (os.path.abspath(found),) if found else None


def plan_launch(
    command: Sequence[str],
    settings: ServerSettings,
    serving: Serving,
    gpus: GpuGroup,
    port: int,
    environ: Mapping[str, str],
    plain: bool = False,
) -> Launch:
    """How to start one vLLM. A `plain` start does without the optional flags."""
    options = {
        "--host": HOST,
        "--port": port,
        "--served-model-name": serving.served_name,
        "--max-model-len": serving.max_model_len,
        "--tensor-parallel-size": settings.tensor_parallel_size,
        "--data-parallel-size": settings.data_parallel_size,
        "--uvicorn-log-level": "warning",
    }
    older_dtype = serving.dtype_without_bfloat16 or (serving.dtype and "float16")
    overrides = {
        "--max-model-len": settings.max_model_len,
        "--gpu-memory-utilization": settings.gpu_memory_utilization or gpus.memory_utilization,
        "--max-num-seqs": settings.max_num_seqs,
        "--dtype": settings.dtype or (serving.dtype if gpus.has_bfloat16 else older_dtype),
    }
    extra, ignored = _without_address(settings.extra_args)
    given = (*serving.args, *_words(overrides), *extra)  # Of a flag that is given twice, the last one counts.
    suited = choose_flags(settings, serving, gpus, Host(usable_cpus(), usable_memory(), installed_version(command[0])))
    chosen = tuple(flag for flag in suited if not is_given(flag.name, given) and not (plain and flag.optional))
    ours = {name: value for name, value in options.items() if overrides.get(name) is None}
    ours |= {flag.name: flag.value for flag in chosen}
    argv = (*command, "serve", os.path.expanduser(settings.model or serving.model), *_words(ours), *given)
    return Launch(argv, _environment(command[0], settings, gpus, environ), tuple(ignored), chosen)


def _words(options: Mapping[str, object]) -> list[str]:
    return [word for flag, value in options.items() if value is not None for word in (flag, str(value))]


def _without_address(args: Sequence[str]) -> tuple[list[str], list[str]]:
    kept: list[str] = []
    ignored: list[str] = []
    into = kept
    for arg in args:
        if arg.startswith("-"):
            flag = arg.partition("=")[0]
            # argparse takes any unambiguous beginning of a flag.
            into = ignored if len(flag) > 3 and any(name.startswith(flag) for name in ADDRESS_FLAGS) else kept
        into.append(arg)
    return kept, ignored


def _environment(program: str, settings: ServerSettings, gpus: GpuGroup, environ: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in environ.items() if not name.upper().startswith(PRIVATE_VARIABLES)}
    # The processes of one vLLM otherwise talk to each other on the machine's public address.
    env = DEFAULT_VARIABLES | inherited | NO_TELEMETRY | {"VLLM_HOST_IP": HOST} | settings.env
    # vLLM keeps what it compiles in this folder, but torch's default for the rest is /tmp, which the unit empties.
    caches = env.get("XDG_CACHE_HOME") or (env.get("HOME") and f"{env['HOME']}/.cache")
    if kept := env.get("VLLM_CACHE_ROOT") or (caches and f"{caches}/vllm"):
        env.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.expanduser(f"{kept}/inductor"))
    if gpus.ids:
        env |= pinned_to(*gpus.ids)
    # Kernels are compiled at first use, with the toolkit's nvcc and the ninja of vLLM's own environment.
    path = (env.get("PATH") or os.defpath).split(os.pathsep)
    if os.path.isabs(program) and os.path.dirname(program) not in path:
        path.insert(0, os.path.dirname(program))
    if cuda := env.get("CUDA_HOME"):
        path.insert(0, os.path.join(cuda, "bin"))
    return env | {"PATH": os.pathsep.join(path)}


def choose_flags(settings: ServerSettings, serving: Serving, gpus: GpuGroup, host: Host) -> list[VllmFlag]:
    if host.vllm is not None and host.vllm < OLDEST_KNOWN:
        return []
    flags = [
        VllmFlag("--allowed-origins", "[]", "no web page may read its answers"),
        # An empty list would allow every host.
        VllmFlag("--allowed-media-domains", "none.invalid", "it fetches no picture from a URL"),
        VllmFlag(
            "--mm-processor-cache-gb", "0", "only a retry would hit that cache, which takes gigabytes of host memory"
        ),
        *_api_servers(settings, gpus, host),
    ]
    if serving.page:
        # vLLM 0.11.2 derives its largest picture from this in floating point, and with the exact number can come out a
        # row and a column short. A square page may then never fit its encoder cache, and vLLM hangs.
        largest = json.dumps({"max_pixels": serving.page.pixels + 1})
        flags.append(
            VllmFlag("--mm-processor-kwargs", largest, "no memory is set aside for a larger picture than we send")
        )
    if serving.page and gpus.memory:
        share = asked_share(settings) or gpus.memory_utilization or VLLM_DEFAULT_SHARES[0]
        memory = int(share * gpus.memory * settings.tensor_parallel_size)
        flags += _for_memory(serving, serving.page, memory)
        if host.vllm and host.vllm >= COMPILES_ENCODER and memory >= ROOMY:
            compiled = json.dumps({"compile_mm_encoder": True})
            flags.append(VllmFlag("--compilation-config", compiled, "pictures are encoded faster", optional=True))
    return flags


def is_given(name: str, args: Sequence[str]) -> bool:
    """Whether `args` set this flag. vLLM also takes it abbreviated, with underscores, or with a dotted JSON key."""
    words = (arg.partition("=")[0].partition(".")[0].replace("_", "-") for arg in args)
    return any(SHORT_NAMES.get(word) == name or (len(word) > 3 and name.startswith(word)) for word in words)


def _api_servers(settings: ServerSettings, gpus: GpuGroup, host: Host) -> Iterator[VllmFlag]:
    """An API server decodes each picture and streams each token in one Python process, which a fast GPU outruns."""
    memory = (gpus.memory or 0) * settings.tensor_parallel_size
    wanted = min(round(memory / GPU_MEMORY_AN_API_SERVER), MOST_API_SERVERS) * settings.data_parallel_size
    by_cores = (host.cores // gpus.lanes - CORES_KEPT) // CORES_AN_API_SERVER
    by_memory = (host.memory // gpus.lanes - HOST_MEMORY_KEPT) // HOST_MEMORY_AN_API_SERVER
    servers = min(wanted, by_cores, by_memory)
    if servers > settings.data_parallel_size:  # Newer versions start that many anyway.
        reason = (
            f"one process cannot decode pictures for a GPU of {memory / GIB:.0f} GiB, and the host has "
            f"{count(host.cores, 'core')} and {host.memory / GIB:.0f} GiB for {count(gpus.lanes, 'lane')}"
        )
        yield VllmFlag("--api-server-count", str(servers), reason, optional=True)


def _for_memory(serving: Serving, page: PageDemand, memory: int) -> Iterator[VllmFlag]:
    cache = max(memory - serving.memory_needed, 0) + LEAST_CACHE
    if cache < SMALL_CACHE and page.most_tokens < serving.max_model_len:
        reason = f"the KV cache must hold a whole context within {memory / GIB:.0f} GiB, and no page needs a longer one"
        yield VllmFlag("--max-model-len", str(page.most_tokens), reason)
    pages = max(cache // page.cache_bytes, 1)
    seqs = min(1 << pages.bit_length(), MOST_SEQS)  # Room for more would cost memory and start-up time.
    yield VllmFlag("--max-num-seqs", str(seqs), f"the KV cache holds about {count(pages, 'page')}")
    tokens = next(tokens for least, tokens in STEP_TOKENS if memory >= least)
    reason = f"a larger step reads prompts faster, but takes more of the {memory / GIB:.0f} GiB from the KV cache"
    yield VllmFlag("--max-num-batched-tokens", str(tokens), reason)
