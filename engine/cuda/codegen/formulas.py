"""Writing a recorded formula into a CUDA function.

float16 is computed in float32. A run of arithmetic is rounded once, where its result is stored or
meets any other operation.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from engine.cuda.codegen.function import FLOAT16, FLOAT32, Expr, Function
from engine.cuda.codegen.printing import EXPRESSIONS, TYPES
from engine.ops.precision import DType
from engine.runtime.formula import Formula

_ARITHMETIC = {"add", "subtract", "multiply", "divide", "square", "negative", "where"}
_OVERFLOWING = _ARITHMETIC - {"divide", "where"}


def can_emit(formula: Formula) -> bool:
    steps = formula.instructions
    return all(step.dtype in TYPES for step in steps) and all(
        step.name == "cast" or step.name in EXPRESSIONS[steps[step.operands[-1]].dtype.kind]
        for step in steps
        if step.operands
    )


def emit_formula(f: Function, formula: Formula, inputs: Sequence[Expr]) -> Expr:
    """Only what the result depends on is emitted."""
    steps = formula.instructions

    @cache
    def value(position: int) -> Expr:
        step = steps[position]
        if step.name == "input":
            return widened(inputs[int(step.literal)])
        if step.name == "constant":
            return f.constant(step.number, _computed_in(step.dtype))
        operands = [*map(value if step.name in _ARITHMETIC else rounded, step.operands)]
        if step.name == "cast":
            return widened(operands[0].astype(step.dtype))
        if step.name in _OVERFLOWING and step.dtype.kind in "iu":
            # C lets a compiler assume that signed numbers never wrap, and makes narrow ones signed.
            unsigned = np.dtype(f"u{max(step.dtype.itemsize, 4)}")
            wrapped = f.apply(step.name, unsigned, *(x.astype(unsigned) for x in operands))
            return wrapped.astype(step.dtype)
        return f.apply(step.name, _computed_in(step.dtype), *operands)

    def rounded(position: int) -> Expr:
        step = steps[position]
        is_exact = step.dtype != FLOAT16 or step.name in ("constant", "cast")
        is_loaded = step.name == "input" and inputs[int(step.literal)].dtype == FLOAT16
        return (
            value(position) if is_exact or is_loaded else widened(value(position).astype(FLOAT16))
        )

    for position in formula.needed:  # in order, so that a long chain needs no deep recursion
        value(position)
    return value(formula.result)


def widened(x: Expr) -> Expr:
    return x.astype(_computed_in(x.dtype))


def _computed_in(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype
