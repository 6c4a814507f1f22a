"""Checks and times every contender on one case. It runs in the process that holds the device."""

import faulthandler
import gc
import math
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.comparison import Outcome
from benchmarks.gpu import engines, profiles
from benchmarks.gpu.models import Model
from benchmarks.tensors import FLOAT32_TOLERANCE, Feed, Run
from engine import Session, StepProfile
from service.measuring import timing

TOLERANCES = {"float32": FLOAT32_TOLERANCE, "float16": 1e-2}
HUNG_SECONDS = 90
"""A case that outlasts its timing by this much ends the process, with a traceback."""

_LAST_FRAMES = 8


@dataclass
class Result:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    load_seconds: float | None = None
    first_run_seconds: float | None = None
    profile: list[str] = field(default_factory=list)


class Loaded:
    """A model in both engines, kept from one batch size to the next."""

    def __init__(self, model: Model, device: str) -> None:
        self.model, self.device = model, device
        self.network = model.network().to(device)
        self.layouts = engines.layouts(self.network)
        self.load_seconds: float | None = None

    @cached_property
    def session(self) -> Session:
        started = time.perf_counter()
        session = Session(self.model.path, device=self.device, cache_dir="off")
        self.load_seconds = time.perf_counter() - started
        return session


_load = lru_cache(maxsize=1)(Loaded)


def measure(model: Model, batch: int, device: str, seconds: float, profile: bool) -> Result:
    """A contender's failure is part of the result. It raises if the device is no longer usable."""
    faulthandler.dump_traceback_later(HUNG_SECONDS + 10 * seconds, exit=True)
    try:
        engines.equalize_precision()
        loaded = _load(model, device)
        gc.collect()  # The last case's graphs must not be destroyed while another is captured.
        torch.cuda.empty_cache()
        with torch.inference_mode():
            return Case(loaded, batch).measure(seconds, profile)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Case:
    def __init__(self, loaded: Loaded, batch: int) -> None:
        self._loaded, self._model, self._batch = loaded, loaded.model, batch
        self._feed: Feed = loaded.model.feed(batch)
        self._inputs = [torch.from_numpy(array).to(loaded.device) for array in self._feed.values()]
        self._expected = engines.exact_answers(loaded.network, self._inputs)
        self._result = Result()

    def measure(self, seconds: float, profile: bool) -> Result:
        outcomes = self._result.outcomes
        runs: dict[str, Run] = {}
        for name, load in self._contenders():
            with self._reporting(name):
                runs[name] = load()
                outcomes[name] = self._check(runs[name])
        right = {name: run for name, run in runs.items() if outcomes[name].problem is None}
        # Only on the CPU do one engine's spinning threads slow the next.
        medians = timing.median_seconds(right, seconds, pause=self._loaded.device == "cpu")
        for name, run in right.items():
            with self._reporting(name):
                # Again, because an engine may have tuned or captured its plan since.
                outcomes[name] = self._check(run)
                if outcomes[name].problem is None:
                    outcomes[name].seconds = medians[name]
        if profile and outcomes["ours"].answered:
            with self._reporting("ours profile"):
                self._result.profile = profiles.summarize(self._profile())
        return self._result

    def _contenders(self) -> Iterator[tuple[str, Callable[[], Run]]]:
        loaded, model = self._loaded, self._model
        yield "ours", self._start_ours
        for layout, network in loaded.layouts.items():
            yield f"eager{layout}", partial(engines.eager, network, self._inputs)
        if loaded.device == "cpu":
            return
        if self._result.outcomes["ours"].answered:  # One traceback is enough.
            yield "ours numpy", lambda: partial(loaded.session.run, None, self._feed)
        for layout, network in loaded.layouts.items():
            yield f"graph{layout}", partial(engines.cuda_graph, network, self._inputs)
        if engines.has_onnxruntime_cuda():
            shapes = [tuple(answer.shape) for answer in self._expected]
            yield "ort", partial(engines.onnxruntime_cuda, model, self._feed, shapes)

    def _start_ours(self) -> Run:
        session = self._loaded.session
        self._result.load_seconds = self._loaded.load_seconds
        run = partial(session.run, None, engines.on_device(self._feed, self._loaded.device))
        started = time.perf_counter()
        run()
        self._result.first_run_seconds = time.perf_counter() - started
        return run

    def _profile(self) -> list[StepProfile]:
        session, feed = self._loaded.session, engines.on_device(self._feed, self._loaded.device)
        session.profile(feed)  # to warm up
        return session.profile(feed)

    def _check(self, run: Run) -> Outcome:
        dtype = getattr(torch, self._model.precision)
        pairs = zip(run(), self._expected, strict=True)
        error = max(_relative_error(actual, expected, dtype) for actual, expected in pairs)
        tolerance = TOLERANCES[self._model.precision]
        if error > tolerance:
            return Outcome(error=error, problem=f"relative error {error:.1e} is over {tolerance:g}")
        return Outcome(error=error)

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as failure:  # Whatever an engine raises is a result to report.
            print(f"{self._model} batch {self._batch}, {name}:", file=sys.stderr)
            traceback.print_exc(limit=-_LAST_FRAMES)
            problem = f"{type(failure).__name__}: {failure}"
            self._result.outcomes[name] = Outcome(problem=problem, answered=False)
        if self._loaded.device != "cpu":
            torch.cuda.synchronize()  # After a fatal CUDA error this raises, as would all the rest.


def _relative_error(output: Any, expected: Tensor, dtype: torch.dtype) -> float:
    """Worked out on the device, since a batch of logits is most of a gigabyte."""
    actual = output if isinstance(output, Tensor) else torch.from_dlpack(output)
    if (actual.dtype, actual.shape) != (dtype, expected.shape):
        raise ValueError(
            f"expected {dtype} {list(expected.shape)}, got {actual.dtype} {list(actual.shape)}"
        )
    error = float(torch.dist(actual.to(expected.device).double(), expected) / expected.norm())
    return math.inf if math.isnan(error) else error
