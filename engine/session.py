"""The engine's front door."""

import math
import os
import threading
import time
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from engine.batching.running import Answer, Batch, Request
from engine.cache.folder import CacheDir
from engine.compiler import compile_model, fallbacks
from engine.cpu.allocator import metered, out_of_memory
from engine.cpu.backend import CpuBackend
from engine.cpu.threads import MAX_THREADS, available_cores
from engine.cuda.backend import CudaBackend
from engine.cuda.gpu import Gpu
from engine.devices import gpu_for
from engine.errors import DeviceError, EngineError, InputError
from engine.graph.listed_weights import replaces_any
from engine.limits import UNLIMITED, Limits
from engine.meter import charge_objects
from engine.runtime.arena import ARENAS
from engine.runtime.footprint import Footprint, footprint, mapped_bytes, require_deliverable
from engine.runtime.plan import Plan, own
from engine.runtime.sizes import GuardError
from engine.runtime.steps import Profile, StepProfile
from engine.signature import zip_map

_LARGEST_TRIAL = 2**24  # elements of an input


class Session:
    """A compiled model. Any number of threads may run it at once.

    Once it is made, nothing that happens to the model's files affects it.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        *,
        files: Mapping[str, Path] | None = None,
        zip_maps: bool = True,
        cache_dir: CacheDir = None,
    ) -> None:
        """`files` gives external data by file name. By default it is read from beside the model.

        With `zip_maps=False`, a classifier's ZipMap output is the tensor behind it.

        Compiled models are kept in `cache_dir`, else in INFERD_CACHE_DIR, else in the user's cache
        folder. "off" keeps none.

        Where there is a GPU, `auto` uses it for the models that are large and dense enough.
        """
        gpu = gpu_for(device, model, files)
        self.device = gpu.name if gpu else "cpu"
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise DeviceError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.threads = threads or available_cores()

        backend = CudaBackend(gpu) if gpu else CpuBackend(self.threads)
        compiled = compile_model(model, files, backend, cache_dir)
        self._signature, self._plan = compiled.signature, compiled.plan
        if gpu:
            self._signature.device_array = gpu.cupy.ndarray
        self.inputs, self.outputs = self._signature.inputs, self._signature.outputs
        self._classes = [spec.classes if zip_maps else None for spec in self.outputs]
        self.batching = compiled.batching
        self._fixed = compiled.fixed_weights
        self._fallbacks = fallbacks(compiled, backend, self._fixed)
        self._fallbacks_for_new_weights = fallbacks(compiled, backend, frozenset())
        self._work, self._source = compiled.work, compiled.source
        self._plans: dict[Plan, Footprint | None] = {self._plan: None}
        """Those made so far, with their bytes once these have been counted."""
        self._besides_plans = footprint(self._signature.defaults.values()).main
        self._besides_plans += self._source.resident_size
        self._lock = threading.Lock()
        self._gives_results_as_they_are = all(self._plan.output_is_new) and not any(self._classes)
        weakref.finalize(self, _release, vars(self), gpu).atexit = False

    @property
    def memory(self) -> int:
        """The bytes of main memory that it holds now. They grow if a run needs another plan."""
        return sum(each.main for each in self._footprints()) + self._besides_plans

    @property
    def gpu_memory(self) -> int:
        """The bytes that it holds on its GPU, besides."""
        return sum(each.gpu for each in self._footprints())

    def _footprints(self) -> Iterator[Footprint]:
        for plan, counted in self._plans.copy().items():
            self._plans[plan] = counted = counted or footprint([plan])
            yield counted

    @cached_property
    def shared_memory(self) -> int:
        """The part of `memory` that is mapped from the compile cache: one copy serves everyone."""
        return mapped_bytes([self._plan])

    def assess(self, feeds: Mapping[str, Any]) -> tuple[Hashable | None, int, int | None]:
        """`batching.key`, `batching.rows`, and a bound on the run's arithmetic plus bytes moved.

        The bound is None if the shapes prove none.
        """
        try:
            inputs = self._signature.bind(feeds)
        except InputError:
            return None, 1, 0  # the run would fail at once
        extent = self.batching.extent(inputs)
        return extent.key, extent.rows, self._work.bound(inputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        *,
        limits: Limits | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them in the model's order. They belong to the caller."""
        selected = self._signature.select(output_names)
        results, plan = self._run(self._signature.bind(feeds), None, limits)
        if self._gives_results_as_they_are and plan is self._plan and not output_names:
            return results
        unclaimed = dict(enumerate(plan.output_is_new))  # one that is named twice is new only once
        return [_deliver(results[i], unclaimed.pop(i, False), self._classes[i]) for i in selected]

    def run_many(
        self, requests: Sequence[Request], *, limits: Limits | None = None
    ) -> list[Answer]:
        """For each `(output_names, feeds)`, what `run` would return or raise.

        Those with the same `batching.key` run as one. `limits` are for all of them together.
        """
        alone, merged = partial(self.run, limits=limits), partial(self._run_merged, limits)
        batch = Batch(requests, self._signature, self._classes, alone, merged, limits or UNLIMITED)
        return batch.answers(self.batching)

    def _run_merged(self, limits: Limits | None, inputs: list[Any]) -> list[Any]:
        return self._run(inputs, None, limits, may_fall_back=False)[0]

    def warm(self, *, limits: Limits | None = None) -> bool:
        """A trial run on ones, so that the first real run finds its weights and threads ready.

        False if the model refuses such inputs, or passes the limits. It makes no further plan.
        """
        feeds = {}
        for spec in (spec for spec in self.inputs if spec.required):
            sizes = [size if isinstance(size, int) else 1 for size in spec.shape or ()]
            if spec.kind != "tensor" or not 0 <= math.prod(sizes) <= _LARGEST_TRIAL:
                return False
            feeds[spec.name] = np.full(sizes, "1" if spec.dtype.hasobject else 1, spec.dtype)
        try:
            self._run(self._signature.bind(feeds), None, limits, may_fall_back=False)
        except (EngineError, GuardError):
            return False
        return True

    def profile(
        self, feeds: Mapping[str, Any], *, limits: Limits | None = None
    ) -> list[StepProfile]:
        """Run once, and time each step. The last entry is all the time between steps."""
        profile: Profile = []
        started = time.perf_counter()
        self._run(self._signature.bind(feeds), profile, limits)
        elapsed = time.perf_counter() - started
        steps = [step for part in profile for step in part]
        rest = elapsed - sum(step.seconds for step in steps)
        return [*steps, StepProfile("between steps", None, rest)]

    def _run(
        self,
        inputs: list[Any],
        profile: Profile | None,
        limits: Limits | None = None,
        may_fall_back: bool = True,
    ) -> tuple[list[Any], Plan]:
        plan, failures = self._plan, 0
        while True:
            try:
                if limits:
                    limits.check()
                elif not plan.calls_operators:  # kernels state their needs, with no need to count
                    return plan.run(inputs, profile), plan
                results = metered(limits or UNLIMITED, plan.run, inputs, profile)
                if plan.calls_operators:
                    require_deliverable(results, limits or UNLIMITED)
                return results, plan
            except GuardError:
                if not may_fall_back:
                    raise
                has_new_weights = replaces_any(self._fixed, self._signature, inputs)
                makers = self._fallbacks_for_new_weights if has_new_weights else self._fallbacks
                # Made on demand, since each takes as much memory again and few models need one.
                with self._lock:
                    plan = makers[failures]()
                    self._plans.setdefault(plan)
                failures += 1
            except MemoryError:
                raise out_of_memory() from None


def _release(attributes: dict[str, Any], gpu: Gpu | None) -> None:
    """Spare workspaces may have grown for this model, and CuPy's pool would keep its weights."""
    attributes.clear()
    (gpu or ARENAS).release()


def _deliver(result: Any, is_new: bool, classes: Sequence[Any] | None) -> Any:
    if classes is not None:
        charge_objects(result.size)
        return zip_map(classes, result)
    return result if is_new else own(result)
