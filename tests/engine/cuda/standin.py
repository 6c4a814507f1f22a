"""A GPU for machines that have none: streams, graphs and kernel launches, around `arrays.py`.

Each kernel is compiled by NVRTC for real, and then interpreted.
"""

import threading
import time
import weakref
from collections import Counter
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from cuda.bindings import nvrtc

from engine.cuda import libraries
from engine.cuda.codegen.printing import source
from engine.cuda.lowering import context
from tests.engine.cuda.arrays import TRAFFIC, DeviceArray, make_cupy, make_special
from tests.engine.cuda.cublas import Cublas
from tests.engine.cuda.interpreter import interpret


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


@cache
def compile_with_nvrtc(code, architecture="sm_90"):
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, f"{log.decode()}\n{code}"


class Driver:
    """Work runs as soon as it is queued, unless its stream is capturing."""

    def __init__(self):
        self.launches = Counter()
        """What has been started since the last `clear`, by name. A replay counts as `graph`."""
        self.streams_used = set()
        self.fault = None
        """While this is set, every wait raises it."""
        self.spoils_captures = False
        """As a thread does that waits for the whole device."""
        self.capacity = 2**40
        """For all that `cupy.empty` makes: weights, workspaces and results."""
        self._functions, self._streams = {}, weakref.WeakValueDictionary()
        self._allocations, self._counted = (weakref.WeakValueDictionary() for _ in range(2))
        self._thread, self._lock = threading.local(), threading.Lock()
        self._default_stream = _Stream(self)

    def install(self, patch):
        """Have `device="cuda"` give this."""
        stand_ins = self.libraries(patch)
        patch.setattr(libraries, "load", lambda: stand_ins)
        patch.setattr(context, "source", self.print_source)

    @property
    def used(self):
        with self._lock:
            return sum(array.nbytes for array in self._counted.values())

    def print_source(self, function):
        """Takes the printer's place, to learn which function each source is."""
        self._functions[code := source(function)] = function
        return code

    def libraries(self, patch):
        cupy, plain_data = make_cupy(), DeviceArray.data
        cupy.empty = partial(self._empty, cupy.empty)
        cupy.RawKernel = partial(_RawKernel, self)
        cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
        cupy.get_default_pinned_memory_pool = cupy.get_default_memory_pool
        cupy.cuda = SimpleNamespace(
            Device=_Device,
            Stream=partial(_Stream, self),
            alloc_pinned_memory=self._pinned,
            get_current_stream=lambda: self.current[-1],
            get_elapsed_time=lambda start, end: (end - start) * 1000,
            driver=SimpleNamespace(CUDADriverError=CUDARuntimeError),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError, getDeviceCount=lambda: 1, getDevice=lambda: 0
            ),
        )

        def data(array):
            self._note(array._array)
            return plain_data.fget(array)

        patch.setattr(DeviceArray, "data", property(data))
        patch.setattr(DeviceArray, "__cuda_array_interface__", None, raising=False)
        patch.setattr(DeviceArray, "base", None, raising=False)
        return libraries.Libraries(cupy, make_special(), Cublas(self))

    @property
    def current(self):
        return vars(self._thread).setdefault("streams", [self._default_stream])

    def enqueue(self, name, work, stream):
        assert stream == self.current[-1].ptr, "CuPy's own calls would be on another stream"
        if (captured := self._streams[stream].captured) is not None:
            captured.append(work)
            return
        self.launches[name] += 1
        self.streams_used.add(stream)
        with np.errstate(all="ignore"):
            work()

    def memory_at(self, address):
        """An empty view may start just past its buffer, so the nearest allocation counts."""

        def distance(array):
            offset = address - array.ctypes.data
            return max(-offset, offset - array.nbytes + 1, 0)

        with self._lock:
            array = min(self._allocations.values(), key=distance)
        return array.ravel("K").view(np.uint8), address - array.ctypes.data

    def _note(self, array):
        while isinstance(array.base, np.ndarray) and array.base.flags.forc:
            array = array.base
        with self._lock:
            self._allocations[id(array)] = array

    def _empty(self, empty, *arguments, **keywords):
        array = empty(*arguments, **keywords)
        if self.used + array.nbytes > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
        with self._lock:
            self._counted[id(array._array)] = array._array
        array._array.ravel("K").view(np.uint8)[-(2**22) :] = 0xFF  # NaN in every float type
        return array

    def _pinned(self, size):
        memory = _Pinned(size, np.uint8)
        self._note(memory)
        return memory


class _Pinned(np.ndarray):
    ptr = property(lambda self: self.ctypes.data)


class _Device:
    id, compute_capability, mem_info = 0, "90", (2**33, 2**34)

    def __init__(self, number):
        assert number == 0

    def use(self):
        pass

    __enter__ = use

    def __exit__(self, *_):
        pass


class _Stream:
    def __init__(self, driver, non_blocking=False):
        self._driver, self.ptr, self.captured = driver, id(self), None
        driver._streams[self.ptr] = self

    def __enter__(self):
        self._driver.current.append(self)
        return self

    def __exit__(self, *_):
        self._driver.current.pop()

    def synchronize(self):
        assert self.captured is None
        TRAFFIC.synchronisations += 1
        if self._driver.fault:
            raise self._driver.fault

    def record(self):
        return time.perf_counter()

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        captured, self.captured = self.captured, None
        if self._driver.spoils_captures:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated")

        def replay():
            for work in captured:
                work()

        return SimpleNamespace(launch=lambda on: self._driver.enqueue("graph", replay, on.ptr))


class _RawKernel:
    def __init__(self, driver, code, name):
        self._driver, self._code, self._name = driver, code, name

    def __sizeof__(self):
        """The driver is no part of a session."""
        return 0

    def compile(self):
        compile_with_nvrtc(self._code)

    def __call__(self, grid, block, arguments):
        driver, function = self._driver, self._driver._functions[self._code]
        assert block == (function.threads,)
        assert all(type(x) is int for x in arguments), "CuPy passes only these as 64 bits"
        run = partial(interpret, function, *grid, arguments, driver.memory_at)
        driver.enqueue(self._name, run, driver.current[-1].ptr)
