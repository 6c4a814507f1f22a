"""Where CuPy and numpy differ, the device's namespace gives numpy's results."""

import itertools

import numpy as np
import pytest

from engine.cuda.differences import CupyFunctions
from engine.ops.namespace import NUMPY
from tests.engine.cuda.arrays import make_cupy, make_special


@pytest.fixture
def xp():
    return CupyFunctions(make_cupy(), make_special())


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual.get(), expected, strict=True)


@pytest.mark.parametrize("name", ["fmod", "mod"])
@pytest.mark.parametrize(
    "values",
    [
        np.array([2**63 - 1, -(2**63), 2**53 + 1, -(2**53) - 1, 7, -7, 2, -1]),
        np.array([2**64 - 1, 2**53 + 1, 7, 2], np.uint64),
        np.array([127, -128, 7, -7, 1], np.int8),
        np.array([1e20, -1e20, 3, -3, 0.1, 0, np.inf, -np.inf, np.nan], np.float32),
    ],
    ids=lambda values: values.dtype.name,
)
def test_remainders_are_exact(xp, name, values):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values[:, None], values)
    assert_identical(getattr(xp, name)(xp.asarray(values[:, None]), xp.asarray(values)), expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_borders_wider_than_the_data(xp, mode):
    for length, before, after in itertools.product((1, 2, 4), (0, 1, 9), (0, 3, 14)):
        x, widths = np.arange(2 * length).reshape(2, length), [(1, 0), (before, after)]
        assert_identical(xp.pad(xp.asarray(x), widths, mode), np.pad(x, widths, mode))


def test_windows_of_a_reversed_view(xp):
    x = np.arange(60).reshape(3, 4, 5)
    expected = NUMPY.sliding_windows(x[:, ::-1], [3, 2], [2, 1])
    assert_identical(xp.sliding_windows(xp.asarray(x)[:, ::-1], [3, 2], [2, 1]), expected)
    with pytest.raises(ValueError, match="a window of 6 does not fit"):
        xp.sliding_windows(xp.asarray(x), [6], [2])


@pytest.mark.parametrize("ufunc", ["add", "multiply", "maximum", "minimum"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 2, 17])
def test_terms_that_share_a_cell(xp, ufunc, dtype, count):
    rng = np.random.default_rng(count)
    target, terms = (rng.integers(1, 3, (rows, 2)).astype(dtype) for rows in (4, count))
    if terms.dtype.kind == "f":
        terms[:1, :1] = np.nan
    rows, actual = rng.integers(-2, 1, count), xp.asarray(target)
    xp.combine_at(ufunc, actual, (xp.asarray(rows),), xp.asarray(terms))
    with np.errstate(invalid="ignore"):
        NUMPY.combine_at(ufunc, target, (rows,), terms)
    assert_identical(actual, target)
