"""Times several engines so that none disturbs another, and drift reaches all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

ROUNDS = 4
PAUSE_SECONDS = 0.15
"""Engines' threads spin for a while after a run, and would take cores from the next engine."""
WARM_UP_SHARE = 0.25
MOST_CALLS_IN_A_BLOCK = 2000


def median_seconds(
    calls: Mapping[str, Call], seconds: float, *, pause: bool = True
) -> dict[str, float]:
    """The median time of each call, measured for about `seconds` in alternating blocks."""
    names = list(calls)
    samples: dict[str, list[float]] = {name: [] for name in names}
    block = seconds / ROUNDS
    for _ in range(ROUNDS):
        for name in names:
            time.sleep(PAUSE_SECONDS if pause else 0)
            _repeat(calls[name], block * WARM_UP_SHARE)
            samples[name] += _repeat(calls[name], block)
        names = names[1:] + names[:1]
    return {name: statistics.median(times) for name, times in samples.items()}


def _repeat(call: Call, seconds: float) -> list[float]:
    """The time of each call in a block, which has at least one."""
    times = []
    deadline = time.perf_counter() + seconds
    for _ in range(MOST_CALLS_IN_A_BLOCK):
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline:
            break
    return times
