"""The generated maths functions against float64, over the whole range of float32."""

from functools import cache

import numpy as np
import pytest
from scipy import special

from tests.engine.cpu.harness import Compiled
from tests.engine.models import model

# The exact function, and the largest error allowed in units in the last place.
FUNCTIONS = {
    "Exp": (np.exp, 2),
    "Log": (np.log, 3),
    "Erf": (special.erf, 8),
    "Tanh": (np.tanh, 8),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 4),
    "Softplus": (lambda x: np.logaddexp(x, 0), 6),
    "Sigmoid": (special.expit, 4),
}


@cache
def sweep():
    """Every 8191st bit pattern, and a finer grid where the functions bend."""
    patterns = np.arange(0, 2**32, 8191, np.int64).astype(np.uint32).view(np.float32)
    grids = [np.linspace(-reach, reach, 100_001, dtype=np.float32) for reach in (1.5, 11, 110)]
    return np.concatenate([patterns[np.isfinite(patterns)], *grids])


def generated(name, x):
    compiled = Compiled(model(f"(float[N] x) => (y) {{ y = {name}(x) }}"))
    assert compiled.steps == ["Elementwise"]
    return compiled.run({"x": np.asarray(x, np.float32)})[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name):
    function, allowed = FUNCTIONS[name]
    # Sigmoid divides by an exponential, which overflows where its results become subnormal.
    x = sweep()[sweep() > -88] if name == "Sigmoid" else sweep()
    y = generated(name, x)
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.float64))
        rounded = exact.astype(np.float32)
        errors = abs(y - exact) / np.spacing(abs(rounded))
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    worst = np.argmax(errors[finite])
    assert errors[finite][worst] <= allowed, f"at {x[finite][worst]!r}"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_are_exact(name):
    x = np.resize([np.nan, np.inf, -np.inf, 0, 3.4e38, -3.4e38], 37).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name][0](x.astype(np.float64)).astype(np.float32)
    exact = ~np.isfinite(expected) | np.isin(abs(expected), [0, 0.5, 1])
    np.testing.assert_array_equal(generated(name, x)[exact], expected[exact])


@pytest.mark.parametrize(("name", "saturated"), [("Erf", 4.5), ("Tanh", 10), ("Sigmoid", 104)])
def test_saturation_reaches_the_bounds_and_never_passes_them(name, saturated):
    x, lowest = sweep(), 0 if name == "Sigmoid" else -1
    y = generated(name, x)
    assert (y.min(), y.max()) == (lowest, 1)
    assert (y[x >= saturated] == 1).all()
    assert (y[x <= -saturated] == lowest).all()


@pytest.mark.parametrize("name", ["Erf", "Tanh"])
def test_odd_functions_are_odd_to_the_bit(name):
    x = np.append(sweep()[::7], np.float32(0))
    assert generated(name, -x).tobytes() == (-generated(name, x)).tobytes()
