"""What one run at a time needs of a GPU: a stream, memory to work in, and its pending checks."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.cuda.blas import SCRATCH_BYTES, Blas
from engine.cuda.libraries import Libraries
from engine.errors import InputError
from engine.ops.namespace import Array


@dataclass(eq=False)
class Workspace:
    """cuBLAS's scratch, and then a program's intermediate tensors. Graphs hold its address."""

    memory: Array
    address: int
    size: int
    """Of the part after the scratch."""


@dataclass
class Check:
    holds: Array
    explain: Callable[[], str]
    label: str = ""


class Lane:
    def __init__(self, libraries: Libraries) -> None:
        self.cupy = cupy = libraries.cupy
        self.stream = self.own_stream = cupy.cuda.Stream(non_blocking=True)
        self.blas = Blas(libraries.cublas_lt)
        # Kernels write straight into pinned memory, so learning of no failure costs no transfer.
        pinned = cupy.cuda.alloc_pinned_memory(16)
        self._status, self.status_address = np.frombuffer(pinned, np.int64, 2), pinned.ptr
        self._status[:] = 0
        self.failures: dict[int, Callable[[int], str]] = {}
        """For each kernel since the last wait that can fail, what words its culprit."""
        self.checks: list[Check] = []
        self._workspaces: list[Workspace] = []

    def workspace(self, size: int) -> Workspace:
        """One that it outgrows is kept until the stream is done with it."""
        if not self._workspaces or self._workspaces[-1].size < size:
            size += size // 8
            memory = self.cupy.empty(SCRATCH_BYTES + size, np.uint8)
            self._workspaces.append(Workspace(memory, memory.data.ptr, size))
        return self._workspaces[-1]

    def drop_workspace(self) -> None:
        """Between runs."""
        self._workspaces.clear()

    def capture(self, launch: Callable[[], None]) -> Any | None:
        """A CUDA graph of what `launch` starts. Nothing runs meanwhile.

        None if another thread spoils it, as any wait for the whole device does.
        """
        stream, self.stream = self.stream, self.own_stream
        try:
            with self.own_stream:
                self.own_stream.begin_capture()
                try:
                    launch()
                finally:
                    graph = self.own_stream.end_capture()
        except self.cupy.cuda.runtime.CUDARuntimeError as error:
            if "StreamCapture" not in str(error):
                raise
            return None
        finally:
            self.stream = stream
        return graph

    def finish(self) -> None:
        """Wait for the stream, and raise for any check that has failed."""
        self.stream.synchronize()
        self.raise_failures()

    def raise_failures(self) -> None:
        """Once the stream has been waited for."""
        (failure, culprit), checks = self._status.tolist(), self.checks
        explain = self.failures.get(failure)
        self.forget()
        if explain:
            raise InputError(explain(culprit))
        if checks:
            verdicts = self.cupy.stack([check.holds.reshape(()) for check in checks]).get()
            if not verdicts.all():
                check = checks[verdicts.argmin()]
                raise InputError(f"{check.label}: {check.explain()}")

    def forget(self) -> None:
        self._status[0] = 0
        self.failures.clear()
        self.checks = []
        del self._workspaces[:-1]


LANE: ContextVar[Lane] = ContextVar("lane")
"""That of the run in progress."""
