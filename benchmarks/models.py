"""Check and time whole models beside onnxruntime and OpenVINO."""

import statistics
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from benchmarks import options, peers, zoo
from benchmarks.comparison import Loader, compare, fastest, load_session, ratio, session_run
from benchmarks.report import Report, Row, cell, milliseconds
from benchmarks.tensors import Feed, Run
from engine import Session
from service.measuring import timing

OURS = "inferd"
PEERS = {"onnxruntime": peers.load_onnxruntime, "OpenVINO": peers.load_openvino}
FIGURE_STYLES = {
    "ratio to best peer": ".2f",
    "ratio to onnxruntime": ".2f",
    "in kernels": ".0%",
    "load s": ".2f",
}
_PROFILED_SECONDS = 0.2


class _Ours:
    """One session for all the cases of a model, as a server would hold it."""

    def __init__(self, path: Path, threads: int) -> None:
        self._load = partial(load_session, path, threads)
        self.load_seconds: float | None = None

    @cached_property
    def session(self) -> Session:
        start = time.perf_counter()
        session = self._load()
        self.load_seconds = time.perf_counter() - start
        return session

    def prepare(self, feed: Feed) -> Run:
        return session_run(self.session, feed)

    def kernel_share(self, feed: Feed) -> float:
        """The median over runs, once the peers' threads have stopped spinning, as for the times."""
        time.sleep(timing.PAUSE_SECONDS)
        deadline = time.perf_counter() + _PROFILED_SECONDS
        profiles = [self.session.profile(feed)]
        while time.perf_counter() < deadline:
            profiles.append(self.session.profile(feed))
        return statistics.median(
            sum(step.seconds for step in steps if step.kernel) / sum(step.seconds for step in steps)
            for steps in profiles
        )


def measure(model: zoo.Model, threads: int, seconds: float) -> Iterator[Row]:
    ours = _Ours(model.path, threads)
    for case, feed in model.cases().items():
        loaders: dict[str, Loader] = {OURS: partial(ours.prepare, feed)}
        for peer, load in PEERS.items():
            loaders[peer] = partial(load, model.path, feed, threads)
            loaders[f"{peer} fixed"] = partial(load, model.path, feed, threads, fixed=True)
        expected = peers.reference(model.path).run(None, feed)
        tried = compare(loaders, expected, model.tolerance, seconds)
        best = {peer: fastest(tried[peer], tried[f"{peer} fixed"]) for peer in PEERS}
        outcome = tried[OURS]
        figures = {
            "ratio to best peer": ratio(outcome, fastest(*best.values())),
            "ratio to onnxruntime": ratio(outcome, best["onnxruntime"]),
            "in kernels": ours.kernel_share(feed) if outcome.answered else None,
            "load s": ours.load_seconds,
        }
        yield Row(f"{model.name} {case}", {OURS: outcome, **best}, figures)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.timing_parser("benchmarks", __doc__, seconds=2.0)
    options.add_zoo_options(parser, default=list(zoo.CATALOGUE))
    chosen = parser.parse_args(arguments)
    threads = options.settle_threads(parser, chosen)
    models = options.chosen_models(parser, chosen)

    columns = ["Case", "error", *(f"{name} ms" for name in [OURS, *PEERS]), *FIGURE_STYLES]
    report = Report(columns, threads, as_json=chosen.json)
    for model in models:
        for row in measure(model, threads, chosen.seconds):
            times = map(milliseconds, row.outcomes.values())
            figures = (cell(row.figures[name], style) for name, style in FIGURE_STYLES.items())
            report.add(row, [cell(row.outcomes[OURS].error, ".0e"), *times, *figures])
    report.finish(
        report.geometric_mean("ratio to best peer") | report.geometric_mean("ratio to onnxruntime")
    )
    return int(any(row.outcomes[OURS].problem for row in report.rows))
