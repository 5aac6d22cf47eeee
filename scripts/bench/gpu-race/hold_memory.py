"""Take all but BYTES of the first visible GPU's memory, until killed, so that it has no more than a smaller card.

    python hold_memory.py BYTES

A share alone would not show that vLLM fits such a card: its CUDA context lies outside the share, and so does whatever
it fails to foresee.
"""

import ctypes
import signal
import sys

HELD = "The memory is held."


def hold_all_but(keep: int) -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if error := getattr(driver, function)(*arguments):
            sys.exit(f"{function} failed with CUDA error {error}. See what nvidia-smi says.")

    context, address, free, total = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(), ctypes.c_size_t()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    if free.value <= keep:
        sys.exit(f"The GPU has only {free.value / 2**30:.1f} GiB free. Name a smaller card.")
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(free.value - keep))


if __name__ == "__main__":
    hold_all_but(int(sys.argv[1]))
    print(HELD, flush=True)
    signal.pause()
