import math

import numpy as np
import pytest

from service.measuring.accuracy import relative_error

VECTOR = np.array([3, 4], np.float32)
SPECIAL = np.array([np.nan, -np.inf, 2], np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([VECTOR], [VECTOR], 0),
        ([VECTOR * 1000, np.float32([3, 5])], [VECTOR * 1000, VECTOR], 0.2),
        ([np.uint8([3, 3])], [np.uint8([3, 4])], 0.2),
        ([np.array(3.0)], [np.array(2.0)], 0.5),
        ([VECTOR], [VECTOR * 0], 5),
        ([np.float32([np.nan, -np.inf, 3])], [SPECIAL], 0.5),
        ([np.array(["a"])], [np.array(["a"], object)], 0),
        ([[{"b": 5.0, "a": 3.0}]], [[{"a": 3.0, "b": 4.0}]], 0.2),
    ],
)
def test_error_is_that_of_the_worst_output(actual, expected, error):
    assert relative_error(actual, expected) == pytest.approx(error)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([], [VECTOR]),
        ([VECTOR[None]], [VECTOR]),
        ([VECTOR.astype(np.float64)], [VECTOR]),
        ([VECTOR, np.float32([3, np.nan])], [VECTOR, VECTOR]),
        ([np.float32([np.nan, np.inf, 2])], [SPECIAL]),
        ([np.array(["a"], object)], [np.array(["b"], object)]),
        ([[{"a": 1.0}]], [[{"b": 1.0}]]),
    ],
)
def test_a_difference_in_kind_is_infinite(actual, expected):
    assert relative_error(actual, expected) == math.inf
