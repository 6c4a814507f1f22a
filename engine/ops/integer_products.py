"""Matrix products and convolutions of 8-bit codes.

They are exact, yet run on the float32 BLAS: float32 holds every integer up to 2**24, so a product
is cut into runs whose sums cannot pass that.
"""

import math
from typing import Any

from engine.dims import Shape, product
from engine.ops.broadcasting import along
from engine.ops.claims import CHECK
from engine.ops.convolution import conv_shape, conv_window
from engine.ops.linear_algebra import matmul, matmul_shape
from engine.ops.namespace import Array, Namespace
from engine.ops.patches import unfold
from engine.ops.quantization import to_codes
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of
from engine.ops.windows import Ints

EXACT_TERMS = 2**24 // (255 * 255)


@op("MatMulInteger")
def matmul_integer(
    xp: Namespace, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    matmul_shape(CHECK, a, b)
    return _exact_matmul(xp, _centered(xp, a, _per_row(a_zero)), _centered(xp, b, b_zero))


@op("QLinearMatMul")
def qlinear_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    sums = matmul_integer(xp, a, b, a_zero, b_zero)
    return _requantize(xp, sums, _per_row(a_scale), b_scale, y_scale, y_zero)


@op("ConvInteger")
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    layout: Any = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    window = conv_window(CHECK, x, w, group=group, kernel_shape=kernel_shape, **layout)
    filters = _centered(xp, w, None if w_zero is None else along(w_zero, 0, w.ndim))
    depth = math.prod(w.shape[1:])
    columns = unfold(xp, _centered(xp, x, x_zero), window, 0)
    sums = _exact_matmul(
        xp,
        filters.reshape(group, len(w) // group, depth),
        columns.reshape(len(x), group, depth, product(window.output)),
    )
    return sums.reshape(len(x), len(w), *window.output)


@op("QLinearConv")
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    layout: Any = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = conv_integer(xp, x, w, x_zero, w_zero, group=group, kernel_shape=kernel_shape, **layout)
    if bias is not None:
        sums += along(bias, 1, x.ndim)
    return _requantize(xp, sums, x_scale, along(w_scale, 1, x.ndim), y_scale, y_zero)


@shape_of(matmul_integer)
def matmul_integer_shape(assume: Assumptions, a: Operand, b: Operand, *_: Operand | None) -> Shape:
    return matmul_shape(assume, a, b)


@shape_of(qlinear_matmul)
def qlinear_matmul_shape(assume: Assumptions, *inputs: Operand) -> Shape:
    return matmul_shape(assume, inputs[0], inputs[3])


@shape_of(conv_integer)
def conv_integer_shape(assume: Assumptions, *inputs: Operand, **attributes: Any) -> Shape:
    return conv_shape(assume, inputs[0], inputs[1], **attributes)


@shape_of(qlinear_conv)
def qlinear_conv_shape(assume: Assumptions, *inputs: Operand, **attributes: Any) -> Shape:
    return conv_shape(assume, inputs[0], inputs[3], **attributes)


def _exact_matmul(xp: Namespace, a: Array, b: Array) -> Array:
    def run(start: int) -> Array:
        terms = slice(start, start + EXACT_TERMS)
        return matmul(xp, a[..., terms], b[terms] if b.ndim == 1 else b[..., terms, :])

    sums = run(0).astype(xp.int32)
    for start in range(EXACT_TERMS, a.shape[-1], EXACT_TERMS):
        sums += run(start).astype(xp.int32)
    return sums


def _centered(xp: Namespace, codes: Array, zero_point: Array | None) -> Array:
    values = codes.astype(xp.float32)
    if zero_point is not None and zero_point.any():
        values -= _as_real(xp, zero_point)
    return values


def _per_row(parameter: Array | None) -> Array | None:
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 else parameter


def _as_real(xp: Namespace, parameter: Array) -> Array:
    """In float32, and with no axes if it is for the whole tensor."""
    return (parameter.reshape(()) if parameter.size == 1 else parameter).astype(xp.float32)


def _requantize(
    xp: Namespace, sums: Array, a_scale: Array, b_scale: Array, y_scale: Array, y_zero: Array
) -> Array:
    steps = sums.astype(xp.float32)
    steps *= _as_real(xp, a_scale) * _as_real(xp, b_scale) / _as_real(xp, y_scale)
    return to_codes(xp, steps, _as_real(xp, y_zero), y_zero.dtype)
