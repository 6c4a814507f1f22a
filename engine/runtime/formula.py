"""Elementwise formulas, recorded by running the operator functions on traced arrays.

A formula is written once, as an operator. Back ends print what is recorded here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from engine.ops.namespace import NUMPY, HostArray

_LARGEST_UNROLLED_POWER = 4


class Instruction(NamedTuple):
    name: str
    """A numpy ufunc, or `input`, `constant`, `cast`, `where` or `erf`."""
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    """Positions of earlier instructions."""
    literal: int | bytes = 0
    """An input's number, or a constant's bytes: as floats, NaN and -0.0 would compare wrongly."""

    @property
    def number(self) -> Any:
        assert isinstance(self.literal, bytes)
        return np.frombuffer(self.literal, self.dtype).item()


@dataclass(frozen=True)
class Formula:
    instructions: tuple[Instruction, ...]
    result: int

    @classmethod
    def trace(cls, function: Callable[..., Any], dtypes: Sequence[np.dtype[Any]]) -> Formula:
        """Record `function(xp, *inputs)`. Else raises TypeError or AttributeError."""
        xp = Tracer()
        inputs = [xp.record(Instruction("input", d, literal=n)) for n, d in enumerate(dtypes)]
        result = xp.asarray(function(xp, *inputs))
        return cls(tuple(xp.instructions), result.position)

    @property
    def needed(self) -> list[int]:
        """The positions of the instructions that the result depends on, in order."""
        needed = {self.result}
        for position in reversed(range(len(self.instructions))):
            if position in needed:
                needed.update(self.instructions[position].operands)
        return sorted(needed)

    def __call__(self, xp: Tracer, *inputs: Traced) -> Traced:
        """Replay as part of a larger formula."""
        results: list[Traced] = []
        for step in self.instructions:
            if step.name == "input":
                results.append(inputs[int(step.literal)])
            else:
                operands = tuple(results[operand].position for operand in step.operands)
                results.append(xp.record(step._replace(operands=operands)))
        return results[self.result]


class Tracer:
    """The namespace that records. What it does not define is numpy's, which defers to `Traced`."""

    def __init__(self) -> None:
        self.instructions: dict[Instruction, int] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def record(self, instruction: Instruction) -> Traced:
        position = self.instructions.setdefault(instruction, len(self.instructions))
        return Traced(self, position, instruction)

    def apply(self, name: str, dtype: np.dtype[Any], *operands: Traced) -> Traced:
        return self.record(Instruction(name, dtype, tuple(x.position for x in operands)))

    def asarray(self, x: Any, dtype: Any = None) -> Traced:
        if isinstance(x, Traced):
            return x if dtype is None else x.astype(dtype)
        scalar: HostArray = np.asarray(x, dtype)
        if scalar.size != 1 or scalar.dtype.hasobject:
            raise TypeError("only a single number can stand in a formula")
        return self.record(Instruction("constant", scalar.dtype, literal=scalar.tobytes()))

    def where(self, condition: Any, a: Any, b: Any) -> Traced:
        dtype = np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in (a, b)))
        choices = self.asarray(a, dtype), self.asarray(b, dtype)
        return self.apply("where", dtype, self.asarray(condition, bool), *choices)

    def erf(self, x: Traced) -> Traced:
        return self.apply("erf", x.dtype, x)

    def power(self, base: Traced, exponent: Traced) -> Traced:
        """Exporters write squares, cubes and square roots as powers."""
        number = exponent.instruction.number if exponent.instruction.name == "constant" else 0
        if number == 0.5:
            return self.apply("sqrt", base.dtype, base)
        if number in range(1, _LARGEST_UNROLLED_POWER + 1):
            result = base
            for _ in range(int(number) - 1):
                result = self.apply("multiply", base.dtype, result, base)
            return result
        return self.apply("power", base.dtype, base, exponent)


@dataclass(frozen=True, eq=False)
class Traced(NDArrayOperatorsMixin):
    """Stands for an array of which only the element type is known."""

    tracer: Tracer
    position: int
    instruction: Instruction

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.instruction.dtype

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        if np.dtype(dtype) == self.dtype:
            return self
        if self.instruction.name == "constant":
            with NUMPY.errstate(all="ignore"):
                return self.tracer.asarray(
                    np.array(self.instruction.number, self.dtype).astype(dtype)
                )
        return self.tracer.apply("cast", np.dtype(dtype), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1:
            return NotImplemented
        # Python's own numbers take the type of the array that they meet.
        kinds = (
            type(x) if type(x) in (int, float) else self.tracer.asarray(x).dtype for x in inputs
        )
        *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
        operands = [self.tracer.asarray(x, dtype) for x, dtype in zip(inputs, dtypes, strict=True)]
        if ufunc is np.power:
            return self.tracer.power(*operands)
        return self.tracer.apply(ufunc.__name__, result, *operands)

    def __array__(self, *_: Any, **__: Any) -> HostArray:
        raise TypeError("a traced array has no values")

    def __array_function__(self, *_: Any) -> Any:
        return NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("a traced array has no values")
