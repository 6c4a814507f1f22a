"""Time, in generated code."""

import sys
import time

from engine.cpu.codegen.function import Function
from engine.cpu.codegen.values import BOOL, INT64, Expr, Pointer
from engine.limits import NEVER
from engine.meter import DEADLINE_ADDRESS

# Linux's CLOCK_MONOTONIC_COARSE lags by a few milliseconds, and costs no more than a few loads.
_QUICK_CLOCK = 6 if sys.platform == "linux" else time.CLOCK_MONOTONIC


def nanoseconds(f: Function, clock: int = time.CLOCK_MONOTONIC) -> Expr:
    now = f.stack(INT64, 2)
    f.call("clock_gettime", clock, now)
    return now[0] * 10**9 + now[1]


def must_stop(f: Function, meter: Pointer) -> Expr:
    """Whether the run is cancelled or past its deadline. Once true, it stays so."""
    deadline = Pointer.at(meter[DEADLINE_ADDRESS], INT64).atomic_load()
    is_late = f.variable(f.constant(False, BOOL))
    with f.when(deadline < NEVER):
        is_late.value = nanoseconds(f, _QUICK_CLOCK) >= deadline
    return is_late.value
