"""Converting between real numbers and scaled codes: `real = (code - zero_point) * scale`."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from engine.dims import Shape, ceil_divide
from engine.ops.axes import normalize_axis
from engine.ops.broadcasting import along
from engine.ops.cast import cast
from engine.ops.claims import CHECK, require_shape
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import dtype_of, is_float, value_range, widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of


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
    if zero_point is None:
        dtype = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    else:
        dtype = zero_point.dtype
        if output_dtype and dtype_of(output_dtype) != dtype:
            raise ValueError(f"output_dtype is {dtype_of(output_dtype)}, the zero point {dtype}")
        zero_point = _spread(xp, zero_point.astype(xp.float32), x.shape, axis, block_size)
    division = dtype_of(precision) if precision else scale.dtype
    if division == ml_dtypes.float8_e8m0fnu:
        division = np.dtype(np.float32)
    divisor = _spread(xp, scale.astype(division, copy=False), x.shape, axis, block_size)
    steps = widen(xp.asarray(x.astype(division, copy=False) / divisor))
    if not is_float(dtype):
        return to_codes(xp, steps, zero_point, dtype)
    shifted = steps if zero_point is None else xp.where(zero_point == 0, steps, steps + zero_point)
    return cast(xp, shifted, to=np_dtype_to_tensor_dtype(dtype), saturate=saturate)


def to_codes(xp: Namespace, steps: Array, zero_point: Array | None, dtype: Any) -> Array:
    """Round to even, shift and saturate. NaN becomes the lowest code."""
    lowest, highest = value_range(dtype)
    codes = xp.rint(steps) if zero_point is None else xp.rint(steps) + zero_point
    return xp.minimum(xp.fmax(codes, int(lowest)), int(highest)).astype(dtype)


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
    y = xp.array(x, xp.float32)
    if zero_point is not None:
        y -= _spread(xp, zero_point.astype(xp.float32), x.shape, axis, block_size)
    y *= _spread(xp, scale.astype(xp.float32, copy=False), x.shape, axis, block_size)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


@shape_of(quantize_linear, dequantize_linear)
def unchanged_shape(assume: Assumptions, x: Operand, *_: Operand | None, **__: int) -> Shape:
    return x.shape


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    zero = xp.zeros((), x.dtype)
    low, high = (xp.minimum(x.min(), zero), xp.maximum(x.max(), zero)) if x.size else (zero, zero)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero_point = to_codes(xp, -low / scale, None, np.dtype(np.uint8))
    return to_codes(xp, x / scale, zero_point, zero_point.dtype), scale, zero_point


@shape_of(dynamic_quantize_linear)
def dynamic_quantize_linear_shape(assume: Assumptions, x: Operand) -> list[Shape]:
    return [x.shape, (), ()]


def _spread(
    xp: Namespace, parameter: Array, shape: tuple[int, ...], axis: int, block_size: int
) -> Array:
    """A scale or zero point for the tensor, each slice or each block, made to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis, what = normalize_axis(axis, len(shape)), "the scale or zero point"
    if not block_size:
        require_shape(CHECK, parameter.shape, (shape[axis],), what)
        return along(parameter, axis, len(shape))
    blocks = (*shape[:axis], ceil_divide(shape[axis], block_size), *shape[axis + 1 :])
    require_shape(CHECK, parameter.shape, blocks, what)
    return xp.take(parameter, xp.arange(shape[axis]) // block_size, axis=axis)
