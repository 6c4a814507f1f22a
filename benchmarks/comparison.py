"""Checks what each contender answers, and times those that are right."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.tensors import Feed, Run
from engine import Session
from service.measuring import timing
from service.measuring.accuracy import relative_error


@dataclass
class Outcome:
    """How one contender did on one case."""

    seconds: float | None = None
    """The median time of a run; None unless its answer was right."""
    error: float | None = None
    """Relative L2 distance from the reference; None if no comparable answer came."""
    problem: str | None = None
    answered: bool = True


@dataclass
class Contender:
    run: timing.Call
    outputs: Callable[[Any], Sequence[Any]] = list
    """Reads the model's outputs from what `run` returned. It is not timed."""


Loader = Callable[[], Run | Contender]


def load_session(model: Path | bytes, threads: int | None) -> Session:
    return Session(model, device="cpu", threads=threads, cache_dir="off")


def session_run(session: Session, feed: Feed) -> Run:
    return lambda: session.run(None, feed)


def compare(
    loaders: Mapping[str, Loader], expected: Sequence[Any], tolerance: float, seconds: float
) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    right: dict[str, timing.Call] = {}
    for name, load in loaders.items():
        try:
            loaded = load()
            contender = loaded if isinstance(loaded, Contender) else Contender(loaded)
            outcomes[name] = _check(contender, expected, tolerance)
        except Exception as failure:  # Whatever an engine raises is a result to report.
            problem = " ".join(f"{type(failure).__name__}: {failure}".split())
            outcomes[name] = Outcome(problem=problem, answered=False)
        if outcomes[name].problem is None:
            right[name] = contender.run
    for name, median in timing.median_seconds(right, seconds).items():
        outcomes[name].seconds = median
    return outcomes


def _check(contender: Contender, expected: Sequence[Any], tolerance: float) -> Outcome:
    # Twice, because the timed runs reuse the buffers and plans of the first.
    error = max(relative_error(contender.outputs(contender.run()), expected) for _ in range(2))
    if math.isinf(error):
        return Outcome(problem="outputs differ in shape, type, text or finiteness")
    if error > tolerance:
        return Outcome(error=error, problem=f"relative error {error:.1e} is over {tolerance:g}")
    return Outcome(error=error)


def fastest(*outcomes: Outcome) -> Outcome:
    """The quickest right one, or else the first."""
    return min(outcomes, key=lambda outcome: outcome.seconds or math.inf)


def ratio(ours: Outcome, theirs: Outcome) -> float | None:
    """Our time over theirs: below 1, we are faster."""
    return ours.seconds / theirs.seconds if ours.seconds and theirs.seconds else None
