"""The steps of a plan, and those that run in Python."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from engine.errors import InputError
from engine.meter import current
from engine.ops.namespace import Namespace
from engine.ops.table import REFUSALS, Operator
from engine.runtime.sizes import Sizes


class StepProfile(NamedTuple):
    label: str
    kernel: str | None
    """None for work that no generated kernel did."""
    seconds: float
    flops: int = 0


Profile: TypeAlias = list[Iterable[StepProfile]]
"""Each step's timings. They may be worked out lazily, so that profiling adds little to a run."""


class Step(Protocol):
    def __call__(self, inputs: list[Any], sizes: Sizes, profile: Profile | None) -> list[Any]:
        """The outputs. Timings go to `profile`, if there is one."""


@dataclass(frozen=True)
class OperatorStep:
    """Keeps nothing of the graph, so that weights which were packed can be freed."""

    xp: Namespace
    operator: Operator
    attributes: Mapping[str, Any]
    outputs: int
    label: str
    bodies: Mapping[str, tuple[Callable[[Sequence[Any]], list[Any]], int]]
    """Each subgraph's plan, and how many values it captures. These follow the node's own inputs."""

    def __call__(self, inputs: list[Any], sizes: Sizes, profile: Profile | None) -> list[Any]:
        started = 0.0 if profile is None else time.perf_counter()
        attributes = self.attributes
        if self.bodies:
            inputs, attributes = self._with_bodies(inputs)
        try:
            results = self.operator.apply(self.xp, inputs, attributes, self.outputs)
        except InputError:
            raise
        except REFUSALS as error:
            raise InputError(f"{self.label}: {error!s:.1000}") from error
        if self.xp.is_device:
            self.xp.attribute_checks(self.label)
        if profile is not None:
            profile.append([StepProfile(self.label, None, time.perf_counter() - started)])
        return results

    def _with_bodies(self, inputs: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        attributes = {**self.attributes}
        for name, (run, count) in reversed([*self.bodies.items()]):
            own = len(inputs) - count
            inputs, attributes[name] = inputs[:own], partial(_run_body, run, inputs[own:])
        return inputs, attributes


def _run_body(
    run: Callable[[Sequence[Any]], list[Any]], captured: list[Any], *inputs: Any
) -> list[Any]:
    return run([*inputs, *captured])


@dataclass(frozen=True)
class StretchCheck:
    """A stretched tensor takes no memory, but one task may read it all. So it counts as stored."""

    evaluate_bytes: Callable[..., tuple[int, ...]]

    def __call__(self, inputs: list[Any], sizes: Sizes, profile: Profile | None) -> list[Any]:
        current().limits.refuse_above(max(self.evaluate_bytes(*sizes)))
        return []


@dataclass(frozen=True)
class SizesStep:
    """Makes a real tensor of symbolic sizes, for a node that reads it as data."""

    evaluate: Callable[..., tuple[int, ...]]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __call__(self, inputs: list[Any], sizes: Sizes, profile: Profile | None) -> list[Any]:
        return [np.array(self.evaluate(*sizes), self.dtype).reshape(self.shape)]
