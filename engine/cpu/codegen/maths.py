"""Float32 functions as straight-line vector code, each within a few units in the last place.

Coefficients run from the constant term up, and are fitted for least relative error.
"""

import math
from collections.abc import Callable, Sequence

from engine.cpu.codegen.values import FLOAT32, INT32, Expr, Number

_EXP_TAIL = (0.5, 0.1666654, 0.04166635, 0.008366833, 0.0013941223)
_EXP2M1 = (0.6931472, 0.2402265, 0.05550357, 0.009618031, 0.0013390867, 0.00015469735)
_LOG2_ERFC = (
    *(-1.6279072, -0.9184388, -0.14838076, 0.028071681),
    *(-0.0006394737, -0.0015125514, 0.00043022976, -4.0340412e-05),
)
_TANH_TOP = (1.0, 0.13381027, 0.0034955896, 2.0609106e-05, 1.3354692e-08)
_TANH_BOTTOM = (1.0, 0.46714342, 0.025876988, 0.00032856374, 7.7765714e-07)

_LN2_HIGH = 0.693359375  # few enough bits that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which the low bits then hold
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_SMALLEST_NORMAL = 2.0**-126


def at_least(x: Expr, floor: Number) -> Expr:
    """One instruction, which keeps a NaN in `x` and ignores one in `floor`."""
    return (x < floor).where(floor, x)


def at_most(x: Expr, ceiling: Number) -> Expr:
    return (x > ceiling).where(ceiling, x)


def is_nan(x: Expr) -> Expr:
    return ~x.equals(x)


def maximum(a: Expr, b: Expr) -> Expr:
    """NaN if either side is."""
    return is_nan(b).where(b, at_least(a, b))


def minimum(a: Expr, b: Expr) -> Expr:
    return is_nan(b).where(b, at_most(a, b))


def across_lanes(combine: Callable[[Expr, Expr], Expr], vector: Expr) -> Expr:
    """Reduce a vector whose width is a power of two to a scalar."""
    while (half := vector.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def exp(x: Expr) -> Expr:
    exponent, growth = _split_exp(at_most(at_least(x, -105.0), 89.0))
    half = exponent >> 1  # two factors, so that overflow and subnormal results come out right
    return (growth + 1) * _power_of_two(half) * _power_of_two(exponent - half)


def exp_nonpositive(x: Expr) -> Expr:
    """A cheaper `exp` for softmax. Results below 1e-30 are zero: subnormal products are slow."""
    t = x * (1 / math.log(2))
    shifted = t + _ROUNDER
    fraction = _polynomial(t - (shifted - _ROUNDER), (1.0, *_EXP2M1))
    return (t < -100.0).where(0.0, fraction * _power_of_two(_rounded(shifted)))


def expm1(x: Expr) -> Expr:
    return (x.intrinsic("fabs") < math.log(2) / 2).where(_expm1_near_zero(x), exp(x) - 1)


def log(x: Expr) -> Expr:
    subnormal = x < _SMALLEST_NORMAL
    bits = subnormal.where(x * 2.0**_MANTISSA_BITS, x).bitcast(INT32)
    # Split into 2^exponent * m with m within a factor of sqrt(2) of 1.
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast(INT32)) >> _MANTISSA_BITS
    m = (bits - (exponent << _MANTISSA_BITS)).bitcast(FLOAT32)
    twos = subnormal.where(exponent - _MANTISSA_BITS, exponent).astype(FLOAT32)
    ratio = (m - 1) / (m + 1)
    log_m = ratio * _polynomial(ratio * ratio, [2 / odd for odd in range(1, 11, 2)])
    finite = twos.multiply_add(_LN2_HIGH, twos.multiply_add(_LN2_LOW, log_m))
    special = x.equals(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(finite, special)


def log1p(x: Expr) -> Expr:
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))
    return (rounded.equals(1) | x.equals(math.inf)).where(x, corrected)


def erf(x: Expr) -> Expr:
    """As `1 - 2^t`, which stays accurate near 1, where GELU's tail subtracts it from 1 again."""
    size = at_most(x.intrinsic("fabs"), 4.0)
    t = size * _polynomial(size, _LOG2_ERFC)
    shifted = t + _ROUNDER
    rest = t - (shifted - _ROUNDER)
    scale = _power_of_two(_rounded(shifted))
    return (
        (-scale).multiply_add(rest * _polynomial(rest, _EXP2M1), 1 - scale).intrinsic("copysign", x)
    )


def tanh(x: Expr) -> Expr:
    """The fit passes 1 before the input is clamped, so the ends are exact."""
    x = at_most(at_least(x, -10.0), 10.0)
    square = x * x
    ratio = x * _polynomial(square, _TANH_TOP) / _polynomial(square, _TANH_BOTTOM)
    return at_most(at_least(ratio, -1.0), 1.0)


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """The integer n and the small g for which exp(x) = 2^n * (1 + g)."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    rest = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    return _rounded(shifted), _expm1_near_zero(rest)


def _rounded(shifted: Expr) -> Expr:
    """The integer in the low bits of a number to which `_ROUNDER` was added."""
    return shifted.bitcast(INT32) - shifted.like(_ROUNDER).bitcast(INT32)


def _expm1_near_zero(x: Expr) -> Expr:
    return (x * x).multiply_add(_polynomial(x, _EXP_TAIL), x)


def _power_of_two(exponent: Expr) -> Expr:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).bitcast(FLOAT32)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total
