"""The register tile behind every product: dense layers, convolutions, Winograd and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import FLOAT32, INT64, DType, Expr, Index, Pointer, larger, smaller
from engine.cpu.kernels.multipliers import multiply_add, sum_type, terms_per_lane
from engine.dims import Dim

ROWS = 6
"""Each row takes a general register for its address, which leaves no room for more."""

PANELS_FOR_ONE_ROW = 4
"""Read side by side, they hide the latency of both a multiply-add and main memory."""

_UNROLL = 4
_PREFETCHES = 2  # in each unrolled iteration


def panel_width(target: Target, columns: Dim) -> int:
    """The widest tile that fits the registers and that `columns` would fill."""
    most = 2 if target.registers == 16 else 4
    vectors = min(most, math.ceil(columns / target.lanes)) if isinstance(columns, int) else 2
    return vectors * target.lanes


@dataclass(frozen=True)
class Product:
    """`out[r, :] = sum over t, d of a[rows[r] + taps[t] + d * step] * panel[t, d, :]`.

    A row of `a` is found through tables, so it may be a patch of an image. The panel and `out`
    are contiguous, with `width` columns.
    """

    a: Pointer
    rows: Pointer
    depth: Index
    panel: Pointer
    out: Pointer
    width: int
    taps: tuple[Pointer, Index] | None = None
    """The table and its length. By default there is one tap, at zero."""
    step: int = 1

    def emit(
        self, f: Function, count: Index, ahead: Pointer | None = None, pace: Index = 0
    ) -> None:
        """Compute `count` rows, prefetching from `ahead` at a `prefetch_pace`."""
        code = _compile(
            write_tiles, f.target, self.width, self.step, self.panel.dtype, self.a.dtype
        )
        f.call(code, count, *self._arguments(f), self.panel if ahead is None else ahead, pace)

    def emit_one_row(self, f: Function, panels: Index) -> None:
        """Multiply the first row by up to `PANELS_FOR_ONE_ROW` adjacent panels, one to a line."""
        code = _compile(
            write_one_row, f.target, self.width, self.step, self.panel.dtype, self.a.dtype
        )
        f.call(code, panels, *self._arguments(f))

    def _arguments(self, f: Function) -> list[Index | Pointer]:
        taps = self.taps
        if taps is None:
            taps = f.stack(INT64, 1), 1
            taps[0][0] = 0
        return [self.a, self.rows, *taps, self.depth, self.panel, self.out]


def prefetch_pace(width: int, rows: Index) -> Index:
    """Elements between prefetches that fetch one whole panel while `rows` rows use another."""
    tiles = larger((rows + ROWS - 1) // ROWS, 1)
    return (width * _UNROLL // _PREFETCHES + tiles - 1) // tiles


def prefetched_by_tile(depth: Index, pace: Index) -> Index:
    return depth // _UNROLL * _PREFETCHES * pace


@cache
def _compile(write: Callable[..., Function], *settings: Hashable) -> MachineCode:
    return MachineCode(write(*settings))


def write_one_row(
    target: Target, width: int, step: int, dtype: DType = FLOAT32, row_type: DType = FLOAT32
) -> Function:
    """Nothing is prefetched: on plain streams the processor does better alone."""
    sums_type, terms = sum_type(row_type), terms_per_lane(target, row_type)
    f = Function(target, [None, row_type, INT64, INT64, None, None, dtype, sums_type])
    count, a, rows, taps, tap_count, depth, panel, out = f.parameters
    numbers = [smaller(number, count - 1) for number in range(PANELS_FOR_ONE_ROW)]
    sums = [f.variable(f.constant(0, sums_type, width)) for _ in numbers]
    for tap in f.range(tap_count):
        source = a + taps[tap] + rows[0]
        streams = [panel + (number * tap_count + tap) * depth * width for number in numbers]
        for d in f.range(0, depth, terms):
            for weights, total in zip(streams, sums, strict=True):
                b = (weights + d * width).load(terms * width)
                total.value = multiply_add(target, source + d * step, b, total.value)
    for number, total in zip(numbers, sums, strict=True):
        (out + number * width).store(total.value)
    return f


def write_tiles(
    target: Target, width: int, step: int, dtype: DType = FLOAT32, row_type: DType = FLOAT32
) -> Function:
    """`dtype` is the panel's."""
    sums_type, terms = sum_type(row_type), terms_per_lane(target, row_type)
    f = Function(target, [None, row_type, INT64, INT64, None, None, dtype, sums_type, dtype, None])
    count, a, rows, taps, tap_count, depth, panel, out, ahead, pace = f.parameters
    prefetched = f.variable(0)

    def tile(first: Expr, height: int) -> None:
        sums = [f.variable(f.constant(0, sums_type, width)) for _ in range(height)]
        for tap in f.range(tap_count):
            sources = [a + taps[tap] + rows[first + row] for row in range(height)]
            weights = panel + tap * depth * width
            # Pairs are not unrolled: LLVM would regroup the sums, spill them, and lose vpdpwssd.
            pairs = ((d, terms) for d in f.range(0, depth, terms))
            for d, span in f.spans(depth, [_UNROLL]) if terms == 1 else pairs:
                for _ in range(_PREFETCHES * span // _UNROLL):
                    (ahead + prefetched.value).prefetch()
                    prefetched.value += pace
                for u in range(0, span, terms):
                    b = (weights + d * width + u * width).load(terms * width)
                    for source, total in zip(sources, sums, strict=True):
                        total.value = multiply_add(
                            target, source + d * step + u * step, b, total.value
                        )
        for row, total in enumerate(sums):
            (out + first * width + row * width).store(total.value)

    whole = count // ROWS * ROWS
    for first in f.range(0, whole, ROWS):
        tile(first, ROWS)
    for height in range(1, ROWS):
        with f.when((count - whole).equals(height)):
            tile(whole, height)
    return f
