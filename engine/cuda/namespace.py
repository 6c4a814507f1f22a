"""CuPy as the namespace of operator functions."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.cuda.codegen.printing import TYPES
from engine.cuda.differences import CupyFunctions
from engine.cuda.lane import LANE, Check
from engine.cuda.pinned import PinnedResults
from engine.ops.namespace import Array, HostArray

_DTYPES = {*TYPES, np.dtype(np.complex64), np.dtype(np.complex128)}


class CupyNamespace(CupyFunctions):
    def __init__(self, *modules: Any) -> None:
        super().__init__(*modules)
        self._resident: dict[int, Array] = {}
        self._pinned = PinnedResults(self._arrays)

    def holds(self, dtype: np.dtype[Any]) -> bool:
        return dtype in _DTYPES

    def upload(self, value: Any) -> Any:
        """Arrays, alone or in a sequence. What is there already, or cannot be, stays as it is."""
        if isinstance(value, list):
            return [*map(self.upload, value)]
        if isinstance(value, np.ndarray) and self.holds(value.dtype):
            return self.asarray(value, order="C")
        return value

    def download(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self.download, value)]
        return self.to_host(value) if isinstance(value, self.ndarray) else value

    def to_host(self, x: Array) -> HostArray:
        """A value that a failed check has spoilt must steer nothing."""
        if not isinstance(x, self.ndarray):
            return np.asarray(x)
        result: HostArray = x.get(out=self._pinned.like(x))
        lane = LANE.get()
        lane.raise_failures() if x.size else lane.finish()
        return result

    def resident(self, table: HostArray) -> Array:
        if (key := id(table)) not in self._resident:
            # It waits, since runs on other streams may find the copy at once.
            self._resident.setdefault(key, self.asarray(table, blocking=True))
            weakref.finalize(table, self._resident.pop, key, None)
        return self._resident[key]

    def require(self, holds: Array, explain: Callable[[], str]) -> None:
        LANE.get().checks.append(Check(holds, explain))

    def attribute_checks(self, label: str) -> None:
        """Name the node that made the latest checks."""
        for check in reversed(LANE.get().checks):
            if check.label:
                break
            check.label = label
