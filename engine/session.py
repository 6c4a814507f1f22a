"""The engine's front door."""

import copy
import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engine.cpu.backend import CpuBackend
from engine.cpu.threads import MAX_THREADS, available_cores
from engine.errors import DeviceError, InputError
from engine.graph.load import load, read
from engine.graph.rewrites import rewrite
from engine.ops.namespace import NUMPY
from engine.runtime.plan import Plan
from engine.runtime.sizes import GuardError
from engine.runtime.steps import StepProfile
from engine.signature import zip_map


class Session:
    """A compiled model. Any number of threads may run it at once."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        *,
        files: Mapping[str, Path] | None = None,
        zip_maps: bool = True,
    ) -> None:
        """`files` gives external data by file name. By default it is read from beside the model.

        With `zip_maps=False`, a classifier's ZipMap output is the tensor behind it.
        """
        if device not in ("auto", "cpu"):
            raise DeviceError(f"device {device!r} is not available; this version runs on 'cpu'")
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise DeviceError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.device = "cpu"
        self.threads = threads or available_cores()

        self._source = read(model, files)
        loaded = load(*self._source)
        self._signature = loaded.signature
        self.inputs, self.outputs = loaded.signature.inputs, loaded.signature.outputs
        self._classes = [spec.classes if zip_maps else None for spec in self.outputs]
        self._plan = Plan(rewrite(loaded.graph), NUMPY, CpuBackend(self.threads))
        self._general_plan: Plan | None = None
        self._lock = threading.Lock()

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them in the model's order. They belong to the caller."""
        selected = self._signature.select(output_names)
        results, is_new = self._run(self._signature.bind(feeds), None)
        return [
            zip_map(classes, results[index])
            if (classes := self._classes[index]) is not None
            else results[index]
            if is_new[index]
            else _own(results[index])
            for index in selected
        ]

    def profile(self, feeds: Mapping[str, Any]) -> list[StepProfile]:
        """Run once, and time each step. The last entry is all the time between steps."""
        steps: list[StepProfile] = []
        started = time.perf_counter()
        self._run(self._signature.bind(feeds), steps)
        rest = time.perf_counter() - started - sum(step.seconds for step in steps)
        return [*steps, StepProfile("between steps", None, rest)]

    def _run(
        self, inputs: list[Any], profile: list[StepProfile] | None
    ) -> tuple[list[Any], list[bool]]:
        plan = self._plan
        try:
            try:
                return plan.run(inputs, profile), plan.output_is_new
            except GuardError:
                plan = self._general()
            return plan.run(inputs, profile), plan.output_is_new
        except MemoryError:
            raise InputError("these inputs need more memory than the machine has") from None

    def _general(self) -> Plan:
        """The plan that assumes nothing. It needs the weights unpacked, so it is made on demand."""
        with self._lock:
            if self._general_plan is None:
                self._general_plan = Plan(load(*self._source).graph, NUMPY)
            return self._general_plan


def _own(result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return np.array(result, order="C")
    return [_own(item) for item in result] if isinstance(result, list) else copy.deepcopy(result)
