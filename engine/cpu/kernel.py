"""What a kernel is, and the function that it is written into.

A kernel is a frozen dataclass that describes one piece of work. Its addresses and symbolic sizes
become run-time arguments and everything else is compiled in, so kernels that differ only in those
share their machine code, in any model.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property, lru_cache
from typing import Any

from engine.cpu.clock import must_stop
from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import BYTE, FLOAT32, INT64, Expr, Index, Pointer, larger, smaller
from engine.dims import Dim, Polynomial, ceil_divide, maximum
from engine.runtime.formula import Formula
from engine.runtime.view import Address, Loops

WORKSPACE = 1
"""The base whose first two words say whether a kernel failed, and on what value."""

METER = 2
"""The base that holds the words of the run's meter."""

ELEMENTS_PER_TASK = 4096
"""Enough light work to be worth handing to another thread."""

_LONGEST_UNROLLED = 3


@dataclass(frozen=True)
class Kernel(ABC):
    """Work cut into tasks, which may run in any order on any thread."""

    @property
    @abstractmethod
    def tasks(self) -> Dim: ...

    @property
    def scratch(self) -> Dim:
        """How many float32 values of private memory a task needs."""
        return 0

    @property
    def flops(self) -> Dim:
        return 0

    @abstractmethod
    def emit(self, k: Task) -> None:
        """Write the code of one task."""

    @cached_property
    def arguments(self) -> list[Address | Polynomial]:
        """An address takes two words, a base and a byte offset, and a size takes one."""
        return list(self._signature[1])

    def compile(self, target: Target) -> MachineCode:
        return _compile(_Variant(self._signature[0], self), target)

    def write(self, target: Target) -> Task:
        task = Task(target, self.arguments)
        self.emit(task)
        return task

    @cached_property
    def _signature(self) -> tuple[Hashable, dict[Address | Polynomial, int]]:
        numbers: dict[Address | Polynomial, int] = {}

        def describe(part: Any) -> Any:
            if isinstance(part, Address | Polynomial):
                kind = part.buffer.dtype if isinstance(part, Address) else Polynomial
                return kind, numbers.setdefault(part, len(numbers))
            if isinstance(part, tuple):
                return tuple(map(describe, part))
            if is_dataclass(part) and not isinstance(part, Formula):
                return type(part), *(describe(getattr(part, f.name)) for f in fields(part))
            return part

        return describe(self), numbers


@dataclass(frozen=True)
class _Variant:
    key: Hashable
    example: Kernel | None = field(compare=False)


@lru_cache(maxsize=4096)
def _compile(variant: _Variant, target: Target) -> MachineCode:
    assert variant.example is not None
    code = MachineCode(variant.example.write(target))
    object.__setattr__(variant, "example", None)  # the cache must not keep a model's weights alive
    return code


@dataclass(frozen=True)
class Blocks:
    """A range cut into blocks of `size`, the last perhaps shorter."""

    total: Dim
    size: Dim

    @classmethod
    def worth_a_task(cls, total: Dim, cost: Dim, enough: int = ELEMENTS_PER_TASK) -> Blocks:
        """Blocks of items that each cost `cost`."""
        return cls(total, ceil_divide(enough, maximum(cost, 1)))

    @classmethod
    def even(cls, total: Dim, most: int, multiple: int) -> Blocks:
        """The fewest blocks of about one size, a multiple of `multiple` and at most `most`."""
        units = maximum(ceil_divide(total, multiple), 1)
        return cls(total, ceil_divide(units, ceil_divide(units, most // multiple)) * multiple)

    @property
    def count(self) -> Dim:
        return ceil_divide(self.total, self.size)


class Task(Function):
    """The function `(arguments, bases, task number, scratch)` that runs one task of a kernel."""

    def __init__(self, target: Target, arguments: Sequence[Address | Polynomial]) -> None:
        super().__init__(target, [INT64, INT64, None, FLOAT32])
        words, self._bases, number, scratch = self.parameters
        self.number: Expr = number
        self.scratch: Pointer = scratch
        self._pointers: dict[Address, Pointer] = {}
        self._sizes: dict[Polynomial, Expr] = {}
        for argument in arguments:
            if isinstance(argument, Address):
                start = Pointer.at(self._bases[words[0]], BYTE) + words[1]
                self._pointers[argument] = start.cast(argument.buffer.dtype)
                words += 2
            else:
                self._sizes[argument] = words[0]
                words += 1

    def pointer(self, address: Address) -> Pointer:
        return self._pointers[address]

    def size(self, dim: Dim) -> Index:
        """A size that stands, as it is, among the kernel's fields."""
        return dim if isinstance(dim, int) else self._sizes[dim]

    def fail_if(self, condition: Expr, culprit: Expr) -> None:
        """End this task, and the run after this kernel."""
        with self.when(condition):
            status = Pointer.at(self._bases[WORKSPACE], INT64)
            status[0], status[1] = 1, culprit
        self.return_if(condition)

    def poll(self) -> None:
        """End this task if the run must stop. For a loop that can make one task last seconds."""
        self.return_if(must_stop(self, Pointer.at(self._bases[METER], INT64)))

    def share(self, *cuts: Blocks) -> list[tuple[Index, Index]]:
        """This task's (begin, end) in each range. Neighbouring tasks differ in the last one."""
        lengths = [(self.size(cut.total), self.size(cut.size)) for cut in cuts]
        counts = [(total + size - 1) // size for total, size in lengths]
        return [
            (0, total) if count == 1 else (block * size, smaller(block * size + size, total))
            for (total, size), count, block in zip(
                lengths, counts, unravel(self.number, counts), strict=True
            )
        ]

    def offsets(self, loops: Loops, iteration: Index) -> list[Index]:
        """Where each view is at one iteration."""
        return self._offsets(loops, unravel(iteration, [*map(self.size, loops.shape)]))

    def walk(self, loops: Loops, begin: Index, end: Index) -> Iterator[list[Index]]:
        """The offsets at a non-empty range of iterations. Only the outer loops cost a division."""
        outer, inner, steps = loops.peel()
        length = self.size(inner)
        rounds = self.range(begin // length, (end - 1) // length + 1) if outer.shape else [0]
        for round_ in rounds:
            starts, done = self.offsets(outer, round_), round_ * length
            for i in self.range(larger(begin - done, 0), smaller(end - done, length)):
                yield [
                    start + i * self.size(step) for start, step in zip(starts, steps, strict=True)
                ]

    def nest(self, loops: Loops, _outer: Sequence[Index] = ()) -> Iterator[list[Index]]:
        """The offsets at every iteration, of which there may be none."""
        if len(_outer) == len(loops.shape):
            yield self._offsets(loops, _outer)
            return
        for i in self.repeat(self.size(loops.shape[len(_outer)]), within=loops.count):
            yield from self.nest(loops, [*_outer, i])

    def repeat(self, count: Index, within: Dim = 1) -> Iterable[Index]:
        """A loop, unrolled if it is short and so is the nest that it lies `within`."""
        if (
            isinstance(count, int)
            and isinstance(within, int)
            and max(count, within) <= _LONGEST_UNROLLED
        ):
            return range(count)
        return self.range(count)

    def dot(self, indices: Sequence[Index], strides: Sequence[Dim]) -> Index:
        pairs = zip(indices, strides, strict=True)
        return sum(index * self.size(stride) for index, stride in pairs if stride != 0)

    def _offsets(self, loops: Loops, indices: Sequence[Index]) -> list[Index]:
        return [self.dot(indices, strides) for strides in loops.strides]


def unravel(flat: Index, shape: Sequence[Index]) -> list[Index]:
    indices: list[Index] = []
    for length in reversed(shape[1:]):
        indices.append(flat % length)
        flat = flat // length
    return [flat, *reversed(indices)] if shape else []
