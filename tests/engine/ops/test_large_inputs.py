"""Functions that take another way through large inputs give the same bits on it."""

import numpy as np
import pytest

from tests.engine.ops.one_node import apply


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize(("operator", "ufunc"), [("CumSum", np.add), ("CumProd", np.multiply)])
def test_running_totals_of_wide_rows(operator, ufunc, reverse, axis, dtype):
    x = np.random.default_rng(0).uniform(-2, 2, (20, 30, 70)).astype(dtype)
    flipped = (axis,) if reverse else ()
    expected = np.flip(ufunc.accumulate(np.flip(x, flipped), axis, dtype), flipped)
    actual = apply(operator, x, axis, reverse=reverse)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("distinct_values", [5, 10**6])
@pytest.mark.parametrize("largest", [0, 1])
def test_few_of_many_are_the_start_of_a_stable_sort(largest, distinct_values):
    x = np.random.default_rng(0).integers(-distinct_values, distinct_values, (200, 3)).astype("f")
    _, places = apply("TopK", x, [7], axis=0, largest=largest, outputs=2)
    np.testing.assert_array_equal(places, np.argsort(-x if largest else x, 0, kind="stable")[:7])
