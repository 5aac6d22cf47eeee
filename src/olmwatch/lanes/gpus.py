"""Which NVIDIA GPUs there are and how they are doing, according to NVML, which is not loaded until it is asked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from loguru import logger

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU, with the memory that was free when it was found."""

    index: int  # As nvidia-smi counts.
    uuid: str
    name: str
    total_memory: int | None  # Bytes. Unknown on a GPU that shares the machine's memory.
    free_memory: int | None
    capability: tuple[int, int] | None = None  # A P40 is 6.1, a V100 7.0, a T4 7.5 and an RTX 3060 8.6.
    reserved_memory: int = 0  # What the driver keeps of the total, even on an idle GPU.
    driver_cuda: tuple[int, int] | None = None  # The newest CUDA that its driver runs.

    @property
    def usable_memory(self) -> int | None:
        """The total as CUDA counts it, of which vLLM takes its share."""
        return None if self.total_memory is None else self.total_memory - self.reserved_memory

    @property
    def has_bfloat16(self) -> bool:
        return self.capability is None or self.capability >= (8, 0)

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True, slots=True)
class GpuReading:
    """One GPU at one moment. What the card does not report is None."""

    index: int
    name: str
    utilization: float | None  # From 0 to 1.
    used_memory: int | None  # Bytes.
    total_memory: int | None
    celsius: int | None
    watts: float | None
    joules: float | None  # Since the driver was loaded.


def find_gpus() -> list[Gpu] | None:
    """The machine's GPUs, or None if NVML cannot say. A driver that is there but broken gets a warning. Blocks."""
    import pynvml

    try:
        return _each_gpu(_describe, on_lost=logger.warning)
    except pynvml.NVMLError_LibraryNotFound:
        logger.debug("No NVIDIA driver is installed.")
    except pynvml.NVMLError as error:
        logger.warning(
            f"The NVIDIA driver is installed but does not work ({error}). "
            "See what nvidia-smi says; after an update of the driver, reboot."
        )
    return None


def pinned_to(*ids: int | str) -> dict[str, str]:
    """The variables with which a program sees only these GPUs."""
    # CUDA counts the fastest GPU first unless told otherwise; our indices are nvidia-smi's.
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, ids)), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def read_gpus() -> list[GpuReading]:
    """How each GPU is doing; nothing without a working driver. Blocks."""
    import pynvml

    try:
        return _each_gpu(_read, on_lost=logger.debug)
    except pynvml.NVMLError:
        return []


def _each_gpu(look: Callable[[int, object], T], on_lost: Callable[[str], None]) -> list[T]:
    import pynvml

    pynvml.nvmlInit()
    try:
        seen = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                seen.append(look(index, pynvml.nvmlDeviceGetHandleByIndex(index)))
            except pynvml.NVMLError as error:
                on_lost(f"GPU {index} does not answer ({error}). See what nvidia-smi says.")
        return seen
    finally:
        pynvml.nvmlShutdown()


def _describe(index: int, handle: object) -> Gpu:
    import pynvml

    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    capability = _if_supported(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    cuda = _if_supported(lambda _: pynvml.nvmlSystemGetCudaDriverVersion(), handle)
    return Gpu(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=_name(handle),
        total_memory=None if memory is None else memory.total,
        free_memory=None if memory is None else memory.free,
        capability=None if capability is None else (capability[0], capability[1]),
        reserved_memory=_reserved_memory(handle),
        driver_cuda=None if cuda is None else (cuda // 1000, cuda % 1000 // 10),
    )


def _reserved_memory(handle: object) -> int:
    """Only version 2 of NVML's query tells it from used memory. Old drivers and bindings lack that version."""
    import pynvml

    version = getattr(pynvml, "nvmlMemory_v2", None)
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle, version).reserved) if version else 0
    except pynvml.NVMLError:
        return 0


def _read(index: int, handle: object) -> GpuReading:
    import pynvml

    rates = _if_supported(pynvml.nvmlDeviceGetUtilizationRates, handle)
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    milliwatts = _if_supported(pynvml.nvmlDeviceGetPowerUsage, handle)
    millijoules = _if_supported(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    return GpuReading(
        index=index,
        name=_name(handle),
        utilization=None if rates is None else rates.gpu / 100,
        used_memory=None if memory is None else memory.used,
        total_memory=None if memory is None else memory.total,
        celsius=_if_supported(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        watts=None if milliwatts is None else milliwatts / 1000,
        joules=None if millijoules is None else millijoules / 1000,
    )


def _name(handle: object) -> str:
    import pynvml

    try:
        return str(pynvml.nvmlDeviceGetName(handle))
    except UnicodeDecodeError:  # Some drivers for WSL garble it.
        return "NVIDIA GPU"


def _if_supported(query: Callable[..., Any], *args: object) -> Any:
    import pynvml

    try:
        return query(*args)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission, pynvml.NVMLError_FunctionNotFound):
        return None
    except pynvml.NVMLError_Unknown:  # What WSL says of a figure that it lacks.
        return None
