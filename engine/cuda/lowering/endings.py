"""Recognising the formulas that cuBLASLt can apply to a product by itself."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any

from engine.cuda.blas import Activation
from engine.cuda.codegen.function import FLOAT16, FLOAT32
from engine.ops.activations import gelu, relu
from engine.ops.precision import DType
from engine.runtime.formula import Formula

_ACTIVATIONS: dict[Activation | None, Callable[..., Any]] = {
    None: lambda xp, x: x,
    "RELU": relu,
    "GELU": partial(gelu, approximate="tanh"),
}


def sum_and_activation(formula: Formula, dtype: DType) -> tuple[bool, Activation | None]:
    """Whether it is an activation of the sum of its inputs, and which."""
    inputs = [step.dtype for step in formula.instructions if step.name == "input"]
    numbers: dict[Hashable, int] = {}
    meaning = _meaning(formula, dtype, numbers)
    for name, activate in _ACTIVATIONS.items():
        # cuBLASLt's tanh is the hardware's, which has only float16's accuracy.
        if set(inputs) == {dtype} and (name != "GELU" or dtype == FLOAT16):
            candidate = Formula.trace(partial(_of_sum, activate), inputs)
            if _meaning(candidate, dtype, numbers) == meaning:
                return True, name
    return False, None


def _of_sum(activate: Callable[..., Any], xp: Any, *terms: Any) -> Any:
    return activate(xp, reduce(operator.add, terms))


def _meaning(formula: Formula, dtype: DType, numbers: dict[Hashable, int]) -> Counter[int]:
    """The result as a sum of numbered terms, whatever their order and float16's roundings."""
    sums: list[Counter[int]] = []
    for step in formula.instructions:
        operands = [sums[position] for position in step.operands]
        if step.name == "add":
            sums.append(operands[0] + operands[1])
        elif step.name == "cast" and step.dtype in (dtype, FLOAT32):
            sums.append(operands[0])
        else:
            key = step.name, step.dtype, step.literal, *(frozenset(x.items()) for x in operands)
            sums.append(Counter([numbers.setdefault(key, len(numbers))]))
    return sums[formula.result]
