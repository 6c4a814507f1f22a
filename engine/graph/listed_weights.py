"""Weights that an exporter has listed among the inputs, so that a request may replace them.

Hardly any does, so the first plan takes them for constants. In each one's place it expects
`UNCHANGED`, whose type is that of no real array: a replacement breaks a guard.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.ops.namespace import HostArray
from engine.signature import Signature, ValueSpec

UNCHANGED = np.empty(0, "V1")


def listed_weights(
    inputs: Sequence[ValueSpec], initialisers: Mapping[str, HostArray]
) -> frozenset[str]:
    """Empty where the defaults are rather a threshold or a first state, which requests give."""
    listed = {
        spec.name: default
        for spec in inputs
        if (default := initialisers.get(spec.name)) is not None and default.shape == spec.shape
    }
    size, whole = (sum(x.nbytes for x in each.values()) for each in (listed, initialisers))
    are_weights = 2 * size > whole and any(x.ndim > 1 for x in listed.values())
    return frozenset(listed if are_weights else ())


def replaces_any(fixed: Collection[str], signature: Signature, inputs: Sequence[Any]) -> bool:
    pairs = zip(signature.inputs, inputs, strict=True)
    return any(x.dtype != UNCHANGED.dtype for spec, x in pairs if spec.name in fixed)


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
