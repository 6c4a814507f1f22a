"""Elementwise arithmetic and mathematical functions."""

import functools
from typing import Any

import numpy as np

from engine.ops.namespace import Array, Namespace
from engine.ops.precision import is_float, widened
from engine.ops.table import op

_UFUNCS = {
    "Abs": "abs",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log1p",
    "Round": "rint",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}


def _declare_ufunc(name: str, ufunc: str) -> None:
    @op(name, elementwise=True)
    @widened
    def apply(xp: Namespace, x: Array) -> Array:
        return getattr(xp, ufunc)(x)


for _name, _ufunc in _UFUNCS.items():
    _declare_ufunc(_name, _ufunc)


@op("Neg", elementwise=True)
def neg(xp: Namespace, x: Array) -> Array:
    return -x


@op("Reciprocal", elementwise=True)
@widened
def reciprocal(xp: Namespace, x: Array) -> Array:
    return 1.0 / x


@op("Add", since=7, elementwise=True)
def add(xp: Namespace, a: Array, b: Array) -> Array:
    return a + b


@op("Sub", since=7, elementwise=True)
def sub(xp: Namespace, a: Array, b: Array) -> Array:
    return a - b


@op("Mul", since=7, elementwise=True)
def mul(xp: Namespace, a: Array, b: Array) -> Array:
    return a * b


@op("Div", since=7, elementwise=True)
def div(xp: Namespace, a: Array, b: Array) -> Array:
    if is_float(a.dtype):
        return a / b
    _refuse_zero_divisor(xp, b)
    # Taking off the remainder first turns rounding down into rounding toward zero.
    return (a - xp.fmod(a, b)) // b


@op("Mod", elementwise=True)
@widened
def mod(xp: Namespace, a: Array, b: Array, *, fmod: int = 0) -> Array:
    if not is_float(a.dtype):
        _refuse_zero_divisor(xp, b)
    return xp.fmod(a, b) if fmod else xp.mod(a, b)


def _refuse_zero_divisor(xp: Namespace, divisor: Array) -> None:
    xp.require(xp.all(divisor), lambda: "integer division by zero")


@op("Pow", since=7, elementwise=True)
@widened
def power(xp: Namespace, base: Array, exponent: Array) -> Array:
    if is_float(base.dtype) or is_float(exponent.dtype):
        single = base.dtype == np.float32 and exponent.dtype != np.float64
        dtype: type[Any] = np.float32 if single else np.float64
        exponent = exponent.astype(dtype, copy=False)
        result = xp.power(base.astype(dtype, copy=False), exponent)
        if is_float(base.dtype):
            return result
        # A GPU's power may fall just short of a whole number, which would then lose one.
        return xp.where(exponent == xp.rint(xp.abs(exponent)), xp.rint(result), result)
    base, exponent = base.astype(np.int64, copy=False), exponent.astype(np.int64, copy=False)
    # A negative power is a fraction, which truncates to zero unless the base is 1 or -1.
    is_fraction = xp.logical_and(exponent < 0, xp.abs(base) > 1)
    return xp.where(is_fraction, 0, xp.power(base, xp.abs(exponent)))


@op("Sum", elementwise=True)
@widened
def total(xp: Namespace, *terms: Array) -> Array:
    return sum(terms[1:], start=terms[0])


@op("Mean", elementwise=True)
@widened
def mean(xp: Namespace, *terms: Array) -> Array:
    return total(xp, *terms) / len(terms)


@op("Max", elementwise=True)
def greatest(xp: Namespace, *terms: Array) -> Array:
    return functools.reduce(xp.maximum, terms)


@op("Min", elementwise=True)
def least(xp: Namespace, *terms: Array) -> Array:
    return functools.reduce(xp.minimum, terms)
