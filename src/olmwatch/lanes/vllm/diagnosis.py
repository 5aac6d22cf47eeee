"""From hundreds of lines of vLLM's tracebacks to one, with a remedy."""

import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from olmwatch.lanes.vllm.transcript import split_level

LONGEST_QUOTE = 240
SEE_THE_LOG = "The debug log has all that vLLM printed."


class Cause(StrEnum):
    PROGRAM = auto()
    FLAG = auto()
    DRIVER = auto()
    NO_GPU = auto()
    GATED = auto()
    NO_MODEL = auto()
    NETWORK = auto()
    DISK = auto()
    PORT = auto()
    GPU_BUSY = auto()
    MEMORY = auto()
    NCCL = auto()
    COMPILER = auto()
    OTHER = auto()


HOPELESS = {Cause.PROGRAM, Cause.FLAG, Cause.DRIVER, Cause.GATED, Cause.NO_MODEL}


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause
    message: str

    @property
    def hopeless(self) -> bool:
        """Trying again will not help until somebody changes something."""
        return self.cause in HOPELESS


# The first that matches wins. One fault drags others along, so the roots stand above their consequences.
SIGNS = [
    (
        Cause.FLAG,
        r"error: (unrecognized arguments|argument |ambiguous option)",
        "it does not accept its arguments",
        "Correct server.extra_args: `vllm serve --help=all` lists what this version takes.",
    ),
    (
        Cause.DRIVER,
        r"driver on your system is too old|driver version is insufficient|unsupported toolchain"
        r"|unsupported display driver / cuda driver|forward compatibility was attempted",
        "the NVIDIA driver is too old for this vLLM",
        "Update the driver, or install a vLLM that was built for the CUDA version that nvidia-smi shows.",
    ),
    (
        Cause.GATED,
        r"GatedRepoError|gated repo|is restricted\. You must",
        "the model is gated",
        "Accept its terms on the model hub, and set HF_TOKEN in server.env.",
    ),
    (
        Cause.DISK,
        r"No space left on device|Disk quota exceeded|Read-only file system",
        "it cannot write its files",
        "Make room, or set HF_HOME and VLLM_CACHE_ROOT in server.env to a folder that has some.",
    ),
    (
        Cause.NETWORK,
        r"couldn't connect to|NameResolutionError|Temporary failure in name resolution|Network is unreachable"
        r"|LocalEntryNotFoundError|OfflineModeIsEnabled|ProxyError|HTTPS?ConnectionPool|httpx\.Connect",
        "the model is not on this machine, and the model hub cannot be reached",
        "Check the network and HTTPS_PROXY, or set server.model to a folder that holds the model.",
    ),
    (
        Cause.NO_MODEL,
        r"RepositoryNotFoundError|RevisionNotFoundError|Repository Not Found|is not a local folder and is not a valid"
        r"|Invalid repository ID or local directory|HFValidationError|Repo id must|Cannot find any model weights",
        "the model was not found",
        "Set server.model to a model's id on the hub, or to a folder that holds one. A private model needs HF_TOKEN.",
    ),
    (
        Cause.PORT,
        r"(?i)address already in use",
        "its port is taken",
        "Stop the program that has it, or choose another server.port.",
    ),
    (
        Cause.GPU_BUSY,
        r"Free memory on device .* is less than desired",
        "too little GPU memory is free",
        "Stop the other programs that nvidia-smi shows, or lower server.gpu_memory_utilization.",
    ),
    (
        Cause.MEMORY,
        r"No available memory for the cache blocks|larger than the available KV cache memory"
        r"|larger than the maximum number of tokens that can be stored",
        "it is out of GPU memory for its cache",
        "Raise server.gpu_memory_utilization, lower server.max_model_len, or use a GPU with more memory.",
    ),
    (
        Cause.MEMORY,
        r"OutOfMemoryError|CUDA (error: )?out of memory|Cuda failure.*out of memory",
        "it ran out of GPU memory",
        "Stop other programs on the GPU, or lower server.gpu_memory_utilization or server.max_num_seqs.",
    ),
    (
        Cause.NCCL,
        r"NCCL error|nccl\w+Error|DistBackendError",
        "its GPUs cannot talk to each other through NCCL",
        "Set server.tensor_parallel_size and server.data_parallel_size to 1, or NCCL_P2P_DISABLE=1 in server.env.",
    ),
    (
        Cause.COMPILER,
        r"Failed to find C compiler|Could not find nvcc|nvcc: not found|Python\.h: No such file|InvalidCxxCompiler"
        r"|No such file or directory: '[^']*\b(ninja|nvcc|gcc|g\+\+|cc)'|CUDA_HOME environment variable is not set",
        "it lacks a tool to compile its kernels",
        "Install gcc, Python's headers (python3-dev) and the CUDA toolkit, or set CC and CUDA_HOME in server.env.",
    ),
    (
        Cause.NO_GPU,
        r"Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver|CUDA unknown error",
        "it finds no GPU",
        "Check that nvidia-smi works for this user, and that --gpus names a GPU that it shows.",
    ),
]

EXCEPTION = re.compile(r"\s*[\w.]*(Error|Exception): \S")
# What the outer processes say when an inner one has died.
ECHO = re.compile(r"See (root cause|stack trace)|EngineDeadError|initialization failed|died unexpectedly")


def diagnose(lines: Iterable[str], status: int | None) -> Failure:
    """Why vLLM ended, from the last lines that it printed and its exit status."""
    # A healthy start warns of much that sounds like a fault.
    said = [text for level, text in map(split_level, lines) if level not in ("DEBUG", "INFO", "WARNING")]
    for cause, pattern, what, remedy in SIGNS:
        if evidence := next(filter(re.compile(pattern).search, reversed(said)), None):
            return Failure(cause, f"{what} ({_quote(evidence)}). {remedy}")
    if status == -signal.SIGKILL:
        return Failure(Cause.OTHER, "it was killed. If nobody did that, look in `journalctl -k` for a lack of memory.")
    errors = [text for text in said if EXCEPTION.match(text)]
    telling = [text for text in errors if not ECHO.search(text)] or errors or said
    last_words = f" ({_quote(telling[-1])})" if telling else ""
    return Failure(Cause.OTHER, f"{_ending(status)}{last_words}. {SEE_THE_LOG}")


def cannot_run(error: OSError) -> Failure:
    return Failure(
        Cause.PROGRAM if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError) else Cause.OTHER,
        f"{error.filename or 'it'} cannot be run ({error.strerror}). Install olmwatch[gpu], or set server.command.",
    )


def port_taken(port: int) -> Failure:
    return Failure(Cause.PORT, f"port {port} is in use. Stop the program that has it, or choose another server.port.")


def _ending(status: int | None) -> str:
    if status is None:
        return "the process that guards it was killed"
    return f"it was ended by signal {-status}" if status < 0 else f"it exited with status {status}"


def _quote(text: str) -> str:
    text = " ".join(text.split())
    return text.rstrip(".") if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "..."
