"""Fused elementwise chains, copies and Gather: kernels that are little but an epilogue."""

from __future__ import annotations

from dataclasses import dataclass

from engine.cpu.codegen.values import INT64
from engine.cpu.kernel import ELEMENTS_PER_TASK, Blocks, Kernel, Task
from engine.cpu.kernels.epilogue import Store
from engine.dims import Dim, minimum
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, Loops, View

_TRANSPOSED_COLUMNS = 64  # few enough that the lines read for one row are still cached for the next


@dataclass(frozen=True)
class RowKernel(Kernel):
    """Tasks are blocks of rows and columns of the output."""

    store: Store
    loops: Loops
    """Over rows, in the store's views and then the kernel's own."""
    rows: Blocks
    columns: Blocks

    @property
    def tasks(self) -> Dim:
        return self.rows.count * self.columns.count

    @staticmethod
    def cut(
        rows: Dim, columns: Dim, most: int = ELEMENTS_PER_TASK, cost: Dim = 1
    ) -> tuple[Blocks, Blocks]:
        """`most` limits the columns of a block, and `cost` is that of one element."""
        return Blocks.worth_a_task(rows, minimum(columns, most) * cost), Blocks(columns, most)


@dataclass(frozen=True)
class Elementwise(RowKernel):
    @classmethod
    def of(cls, epilogue: Epilogue) -> Elementwise:
        loops, columns, strides = Loops.over(epilogue.views, epilogue.out.order).peel()
        transposes = any(stride not in (0, 1) for stride in strides)
        most = _TRANSPOSED_COLUMNS if transposes else ELEMENTS_PER_TASK
        return cls(Store.of(epilogue, strides), loops, *cls.cut(loops.count, columns, most))

    def emit(self, k: Task) -> None:
        rows, (first, end) = k.share(self.rows, self.columns)
        for offsets in k.walk(self.loops, *rows):
            places = self.store.rows(k, offsets)
            for column, lanes in k.spans(end - first):
                self.store.write(k, places, first + column, k.constant(0, lanes=lanes))


@dataclass(frozen=True)
class Gather(RowKernel):
    data: Address
    indices: Address
    length: Dim
    """Of the axis that the indices select from."""
    index_stride: Dim
    column_stride: Dim

    @classmethod
    def of(cls, epilogue: Epilogue, data: View, indices: View, axis: int) -> Gather:
        shape, after = epilogue.out.shape, axis + indices.ndim
        others = data.transpose(other for other in range(data.ndim) if other != axis)
        views = [
            *epilogue.views,
            others.insert_axes(axis, indices.shape),
            indices.insert_axes(indices.ndim, shape[after:]).broadcast(shape),
        ]
        loops = Loops.over(views, epilogue.out.order)
        outer, columns, (*strides, column_stride, varies) = loops.peel()
        if varies != 0:  # every element has an index of its own
            outer, columns = loops, 1
        row_blocks, column_blocks = cls.cut(outer.count, columns)
        selection = data.start, indices.start, data.shape[axis], data.strides[axis], column_stride
        return cls(Store.of(epilogue, tuple(strides)), outer, row_blocks, column_blocks, *selection)

    @classmethod
    def of_elements(cls, epilogue: Epilogue, data: View, indices: View, axis: int) -> Gather:
        """Each index stands for its own position in `data`, but on `axis`."""
        views = [*epilogue.views, data.slice(axis, 0, 1), indices]
        loops = Loops.over(views, epilogue.out.order)
        store = Store.of(epilogue, (0,) * len(epilogue.views))
        selection = data.start, indices.start, data.shape[axis], data.strides[axis], 0
        rows, columns = cls.cut(loops.count, 1)
        return cls(store, loops, rows, columns, *selection)

    def emit(self, k: Task) -> None:
        rows, (first, end) = k.share(self.rows, self.columns)
        length, stride = k.size(self.length), k.size(self.column_stride)
        for *offsets, data_offset, index_offset in k.walk(self.loops, *rows):
            index = k.pointer(self.indices)[index_offset].astype(INT64)
            k.fail_if((index < -length) | (index >= length), index)
            position = (index < 0).where(index + length, index)
            source = k.pointer(self.data) + data_offset + position * k.size(self.index_stride)
            places = self.store.rows(k, offsets)
            for column, lanes in k.spans(end - first):
                value = (source + (first + column) * stride).load(lanes, stride)
                self.store.write(k, places, first + column, value)
