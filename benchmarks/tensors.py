"""Inputs for models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
Run = Callable[[], Sequence[Any]]
"""Runs one loaded model on one feed, and returns its outputs in graph order."""

FLOAT32_TOLERANCE = 1e-4


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def storable(feed: Feed) -> Feed:
    """The feed with its text as Unicode arrays, which numpy's files hold without pickle."""
    return {name: x.astype(str) if x.dtype == object else x for name, x in feed.items()}


def runnable(stored: Mapping[str, Array]) -> Feed:
    """The feed with its text as object arrays, which engines take."""
    return {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in stored.items()}
