"""What one thread of a kernel does, as a tree of typed statements.

Python's operators, loops and lists do the building, so a list of values is a set of registers.
Arithmetic goes under numpy's names, as in a recorded formula.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from engine.ops.precision import DType

BOOL, INT32, INT64, WORD = map(np.dtype, ("bool", "int32", "int64", "uint32"))
FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
WARP = 32
WIDEST_ACCESS = 16  # bytes


class Statement(NamedTuple):
    name: str
    results: tuple[Expr, ...]
    operands: tuple[Expr, ...]
    literal: Any = None
    body: Sequence[Statement] = ()


def _binary(name: str, dtype: DType | None = None) -> Callable[[Expr, Expr | float], Expr]:
    return lambda a, b: a.f.apply(name, dtype or a.dtype, a, a.like(b))


def _reflected(name: str) -> Callable[[Expr, float], Expr]:
    return lambda b, a: b.f.apply(name, b.dtype, b.like(a), b)


@dataclass(frozen=True, eq=False)
class Expr:
    """A scalar in a register. One of float16 can only be moved or cast."""

    f: Function
    name: str
    dtype: DType

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    # For indices alone, which are never negative.
    __floordiv__, __mod__ = _binary("quotient"), _binary("index_remainder")
    __and__, __or__ = _binary("bitwise_and"), _binary("bitwise_or")
    __lt__, __ge__ = _binary("less", BOOL), _binary("greater_equal", BOOL)
    equals = _binary("equal", BOOL)
    maximum, minimum = _binary("maximum"), _binary("minimum")

    def like(self, other: Expr | float) -> Expr:
        return other if isinstance(other, Expr) else self.f.constant(other, self.dtype)

    def call(self, name: str, *others: Expr | float) -> Expr:
        return self.f.apply(name, self.dtype, self, *map(self.like, others))

    def astype(self, dtype: DType) -> Expr:
        if dtype == self.dtype:
            return self
        if FLOAT16 in (dtype, self.dtype) and not {dtype, self.dtype} & {FLOAT32, FLOAT64}:
            return self.astype(FLOAT32).astype(dtype)
        return self.f.apply("cast", dtype, self)

    def where(self, chosen: Expr, otherwise: Expr | float) -> Expr:
        return self.f.apply("where", chosen.dtype, self, chosen, chosen.like(otherwise))

    def from_lane(self, flipped_bits: int) -> Expr:
        """The value that another thread of the warp has. All of the warp must ask together."""
        return self.f.add("shuffle", [self.dtype], [self], flipped_bits)[0]


Index: TypeAlias = Expr | int


class Variable:
    def __init__(self, first: Expr) -> None:
        self._register = first.call("variable")

    @property
    def value(self) -> Expr:
        return self._register.call("positive")

    @value.setter
    def value(self, value: Expr) -> None:
        self._register.f.add("assign", [], [self._register, value])


@dataclass(frozen=True)
class Pointer:
    array: Expr
    """Its type is that of the elements."""
    index: Index = 0

    def __add__(self, offset: Index) -> Pointer:
        return Pointer(self.array, self.index + offset)

    @property
    def operands(self) -> tuple[Expr, Expr]:
        return self.array, self.array.f.index(self.index)

    def load(self, width: int = 1) -> Sequence[Expr]:
        """In one access, which must be aligned to its size."""
        return self.array.f.add("load", [self.array.dtype] * width, self.operands)

    def store(self, values: Sequence[Expr]) -> None:
        converted = (value.astype(self.array.dtype) for value in values)
        self.array.f.add("store", [], [*self.operands, *converted])


class Function:
    def __init__(self, name: str, threads: int) -> None:
        self.name, self.threads = name, threads
        """Ours, never a model's; and the threads in a block."""
        self.parameters: list[Statement] = []
        self.body: list[Statement] = []
        self._numbers = count()
        self._open = self.body
        self.thread, self.block = self.apply("thread", INT32), self.apply("block", INT32)

    def add(
        self,
        name: str,
        dtypes: Sequence[DType],
        operands: Sequence[Expr] = (),
        literal: Any = None,
    ) -> tuple[Expr, ...]:
        results = tuple(map(self._new, dtypes))
        self._open.append(Statement(name, results, tuple(operands), literal))
        return results

    def apply(self, name: str, dtype: DType, *operands: Expr) -> Expr:
        return self.add(name, [dtype], operands)[0]

    def constant(self, number: float, dtype: DType = FLOAT32) -> Expr:
        return self.add("constant", [dtype], literal=dtype.type(number))[0]

    def index(self, index: Index) -> Expr:
        return self.thread.like(index) if isinstance(index, int) else index

    def parameter(self, kind: str, dtype: DType) -> Expr:
        """An `array` or a `size`. Either is passed as 64 bits."""
        self.parameters.append(Statement(kind, (self._new(dtype),), ()))
        return self.parameters[-1].results[0]

    def shared(self, dtype: DType, length: int) -> Pointer:
        return Pointer(self.add("shared", [dtype], literal=length)[0])

    def barrier(self) -> None:
        self.add("barrier", [])

    @contextmanager
    def when(self, condition: Expr | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        assert isinstance(condition, Expr)
        with self._within("when", (), (condition,)):
            yield

    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Expr]:
        """A loop, whose body Python runs once."""
        counter = self._new(INT32)
        with self._within("loop", (counter,), tuple(map(self.index, (start, stop, step)))):
            yield counter

    def _new(self, dtype: DType) -> Expr:
        return Expr(self, f"v{next(self._numbers)}", dtype)

    @contextmanager
    def _within(
        self, name: str, results: tuple[Expr, ...], operands: tuple[Expr, ...]
    ) -> Iterator[None]:
        outer, self._open = self._open, []
        outer.append(Statement(name, results, operands, body=self._open))
        yield
        self._open = outer
