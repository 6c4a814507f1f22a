"""ArgMax and ArgMin."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from engine.cpu.codegen import maths
from engine.cpu.codegen.values import INT32, Expr, Index, Pointer
from engine.cpu.kernel import Task
from engine.cpu.kernels.elementwise import RowKernel
from engine.cpu.kernels.epilogue import Store
from engine.dims import Dim
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, Loops, View


@dataclass(frozen=True)
class ArgExtreme(RowKernel):
    """The first position of the largest or smallest element. As in numpy, NaN beats any number."""

    x: Address
    length: Dim
    stride: Dim
    largest: bool
    backward: bool
    """The axis is searched from its end, which `x` and `stride` already reflect."""

    @classmethod
    def of(cls, epilogue: Epilogue, x: View, *, largest: bool, backward: bool) -> ArgExtreme:
        """`x` has the output's axes, and then the one to search."""
        length = x.shape[-1]
        if backward:
            x = x.slice(x.ndim - 1, length - 1, length, -1)
        loops = Loops.over([*epilogue.views, x], epilogue.out.order)
        store = Store.of(epilogue, (0,) * len(epilogue.views))
        blocks = cls.cut(loops.count, 1, cost=length)
        return cls(store, loops, *blocks, x.start, length, x.strides[-1], largest, backward)

    def emit(self, k: Task) -> None:
        rows, _ = k.share(self.rows, self.columns)
        length = k.size(self.length)
        for offsets in k.walk(self.loops, *rows):
            position = self._search(k, k.pointer(self.x) + offsets[-1], length)
            result = length - 1 - position if self.backward else position
            self.store.write(k, self.store.rows(k, offsets), 0, result)

    def _search(self, k: Task, row: Pointer, length: Index) -> Expr:
        """Find the extreme, then the first vector that holds it, then its place there."""
        stride, lanes = k.size(self.stride), k.target.lanes
        combine = maths.maximum if self.largest else maths.minimum
        extremes = {width: k.variable(row[0].splat(width)) for width in (lanes, 1)}
        for start, width in k.spans(length):
            values = (row + start * stride).load(width, stride)
            extremes[width].value = combine(extremes[width].value, values)
        extreme = combine(maths.across_lanes(combine, extremes[lanes].value), extremes[1].value)

        def is_absent(width: int) -> Expr:
            values = (row + position.value * stride).load(width, stride)
            matches = values.equals(extreme) | maths.is_nan(values)
            return maths.across_lanes(operator.or_, matches.astype(INT32)).equals(0)

        position, end = k.variable(0), k.variable((length - 1) // lanes * lanes)
        for _ in k.while_(lambda: position.value < end.value):
            absent = is_absent(lanes)
            position.value = absent.where(position.value + lanes, position.value)
            end.value = absent.where(end.value, 0)
        # The second bound holds even if another thread writes to the input meanwhile.
        for _ in k.while_(lambda: is_absent(1) & (position.value < length - 1)):
            position.value += 1
        return position.value
