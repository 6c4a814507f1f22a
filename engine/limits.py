"""What a caller allows a run: time, memory, and a share of the memory that all runs have."""

import os
import threading
import time
from array import array
from pathlib import Path

from engine.errors import CancelledError, DeadlineError, LimitError

NEVER = 2**63 - 1
_CANCELLED = 0
_LONGEST = 2**32  # seconds


def machine_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The bytes that this process can have: the machine's, or its control group's limit."""
    files = cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"
    limits = [file.read_text().strip() for file in files if file.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


class MemoryBudget:
    """Bytes that concurrent runs share. Each holds the most that it has needed, until it ends."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        self._lock = threading.Lock()

    def take(self, amount: int) -> bool:
        """Whether that much was free."""
        with self._lock:
            fits = self.held + amount <= self.size
            self.held += amount if fits else 0
        return fits

    def give_back(self, amount: int) -> None:
        with self._lock:
            self.held -= amount


MACHINE = MemoryBudget(machine_memory() * 3 // 4)
"""The budget of runs that are given none."""


class Limits:
    """For one run, whose `seconds` count from now.

    `memory` caps the bytes that the run holds at one time, besides its inputs and the weights.
    """

    __slots__ = ("budget", "deadline", "memory", "seconds")

    def __init__(
        self,
        seconds: float | None = None,
        memory: int | None = None,
        budget: MemoryBudget | None = None,
    ) -> None:
        self.seconds = seconds
        self.budget = budget = budget or MACHINE
        self.memory = memory if memory is not None and memory < budget.size else budget.size
        end = NEVER
        if seconds is not None and seconds < _LONGEST:
            end = time.monotonic_ns() + (int(seconds * 1e9) if seconds > 0 else 0)
        self.deadline = array("q", [end])
        """One word, in the monotonic clock's nanoseconds, which generated code watches."""

    def cancel(self) -> None:
        """Stop the run, from any thread, whether or not it has begun."""
        self.deadline[0] = _CANCELLED

    def allow(self, size: int) -> None:
        """Raise the memory limit by `size` bytes, as far as the budget goes."""
        self.memory = min(self.memory + size, self.budget.size)

    def refuse_above(self, size: int) -> None:
        if size > self.memory:
            raise LimitError(
                f"the run needs at least {size:,} bytes, over its memory limit of {self.memory:,}"
            )

    def check(self, needed: float = 0) -> None:
        """Raise unless the run may go on, for at least `needed` more seconds."""
        if time.monotonic_ns() + needed * 1e9 < self.deadline[0]:
            return
        if self.deadline[0] == _CANCELLED:
            raise CancelledError("the run was cancelled")
        if self.seconds is not None:
            raise DeadlineError(f"the run needs more than its time limit of {self.seconds:.3g} s")


UNLIMITED = Limits()
