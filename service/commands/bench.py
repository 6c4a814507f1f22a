"""`inferd bench`."""

import threading
import time
from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, median
from typing import Any, NamedTuple

import httpx
import numpy as np

from service.client import Client, Outputs, ServiceError, UnreachableError
from service.client.calls import Call
from service.commands.remote import connect, inference_call
from service.commands.table import print_facts, print_json

_BUSY = 0.7  # of a core, past which this process and not the server sets the pace


class _Sample(NamedTuple):
    milliseconds: float
    batch_size: int
    stages: dict[str, float]


def run(arguments: Namespace) -> None:
    unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    with connect(arguments, limits=unlimited) as client:
        call = inference_call(client, arguments)
        client.send(call)  # loads the model, and shows a wrong request before any timing
        started, used = time.perf_counter(), time.process_time()
        samples = _load(client, call, arguments.clients, arguments.seconds)
        elapsed, used = time.perf_counter() - started, time.process_time() - used
    failures = Counter(sample for sample in samples if isinstance(sample, str))
    if answered := [sample for sample in samples if isinstance(sample, _Sample)]:
        report = {
            "clients": arguments.clients,
            "seconds": elapsed,
            "failures": failures,
            "client_cpu": used / elapsed,
            **_summarise(answered, elapsed),
        }
        (print_json if arguments.json else _print)(report)
    if failures:
        causes = ", ".join(f"{count} {code}" for code, count in failures.most_common())
        raise ServiceError(f"{failures.total()} of {len(samples)} requests failed: {causes}")


def _load(client: Client, call: Call[Outputs], clients: int, seconds: float) -> list[_Sample | str]:
    """Each client sends its next request as soon as it has an answer."""
    stop = threading.Event()

    def repeat() -> list[_Sample | str]:
        samples = [_sample(client, call)]
        while not stop.is_set() and samples[-1] != UnreachableError.code:
            samples.append(_sample(client, call))
        return samples

    with ThreadPoolExecutor(clients) as pool:
        try:
            runs = [pool.submit(repeat) for _ in range(clients)]
            time.sleep(seconds)
        finally:
            stop.set()
    return [sample for each in runs for sample in each.result()]


def _sample(client: Client, call: Call[Outputs]) -> _Sample | str:
    """A measurement, or the code of a failure."""
    started = time.perf_counter()
    try:
        outputs = client.send(call)
    except ServiceError as error:
        return error.code
    return _Sample((time.perf_counter() - started) * 1e3, outputs.batch_size, outputs.timing)


def _summarise(samples: list[_Sample], elapsed: float) -> dict[str, Any]:
    latencies = [sample.milliseconds for sample in samples]
    ranks = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
    return {
        "requests": len(samples),
        "requests_per_second": len(samples) / elapsed,
        "latency_ms": {name: float(np.percentile(latencies, rank)) for name, rank in ranks.items()},
        "server_ms": {
            stage: median(sample.stages[stage] for sample in samples) for stage in samples[0].stages
        },
        "mean_batch_size": fmean(sample.batch_size for sample in samples),
    }


def _print(report: dict[str, Any]) -> None:
    def times(milliseconds: dict[str, float]) -> str:
        return ", ".join(f"{name} {value:.2f}" for name, value in milliseconds.items())

    print_facts(
        {
            "Answered": f"{report['requests']:,} in {report['seconds']:.1f} s, "
            f"{report['clients']} at a time",
            "Throughput": f"{report['requests_per_second']:,.1f} a second",
            "Latency, ms": times(report["latency_ms"]),
            "In the server, ms": f"{times(report['server_ms'])} (medians)",
            "Mean batch": f"{report['mean_batch_size']:.1f} requests",
        }
    )
    if report["client_cpu"] > _BUSY:
        print("\nThis command was busy for most of the time, so the server can do more than this.")
