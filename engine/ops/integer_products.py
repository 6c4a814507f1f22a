"""Matrix products and convolutions of 8-bit codes.

They are exact, yet run on the float32 BLAS: float32 holds every integer up to 2**24, so a product
is cut into runs whose sums cannot pass that.
"""

import math
from typing import Any

from engine.dims import Shape, product
from engine.ops.broadcasting import along
from engine.ops.claims import CHECK
from engine.ops.convolution import conv, conv_shape, conv_window
from engine.ops.forwarding import attributes_of
from engine.ops.linear_algebra import matmul, matmul_shape
from engine.ops.namespace import Array, Namespace
from engine.ops.patches import unfold
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

EXACT_TERMS = 2**24 // (255 * 255)


@op("MatMulInteger")
def matmul_integer(
    xp: Namespace, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    matmul_shape(CHECK, a, b)
    return _exact_matmul(xp, _centered(xp, a, _per_row(a_zero)), _centered(xp, b, b_zero))


@op("ConvInteger")
@attributes_of(conv)
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    **attributes: Any,
) -> Array:
    window = conv_window(CHECK, x, w, **attributes)
    filters = _centered(xp, w, None if w_zero is None else along(w_zero, 0, w.ndim))
    group, depth = attributes.get("group", 1), math.prod(w.shape[1:])
    columns = unfold(xp, _centered(xp, x, x_zero), window, 0)
    sums = _exact_matmul(
        xp,
        filters.reshape(group, len(w) // group, depth),
        columns.reshape(len(x), group, depth, product(window.output)),
    )
    return sums.reshape(len(x), len(w), *window.output)


@shape_of(matmul_integer)
def matmul_integer_shape(assume: Assumptions, a: Operand, b: Operand, *_: Operand | None) -> Shape:
    return matmul_shape(assume, a, b)


@shape_of(conv_integer)
def conv_integer_shape(assume: Assumptions, *inputs: Operand, **attributes: Any) -> Shape:
    return conv_shape(assume, inputs[0], inputs[1], **attributes)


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
    if zero_point is not None and (xp.is_device or zero_point.any()):
        values -= zero_point.reshape(()) if zero_point.size == 1 else zero_point
    return values


def _per_row(parameter: Array | None) -> Array | None:
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 else parameter
