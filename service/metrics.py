"""The whole server's statistics in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from service.cache import Holding
from service.registry import Registry
from service.scheduling.queues import Queues
from service.statistics import Counts, Histogram
from service.workers.peers import Peers

_VERSION = ("model", "version")
_CACHE_EVENTS = {
    "hits": "Times that a session was in memory when it was wanted.",
    "misses": "Times that a session had to be waited for.",
    "loads": "Sessions loaded, in any worker.",
    "evictions": "Sessions dropped to make room, in any worker.",
}


class Metrics:
    def __init__(self, registry: Registry, queues: Queues, peers: Peers) -> None:
        self._registry, self._queues, self._peers = registry, queues, peers
        peers.offer(self._queue_lengths)

    async def snapshot(self) -> "Snapshot":
        lengths = await self._peers.ask(self._queue_lengths)
        return Snapshot(
            await self._registry.statistics.total(),
            sum(lengths, Counter()),
            await self._registry.cache.holdings(),
            self._registry.cache.budget,
            self._registry.cache.gpu_budget,
            workers=len(lengths),
        )

    async def _queue_lengths(self) -> Counter[str]:
        return Counter(self._queues.lengths)


@dataclass
class Snapshot(Collector):
    counts: Counts
    queue_lengths: Counter[str]
    holdings: list[Holding]
    cache_budget: int
    gpu_cache_budget: int
    workers: int

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        errors = CounterMetricFamily("inferd_errors", "Error replies.", labels=["code"])
        for code, count in sorted(self.counts.errors.items()):
            errors.add_metric([code], count)
        yield errors
        depth = GaugeMetricFamily(
            "inferd_queue_depth", "Requests waiting or running.", labels=["model"]
        )
        for model_id in sorted({model_id for model_id, _ in self.counts.versions}):
            depth.add_metric([model_id], self.queue_lengths[model_id])
        yield depth
        yield from self._cache()
        yield GaugeMetricFamily("inferd_workers", "Worker processes that answer.", self.workers)

    def _requests(self) -> Iterator[Metric]:
        seconds = HistogramMetricFamily(
            "inferd_request_seconds",
            "Inference requests, from the end of the body to the reply.",
            labels=[*_VERSION, "outcome"],
        )
        phases = HistogramMetricFamily(
            "inferd_phase_seconds",
            "The phases of successful requests.",
            labels=[*_VERSION, "phase"],
        )
        sizes = HistogramMetricFamily("inferd_batch_size", "Requests in a run.", labels=_VERSION)
        rows = CounterMetricFamily("inferd_rows", "Rows answered.", labels=_VERSION)
        for (model_id, version), tally in sorted(self.counts.versions.items()):
            labels = [model_id, str(version)]
            _add(seconds, [*labels, "success"], tally.successes)
            _add(seconds, [*labels, "failure"], tally.failures)
            for name, histogram in tally.phases.items():
                _add(phases, [*labels, name], histogram)
            _add(sizes, labels, tally.runs)
            rows.add_metric(labels, tally.rows)
        yield from (seconds, phases, sizes, rows)

    def _cache(self) -> Iterator[Metric]:
        for event, meaning in _CACHE_EVENTS.items():
            yield CounterMetricFamily(f"inferd_cache_{event}", meaning, self.counts.cache[event])
        yield GaugeMetricFamily("inferd_cache_sessions", "Sessions in memory.", len(self.holdings))
        held = GaugeMetricFamily("inferd_cache_bytes", "What they hold.", labels=["memory"])
        held.add_metric(["main"], sum(each.size for each in self.holdings))
        held.add_metric(["gpu"], sum(each.gpu_size for each in self.holdings))
        budget = GaugeMetricFamily("inferd_cache_budget_bytes", "--cache-size.", labels=["memory"])
        budget.add_metric(["main"], self.cache_budget)
        budget.add_metric(["gpu"], self.gpu_cache_budget)
        yield from (held, budget)


def _add(family: HistogramMetricFamily, labels: list[str], histogram: Histogram) -> None:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    family.add_metric(labels, buckets, histogram.sum)
