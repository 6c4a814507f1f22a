"""Steady timings of a run's steps, for `inferd profile` and the console."""

from collections.abc import Mapping
from statistics import median
from time import monotonic
from typing import Any

from engine import Limits, Session, StepProfile

_MIN_RUNS, _MAX_RUNS = 3, 101
_SECONDS = 1.0


def median_steps(
    session: Session, feeds: Mapping[str, Any], limits: Limits | None = None
) -> tuple[list[StepProfile], int]:
    """Each step with its median time, and the number of runs. The session should be warm."""
    runs: list[list[StepProfile]] = []
    enough = monotonic() + _SECONDS
    while len(runs) < _MIN_RUNS or (len(runs) < _MAX_RUNS and monotonic() < enough):
        runs.append(session.profile(feeds, limits=limits))
    steps = [
        same[-1]._replace(seconds=median(step.seconds for step in same))
        for same in zip(*runs, strict=True)
    ]
    return steps, len(runs)
