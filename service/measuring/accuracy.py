"""The distance between two engines' answers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def relative_error(actual: Any, expected: Any) -> float:
    """The worst relative L2 distance over a model's outputs.

    It is infinite if they differ in anything but rounding: count, shape, type, text or map keys.
    """
    if isinstance(expected, np.ndarray):
        return _tensor_error(np.asarray(actual), expected)
    if actual is None or expected is None:  # an empty optional
        return 0.0 if actual is expected else math.inf
    if len(actual) != len(expected):
        return math.inf
    if isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return math.inf
        values = np.array([actual[key] for key in expected], np.float64)
        return _tensor_error(values, np.array(list(expected.values()), np.float64))
    return max(map(relative_error, actual, expected), default=0.0)


def _tensor_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "OU":
        return 0.0 if actual.tolist() == expected.tolist() else math.inf
    if actual.dtype != expected.dtype:
        return math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    distance = math.sqrt(np.square(actual[finite] - wanted).sum())
    if math.isnan(distance):
        return math.inf
    return distance / (math.sqrt(np.square(wanted).sum()) or 1.0)
