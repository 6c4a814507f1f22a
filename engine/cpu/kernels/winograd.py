"""Convolution with fewer multiplications: Winograd's F(m, r) along each of two axes.

A tile of m outputs needs m + r - 1 products instead of m * r, once its inputs and weights have
been evaluated at that many points. For F(4, 3) on both axes that is a quarter of the work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.cpu.codegen.function import CACHE_LINE
from engine.cpu.codegen.values import FLOAT32, INT64, Expr, Index, Pointer, larger, smaller
from engine.cpu.kernel import Blocks, Kernel, Task, unravel
from engine.cpu.kernels import tiles
from engine.cpu.kernels.epilogue import Store
from engine.dims import Dim, Shape, ceil_divide, maximum, product
from engine.ops.namespace import HostArray
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, View

# Infinity is always one more. Points near 1 in size keep the rounding errors small.
_POINTS = {
    1: [],
    4: [0, 1, -1],
    6: [0, 0.75, -0.75, 1.5, -1.5],
    8: [0, 0.5, -0.5, 1, -1, 2, -2],
    10: [0, 0.375, -0.375, 0.875, -0.875, 1.25, -1.25, 2.25, -2.25],
}
_MOST_TILES = 60  # in one task
_TRANSFORMED_BYTES = 2**18  # that a task aims to keep in the second-level cache
_LINE = CACHE_LINE // FLOAT32.itemsize
_SKEW = _LINE  # so that the planes of one tile fall in different cache sets


@dataclass(frozen=True)
class Transform:
    """F(outputs, taps) along one axis."""

    outputs: int
    taps: int
    dilation: int = 1
    """A tile takes every so many cells, and as many tiles interleave."""

    def tiles(self, length: Dim) -> Dim:
        return ceil_divide(length, self.outputs * self.dilation) * self.dilation

    def first_cell(self, tile: Index) -> Index:
        return tile // self.dilation * self.dilation * self.outputs + tile % self.dilation

    def cells_within(self, first: Index, length: Index) -> Index:
        """How many outputs of the tile at `first` exist."""
        beyond = larger(length - first, 0)
        return smaller((beyond + self.dilation - 1) // self.dilation, self.outputs)

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def for_inputs(self) -> HostArray:
        return np.round(self._interpolation / self._scales, 12)

    @property
    def for_weights(self) -> HostArray:
        return np.asarray(self._powers(self.taps) * self._scales)

    @property
    def for_outputs(self) -> HostArray:
        return self._powers(self.outputs).T

    def _powers(self, count: int) -> HostArray:
        finite = np.vander(np.array(_POINTS[self.points], float), count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    @cached_property
    def _interpolation(self) -> HostArray:
        return np.linalg.inv(self._powers(self.points)).T

    @property
    def _scales(self) -> HostArray:
        """Moving each row's last factor into the weights saves a multiplication a row."""
        return np.array([[row[abs(row) > 1e-9][-1]] for row in self._interpolation])


def transform_weights(weights: HostArray, down: Transform, across: Transform) -> HostArray:
    """From `[filters, channels, *kernel]` to the matrix `[points * channels, filters]`."""
    taps = weights.reshape(*weights.shape[:2], -1).T.reshape(down.taps * across.taps, -1)
    planes = np.einsum(
        "pt,tw->pw", np.kron(down.for_weights, across.for_weights), taps.astype(float)
    )
    return np.reshape(planes, (-1, len(weights)))


@dataclass(frozen=True)
class Winograd(Kernel):
    store: Store
    store_strides: tuple[Shape, ...]
    x: Address
    x_strides: Shape
    x_size: Shape
    out_size: Shape
    pads: Shape
    panels: Address
    transforms: tuple[Transform, Transform]
    channels: int
    width: int
    grid: Shape
    """Images, and tiles down and across."""
    blocks: Blocks
    columns: Blocks

    @classmethod
    def of(
        cls,
        epilogue: Epilogue,
        x: View,
        pads: Shape,
        panels: View,
        transforms: tuple[Transform, Transform],
    ) -> Winograd:
        """Both images are `[batch, height, width, channels]`, and `x` is dense along the last."""
        batch, height, length, filters = epilogue.out.shape
        down, across = transforms
        channels, width = x.shape[-1], panels.shape[-1]
        assert isinstance(channels, int)
        assert isinstance(width, int)
        grid = batch, down.tiles(height), across.tiles(length)
        fitting = _TRANSFORMED_BYTES // (down.points * across.points * channels * FLOAT32.itemsize)
        blocks = Blocks.even(product(grid), min(max(fitting, 30), _MOST_TILES), tiles.ROWS)
        # Tasks that share a block each transform it, so filters are cut only for want of blocks.
        cuts = ceil_divide(2, blocks.count)
        columns = Blocks(
            filters, ceil_divide(ceil_divide(filters, width), maximum(cuts, 1)) * width
        )
        return cls(
            Store.of(epilogue),
            tuple(view.strides[:3] for view in epilogue.views),
            x.start,
            x.strides[:3],
            x.shape[1:3],
            (height, length),
            pads,
            panels.start,
            transforms,
            channels,
            width,
            grid,
            blocks,
            columns,
        )

    @property
    def tasks(self) -> Dim:
        return self.blocks.count * self.columns.count

    @property
    def flops(self) -> Dim:
        """Of the direct convolution that this replaces."""
        taps = product(transform.taps for transform in self.transforms)
        return 2 * self.grid[0] * product(self.out_size) * taps * self.channels * self.columns.total

    @property
    def scratch(self) -> Dim:
        plane = self.blocks.size * (self.channels + self.width) + 2 * _SKEW
        return self._planes * plane + self.channels

    @property
    def _planes(self) -> int:
        return self.transforms[0].points * self.transforms[1].points

    def emit(self, k: Task) -> None:
        (first, end), columns = k.share(self.blocks, self.columns)
        count, channels, width = end - first, self.channels, self.width
        product_plane, input_plane = count * width + _SKEW, count * channels + _SKEW
        products = k.scratch
        inputs = products + self._planes * product_plane
        zeros = inputs + self._planes * input_plane
        for channel, lanes in k.spans(channels):
            (zeros + channel).store(k.constant(0, lanes=lanes))

        rows, corners = k.stack(INT64, _MOST_TILES), k.stack(INT64, 3 * _MOST_TILES)
        for tile in k.range(count):
            image, y, x = unravel(first + tile, [*map(k.size, self.grid)])
            corner = image, self.transforms[0].first_cell(y), self.transforms[1].first_cell(x)
            rows[tile] = tile * channels
            for axis, position in enumerate(corner):
                corners[3 * tile + axis] = position
            self._prefetch(k, corner, columns)
            self._transform_input(k, corner, zeros, inputs + tile * channels, input_plane)

        pace = tiles.prefetch_pace(width, count)
        for column in k.range(*columns, width):
            for plane in k.range(self._planes):
                panel = k.pointer(self.panels) + (column * self._planes + plane * width) * channels
                a, out = inputs + plane * input_plane, products + plane * product_plane
                tiles.Product(a, rows, channels, panel, out, width).emit(
                    k, count, panel + width * channels, pace
                )
            for tile in k.range(count):
                stored = [corners[3 * tile + axis] for axis in range(3)]
                self._transform_output(k, stored, column, products + tile * width, product_plane)

    def _transform_input(
        self, k: Task, corner: Sequence[Index], zeros: Pointer, out: Pointer, plane: Index
    ) -> None:
        down, across = self.transforms
        height, length = map(k.size, self.x_size)
        pixels = k.stack(INT64, self._planes)
        for i in k.range(down.points):
            for j in k.range(across.points):
                y = corner[1] + i * down.dilation - k.size(self.pads[0])
                x = corner[2] + j * across.dilation - k.size(self.pads[1])
                inside = (y >= 0) & (y < height) & (x >= 0) & (x < length)
                pixel = k.pointer(self.x) + k.dot((corner[0], y, x), self.x_strides)
                pixels[i * across.points + j] = inside.where(pixel.address(), zeros.address())
        for channel, lanes in k.spans(self.channels):
            _transform(
                k,
                (down.for_inputs, across.for_inputs),
                lambda n: (Pointer.at(pixels[n], FLOAT32) + channel).load(lanes),
                lambda n: out + channel + n * plane,
                lanes,
            )

    def _transform_output(
        self, k: Task, corner: Sequence[Index], column: Index, products: Pointer, plane: Index
    ) -> None:
        down, across = self.transforms
        results, lanes = (
            k.stack(FLOAT32, down.outputs * across.outputs * self.width),
            k.target.lanes,
        )
        for offset in k.range(0, self.width, lanes):
            _transform(
                k,
                (down.for_outputs, across.for_outputs),
                lambda n: (products + offset + n * plane).load(lanes),
                lambda n: results + offset + n * self.width,
                lanes,
            )
        for number, places in self._cells(k, corner):
            result = results + number * self.width
            self.store.write_panel(k, places, column, result, self.width, self.columns.total)

    def _cells(self, k: Task, corner: Sequence[Index]) -> Iterator[tuple[Index, list[Pointer]]]:
        """The outputs of a tile that exist: each one's number, and its place in every view."""
        down, across = self.transforms
        (image, y, x), (height, length) = corner, map(k.size, self.out_size)
        for i in k.range(down.cells_within(y, height)):
            for j in k.range(across.cells_within(x, length)):
                cell = image, y + i * down.dilation, x + j * across.dilation
                offsets = [k.dot(cell, strides) for strides in self.store_strides]
                yield i * across.outputs + j, self.store.rows(k, offsets)

    def _prefetch(self, k: Task, corner: Sequence[Index], columns: tuple[Index, Index]) -> None:
        """What the epilogue will touch arrives while the tiles are transformed."""
        for _, places in self._cells(k, corner):
            for place, strides in zip(places, self.store_strides, strict=True):
                if strides[-1] != 0:
                    for column in k.range(*columns, _LINE):
                        (place + column).prefetch()


def _transform(
    k: Task,
    matrices: tuple[HostArray, HostArray],
    load: Callable[[Index], Expr],
    place: Callable[[Index], Pointer],
    lanes: int,
) -> None:
    """Apply one matrix down a grid of vectors and the other across. Both number it row by row."""
    down, across = matrices
    (rows, height), (columns, length) = down.shape, across.shape
    if height > 1:
        between = k.stack(FLOAT32, rows * length * lanes)
        for j in k.range(length):
            column = [load(i * length + j) for i in range(height)]
            for n, value in enumerate(_apply(down, column)):
                (between + j * lanes + n * length * lanes).store(value)
        load = lambda n: (between + n * lanes).load(lanes)  # noqa: E731
    for i in k.range(rows):
        for n, value in enumerate(_apply(across, [load(i * length + j) for j in range(length)])):
            place(i * columns + n).store(value)


def _apply(matrix: HostArray, vectors: Sequence[Expr]) -> Iterator[Expr]:
    for row in matrix:
        terms = [(float(factor), x) for factor, x in zip(row, vectors, strict=True) if factor]
        (factor, x), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = x * factor
        for factor, x in rest:
            total = x.multiply_add(factor, total)
        yield total
