"""The short way through inference, for small requests that arrive in one turn of the loop.

They are decoded, run and encoded together, with no task, future or timer. It gives only successes:
a request that it passes over takes `Inference.answer`, which words every refusal and failure.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from time import perf_counter
from typing import Generic, NamedTuple, Protocol, TypeVar

from service.cache import Entry
from service.codecs.arrays import are_small
from service.codecs.format import Body
from service.registry import Registry
from service.scheduling.batches import Batch, Job
from service.scheduling.exchange import Exchange
from service.scheduling.queues import Queues
from service.statistics import Phases
from service.store import Version


class Arrival(Protocol):
    """A request whose body is small, whole and not compressed."""

    @property
    def body(self) -> bytes: ...

    @property
    def exchange(self) -> Exchange: ...


A = TypeVar("A", bound=Arrival)


class Answers(NamedTuple, Generic[A]):
    """Those of one run. Its requests went through each phase together, and share its time."""

    bodies: list[tuple[A, Body]]
    version: Version
    phases: Phases
    batch_size: int


class Turns:
    def __init__(self, registry: Registry, queues: Queues) -> None:
        self._registry, self._queues = registry, queues
        self._tallies = registry.statistics.own.versions

    def answer(
        self, model_id: str, reference: str | None, arrivals: Sequence[A], since: float
    ) -> list[Answers[A]]:
        """Those that a loaded model answers in microseconds. The first of them came at `since`."""
        registry = self._registry
        try:
            room = self._queues.room(model_id)
            held = room and registry.hold_if_ready(model_id, reference, unless_processed=True)
        except Exception:
            return []
        if not held:
            return []
        version, entry = held
        try:
            answers = [*self._answer(version, entry, arrivals[:room], since)]
        finally:
            registry.cache.release(entry)
        # A hit for each answer. Holding has counted one, and the long way will count its own.
        registry.cache.events["hits"] += sum([len(each.bodies) for each in answers]) - 1
        return answers

    def _answer(
        self, version: Version, entry: Entry, arrivals: Sequence[A], since: float
    ) -> Iterator[Answers[A]]:
        session, tally = entry.session, self._tallies[version.id, version.version]
        started = perf_counter()
        owners: dict[Job, A] = {}
        groups: defaultdict[Hashable, deque[Job]] = defaultdict(deque)
        for arrival in arrivals:
            try:
                job = Job(entry, arrival.exchange.decode(arrival.body, version, session), tally)
            except Exception:
                continue
            if job.is_quick:
                owners[job] = arrival
                groups[job.key].append(job)
        decoding = perf_counter() - started

        for waiting in groups.values():
            while waiting:
                batch = Batch(waiting, self._queues.budgets.batch_rows)
                outcomes = batch.run(None)
                ran, bodies, rows = perf_counter(), [], 0
                for job, values in zip(batch.jobs, outcomes, strict=True):
                    if isinstance(values, list) and are_small(values):
                        arrival = owners[job]
                        try:
                            bodies.append((arrival, arrival.exchange.encode(version, values)))
                        except Exception:
                            continue
                        rows += job.rows
                if bodies:
                    waited = ran - since - decoding - batch.seconds
                    phases = Phases(decoding, waited, batch.seconds, perf_counter() - ran)
                    tally.runs.observe(len(outcomes))
                    tally.succeeded(rows, phases, len(bodies))
                    yield Answers(bodies, version, phases, len(outcomes))
