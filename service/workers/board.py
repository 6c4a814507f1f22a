"""Numbers in memory that all workers share, for what changes too often to be asked about."""

import mmap

import numpy as np

from engine import MemoryBudget, share_cores

_WORDS = 16  # in a row, so that no two workers write to one cache line
_RUNS, _RUN_MEMORY, _GPU_RUN_MEMORY = range(3)


class Board:
    """A row for each worker, which only that worker writes. Forked processes see the same one."""

    def __init__(self, workers: int) -> None:
        memory = mmap.mmap(-1, 8 * _WORDS * workers)
        self._table = np.frombuffer(memory, np.int64).reshape(workers, _WORDS)

    def clear(self, worker: int) -> None:
        """What a dead worker held is free again."""
        self._table[worker] = 0

    def share_cores(self, worker: int, cores: int) -> None:
        share_cores(cores, self._table[:, _RUNS], worker)

    def memory_budget(self, worker: int, size: int, on_gpu: bool = False) -> MemoryBudget:
        column = self._table[:, _GPU_RUN_MEMORY if on_gpu else _RUN_MEMORY]
        return _SharedBudget(size, column.data, worker)


class _SharedBudget(MemoryBudget):
    """It takes first and looks afterwards, so it needs no lock that a dying worker could keep."""

    def __init__(self, size: int, held_by: memoryview, worker: int) -> None:
        super().__init__(size)
        self._held_by, self._worker = held_by, worker

    def take(self, amount: int) -> bool:
        self.give_back(-amount)
        if sum(self._held_by) <= self.size:
            return True
        self.give_back(amount)
        self.held = sum(self._held_by)  # for the refusal's message
        return False

    def give_back(self, amount: int) -> None:
        with self._lock:
            self._held_by[self._worker] -= amount
