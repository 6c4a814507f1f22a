"""A 1x1 convolution and the depthwise one after it, whose wide input never leaves the cache.

A task makes one panel of channels for a band of output rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from engine.cpu.codegen.formulas import emit_formula
from engine.cpu.codegen.values import INT64, Index, Pointer, larger, smaller
from engine.cpu.kernel import Blocks, Kernel, Task
from engine.cpu.kernels import tiles
from engine.cpu.kernels.epilogue import Store
from engine.dims import Dim, Shape
from engine.ops.windows import Window
from engine.runtime.formula import Formula
from engine.runtime.view import Address


@dataclass(frozen=True)
class Separable(Kernel):
    store: Store
    store_strides: tuple[Shape, ...]
    """Like `x_strides`, for the image, row and column."""
    x: Address
    x_strides: Shape
    x_size: Shape
    depth: int
    panels: Address
    activation: Formula
    """Of the 1x1 convolution's result and `parameters`."""
    parameters: tuple[Address, ...]
    """Each has a value for every channel."""
    taps: Address
    """`[tap, channel]`"""
    window: Window
    images: Blocks
    bands: Blocks
    channels: Blocks
    width: int
    """Of a panel. The channels fill whole ones."""

    @property
    def tasks(self) -> Dim:
        return self.images.count * self.bands.count * self.channels.count

    @property
    def flops(self) -> Dim:
        (height, length), (rows, columns) = self.x_size, self.window.output
        taps = self.window.kernel[0] * self.window.kernel[1]
        cells = height * length * self.depth + rows * columns * taps
        return 2 * self.images.total * self.channels.total * cells

    @property
    def scratch(self) -> Dim:
        rows = (self.bands.size - 1) * self.window.strides[0] + self.window.extents[0]
        length = self.x_size[1] + self.window.pads_before[1] + self.window.pads_after[1]
        # Each cell has a panel of products, one of activations, and an int64 offset.
        return rows * length * (2 * self.width + 2)

    def emit(self, k: Task) -> None:
        (image, _), band, (channel, _) = k.share(self.images, self.bands, self.channels)
        window, (height, length) = self.window, map(k.size, self.x_size)
        above, left, right = map(k.size, (*window.pads_before, window.pads_after[1]))
        # The band's input rows, of which those from `first` to `end` are not padding.
        top = band[0] * window.strides[0] - above
        rows = (band[1] - band[0] - 1) * window.strides[0] + window.extents[0]
        first, end = larger(top, 0), smaller(top + rows, height)
        pitch = (left + length + right) * self.width
        padded, products = k.scratch, k.scratch + rows * pitch
        table = (products + rows * pitch).cast(INT64)

        self._multiply(k, image, channel, (first, end), products, table)
        parameters = [(k.pointer(x) + channel).load(self.width) for x in self.parameters]
        for row in k.range(rows):
            line, y = padded + row * pitch, top + row
            filled = ((y >= first) & (y < end)).where(length, 0)
            self._clear(k, line, 0, left)
            for column in k.range(filled):
                product = products + ((y - first) * length + column) * self.width
                inputs = [product.load(self.width), *parameters]
                value = emit_formula(k, self.activation, inputs).splat(self.width)
                (line + (left + column) * self.width).store(value)
            self._clear(k, line, left + filled, left + length + right)
        self._convolve(k, image, channel, band, padded, pitch)

    def _clear(self, k: Task, line: Pointer, first: Index, end: Index) -> None:
        for column in k.range(first, end):
            (line + column * self.width).store(k.constant(0, lanes=self.width))

    def _multiply(
        self,
        k: Task,
        image: Index,
        channel: Index,
        rows: Sequence[Index],
        out: Pointer,
        table: Pointer,
    ) -> None:
        """The 1x1 convolution of a range of `rows`. `table` is room for each pixel's offset."""
        length, count = k.size(self.x_size[1]), k.variable(0)
        for y in k.range(*rows):
            for x in k.range(length):
                table[count.value] = k.dot((image, y, x), self.x_strides)
                count.value += 1
        panel = k.pointer(self.panels) + channel * self.depth
        product = tiles.Product(k.pointer(self.x), table, self.depth, panel, out, self.width)
        pace = tiles.prefetch_pace(self.width, count.value)
        product.emit(k, count.value, panel + self.width * self.depth, pace)

    def _convolve(
        self,
        k: Task,
        image: Index,
        channel: Index,
        band: Sequence[Index],
        padded: Pointer,
        pitch: Index,
    ) -> None:
        """A vector of channels at a time, so that its taps stay in registers."""
        window, lanes = self.window, k.target.lanes
        (down, across), channels = window.kernel, k.size(self.channels.total)
        for y in k.range(*band):
            line = padded + (y - band[0]) * window.strides[0] * pitch
            for offset in k.range(0, self.width, lanes):
                taps = k.pointer(self.taps) + channel + offset
                weights = [(taps + tap * channels).load(lanes) for tap in range(down * across)]
                for x in k.range(k.size(window.output[1])):
                    corner = line + x * window.strides[1] * self.width + offset
                    sums = [k.constant(-0.0, lanes=lanes)] * down  # independent, to hide latency
                    for tap, weight in enumerate(weights):
                        i, j = divmod(tap, across)
                        cell = corner + i * window.dilations[0] * pitch
                        value = (cell + j * window.dilations[1] * self.width).load(lanes)
                        sums[i] = value.multiply_add(weight, sums[i])
                    offsets = [k.dot((image, y, x), strides) for strides in self.store_strides]
                    self.store.write(
                        k, self.store.rows(k, offsets), channel + offset, sum(sums[1:], sums[0])
                    )
