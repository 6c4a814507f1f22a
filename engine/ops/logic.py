"""Elementwise comparisons, logic and bit operations."""

import math

from engine.ops.choices import check_choice
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import widen
from engine.ops.table import op

_UFUNCS = {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Or": "logical_or",
    "Xor": "logical_xor",
}


def _declare_ufunc(name: str, ufunc: str) -> None:
    @op(name, since=7, elementwise=True)
    def apply(xp: Namespace, a: Array, b: Array) -> Array:
        return getattr(xp, ufunc)(a, b)


for _name, _ufunc in _UFUNCS.items():
    _declare_ufunc(_name, _ufunc)


@op("Not", elementwise=True)
def logical_not(xp: Namespace, x: Array) -> Array:
    return xp.logical_not(x)


@op("BitwiseNot", elementwise=True)
def bitwise_not(xp: Namespace, x: Array) -> Array:
    return ~x


@op("BitShift", elementwise=True)
def bit_shift(xp: Namespace, x: Array, amount: Array, *, direction: str) -> Array:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    # Hardware disagrees on shifts by the type's width or more, so none is asked for.
    widest = 8 * x.dtype.itemsize - 1
    fits = xp.logical_and(amount >= 0, amount <= widest)
    amount = xp.where(fits, amount, widest)
    if direction == "LEFT":
        return xp.where(fits, x << amount, 0)
    return xp.where(fits, x >> amount, x >> amount >> 1)


@op("Where", elementwise=True)
def where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


@op("IsNaN", elementwise=True)
def is_nan(xp: Namespace, x: Array) -> Array:
    return xp.isnan(widen(x))


@op("IsInf", elementwise=True)
def is_inf(xp: Namespace, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = widen(x)
    if detect_negative and detect_positive:
        return xp.isinf(x)
    if detect_negative or detect_positive:
        return xp.equal(x, math.inf if detect_positive else -math.inf)
    return xp.greater(x, math.inf)
