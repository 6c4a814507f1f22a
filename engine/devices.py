"""Finding the device that a name stands for."""

import ctypes
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from engine.compiler import limited
from engine.cuda.gpu import Gpu, find_gpu
from engine.errors import DeviceError
from engine.graph.ir import Graph
from engine.graph.load import load
from engine.graph.loading.files import PathOrBytes, Source, read

_SMALLEST_FOR_A_GPU = 2**22  # bytes: a CPU has run a smaller model before a GPU has started
_LARGEST_SHARE = 0.8  # of its memory: a run needs some too
_DENSE = {"MatMul", "Conv", "ConvTranspose", "Einsum", "Attention"}
_KERNELS_OF_THE_CPU_ALONE = {"RNN", "GRU", "LSTM", "MatMulInteger", "ConvInteger", "inferd.Forest"}


def gpu_for(device: str, model: PathOrBytes, files: Mapping[str, Path] | None) -> Gpu | None:
    """The one that `device` names, unless that is `auto` and the model is better off on the CPU."""
    gpu = gpu_named(device)
    if gpu and device == "auto" and not limited(_suits, gpu, read(model, files)):
        return None
    return gpu


def _suits(gpu: Gpu, source: Source) -> bool:
    names = set(_operators(load(*source).graph))  # Only then does the size include external data.
    fits = _SMALLEST_FOR_A_GPU <= source.size <= gpu.memory * _LARGEST_SHARE
    return fits and bool(names & _DENSE) and not names & _KERNELS_OF_THE_CPU_ALONE


def _operators(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield node.name
        for body in node.subgraphs.values():
            yield from _operators(body.graph)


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


def device_fault(device: str) -> str | None:
    """The fatal error after which this process can no longer use the device, if there was one."""
    gpu = gpu_named(device)
    return gpu.fault if gpu else None
