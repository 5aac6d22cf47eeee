"""Which GPUs each vLLM gets, what share of their memory, and why the others are passed over."""

import argparse
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from olmwatch.engines import catalogue
from olmwatch.engines.protocol import Serving
from olmwatch.errors import SettingsError
from olmwatch.lanes.gpus import Gpu
from olmwatch.settings.schema import MIB, ServerSettings
from olmwatch.vllm_builds import NEWER, PINNED, dotted, why_not_pinned
from olmwatch.wording import gib

# The share of a GPU that vLLM takes by default, in 0.11.2 and in 0.26.0. It will not start unless that is free.
# 0.35.0 takes all that is free where it can, unless it is given a share.
VLLM_DEFAULT_SHARES = (0.9, 0.92)
# vLLM's CUDA context and CUDA graphs lie outside its share. The context takes 518 MiB on an H200, and about half of
# that on a 12 GB card.
HEADROOM = 768 * MIB
TIGHT_HEADROOM = 512 * MIB  # On a GPU that only just holds the model.
CONTEXT = 256 * MIB  # The least that the CUDA context takes.
NEARLY = 0.9  # With this much of what the model needs, a shorter context may still fit.


@dataclass(frozen=True, slots=True)
class GpuGroup:
    """The GPUs of one vLLM. With no ids, it sees whatever we see."""

    ids: tuple[str, ...] = ()
    memory_utilization: float | None = None  # Set where vLLM's default would not fit.
    has_bfloat16: bool = True
    memory: int | None = field(default=None, compare=False)  # The usable bytes of the smallest.
    lanes: int = field(default=1, compare=False)  # How many groups share the host, this one included.

    @property
    def lane_name(self) -> str:
        return f"gpu{'+'.join(self.ids)}"


@dataclass(frozen=True, slots=True)
class GpuPlan:
    """The groups of GPUs that get a vLLM each, and what kept the other GPUs out."""

    groups: list[GpuGroup] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # For the log.
    busy: bool = False  # There are GPUs that could serve, but other programs have them.
    unfit: list[Gpu] = field(default_factory=list)  # Passed over as too old or too small for the model.
    obstacles: list[str] = field(default_factory=list)  # Why vLLM would not start on others, each with its remedy.
    noted: list[Gpu] = field(default_factory=list)  # Those that have a note of their own, about what is wrong.


Obstacle = Callable[[Gpu], str | None]  # Why vLLM would not start on a GPU that suits the model, if so.


def plan_gpus(
    found: Sequence[Gpu] | None,
    wanted: Sequence[str] | None,
    environ: Mapping[str, str],
    settings: ServerSettings,
    serving: Serving,
    obstacle: Obstacle = lambda _: None,
) -> GpuPlan:
    """Share out the GPUs: those `wanted` by name, or else every visible one that can run the model."""
    if wanted is not None and list(wanted) != ["auto"]:
        return _plan_named(found, wanted, settings, serving, obstacle)
    if not found:
        return GpuPlan()
    visible, notes = _visible(found, environ.get("CUDA_VISIBLE_DEVICES"))
    usable: list[Gpu | str] = []
    unfit, obstacles, busy = [], [], 0
    for gpu in visible:
        if isinstance(gpu, str):
            usable.append(gpu)
        elif reason := _too_old(gpu, serving):
            notes.append(f"Passing over {gpu}: {reason}. To use it, {other_engine([gpu])}.")
            unfit.append(gpu)
        elif reason := _too_small(gpu, serving):
            notes.append(f"Passing over {gpu}: {reason}. To use it, {other_engine([gpu])}; or name it in --gpus.")
            unfit.append(gpu)
        elif reason := obstacle(gpu):
            notes.append(f"Passing over {gpu}: {reason}.")
            obstacles.append(f"{gpu}: {reason}")
        elif reason := _too_full(gpu, settings, serving):
            notes.append(f"Passing over {gpu}: {reason}. {_to_make_room(gpu, settings, serving)}.")
            busy += 1
        else:
            usable.append(gpu)
    noted = [gpu for gpu in visible if isinstance(gpu, Gpu) and gpu not in usable]
    if len(usable) < _group_size(settings) <= len(usable) + busy:
        return GpuPlan(notes=notes, busy=True, unfit=unfit, noted=noted)
    plan = _grouped(usable, notes, settings, serving, at_hand=len(usable) + busy)
    return replace(plan, unfit=unfit, obstacles=obstacles, noted=noted)


def asked_share(settings: ServerSettings) -> float | None:
    """The share of a GPU's memory that the user gives vLLM, if any. server.extra_args has the last word on it."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--gpu-memory-utilization", dest="share", type=float, default=0)
    try:
        share: float = parser.parse_known_args([arg.replace("_", "-") for arg in settings.extra_args])[0].share
    except argparse.ArgumentError:
        share = 0  # vLLM will refuse it, and its message is reported.
    return share if 0 < share <= 1 else settings.gpu_memory_utilization


def other_engine(gpus: Sequence[Gpu]) -> str:
    """Advice for GPUs that cannot run the model: the engines that would suit one of them."""
    suited = [
        f"--engine {name}{' (after scripts/install --newer-vllm)' if engine.serving.min_vllm else ''}"
        for name, engine in catalogue.BUILT_IN.items()
        if name != catalogue.DEFAULT and any(_would_suit(gpu, engine.serving) for gpu in gpus)
    ]
    return f"choose {' or '.join(suited)}" if suited else "run a server that supports it, or else choose --engine cpu"


def _would_suit(gpu: Gpu, serving: Serving) -> bool:
    oldest = (NEWER if serving.min_vllm or why_not_pinned() else PINNED).oldest_gpu
    return (gpu.capability or oldest) >= oldest and not _too_small(gpu, serving)


def _plan_named(
    found: Sequence[Gpu] | None, wanted: Sequence[str], settings: ServerSettings, serving: Serving, obstacle: Obstacle
) -> GpuPlan:
    chosen: list[Gpu | str] = []
    notes, noted = [], []
    for name in wanted:
        gpu = name if found is None else _look_up(found, name)
        if gpu is None:
            there = ", ".join(map(str, found or ())) or "none"
            raise SettingsError(f"--gpus: {name!r} does not name one GPU. Use an index or a UUID. There are: {there}.")
        if gpu in chosen:
            raise SettingsError(f"--gpus names {gpu} twice. Name each GPU once.")
        chosen.append(gpu)
        if isinstance(gpu, str):
            continue
        if reason := _too_old(gpu, serving):
            raise SettingsError(
                f"--gpus: {gpu} cannot run {settings.model or serving.model}: {reason}. "
                f"Name another GPU, or to use this one, {other_engine([gpu])}."
            )
        if reason := obstacle(gpu):
            raise SettingsError(f"--gpus: {gpu}: {reason}.")
        if reason := _too_small(gpu, serving) or _too_full(gpu, settings, serving):
            notes.append(f"vLLM may not start on {gpu}: {reason}.")
            noted.append(gpu)
    return replace(_grouped(chosen, notes, settings, serving, at_hand=len(chosen)), noted=noted)


def _look_up(found: Sequence[Gpu], name: str) -> Gpu | str | None:
    if name.startswith("MIG-"):  # A slice of a GPU is not among those found: CUDA will judge it.
        return name
    if name.isdecimal():
        matches = [gpu for gpu in found if gpu.index == int(name)]
    else:
        matches = [
            gpu for gpu in found if name.upper().startswith("GPU-") and gpu.uuid.upper().startswith(name.upper())
        ]
    return matches[0] if len(matches) == 1 else None


def _visible(found: Sequence[Gpu], variable: str | None) -> tuple[list[Gpu | str], list[str]]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: the list ends at the first entry that names no GPU."""
    if variable is None:
        return list(found), []
    visible: list[Gpu | str] = []
    for name in map(str.strip, variable.split(",")):
        gpu = _look_up(found, name)
        if gpu is None and not visible:
            return [], [f"CUDA_VISIBLE_DEVICES={variable!r} hides every GPU."]
        if gpu is None:
            return visible, [f"CUDA_VISIBLE_DEVICES={variable!r} counts only up to {name!r}, which names no GPU."]
        if gpu not in visible:
            visible.append(gpu)
    return visible, []


def _too_old(gpu: Gpu, serving: Serving) -> str | None:
    if gpu.capability is None or serving.min_capability is None or gpu.capability >= serving.min_capability:
        return None
    has, needs = dotted(gpu.capability), dotted(serving.min_capability)
    return f"it has compute capability {has}, and this vLLM needs {needs} for the model's FP8 weights"


def _too_small(gpu: Gpu, serving: Serving) -> str | None:
    needed = serving.memory_needed + CONTEXT
    if gpu.usable_memory is None or gpu.usable_memory >= needed:
        return None
    return f"it is too small, with {gib(gpu.usable_memory)} of memory where the model needs {gib(needed)}"


def _too_full(gpu: Gpu, settings: ServerSettings, serving: Serving) -> str | None:
    if gpu.usable_memory is None or gpu.free_memory is None:
        return None
    if share := asked_share(settings):
        key = "gpu_memory_utilization" if share == settings.gpu_memory_utilization else "extra_args"
        needed, asker = share * gpu.usable_memory, f"the share of {share} in server.{key} asks for"
    else:
        needed, asker = serving.memory_needed + CONTEXT, "the model needs"
    if gpu.free_memory >= needed:
        return None
    return f"only {gib(gpu.free_memory)} of its memory is free, and {asker} {gib(needed)}"


def _to_make_room(gpu: Gpu, settings: ServerSettings, serving: Serving) -> str:
    if asked_share(settings) or (gpu.free_memory or 0) < NEARLY * serving.memory_needed:
        return "nvidia-smi shows what is using it"
    return "Close what nvidia-smi shows on it, such as a desktop, or try it in --gpus with a lower server.max_model_len"


def _grouped(
    gpus: Sequence[Gpu | str], notes: list[str], settings: ServerSettings, serving: Serving, at_hand: int
) -> GpuPlan:
    size = _group_size(settings)
    if 0 < at_hand < size:
        raise SettingsError(
            f"server.tensor_parallel_size = {settings.tensor_parallel_size} and server.data_parallel_size = "
            f"{settings.data_parallel_size} take {size} GPUs, but there are only {at_hand} to use. Lower them."
        )
    whole = len(gpus) - len(gpus) % size
    plan = GpuPlan(notes=list(notes))
    for start in range(0, whole, size):
        members = gpus[start : start + size]
        known = [gpu for gpu in members if isinstance(gpu, Gpu)]
        shares = (_share_of(gpu, serving.memory_needed) for gpu in known)
        share = None if asked_share(settings) else min(filter(None, shares), default=None)
        has_bfloat16 = all(gpu.has_bfloat16 for gpu in known)
        memory = min(filter(None, (gpu.usable_memory for gpu in known)), default=None)
        plan.groups.append(GpuGroup(_ids(members), share, has_bfloat16, memory, lanes=whole // size))
        if share:
            plan.notes.append(f"vLLM will take {share:.0%} of GPU {','.join(_ids(members))}, to fit what is free.")
    if left := _ids(gpus[whole:]):
        plan.notes.append(f"GPU {','.join(left)} is left over, because each vLLM takes {size}.")
    return plan


def _share_of(gpu: Gpu, needed: int) -> float | None:
    """A gpu_memory_utilization for a GPU on which vLLM's default is more than is free, or less than the model needs."""
    total, free = gpu.usable_memory, gpu.free_memory
    if not total or not free or free < max(NEARLY * needed, 2 * HEADROOM):
        return None  # No share would do now. The default may, once the GPU has been freed.
    least, most = (share * total for share in VLLM_DEFAULT_SHARES)
    if needed <= least and most <= free - HEADROOM:
        return None
    roomy = math.floor(100 * (free - HEADROOM) / total) / 100
    if roomy * total >= needed:
        return roomy
    return math.floor(1000 * min(needed, free - TIGHT_HEADROOM) / total) / 1000


def _group_size(settings: ServerSettings) -> int:
    return settings.tensor_parallel_size * settings.data_parallel_size


def _ids(gpus: Sequence[Gpu | str]) -> tuple[str, ...]:
    # Indices, because vLLM 0.11.2 fails on a UUID.
    return tuple(str(gpu.index) if isinstance(gpu, Gpu) else gpu for gpu in gpus)
