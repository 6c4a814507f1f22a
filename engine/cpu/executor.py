"""The one native function that runs a list of kernels, so that a model costs one call.

A program is a table of words: a header, then for each step its kernel's address, its number of
tasks, its length in words, and the kernel's arguments.
"""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property

from engine.cpu import threads
from engine.cpu.clock import must_stop, nanoseconds
from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import host
from engine.cpu.codegen.values import BYTE, INT64, Pointer
from engine.cpu.kernel import METER, WORKSPACE

STEPS, THREADS, POOL, ARRAYS, SCRATCH_OFFSET, SCRATCH_BYTES = range(HEADER_WORDS := 6)
STEP_WORDS = 3

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.py_object, ctypes.c_int64)


class Executor:
    """Holds the code of the worker threads too, so that a stored plan needs nothing compiled."""

    def __init__(self) -> None:
        self._code, self._worker = MachineCode(_write()), threads.worker()

    def __getstate__(self) -> dict[str, MachineCode]:
        return {"_code": self._code, "_worker": self._worker}

    @cached_property
    def execute(self) -> Callable[[int, tuple[object, ...], int], int]:
        """`execute(table, arrays, times)` gives 0, or the number from 1 of the step that failed,
        or in which the run had to stop.

        Base 0 is the null address, and base `n` the data of `arrays[n - 1]`, the first two being
        the workspace and the meter. Unless it is null, `times` receives each step's nanoseconds.
        The GIL is released.
        """
        return _SIGNATURE(self._code.address)

    def pool(self, thread_count: int) -> int:
        """The address of the process's pool, once it has workers enough."""
        threads.pool().provide(thread_count, self._worker)
        return threads.pool().address


executor = cache(Executor)


def _write() -> Function:
    f = Function(host(), [INT64, BYTE, INT64])
    table, arrays, times = f.parameters
    bases = _data_addresses(f, arrays, table)
    pool, failed = Pointer.at(table[POOL], INT64), Pointer.at(bases[WORKSPACE], INT64)
    failed[0] = 0
    timed = times.address() > 0
    threads.count_run(pool, +1)
    position, done, started = f.variable(HEADER_WORDS), f.variable(0), f.variable(0)
    for _ in f.while_(lambda: (done.value < table[STEPS]) & failed[0].equals(0)):
        step = table + position.value
        with f.when(timed):
            started.value = nanoseconds(f)
        threads.run_tasks(
            f,
            pool,
            kernel=step[0],
            tasks=step[1],
            arguments=step + STEP_WORDS,
            bases=bases,
            threads=table[THREADS],
            scratch=bases[WORKSPACE] + table[SCRATCH_OFFSET],
            scratch_bytes=table[SCRATCH_BYTES],
        )
        with f.when(timed):
            times[done.value] = nanoseconds(f) - started.value
        with f.when(must_stop(f, Pointer.at(bases[METER], INT64))):
            failed[0] = 1
        position.value += step[2]
        done.value += 1
    threads.count_run(pool, -1)
    f.return_if(failed[0] > 0, done.value)
    return f


def _data_addresses(f: Function, arrays: Pointer, table: Pointer) -> Pointer:
    """Asking numpy would cost a microsecond an array, as long as a small model's whole run.

    A tuple's items follow its fixed part, and an array's data pointer follows the object header:
    compiled extensions depend on both, through `PyTuple_GET_ITEM` and `PyArray_DATA`.
    """
    items = (arrays + tuple.__basicsize__).cast(INT64)
    bases = f.stack(INT64, table[ARRAYS] + 1)
    bases[0] = 0
    for number in f.range(table[ARRAYS]):
        bases[number + 1] = Pointer.at(items[number] + object.__basicsize__, INT64)[0]
    return bases
