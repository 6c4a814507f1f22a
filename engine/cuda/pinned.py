"""Pinned memory for large results, which a download fills several times as fast."""

import weakref
from collections import Counter
from typing import Any

import numpy as np

from engine.ops.namespace import Array, HostArray

_SMALLEST, _MOST = 2**18, 2**30  # bytes


class PinnedResults:
    """Keeps to a cap, since callers may keep results and the system cannot page them out.

    CuPy's pool rounds a size up to a power of two, and keeps each freed block for that size alone.
    """

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._lent: dict[int, int] = {}
        self._pooled: Counter[int] = Counter()
        """How many blocks of each size the pool has made."""

    def like(self, x: Array) -> HostArray | None:
        """None where ordinary memory will have to do."""
        if x.nbytes < _SMALLEST:
            return None
        size = 1 << (x.nbytes - 1).bit_length()
        needed: Counter[int] = Counter([size, *self._lent.copy().values()])
        if sum(needed.elements()) > _MOST:
            return None
        self._pooled = self._pooled | needed
        if sum(self._pooled.elements()) > _MOST:
            self._cupy.get_default_pinned_memory_pool().free_all_blocks()
            self._pooled = needed
        try:
            array = np.frombuffer(self._cupy.cuda.alloc_pinned_memory(size), x.dtype, x.size)
        except self._cupy.cuda.runtime.CUDARuntimeError:
            return None
        self._lent[id(array)] = size
        weakref.finalize(array, self._lent.pop, id(array))
        return array.reshape(x.shape)
