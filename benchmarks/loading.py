"""Measure what loading a model costs in time and memory, beside onnxruntime."""

import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import options, peers, zoo
from benchmarks.comparison import session_run
from benchmarks.report import Report, Row, cell
from benchmarks.tensors import Feed, Run
from engine import InputError, Session

DEFAULT_MODELS = ("minilm", "resnet50", "vit", "distilgpt2")
_NEW_SHAPES = 5

Load = Callable[[Path, Feed, int], Run]


@dataclass
class Cost:
    seconds: float
    megabytes: float
    """The resident memory that loading and two runs add."""
    peak_megabytes: float


def _load_ours(cache_dir: str, path: Path, feed: Feed, threads: int) -> Run:
    return session_run(Session(path, "cpu", threads, cache_dir=cache_dir), feed)


def _megabytes(field: str) -> float:
    found = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[0]) * 1024 / 1e6


def _cost(load: Load, path: Path, feed: Feed, threads: int) -> Cost:
    before, start = _megabytes("VmRSS"), time.perf_counter()
    run = load(path, feed, threads)
    seconds = time.perf_counter() - start
    run()
    run()
    return Cost(seconds, _megabytes("VmRSS") - before, _megabytes("VmHWM") - before)


def _cost_in_fresh_process(load: Load, path: Path, feed: Feed, threads: int) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_cost, load, path, feed, threads).result()


def _shortened(session: Session, feed: Feed, by: int) -> Feed | None:
    """The feed with its longest free axis cut short, wherever that axis's name occurs."""
    axes = [
        (spec.name, axis, size, feed[spec.name].shape[axis])
        for spec in session.inputs
        if spec.name in feed
        for axis, size in enumerate(spec.shape or ())
        if not isinstance(size, int)
    ]
    *_, longest, length = max(axes, key=lambda axis: axis[-1], default=(None, 0))
    if length <= by:
        return None
    cut = {
        name: feed[name].take(range(length - by), axis)
        for name, axis, *size in axes
        if size == [longest, length]
    }
    return feed | cut


def _new_shape_seconds(session: Session, feed: Feed) -> tuple[float, float] | None:
    """The median time of the first run at a shape, and of the second."""
    session.run(None, feed)
    times = []
    for by in range(1, _NEW_SHAPES + 1):
        if shorter := _shortened(session, feed, by):
            try:
                times.append([_seconds(session_run(session, shorter)) for _ in range(2)])
            except InputError:  # the model ties this axis to another
                continue
    if not times:
        return None
    firsts, repeats = zip(*times, strict=True)
    return statistics.median(firsts), statistics.median(repeats)


def _seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(model: zoo.Model, threads: int) -> dict[str, float | None]:
    """Loads run the model's smallest case. New shapes come from the smallest that can be cut."""
    feeds = sorted(model.cases().values(), key=lambda feed: sum(x.size for x in feed.values()))
    with tempfile.TemporaryDirectory() as cache_dir:
        ours = partial(_load_ours, cache_dir)
        loads: dict[str, Load] = {"first": ours, "cached": ours, "ort": peers.load_onnxruntime}
        costs = {
            name: _cost_in_fresh_process(load, model.path, feeds[0], threads)
            for name, load in loads.items()
        }
        session = Session(model.path, "cpu", threads, cache_dir=cache_dir)
    new, repeat = next(filter(None, map(partial(_new_shape_seconds, session), feeds)), (None, None))
    return {
        **{f"{name} s": cost.seconds for name, cost in costs.items()},
        **{f"{name} MB": cost.megabytes for name, cost in costs.items()},
        **{f"{name} peak MB": cost.peak_megabytes for name, cost in costs.items()},
        "new shape ms": new and new * 1000,
        "repeat ms": repeat and repeat * 1000,
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.common_parser("benchmarks.loading", __doc__)
    options.add_zoo_options(parser, default=DEFAULT_MODELS)
    chosen = parser.parse_args(arguments)
    threads = options.settle_threads(parser, chosen)
    models = options.chosen_models(parser, chosen)

    rows = [Row(model.name, {}, measure(model, threads)) for model in models]
    report = Report(["Model", *rows[0].figures], threads, as_json=chosen.json)
    for row in rows:
        figures = row.figures.items()
        report.add(row, (cell(value, ".0f" if "MB" in name else ".2f") for name, value in figures))
    report.finish({})
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
