"""What a server counts, in plain numbers that are cheap to update and add up across workers."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from time import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.workers.peers import Peers

SECONDS = tuple(float(f"{step}e{power}") for power in range(-5, 2) for step in (1, 2.5, 5))
BATCH_SIZES = tuple(2**power for power in range(9))
_MOST_UNSETTLED = 1024


class Phases(NamedTuple):
    """Where one request's seconds went. Waiting for a load counts as `queue`."""

    decode: float
    queue: float
    run: float
    encode: float


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: Sequence[float] = SECONDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # the last is for what lies past every bound
        self.sum = 0.0

    @property
    def count(self) -> int:
        return sum(self.counts)

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value

    def observe_all(self, values: NDArray[np.float64]) -> None:
        counts = np.bincount(np.searchsorted(self.bounds, values), minlength=len(self.counts))
        self.counts = (counts + self.counts).tolist()
        self.sum += float(values.sum())

    def add(self, other: "Histogram") -> None:
        self.counts = [
            ours + theirs for ours, theirs in zip(self.counts, other.counts, strict=True)
        ]
        self.sum += other.sum


@dataclass(slots=True)
class Tally:
    """The inference requests of one version."""

    rows: int = 0  # of the requests that succeeded
    last_inference: float = 0  # Unix time
    successes: Histogram = field(default_factory=Histogram)  # seconds, from arrival to reply
    failures: Histogram = field(default_factory=Histogram)
    phases: dict[str, Histogram] = field(
        default_factory=lambda: {name: Histogram() for name in Phases._fields}
    )
    runs: Histogram = field(default_factory=lambda: Histogram(BATCH_SIZES))  # requests in each
    # Counting each request at once would be a twentieth of a small model's time.
    _unsettled: list[float] = field(default_factory=list)

    def succeeded(self, rows: int, phases: Phases, requests: int = 1) -> None:
        self.rows += rows
        self.last_inference = time()
        self._unsettled += phases * requests
        if len(self._unsettled) >= _MOST_UNSETTLED:
            self.settle()

    def settle(self) -> None:
        """Bring the histograms up to date."""
        if self._unsettled:
            seconds = np.reshape(self._unsettled, (-1, len(self.phases)))
            self._unsettled.clear()
            self.successes.observe_all(seconds.sum(axis=1))
            for histogram, column in zip(self.phases.values(), seconds.T, strict=True):
                histogram.observe_all(column)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.last_inference = max(self.last_inference, other.last_inference)
        self.successes.add(other.successes)
        self.failures.add(other.failures)
        self.runs.add(other.runs)
        for name, histogram in self.phases.items():
            histogram.add(other.phases[name])


@dataclass
class Counts:
    """Numbers that only grow."""

    # By id and version. One that has had no request reads as zeros.
    versions: defaultdict[tuple[str, int], Tally] = field(
        default_factory=lambda: defaultdict(Tally)
    )
    errors: Counter[str] = field(default_factory=Counter)  # on any route, by code
    cache: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Counts") -> None:
        for key, tally in other.versions.items():
            self.versions[key].add(tally)
        self.errors.update(other.errors)
        self.cache.update(other.cache)


class Statistics:
    def __init__(self, peers: Peers, cache_events: Counter[str]) -> None:
        self.own = Counts(cache=cache_events)  # this worker's, to be updated on the event loop only
        self._peers = peers
        peers.offer(self._counts, self._forget)

    async def total(self) -> Counts:
        """The whole server's counts since it started."""
        total = Counts()
        for counts in await self._peers.total(self._counts):
            total.add(counts)
        return total

    async def forget(self, model_id: str, versions: Collection[int]) -> None:
        await self._peers.ask(self._forget, model_id, versions)

    async def _counts(self) -> Counts:
        for tally in self.own.versions.values():
            tally.settle()
        return self.own

    async def _forget(self, model_id: str, versions: Collection[int]) -> None:
        for version in versions:
            self.own.versions.pop((model_id, version), None)
