"""Tensors made from sizes and positions."""

import math
from typing import Any

import numpy as np

from engine.dims import Dim, Shape, ceil_divide, maximum
from engine.ops.claims import CHECK, require_equal, require_rank, require_scalar
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import dtype_of, is_float, is_narrow_float
from engine.ops.reshaping import as_shape
from engine.ops.shapes import Assumptions, Operand, UnknowableError, static
from engine.ops.table import op, shape_of


@op("Shape", reads_only_shapes=True)
def shape_(xp: Namespace, data: Array, *, start: int = 0, end: int | None = None) -> HostArray:
    return np.array(data.shape[start:end], np.int64)


@shape_of(shape_)
def shape_shape(
    assume: Assumptions, data: Operand, *, start: int = 0, end: int | None = None
) -> Shape:
    return (len(data.shape[start:end]),)


@op("Size", reads_only_shapes=True)
def size(xp: Namespace, data: Array) -> HostArray:
    return np.array(data.size, np.int64)


@shape_of(size)
def size_shape(assume: Assumptions, data: Operand) -> Shape:
    return ()


@op("ConstantOfShape", host=["shape"])
def constant_of_shape(xp: Namespace, shape: HostArray, *, value: HostArray | None = None) -> Array:
    fill = _fill_value(value)
    return xp.full(as_shape(CHECK, shape.ravel().tolist()), fill.item(), fill.dtype)


@shape_of(constant_of_shape)
def constant_of_shape_shape(
    assume: Assumptions, shape: Operand, *, value: HostArray | None = None
) -> Shape:
    _fill_value(value)
    return as_shape(assume, shape.dims())


def _fill_value(value: HostArray | None) -> HostArray:
    if value is None:
        return np.zeros((), np.float32)
    require_equal(CHECK, value.size, 1, "the number of elements in value")
    return value


@op("Range", host=["start", "limit", "delta"])
def range_(
    xp: Namespace, start: HostArray, limit: HostArray, delta: HostArray, *, stash_type: int = 1
) -> Array:
    _require_scalars(start, limit, delta)
    first, stop, step = start.item(), limit.item(), delta.item()
    if not is_float(start.dtype):
        count: Any = _range_length(first, stop, step)
    elif step and math.isfinite((stop - first) / step):
        count = max(math.ceil((stop - first) / step), 0)
    else:
        raise ValueError(f"no number of steps of {step} leads from {first} to {stop}")
    dtype = dtype_of(stash_type) if is_narrow_float(start.dtype) else start.dtype
    return (xp.arange(count).astype(dtype, copy=False) * step + first).astype(
        start.dtype, copy=False
    )


@shape_of(range_)
def range_shape(
    assume: Assumptions, start: Operand, limit: Operand, delta: Operand, **_: Any
) -> Shape:
    if is_float(start.dtype):
        raise UnknowableError
    first, stop, step = start.dims(), limit.dims(), delta.dims()
    _require_scalars(start, limit, delta)
    return (_range_length(first[0], stop[0], static(step[0])),)


def _require_scalars(*bounds: Any) -> None:
    for name, bound in zip(("start", "limit", "delta"), bounds, strict=True):
        require_scalar(bound, name)


def _range_length(first: Dim, stop: Dim, step: int) -> Dim:
    if step == 0:
        raise ValueError("delta is 0")
    return ceil_divide(maximum(stop - first if step > 0 else first - stop, 0), abs(step))


@op("EyeLike")
def eye_like(xp: Namespace, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    require_rank(x, "the input", 2, 2)
    return (_diagonal_numbers(xp, x) == k).astype(x.dtype if dtype is None else dtype_of(dtype))


@op("Trilu", host=["k"])
def trilu(xp: Namespace, x: Array, k: HostArray | None = None, *, upper: int = 1) -> Array:
    require_rank(x, "the input", 2)
    if k is not None:
        require_scalar(k, "k")
    numbers, boundary = _diagonal_numbers(xp, x), 0 if k is None else k.item()
    blank = xp.full((), "" if x.dtype == object else 0, x.dtype)
    return xp.where(numbers >= boundary if upper else numbers <= boundary, x, blank)


@shape_of(trilu)
def trilu_shape(assume: Assumptions, x: Operand, k: Operand | None = None, **_: Any) -> Shape:
    require_rank(x, "the input", 2)
    if k is not None:
        require_scalar(k, "k")
    return x.shape


def _diagonal_numbers(xp: Namespace, x: Array) -> Array:
    """For each cell of the last two axes, how far above the main diagonal it lies."""
    rows, columns = x.shape[-2:]
    return xp.arange(columns) - xp.arange(rows)[:, None]
