"""Holding the run in progress to its limits, from wherever it has got to.

Little code needs this module. Every array that numpy makes in a run is counted before it is made,
and refused once time is up (`cpu/allocator.py`). That leaves Python's own objects, loops that make
no array, and single calls that compute far more than they store.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from engine.errors import BudgetError, DeadlineError, LimitError
from engine.limits import UNLIMITED, Limits

DEADLINE_ADDRESS, USED, ALLOWED, RUN_NUMBER = range(_WORDS := 4)

OBJECT_BYTES = 128
"""About what a short string or an array costs, besides its contents."""

_FIRST_ALLOWANCE = 2**16  # bytes that a run has without asking the budget
_SECONDS_PER_STEP = 4e-9  # a comparison in a sort, or a state of a regular expression

Item = TypeVar("Item")


class Meter:
    """Follows one run at a time. Generated code reads and updates its words."""

    def __init__(self) -> None:
        self.array = np.zeros(_WORDS, np.int64)
        self._words = self.array.data
        self._taken = 0
        self.start(UNLIMITED)

    def start(self, limits: Limits) -> None:
        self.limits, most, words = limits, limits.memory, self._words
        words[DEADLINE_ADDRESS] = limits.deadline.buffer_info()[0]
        words[ALLOWED] = _FIRST_ALLOWANCE if most > _FIRST_ALLOWANCE else most

    def stop(self) -> None:
        """What outlives the run is the caller's, and no longer counts."""
        self._words[RUN_NUMBER] += 1
        self._words[USED] = 0
        if self._taken:
            self.limits.budget.give_back(self._taken)
            self._taken = 0

    def require(self, size: int) -> None:
        """Make room for `size` more bytes, which are freed before anything else is allocated."""
        needed = self._words[USED] + size
        if needed <= self._words[ALLOWED]:
            return
        self.limits.refuse_above(needed)
        if self is _IDLE:
            return
        budget = self.limits.budget
        # Asking for a little more spares a run that grows by small steps from asking at each.
        for allowed in (min(needed + _FIRST_ALLOWANCE, self.limits.memory), needed):
            if budget.take(max(allowed - self._taken, 0)):
                self._taken, self._words[ALLOWED] = max(self._taken, allowed), allowed
                return
        raise BudgetError(
            f"the run needs {needed:,} bytes, but other runs hold {budget.held - self._taken:,} "
            f"of the memory budget of {budget.size:,}"
        )

    def charge(self, size: int) -> None:
        """Count `size` bytes until the run ends."""
        self.require(size)
        if self is not _IDLE:
            self._words[USED] += size

    @property
    def share_used(self) -> float:
        return self._words[USED] / max(self.limits.memory, 1)

    @contextmanager
    def capped(self, seconds: float, size: int) -> Iterator[None]:
        """Meanwhile, allow only so much more time and memory, or else raise LimitError."""
        if self is _IDLE:
            yield
            return
        outer = self.limits
        self.start(Limits(seconds, min(self.limits.memory, self._words[USED] + size), outer.budget))
        try:
            yield
        except (MemoryError, DeadlineError) as error:
            raise LimitError(str(error)) from error
        finally:
            self.start(outer)


_IDLE = Meter()
"""Serves all threads outside a metered run, so it counts nothing, and refuses only the absurd."""

METER = ContextVar("meter", default=_IDLE)
current = METER.get


def checked(items: Iterable[Item]) -> Iterator[Item]:
    """The items, for as long as the run may go on."""
    check = current().limits.check
    for item in items:
        check()
        yield item


def expect_work(steps: int) -> None:
    """Before a call that nothing can interrupt: refuse it now if it may outlast the deadline."""
    current().limits.check(steps * _SECONDS_PER_STEP)


def extent(array: Any) -> int:
    """Its size. An empty one still costs something for each of its rows, once it is listed."""
    return array.size or math.prod(length for length in array.shape if length)


def charge_objects(count: int, contents: int = 0) -> None:
    """Before making `count` of Python's objects, which hold `contents` bytes in all."""
    current().charge(count * OBJECT_BYTES + contents)
