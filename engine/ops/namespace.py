"""The array namespace that operator functions are written against."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import scipy.special
from numpy.typing import NDArray

from engine.ops import pieces

Array: TypeAlias = Any
"""A tensor of whichever namespace the operator was given."""

HostArray: TypeAlias = NDArray[Any]
"""A tensor in main memory, whose values may steer Python code."""


class Namespace:
    """An array module such as numpy or CuPy, with methods for where such modules differ."""

    is_device = False
    """Work is queued elsewhere: each call has a cost, and reading a value waits for them all."""

    def __init__(self, arrays: ModuleType, special: ModuleType) -> None:
        self._arrays = arrays
        self._special = special

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._arrays, name)
        setattr(self, name, member)
        return member

    def erf(self, x: Array) -> Array:
        return self._special.erf(x).astype(x.dtype, copy=False)

    def probit(self, x: Array) -> Array:
        return self._special.ndtri(x).astype(x.dtype, copy=False)

    def sliding_windows(self, x: Array, lengths: Sequence[int], axes: Sequence[int]) -> Array:
        """A view in which `axes` number the windows, and new last axes run through each."""
        return self.lib.stride_tricks.sliding_window_view(x, tuple(lengths), tuple(axes))

    def combine_at(self, ufunc: str, target: Array, index: tuple[Array, ...], terms: Array) -> None:
        """`ufunc.at`, for a target in C order."""
        getattr(self, ufunc).at(target, index, terms)

    def to_host(self, x: Array) -> HostArray:
        """Waits for the device: only for operators whose control flow depends on data."""
        return np.asarray(x)

    def resident(self, table: HostArray) -> Array:
        """A constant that was made at load. A device keeps its copy for as long as it lives."""
        return table

    def require(self, holds: Array, explain: Callable[[], str]) -> None:
        """Raises ValueError unless the one boolean in `holds` is true.

        A device raises when the run ends, so as not to wait: the caller must go on safely.
        """
        if not holds:
            raise ValueError(explain())


class _Numpy(Namespace):
    broadcast_to = staticmethod(pieces.broadcast_to)
    einsum = staticmethod(pieces.einsum)
    matmul = staticmethod(pieces.matmul)


NUMPY: Namespace = _Numpy(np, scipy.special)
