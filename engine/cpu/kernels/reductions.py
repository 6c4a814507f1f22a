"""Sums and extremes over any axes. Over windows, these are pooling and depthwise convolution."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from engine.cpu.codegen import maths
from engine.cpu.codegen.values import FLOAT32, Expr, Index, smaller
from engine.cpu.kernel import Task
from engine.cpu.kernels.elementwise import RowKernel
from engine.cpu.kernels.epilogue import Store
from engine.dims import Dim, Shape, typical
from engine.lowering.context import Reduction
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, Loops, View

_COMBINE: dict[Reduction, tuple[Callable[[Expr, Expr], Expr], float]] = {
    "sum": (operator.add, 0.0),
    "mean": (operator.add, 0.0),
    "variance": (operator.add, 0.0),
    "max": (maths.maximum, -math.inf),
    "min": (maths.minimum, math.inf),
}
_CHAINS = 4  # independent vectors, to hide the latency of an addition
_LONGEST_CHAIN = 256  # float32 additions in a row, before rounding errors would show
_FLOAT64 = np.dtype(np.float64)


class Total:
    """A running reduction. A long sum moves into float64 every so often."""

    def __init__(self, k: Task, reduction: Reduction, lanes: int, terms: Index) -> None:
        self._k, (self._combine, identity) = k, _COMBINE[reduction]
        self._identity = k.constant(identity, lanes=lanes)
        self._recent = k.variable(self._identity)
        is_short = isinstance(terms, int) and terms <= _LONGEST_CHAIN
        self._earlier = (
            None if is_short or identity else k.variable(self._identity.astype(_FLOAT64))
        )

    def include(self, term: Expr, factor: Expr | None = None) -> None:
        so_far = self._recent.value
        self._recent.value = (
            self._combine(so_far, term) if factor is None else term.multiply_add(factor, so_far)
        )

    def stretches(self, count: Index, longest: int) -> Iterator[tuple[Index, Index]]:
        """Cut `count` into (start, length), settling the sum after each."""
        if self._earlier is None:
            yield 0, count
            return
        for start in self._k.range(0, count, longest):
            yield start, smaller(count - start, longest)
            self.settle()

    def settle(self) -> None:
        if self._earlier is not None:
            self._earlier.value += self._recent.value.astype(_FLOAT64)
            self._recent.value = self._identity

    @property
    def value(self) -> Expr:
        if self._earlier is None:
            return self._recent.value
        return self._earlier.value.astype(FLOAT32) + self._recent.value


def reduce_row(
    k: Task, reduction: Reduction, count: Index, term: Callable[[Index, int], Expr]
) -> Expr:
    """Reduce `term(start, lanes)` over `count` elements to a scalar."""
    lanes, (combine, _) = k.target.lanes, _COMBINE[reduction]
    wide = _CHAINS * lanes
    totals = {
        wide: Total(k, reduction, wide, count // wide),
        lanes: Total(k, reduction, lanes, _CHAINS),
        1: Total(k, reduction, 1, lanes),
    }
    for start, length in totals[wide].stretches(count, _LONGEST_CHAIN * wide):
        for position, width in k.spans(length, [wide, lanes]):
            totals[width].include(term(start + position, width))
    a, b, c = (maths.across_lanes(combine, total.value) for total in totals.values())
    return combine(combine(a, b), c)


@dataclass(frozen=True)
class Reduce(RowKernel):
    """Reduces one input. A second is a factor in a sum, or the mean that a variance is about."""

    reduction: Reduction
    inputs: tuple[Address, ...]
    reduced: Loops
    column_strides: Shape | None
    """Vectors run across outputs, or if None, along the innermost reduced loop."""

    @classmethod
    def of(cls, epilogue: Epilogue, reduction: Reduction, inputs: Sequence[View]) -> Reduce:
        """The inputs have the output's axes, and then those to reduce."""
        kept, own = epilogue.out.ndim, len(epilogue.views)
        reduced = Loops.over(inputs, (axis for axis in inputs[0].order if axis >= kept))
        loops = Loops.over([*epilogue.views, *inputs], epilogue.out.order)
        outer, columns, strides = loops.peel()
        _, run, (run_stride, *_) = reduced.peel()
        starts = tuple(view.start for view in inputs)
        if run_stride == 1 and strides[own] != 1 and typical(run) >= 8:
            blocks = cls.cut(loops.count, 1, cost=reduced.count)
            return cls(
                Store.of(epilogue, strides[:own]), loops, *blocks, reduction, starts, reduced, None
            )
        most = 32 if typical(reduced.count) > _LONGEST_CHAIN else 1024
        blocks = cls.cut(outer.count, columns, most, reduced.count // 4 + 1)
        return cls(
            Store.of(epilogue, strides[:own]),
            outer,
            *blocks,
            reduction,
            starts,
            reduced,
            strides[own:],
        )

    @property
    def flops(self) -> Dim:
        return self.rows.total * self.columns.total * self.reduced.count * len(self.inputs)

    def emit(self, k: Task) -> None:
        rows, (first, end) = k.share(self.rows, self.columns)
        terms: Index = math.prod(map(k.size, self.reduced.shape))
        for offsets in k.walk(self.loops, *rows):
            places, own = self.store.rows(k, offsets), offsets[-len(self.inputs) :]
            for column, lanes in k.spans(end - first, [_CHAINS * k.target.lanes, k.target.lanes]):
                result = self._reduce(k, own, first + column, lanes, terms)
                if self.reduction in ("mean", "variance"):
                    result /= k.index(terms).astype(FLOAT32)
                self.store.write(k, places, first + column, result)

    def _reduce(
        self, k: Task, offsets: Sequence[Index], column: Index, lanes: int, terms: Index
    ) -> Expr:
        strides = [k.size(stride) for stride in self.column_strides or [0] * len(offsets)]
        starts = [
            k.pointer(start) + offset + column * stride
            for start, offset, stride in zip(self.inputs, offsets, strides, strict=True)
        ]
        total = Total(k, self.reduction, lanes, terms)
        outer, run, symbolic_steps = self.reduced.peel()
        steps = [k.size(step) for step in symbolic_steps]
        for outer_offsets in k.nest(outer):
            runs = [start + offset for start, offset in zip(starts, outer_offsets, strict=True)]

            def factors(i: Index, lanes: int, strides: Sequence[Index]) -> list[Expr]:
                places = (start + i * step for start, step in zip(runs, steps, strict=True))
                values = [p.load(lanes, stride) for p, stride in zip(places, strides, strict=True)]
                return [values[0] - values[1]] * 2 if self.reduction == "variance" else values

            if self.column_strides is None:
                total.include(
                    reduce_row(
                        k,
                        self.reduction,
                        k.size(run),
                        lambda i, n: reduce(operator.mul, factors(i, n, steps)),
                    )
                )
                total.settle()
                continue
            for first, length in total.stretches(k.size(run), _LONGEST_CHAIN):
                for i in k.repeat(length):
                    total.include(*factors(first + i, lanes, strides))
        return total.value
