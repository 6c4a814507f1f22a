"""One GPU: its namespace, its compiled kernels, and the lanes that runs borrow."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVar

from engine.cuda import libraries
from engine.cuda.lane import LANE, Lane
from engine.cuda.namespace import CupyNamespace
from engine.errors import DeviceError, DeviceLostError, DeviceMemoryError

Result = TypeVar("Result")

_NAMES_OF_A_FULL_DEVICE = ("MemoryAlloc", "OUT_OF_MEMORY", "ALLOC_FAILED")


class Gpu:
    def __init__(self, number: int) -> None:
        self._libraries = cupy, special, cublas_lt = libraries.load()
        self.number, self.name, self.cupy = number, f"cuda:{number}", cupy
        self.xp = CupyNamespace(cupy, special)
        cuda = cupy.cuda
        self._faults = (
            cuda.runtime.CUDARuntimeError,
            cuda.driver.CUDADriverError,
            cublas_lt.cuBLASLtError,
        )
        self.fault: str | None = None
        """The fatal error, once there has been one."""
        self._spare: deque[Lane] = deque()
        """None is ever dropped: closing its cuBLAS would wait for the whole device."""
        self.compile = lru_cache(maxsize=4096)(self._compile)
        try:
            if number >= (count := cuda.runtime.getDeviceCount()):
                raise DeviceError(f"the machine has {count}, numbered from 0")
            self._device = cuda.Device(number)
            self.has_tensor_cores = int(self._device.compute_capability) >= 80
            self.memory: int = self._device.mem_info[1]
            self.run(lambda: self.compile('extern "C" __global__ void probe() {}', "probe"))
        except Exception as error:  # each library has its own way to say that it is missing
            raise DeviceError(f"the GPU {self.name} cannot be used: {error}") from error

    def __sizeof__(self) -> int:
        """Lanes and kernels serve every session, and count in the footprint of none."""
        return 0

    def run(self, work: Callable[[], Result], on_callers_stream: bool = False) -> Result:
        """Do `work` in a lane of its own, and wait until the GPU has done it too.

        If the device is full it starts again, once the workspaces of past runs have been freed.
        """
        if self.fault:
            raise DeviceLostError(self.fault)
        previous = self.cupy.cuda.runtime.getDevice()
        for _ in range(2):
            try:
                self._device.use()
                return self._in_lane(work, on_callers_stream)
            except self.cupy.cuda.memory.OutOfMemoryError as error:
                reason = str(error)
            except self._faults as error:
                reason = str(error)
                if not any(name in reason for name in _NAMES_OF_A_FULL_DEVICE):
                    self._require_alive(error)  # which a full device might fail too
                    raise
            finally:
                if previous != self._device.id:
                    self.cupy.cuda.runtime.setDevice(previous)
            self.release()  # Out here, the failed run's frames no longer hold its arrays.
        raise DeviceMemoryError(f"the memory of {self.name} is full: {reason}")

    def release(self) -> None:
        """Give the driver back what no session or run is using."""
        with suppress(IndexError):  # runs may take the others meanwhile
            for _ in range(len(self._spare)):
                lane = self._spare.popleft()
                lane.drop_workspace()
                self._spare.append(lane)
        with self._device:
            self.cupy.get_default_memory_pool().free_all_blocks()
            self.cupy.get_default_pinned_memory_pool().free_all_blocks()

    def _in_lane(self, work: Callable[[], Result], on_callers_stream: bool) -> Result:
        try:
            lane = self._spare.pop()
        except IndexError:
            lane = Lane(self._libraries)
        lane.stream = self.cupy.cuda.get_current_stream() if on_callers_stream else lane.own_stream
        token = LANE.set(lane)
        try:
            with lane.stream:
                try:
                    return work()
                finally:
                    # A failed check comes before any error that its bad value went on to cause.
                    lane.finish()
        finally:
            LANE.reset(token)
            self._spare.append(lane)

    def _require_alive(self, error: Exception) -> None:
        """After a fatal error, CUDA fails every call that the process makes."""
        try:
            self.cupy.cuda.Stream(non_blocking=True).synchronize()
        except self._faults:
            self.fault = self.fault or f"{self.name} has failed: {error}"
            raise DeviceLostError(self.fault) from error

    def _compile(self, source: str, name: str) -> Any:
        kernel = self.cupy.RawKernel(source, name)
        kernel.compile()
        return kernel


find_gpu = cache(Gpu)
