"""Printing a recorded formula as vector code."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.cpu.codegen import maths
from engine.cpu.codegen.function import Function
from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import FLOAT32, DType, Expr
from engine.runtime.formula import Formula, Instruction

Emitter = Callable[..., Expr]
Input = Expr | Callable[[], Expr]
"""A value, or what loads it if it is needed."""


def _intrinsic(name: str) -> Emitter:
    return lambda x: x.intrinsic(name)


def _sign(x: Expr) -> Expr:
    return (x > 0).where(1, (x < 0).where(-1, x))


_ANY_TYPE: dict[str, Emitter] = {
    "where": Expr.where,
    "equal": Expr.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "maximum": maths.maximum,
    "minimum": maths.minimum,
    "isnan": maths.is_nan,
    "positive": lambda x: x,
}
_NUMBERS: dict[str, Emitter] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "square": lambda x: x * x,
    "negative": operator.neg,
    "sign": _sign,
}
_BITS: dict[str, Emitter] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_BOOLEANS: dict[str, Emitter] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
_FLOATS: dict[str, Emitter] = {
    "divide": operator.truediv,
    "reciprocal": partial(operator.truediv, 1.0),
    "absolute": _intrinsic("fabs"),
    "fmax": lambda a, b: (maths.is_nan(b) | (a > b)).where(a, b),
    "fmin": lambda a, b: (maths.is_nan(b) | (a < b)).where(a, b),
    "isinf": lambda x: x.intrinsic("fabs").equals(math.inf),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
}
_FLOAT32: dict[str, Emitter] = {
    name: getattr(maths, name) for name in ("exp", "expm1", "log", "log1p", "erf", "tanh")
}
_INTEGERS = _ANY_TYPE | _NUMBERS | _BITS | {"absolute": lambda x: (x < 0).where(-x, x)}
_BY_KIND = {
    "b": _ANY_TYPE | _BITS | _BOOLEANS,
    "i": _INTEGERS,
    "u": _INTEGERS,
    "f": _ANY_TYPE | _NUMBERS | _FLOATS,
}


def is_native(dtype: DType | None, target: Target) -> bool:
    """Whether generated code can hold this element type."""
    if dtype == np.float16:
        return target.converts_float16
    return dtype is not None and issubclass(
        dtype.type, (np.bool, np.integer, np.float32, np.float64)
    )


def can_emit(formula: Formula, target: Target) -> bool:
    steps = formula.instructions
    return all(
        is_native(step.dtype, target) and (not step.operands or _emitter(step, steps) is not None)
        for step in steps
    )


def emit_formula(f: Function, formula: Formula, inputs: Sequence[Input]) -> Expr:
    """Only what the result depends on is emitted."""
    steps = formula.instructions
    values: dict[int, Expr] = {}
    for position in formula.needed:
        step = steps[position]
        if step.name == "input":
            given = inputs[int(step.literal)]
            values[position] = given() if callable(given) else given
        elif step.name == "constant":
            values[position] = f.constant(step.number, step.dtype)
        else:
            emitter: Any = _emitter(step, steps)
            values[position] = emitter(*(values[operand] for operand in step.operands))
    return values[formula.result]


def _emitter(step: Instruction, steps: Sequence[Instruction]) -> Emitter | None:
    source = steps[step.operands[-1]].dtype
    if step.name == "cast":
        needs_library = source == np.float64 and step.dtype == np.float16
        return None if needs_library else lambda x: x.astype(step.dtype)
    if source == FLOAT32 and step.name in _FLOAT32:
        return _FLOAT32[step.name]
    return _BY_KIND.get(source.kind, {}).get(step.name)
