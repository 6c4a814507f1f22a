"""Tensors as strided windows on buffers, so that moving axes about moves no data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.dims import Dim, Shape, product, typical
from engine.ops.namespace import HostArray


@dataclass(eq=False)
class Buffer:
    dtype: np.dtype[Any]
    size: Dim
    """In elements."""
    fill: Callable[[HostArray], None] | None = None
    """For data prepared at load: writes it into a flat array of zeros."""


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: Dim = 0


@dataclass(frozen=True)
class View:
    """Offset and strides count elements. A stride may be zero or negative."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> View:
        """The whole buffer, with the axes nested in `order`, outermost first."""
        strides: list[Dim] = [0] * len(shape)
        stride: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = 0 if shape[axis] == 1 else stride
            stride = stride * shape[axis]
        return cls(buffer, shape, tuple(strides))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def start(self) -> Address:
        return Address(self.buffer, self.offset)

    @property
    def order(self) -> list[int]:
        """The axes from outermost in memory to innermost. Those that do not move stay in place."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride != 0]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(typical(self.strides[axis]))))
        return [next(by_stride) if axis in moving else axis for axis in range(self.ndim)]

    @property
    def is_whole_buffer(self) -> bool:
        """Whether this is the buffer as a C-contiguous array."""
        loops = Loops.over([self], range(self.ndim))
        in_order = loops.strides[0] in ((), (1,))
        return in_order and self.offset == 0 and product(self.shape) == self.buffer.size

    def is_dense_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def transpose(self, axes: Iterable[int]) -> View:
        """Reorder the axes. One that is left out stays at its first element."""
        pairs = [(self.shape[axis], self.strides[axis]) for axis in axes]
        return self._with_axes(pairs)

    def move_axis(self, source: int, destination: int) -> View:
        axes = [axis for axis in range(self.ndim) if axis != source % self.ndim]
        axes.insert(destination % self.ndim, source)
        return self.transpose(axes)

    def insert_axes(self, position: int, shape: Shape, strides: Shape | None = None) -> View:
        """Add axes, which by default repeat the data."""
        pairs = list(zip(self.shape, self.strides, strict=True))
        pairs[position:position] = zip(shape, strides or [0] * len(shape), strict=True)
        return self._with_axes(pairs)

    def broadcast(self, shape: Shape) -> View:
        strides = self.insert_axes(0, shape[: len(shape) - self.ndim]).strides
        return replace(self, shape=shape, strides=strides)

    def slice(self, axis: int, first: Dim, count: Dim, step: int = 1) -> View:
        pairs = list(zip(self.shape, self.strides, strict=True))
        pairs[axis] = count, self.strides[axis] * step
        return replace(self._with_axes(pairs), offset=self.offset + first * self.strides[axis])

    def split_axis(self, axis: int, shape: Shape) -> View:
        strides = tuple(self.strides[axis] * product(shape[i + 1 :]) for i in range(len(shape)))
        others = self.transpose(other for other in range(self.ndim) if other != axis)
        return others.insert_axes(axis, shape, strides)

    def reshape(self, shape: Shape) -> View | None:
        """None if no strides can be proved to give that shape."""
        loops = Loops.over([self], range(self.ndim))
        runs = list(zip(loops.shape, loops.strides[0], strict=True)) or [(1, 1)]
        pairs: list[tuple[Dim, Dim]] = []
        covered: Dim = 1
        for dim in reversed(shape):
            length, stride = runs[-1]
            pairs.append((dim, stride * covered))
            covered = covered * dim
            if covered == length and len(runs) > 1:
                covered = 1
                runs.pop()
        # The element counts agree, so whatever is left belongs to the outermost run.
        return self._with_axes(pairs[::-1]) if len(runs) == 1 else None

    def _with_axes(self, pairs: Sequence[tuple[Dim, Dim]]) -> View:
        strides = tuple(0 if dim == 1 else stride for dim, stride in pairs)
        return replace(self, shape=tuple(dim for dim, _ in pairs), strides=strides)


@dataclass(frozen=True)
class Loops:
    """Nested loops that step through several views together."""

    shape: Shape
    strides: tuple[Shape, ...]
    """For each view, its stride in each loop."""

    @classmethod
    def over(cls, views: Sequence[View], axes: Iterable[int]) -> Loops:
        """As few loops as cover `axes` in that order. The first view gives their lengths."""
        loops: list[tuple[Dim, list[Dim]]] = []
        for axis in axes:
            length, steps = views[0].shape[axis], [view.strides[axis] for view in views]
            if length == 1:
                continue
            if loops and loops[-1][1] == [step * length for step in steps]:
                length = loops.pop()[0] * length
            loops.append((length, steps))
        strides = (tuple(steps[index] for _, steps in loops) for index in range(len(views)))
        return cls(tuple(length for length, _ in loops), tuple(strides))

    @property
    def count(self) -> Dim:
        return product(self.shape)

    def peel(self) -> tuple[Loops, Dim, Shape]:
        """The outer loops, then the innermost one's length and its stride in each view."""
        if not self.shape:
            return self, 1, (0,) * len(self.strides)
        outer = Loops(self.shape[:-1], tuple(strides[:-1] for strides in self.strides))
        return outer, self.shape[-1], tuple(strides[-1] for strides in self.strides)
