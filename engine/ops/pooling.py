"""Pools over sliding windows of any spatial rank."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engine.dims import Shape, product
from engine.ops.claims import CHECK, require_equal, require_rank, require_shape
from engine.ops.gather import check_indices
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.patches import spaced, surround, unfold
from engine.ops.precision import value_range, widen, widened
from engine.ops.reshaping import as_shape
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of
from engine.ops.windows import Ints, TransposedWindow, Window


def pool_window(
    assume: Assumptions,
    x: Operand,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    ceil_mode: int = 0,
    **_: Any,
) -> Window:
    """The geometry of a pooling node, once a window is known to fit."""
    require_rank(x, "the input", 3)
    layout: Any = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    window = Window.of(x.shape[2:], kernel_shape, ceil_mode=ceil_mode, **layout)
    window.require_output(assume)
    return window


def _pool(padded: Array, window: Window, combine: Callable[[Array, Array], Array]) -> Array:
    """One axis at a time, which takes the sum of the kernel's sides instead of their product."""
    for i, (count, stride) in enumerate(zip(window.output, window.strides, strict=True)):
        before = (slice(None),) * (i + 2)
        offsets = range(0, window.extents[i], window.dilations[i])
        taps = (padded[*before, spaced(offset, count, stride)] for offset in offsets)
        padded = functools.reduce(combine, taps)
    return padded


@op("MaxPool")
def max_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sequence[int],
    outputs: int = 1,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Array:
    window = pool_window(CHECK, x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    image = widen(x)
    peaks = _pool(surround(xp, image, window, value_range(x.dtype)[0]), window, xp.maximum)
    y = peaks.astype(x.dtype, copy=False)
    return y if outputs == 1 else (y, _peak_indices(xp, image, peaks, window, storage_order))


def _peak_indices(xp: Namespace, x: Array, peaks: Array, window: Window, by_column: int) -> Array:
    """Where in the flattened input each window first meets its peak."""
    numbers = xp.arange(x.size, dtype=np.int64).reshape(x.shape)
    if by_column:
        flipped = numbers.reshape(*x.shape[:2], *x.shape[:1:-1])
        numbers = flipped.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    by_tap = (*x.shape[:2], math.prod(window.kernel), *window.output)
    values = unfold(xp, x, window, 0).reshape(by_tap)
    numbers = unfold(xp, numbers, window, -1).reshape(by_tap)
    is_peak = ((values == peaks[:, :, None]) | xp.isnan(values)) & (numbers >= 0)
    return xp.take_along_axis(numbers, xp.argmax(is_peak, 2, keepdims=True), 2)[:, :, 0]


@op("AveragePool")
@widened
def average_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = pool_window(CHECK, x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    sizes, rest = counted_region(x.shape[2:], window, count_include_pad)
    counted = surround(xp, xp.ones((1, 1, *sizes), x.dtype), rest, 0)
    return _pool(surround(xp, x, window, 0), window, xp.add) / _pool(counted, window, xp.add)


def counted_region(sizes: Shape, window: Window, count_include_pad: int) -> tuple[Shape, Window]:
    """The size of the region whose cells count in an average, and the window over that region.

    The specification leaves open whether the overhang of `ceil_mode` is padding. PyTorch, whose
    exports depend on it, says no. It has no dilated pools, and for those ONNX's own cases say yes.
    """
    if not count_include_pad:
        return sizes, window
    none = (0,) * len(sizes)
    overhangs = (window.overhang, none) if max(window.dilations) > 1 else (none, window.overhang)
    parts = zip(sizes, window.pads_before, window.pads_after, overhangs[0], strict=True)
    rest = replace(window, pads_before=none, pads_after=none, overhang=overhangs[1])
    return tuple(map(sum, parts)), rest


@op("LpPool")
@widened
def lp_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: float = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    if p <= 0:
        raise ValueError(f"p is {p}, but must be positive")
    window = pool_window(CHECK, x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _pool(surround(xp, xp.abs(x) ** p, window, 0), window, xp.add) ** (1 / p)


@shape_of(max_pool, average_pool)
def pool_shape(
    assume: Assumptions, x: Operand, *, outputs: int = 1, **attributes: Any
) -> Shape | list[Shape]:
    shape = (*x.shape[:2], *pool_window(assume, x, **attributes).output)
    return shape if outputs == 1 else [shape] * outputs


@op("MaxUnpool", host=["output_shape"])
def max_unpool(
    xp: Namespace,
    x: Array,
    indices: Array,
    output_shape: HostArray | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    require_rank(x, "the input", 3)
    require_shape(CHECK, indices.shape, x.shape, "I")
    if output_shape is None:
        window = TransposedWindow.of(x.shape[2:], kernel_shape, pads=pads, strides=strides)
        window.require_output(CHECK)
        shape = (*x.shape[:2], *window.output)
    else:
        require_equal(CHECK, output_shape.size, x.ndim, "the length of output_shape")
        shape = as_shape(CHECK, output_shape.ravel().tolist())
    y = xp.zeros(product(shape), x.dtype)
    check_indices(xp, indices, y.size, axis=0)
    y[indices] = x
    return y.reshape(shape)
