"""The one place that imports the GPU's libraries, which are an optional extra."""

from types import ModuleType
from typing import NamedTuple

from engine.errors import DeviceError


class Libraries(NamedTuple):
    cupy: ModuleType
    special: ModuleType
    cublas_lt: ModuleType


def load() -> Libraries:
    try:
        import cupy
        import cupyx.scipy.special
        from nvmath.bindings import cublasLt
    except ImportError as error:
        reason = " ".join(str(error).split())
        raise DeviceError(
            f"a GPU needs the extra inferd[cuda13], or inferd[cuda12] for an older driver: {reason}"
        ) from error
    return Libraries(cupy, cupyx.scipy.special, cublasLt)
