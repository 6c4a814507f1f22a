"""Finding the device that a name stands for."""

import ctypes
import re
import sys
from contextlib import suppress
from functools import cache

from engine.cuda.gpu import Gpu, find_gpu
from engine.errors import DeviceError


def gpu_named(device: str) -> Gpu | None:
    """None for the CPU. `auto` is the first GPU, if that can be used."""
    if device == "auto":
        return _first_usable_gpu()
    if device == "cpu":
        return None
    if match := re.fullmatch(r"cuda(?::([0-9]{1,3}))?", device):
        return find_gpu(int(match[1] or 0))
    raise DeviceError(f"the device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")


@cache
def _first_usable_gpu() -> Gpu | None:
    # Importing CuPy takes a second, and is of no use without a driver.
    with suppress(DeviceError, OSError):
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return find_gpu(0)
    return None


def resolve_device(device: str) -> str:
    """`cpu` or `cuda:N`. Raises DeviceError, with the cause, if there is no such device."""
    gpu = gpu_named(device)
    return gpu.name if gpu else "cpu"


def device_memory(device: str) -> int | None:
    """The bytes of the device's own memory, or None for a device that uses the machine's."""
    gpu = gpu_named(device)
    return gpu.memory if gpu else None
