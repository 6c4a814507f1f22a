"""Converting between real numbers and scaled codes: `real = (code - zero_point) * scale`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from engine.dims import Shape, ceil_divide, product
from engine.ops.axes import normalize_axis
from engine.ops.broadcasting import along
from engine.ops.cast import cast
from engine.ops.claims import CHECK, is_static, require_shape
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import dtype_of, is_float, value_range, widen
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@op("QuantizeLinear")
def quantize_linear(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    parameters = (_spread(xp, p, x.shape, axis, block_size) for p in (scale, zero_point))
    return quantize(
        xp, x, *parameters, output_dtype=output_dtype, precision=precision, saturate=saturate
    )


@op("Quantize", domain=PRIVATE, elementwise=True)
def quantize(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """Round to even, shift and saturate. NaN becomes the lowest code of an integer type."""
    dtype = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero_point is not None:
        if output_dtype and dtype != zero_point.dtype:
            raise ValueError(f"output_dtype is {dtype}, the zero point {zero_point.dtype}")
        dtype, zero_point = zero_point.dtype, zero_point.astype(xp.float32)
    division = dtype_of(precision) if precision else scale.dtype
    if division == ml_dtypes.float8_e8m0fnu:
        division = np.dtype(np.float32)
    steps = widen(xp.asarray(x.astype(division, copy=False) / scale.astype(division, copy=False)))
    if is_float(dtype):
        if zero_point is not None:
            steps = xp.where(zero_point == 0, steps, steps + zero_point)
        return cast(xp, steps, to=np_dtype_to_tensor_dtype(dtype), saturate=saturate)
    lowest, highest = value_range(dtype)
    codes = xp.rint(steps) if zero_point is None else xp.rint(steps) + zero_point
    return xp.fmin(xp.fmax(codes, int(lowest)), int(highest)).astype(dtype)


@op("DequantizeLinear")
def dequantize_linear(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    parameters = (_spread(xp, p, x.shape, axis, block_size) for p in (scale, zero_point))
    return dequantize(xp, x, *parameters, output_dtype=output_dtype)


@op("Dequantize", domain=PRIVATE, elementwise=True)
def dequantize(
    xp: Namespace, x: Array, scale: Array, zero_point: Array | None = None, *, output_dtype: int = 0
) -> Array:
    steps = x.astype(xp.float32)
    if zero_point is not None:
        steps = steps - zero_point.astype(xp.float32)
    y = steps * scale.astype(xp.float32, copy=False)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


@shape_of(quantize_linear, dequantize_linear)
def unchanged_shape(
    assume: Assumptions, x: Operand, *parameters: Operand | None, axis: int = 1, **_: int
) -> Shape:
    # A single scale serves the whole tensor, whatever the axis says.
    if any(p and is_static(p.shape) and product(p.shape) != 1 for p in parameters):
        normalize_axis(axis, x.ndim)
    return x.shape


@lowering("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Builder, x: Value) -> Any:
    low, high = g.RangeWithZero(x, outputs=2, domain=PRIVATE)
    scale = g.Where(g.Equal(high, low), np.float32(1), g.Div(g.Sub(high, low), np.float32(255)))
    zero_point = g.QuantizeLinear(g.Neg(low), scale)
    return g.QuantizeLinear(x, scale, zero_point), scale, zero_point


@op("RangeWithZero", domain=PRIVATE)
def range_with_zero(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """The ends of the least range that holds every element, and zero."""
    zero = xp.zeros((), x.dtype)
    return (xp.minimum(x.min(), zero), xp.maximum(x.max(), zero)) if x.size else (zero, zero)


@shape_of(range_with_zero)
def range_with_zero_shape(assume: Assumptions, x: Operand) -> list[Shape]:
    return [(), ()]


def _spread(
    xp: Namespace, parameter: Array | None, shape: tuple[int, ...], axis: int, block_size: int
) -> Array:
    """A scale or zero point for the tensor, each slice or each block, made to broadcast."""
    if parameter is None:
        return None
    if parameter.size == 1:
        return parameter.reshape(())
    axis, what = normalize_axis(axis, len(shape)), "the scale or zero point"
    if not block_size:
        require_shape(CHECK, parameter.shape, (shape[axis],), what)
        return along(parameter, axis, len(shape))
    blocks = (*shape[:axis], ceil_divide(shape[axis], block_size), *shape[axis + 1 :])
    require_shape(CHECK, parameter.shape, blocks, what)
    return xp.take(parameter, xp.arange(shape[axis]) // block_size, axis=axis)
