"""Kernels that need a statistic of a whole row before they can write any of it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from engine.cpu.codegen import maths
from engine.cpu.codegen.values import FLOAT32, Expr, Index
from engine.cpu.kernel import Blocks, Kernel, Task
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.reductions import reduce_row
from engine.dims import Dim
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, Loops, View

Row = Callable[[Index, int], Expr]
"""Gives `lanes` elements from a position."""


@dataclass(frozen=True)
class Normalization(Kernel):
    store: Store
    x: Address
    stride: Dim
    loops: Loops
    rows: Blocks
    columns: Dim

    @classmethod
    def of(cls, epilogue: Epilogue, x: View, *settings: Any) -> Self:
        """Along the last axis."""
        axes = (axis for axis in x.order if axis != x.ndim - 1)
        loops, columns = Loops.over([*epilogue.views, x], axes), x.shape[-1]
        rows = Blocks.worth_a_task(loops.count, 2 * columns)
        return cls(Store.of(epilogue), x.start, x.strides[-1], loops, rows, columns, *settings)

    @property
    def tasks(self) -> Dim:
        return self.rows.count

    def emit(self, k: Task) -> None:
        (rows,), columns, stride = k.share(self.rows), k.size(self.columns), k.size(self.stride)
        for *offsets, x_offset in k.walk(self.loops, *rows):
            x = k.pointer(self.x) + x_offset
            result = self.normalize(k, columns, lambda i, n: (x + i * stride).load(n, stride))
            places = self.store.rows(k, offsets)
            for column, lanes in k.spans(columns):
                self.store.write(k, places, column, result(column, lanes))

    @abstractmethod
    def normalize(self, k: Task, columns: Index, x: Row) -> Row: ...


@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Scale and bias are left to the epilogue."""

    epsilon: float
    centres: bool
    """False for RMS normalisation."""

    def normalize(self, k: Task, columns: Index, x: Row) -> Row:
        count = k.index(columns).astype(FLOAT32)
        # The mean goes first: E[x^2] - E[x]^2 would cancel to noise when it is large.
        mean = reduce_row(k, "sum", columns, x) / count if self.centres else 0.0

        def squared_deviation(column: Index, lanes: int) -> Expr:
            deviation = x(column, lanes) - mean
            return deviation * deviation

        variance = reduce_row(k, "sum", columns, squared_deviation) / count
        scale = 1.0 / (variance + self.epsilon).intrinsic("sqrt")
        return lambda column, lanes: (x(column, lanes) - mean) * scale


@dataclass(frozen=True)
class Softmax(Normalization):
    @property
    def scratch(self) -> Dim:
        return self.columns

    def normalize(self, k: Task, columns: Index, x: Row) -> Row:
        peak = reduce_row(k, "max", columns, x)

        def keep_exponential(column: Index, lanes: int) -> Expr:
            exponential = maths.exp(x(column, lanes) - peak)
            (k.scratch + column).store(exponential)
            return exponential

        total = reduce_row(k, "sum", columns, keep_exponential)
        return lambda column, lanes: (k.scratch + column).load(lanes) / total


@dataclass(frozen=True)
class LogSoftmax(Normalization):
    def normalize(self, k: Task, columns: Index, x: Row) -> Row:
        peak = reduce_row(k, "max", columns, x)

        def below_peak(column: Index, lanes: int) -> Expr:
            shifted = x(column, lanes) - peak
            return shifted.equals(0).where(0.0, maths.exp(shifted))

        # The peak's own term of 1 stays out of the sum, where it would round small terms away.
        ties = reduce_row(k, "sum", columns, lambda i, n: x(i, n).equals(peak).astype(FLOAT32))
        log_total = maths.log1p(reduce_row(k, "sum", columns, below_peak) + (ties - 1))
        return lambda column, lanes: x(column, lanes) - peak - log_total
