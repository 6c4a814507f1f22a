"""Weights that an exporter has listed among the inputs, so that a request may replace them.

Hardly any does, so the first plan takes them for constants. In each one's place it expects
`UNCHANGED`, whose type is that of no real array: a replacement breaks a guard.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.ops.namespace import HostArray

UNCHANGED = np.empty(0, "V1")


def are_weights(defaults: Mapping[str, HostArray], initialisers: Mapping[str, HostArray]) -> bool:
    """Rather than a threshold or a first state, which requests often give."""
    listed, whole = (sum(x.nbytes for x in each.values()) for each in (defaults, initialisers))
    return 2 * listed > whole and any(x.ndim > 1 for x in defaults.values())


@dataclass(frozen=True)
class WithWeights:
    """Runs a plan that takes the weights as inputs."""

    run: Callable[..., list[Any]]
    defaults: Sequence[HostArray | None]
    """For each input."""

    def __call__(self, inputs: Sequence[Any], *arguments: Any, **options: Any) -> list[Any]:
        given = [
            default if default is not None and x.dtype == UNCHANGED.dtype else x
            for x, default in zip(inputs, self.defaults, strict=True)
        ]
        return self.run(given, *arguments, **options)
