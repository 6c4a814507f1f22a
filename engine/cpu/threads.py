"""The process's worker threads, which never leave generated code and so never need the GIL.

Each worker watches a mailbox. To share a step, the thread that runs the model lays out one seat
for each thread, holding a range of the step's tasks, and posts the seats to idle workers. Whoever
runs out of tasks takes half of another's, and an offer not yet taken up is withdrawn, so a step
never waits for a thread that has not started.
"""

import ctypes
import math
import os
import threading
from functools import cache
from pathlib import Path

import numpy as np

from engine.cpu.clock import must_stop, nanoseconds
from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import host
from engine.cpu.codegen.values import INT64, Expr, Index, Pointer, larger, smaller
from engine.cpu.kernel import METER
from engine.ops.namespace import HostArray

MAX_THREADS = 256
MAX_TASKS = 2**31 - 1

_SPIN_NANOSECONDS = 200_000  # longer than the gap between one run and the next
_RECORD = 16  # words that keep two threads' records on different cache lines

# The pool is a header, then a record for each worker.
# The header says where the runs in progress are counted: a word for each process that shares cores.
_WORKERS, _CORES, _OWN_COUNT, _FIRST_COUNT, _COUNTS, _COUNT_STRIDE, _PRIVATE_COUNT = range(7)
_MAILBOX, _LOCK = range(2)
_IDLE, _ASLEEP, _BUSY = range(3)  # any other value in a mailbox is the address of a seat

# A seat. Its range is `first << 32 | end`, so that one swap changes both.
_RANGE, _DONE, _NUMBER, _SEATS, _KERNEL, _ARGUMENTS, _BASES, _SCRATCH, _POSTED_TO = range(9)
_END = 2**32 - 1


def available_cores() -> int:
    """What affinity and the control group's quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, cgroup_quota(Path("/sys/fs/cgroup")) or MAX_THREADS, MAX_THREADS)


def cgroup_quota(root: Path) -> int | None:
    """In whole cores, from either version of the control group files."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (root / names[0]).exists():
            quota, period = " ".join((root / name).read_text() for name in names).split()
            return math.ceil(int(quota) / int(period)) if quota.isdigit() else None
    return None


class Pool:
    def __init__(self) -> None:
        self._memory = (ctypes.c_int64 * (_RECORD * MAX_THREADS))()
        self._worker: MachineCode | None = None
        self.address = ctypes.addressof(self._memory)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # workers outlive the interpreter

    def provide(self, threads: int, code: MachineCode) -> None:
        """Start workers, running `worker()`, until a run can use `threads`, its own included."""
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))
        with self._starting:
            self._worker = self._worker or code
            work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._worker.address)
            for number in range(self._memory[_WORKERS] + 1, threads):
                self._memory[number * _RECORD + _LOCK] = new_lock()
                record = self.address + 8 * number * _RECORD
                threading.Thread(
                    target=work, args=[record], name="inferd-worker", daemon=True
                ).start()
                self._memory[_WORKERS] = number
                self._memory[_CORES] = max(self._memory[_CORES], threads)

    def share(self, cores: int, counts: HostArray, own: int) -> None:
        self._counts = counts  # which must stay mapped
        header, first, stride = self._memory, counts.ctypes.data, counts.strides[0]
        header[_CORES], header[_OWN_COUNT] = cores, first + own * stride
        header[_FIRST_COUNT], header[_COUNTS], header[_COUNT_STRIDE] = first, len(counts), stride

    def _reset(self) -> None:
        """A forked child has none of its parent's workers, and starts as many of its own."""
        threads = self._memory[_WORKERS] + 1
        ctypes.memset(self._memory, 0, ctypes.sizeof(self._memory))
        self.share(available_cores(), np.asarray(self._memory)[_PRIVATE_COUNT:][:1], 0)
        self._starting = threading.Lock()
        if self._worker:
            self.provide(threads, self._worker)


_pool_lock = threading.Lock()
_pool = cache(Pool)


def pool() -> Pool:
    with _pool_lock:
        return _pool()


def share_cores(cores: int, counts: HostArray, own: int) -> None:
    """Divide `cores` among the runs of several processes. Each calls this before its first run.

    `counts` holds an int64 zero for each process, in memory that they share. This one's is `own`.
    """
    pool().share(cores, counts, own)


def count_run(pool: Pointer, change: int) -> None:
    """Concurrent runs divide the cores among themselves."""
    Pointer.at(pool[_OWN_COUNT], INT64).atomic("add", change)


def _fair_share(f: Function, pool: Pointer, wanted: Index) -> Expr:
    granted = f.variable(f.index(wanted))
    with f.when(granted.value > 1):  # the other processes' counts are costly to read
        runs = f.variable(0)
        for process in f.range(pool[_COUNTS]):
            address = pool[_FIRST_COUNT] + process * pool[_COUNT_STRIDE]
            runs.value += Pointer.at(address, INT64).atomic_load()
        granted.value = f.index(smaller(granted.value, larger(pool[_CORES] // runs.value, 1)))
    return granted.value


def run_tasks(
    f: Function,
    pool: Pointer,
    *,
    kernel: Expr,
    arguments: Pointer,
    bases: Pointer,
    tasks: Expr,
    threads: Expr,
    scratch: Expr,
    scratch_bytes: Expr,
) -> None:
    """Emit code that runs every task, on this thread and on as many workers as are free.

    Once the run must stop, no further task begins.
    """
    seats = f.stack(INT64, _RECORD * MAX_THREADS)
    count = _fair_share(f, pool, smaller(tasks, threads))
    with f.when(count.equals(1)):
        task, meter = f.variable(0), Pointer.at(bases[METER], INT64)
        for _ in f.while_(lambda: (task.value < tasks) & ~must_stop(f, meter)):
            f.call(kernel, arguments, bases, task.value, scratch)
            task.value += 1
    with f.when(count > 1):
        for number in f.range(count):
            seat = seats + number * _RECORD
            seat[_RANGE] = _range(tasks * number // count, tasks * (number + 1) // count)
            seat[_DONE], seat[_NUMBER], seat[_SEATS] = 0, number, count
            seat[_KERNEL], seat[_SCRATCH] = kernel, scratch + number * scratch_bytes
            seat[_ARGUMENTS], seat[_BASES] = arguments.address(), bases.address()
        posted = _post(f, pool, seats, count)
        f.call(_work(), seats)
        for number in f.range(1, posted):
            _collect(f, seats + number * _RECORD)


def _range(first: Expr, end: Index) -> Expr:
    return first << 32 | end


def _post(f: Function, pool: Pointer, seats: Pointer, count: Expr) -> Expr:
    """Offer seats from the second on. Returns the number of the first that found no worker."""
    next_seat, next_worker = f.variable(1), f.variable(1)
    for _ in f.while_(lambda: (next_seat.value < count) & (next_worker.value <= pool[_WORKERS])):
        worker, seat = pool + next_worker.value * _RECORD, seats + next_seat.value * _RECORD
        mailbox = worker + _MAILBOX
        state = mailbox.atomic_load()
        with f.when(state < _BUSY), f.when(mailbox.replace(state, seat.address())):
            with f.when(state.equals(_ASLEEP)):
                f.call("PyThread_release_lock", worker[_LOCK])
            seat[_POSTED_TO] = mailbox.address()
            next_seat.value += 1
        next_worker.value += 1
    return next_seat.value


def _collect(f: Function, seat: Pointer) -> None:
    """Withdraw the offer of a seat, or else wait until its worker has left it."""
    with f.when(~Pointer.at(seat[_POSTED_TO], INT64).replace(seat.address(), _IDLE)):
        patience = nanoseconds(f) + _SPIN_NANOSECONDS
        for _ in f.while_(lambda: (seat + _DONE).atomic_load().equals(0)):
            f.pause()
            with f.when(nanoseconds(f) > patience):
                f.call("sched_yield")  # the worker may be waiting for this very core


@cache
def _work() -> MachineCode:
    """Run a seat's tasks, and then the others', until none is left."""
    f = Function(host(), [INT64])
    (seat,) = f.parameters
    own, number, count = seat + _RANGE, seat[_NUMBER], seat[_SEATS]
    distance = f.variable(0)  # how many seats along from this one to look
    meter = Pointer.at(Pointer.at(seat[_BASES], INT64)[METER], INT64)
    for _ in f.while_(lambda: (distance.value < count) & ~must_stop(f, meter)):
        other = own + ((number + distance.value) % count - number) * _RECORD
        found = other.atomic_load()
        first, end = found >> 32, found & _END
        is_own = distance.value.equals(0)
        with f.when(first >= end):
            distance.value += 1
        with f.when((first < end) & is_own), f.when(own.replace(found, _range(first + 1, end))):
            f.call(seat[_KERNEL], seat[_ARGUMENTS], seat[_BASES], first, seat[_SCRATCH])
        middle = (first + end) // 2  # neighbours stay together: each prefetches for the next
        with f.when((first < end) & ~is_own), f.when(other.replace(found, _range(first, middle))):
            own.atomic("xchg", _range(middle, end))
            distance.value = f.index(0)
    return MachineCode(f)


@cache
def worker() -> MachineCode:
    return MachineCode(_write_worker())


def _write_worker() -> Function:
    f = Function(host(), [INT64])
    (record,) = f.parameters
    mailbox, lock, wait = record + _MAILBOX, record[_LOCK], 1
    f.call("PyThread_acquire_lock", lock, wait)  # held, so that the next attempt sleeps
    for _ in f.forever():
        bedtime = f.variable(nanoseconds(f) + _SPIN_NANOSECONDS)
        for _ in f.while_(lambda: mailbox.atomic_load().equals(_IDLE)):
            f.pause()
            with f.when(nanoseconds(f) > bedtime.value), f.when(mailbox.replace(_IDLE, _ASLEEP)):
                f.call("PyThread_acquire_lock", lock, wait)
                bedtime.value = nanoseconds(f) + _SPIN_NANOSECONDS
        offer = mailbox.atomic_load()
        with f.when(offer > _BUSY), f.when(mailbox.replace(offer, _BUSY)):
            seat = Pointer.at(offer, INT64)
            f.call(_work(), seat)
            mailbox.atomic("xchg", _IDLE)  # first, so that the next step finds this worker free
            (seat + _DONE).atomic("xchg", 1)
    return f
