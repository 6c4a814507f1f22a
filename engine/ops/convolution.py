"""Convolutions of any spatial rank, as matrix products over unfolded windows."""

import math
from typing import Any

from engine.dims import Dim, Shape, product
from engine.ops.broadcasting import along
from engine.ops.claims import (
    CHECK,
    require_at_least,
    require_equal,
    require_multiple,
    require_rank,
    require_shape,
)
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.patches import fold, unfold
from engine.ops.precision import widened
from engine.ops.shapes import Assumptions, Operand, static
from engine.ops.table import op, shape_of
from engine.ops.windows import Ints, TransposedWindow, Window


@op("Conv")
@widened
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    layout: Any = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    window = conv_window(CHECK, x, w, b, group=group, kernel_shape=kernel_shape, **layout)
    batch, filters, depth = x.shape[0], w.shape[0], math.prod(w.shape[1:])
    columns = unfold(xp, x, window, 0).reshape(batch, group, depth, product(window.output))
    y = xp.matmul(w.reshape(group, filters // group, depth), columns)
    return _add_bias(y.reshape(batch, filters, *window.output), b)


@shape_of(conv)
def conv_shape(
    assume: Assumptions, x: Operand, w: Operand, b: Operand | None = None, **attributes: Any
) -> Shape:
    output = conv_window(assume, x, w, b, **attributes).output
    return (x.shape[0], w.shape[0], *output)


def conv_window(
    assume: Assumptions,
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    **layout: Any,
) -> Window:
    """The geometry of a Conv node, once its inputs are known to fit each other."""
    kernel = _kernel(assume, x, w, kernel_shape, group)
    require_equal(assume, x.shape[1], w.shape[1] * group, "the number of input channels")
    _require_bias(assume, b, w.shape[0])
    window = Window.of(x.shape[2:], kernel, **layout)
    window.require_output(assume)
    return window


@op("ConvTranspose")
@widened
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    layout: Any = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    layout |= {"output_padding": output_padding, "output_shape": output_shape}
    window = conv_transpose_window(CHECK, x, w, b, group=group, kernel_shape=kernel_shape, **layout)
    batch, depth, sizes = x.shape[0], w.shape[0] // group, x.shape[2:]
    weights = w.reshape(group, depth, math.prod(w.shape[1:])).transpose(0, 2, 1)
    columns = xp.matmul(weights, x.reshape(batch, group, depth, math.prod(sizes)))
    patches = columns.reshape(batch, w.shape[1] * group, *window.kernel, *sizes)
    return _add_bias(fold(xp, patches, window, window.output), b)


@shape_of(conv_transpose)
def conv_transpose_shape(
    assume: Assumptions, x: Operand, w: Operand, b: Operand | None = None, **attributes: Any
) -> Shape:
    output = conv_transpose_window(assume, x, w, b, **attributes).output
    return (x.shape[0], w.shape[1] * attributes.get("group", 1), *output)


def conv_transpose_window(
    assume: Assumptions,
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    **layout: Any,
) -> TransposedWindow:
    """The geometry of a ConvTranspose node, once its inputs are known to fit each other."""
    kernel = _kernel(assume, x, w, kernel_shape, group)
    require_equal(assume, x.shape[1], w.shape[0], "the number of input channels")
    _require_bias(assume, b, w.shape[1] * group)
    for axis, size in enumerate(x.shape[2:], start=2):
        require_at_least(assume, size, 1, f"the length of axis {axis}")
    window = TransposedWindow.of(x.shape[2:], kernel, **layout)
    window.require_output(assume)
    return window


def _kernel(
    assume: Assumptions, x: Operand, w: Operand, declared: Ints, group: int
) -> tuple[int, ...]:
    require_rank(x, "the input", 3)
    require_rank(w, "the weight", x.ndim, x.ndim)
    require_at_least(assume, group, 1, "group")
    require_multiple(assume, w.shape[0], group, "the weight's first size")
    kernel = w.shape[2:]
    if declared:
        kernel = require_shape(assume, kernel, tuple(declared), "the weight's kernel")
    return tuple(map(static, kernel))


def _require_bias(assume: Assumptions, b: Operand | None, channels: Dim) -> None:
    if b is not None:
        require_shape(assume, b.shape, (channels,), "the bias")


def _add_bias(y: Array, b: Array) -> Array:
    if b is not None:
        y += along(b, 1, y.ndim)
    return y


@op("Col2Im", host=["image_shape", "block_shape"])
@widened
def col2im(
    xp: Namespace,
    columns: Array,
    image_shape: HostArray,
    block_shape: HostArray,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    require_rank(columns, "the input", 3, 3)
    sizes, kernel = image_shape.ravel().tolist(), block_shape.ravel().tolist()
    window = Window.of(sizes, kernel, pads=pads, strides=strides, dilations=dilations)
    require_at_least(CHECK, min(sizes), 0, "a size in image_shape")
    window.require_output(CHECK)
    batch, rows, blocks = columns.shape
    channels = require_multiple(CHECK, rows, math.prod(kernel), "the length of axis 1")
    require_equal(CHECK, blocks, product(window.output), "the number of blocks")
    return fold(xp, columns.reshape(batch, channels, *kernel, *window.output), window, sizes)
