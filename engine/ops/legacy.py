"""Experimental operators that left the standard at opset 10, but live on in converted models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.precision import dtype_of
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("Affine")
def affine(g: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Any:
    return g.Add(g.Mul(x, alpha), beta)


@lowering("Scale")
def scale_by(g: Builder, x: Value, *, scale: float = 1.0) -> Any:
    return g.Mul(x, scale)


@lowering("ScaledTanh")
def scaled_tanh(g: Builder, x: Value, *, alpha: float, beta: float) -> Any:
    return g.Mul(g.Tanh(g.Mul(x, beta)), alpha)


@lowering("ParametricSoftplus")
def parametric_softplus(g: Builder, x: Value, *, alpha: float, beta: float) -> Any:
    return g.Mul(g.Softplus(g.Mul(x, beta)), alpha)


@lowering("ImageScaler")
def image_scaler(g: Builder, x: Value, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Any:
    scaled = g.Mul(x, scale)
    return g.Add(scaled, [[[value]] for value in bias]) if bias else scaled


@lowering("Crop")
def crop(g: Builder, x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Any:
    """`scale` is the height and width to keep, and overrides the far borders."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise ValueError(f"border {list(border)} and scale {list(scale)} describe no crop")
    left, top, right, bottom = border
    if scale:
        ends = [top + scale[0], left + scale[1]]
    else:
        ends = [-margin if margin else np.iinfo(np.int64).max for margin in (bottom, right)]
    return g.Slice(x, [top, left], ends, [2, 3])


@lowering("DynamicSlice")
def dynamic_slice(
    g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Any:
    return g.Slice(x, starts, ends, axes)


@lowering("ConstantFill")
def constant_fill(
    g: Builder,
    x: Value | None = None,
    *,
    dtype: int = 1,
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
    value: float = 0.0,
) -> Any:
    sizes = _fill_shape(g, x, shape, extra_shape, input_as_shape)
    return g.ConstantOfShape(sizes, value=np.array([value]).astype(dtype_of(dtype)))


@lowering("GivenTensorFill")
def given_tensor_fill(
    g: Builder,
    x: Value | None = None,
    *,
    values: Sequence[float],
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
) -> Any:
    return g.Reshape(values, _fill_shape(g, x, shape, extra_shape, input_as_shape), allowzero=1)


def _fill_shape(
    g: Builder,
    x: Value | None,
    shape: Sequence[int],
    extra_shape: Sequence[int],
    input_as_shape: int,
) -> Any:
    if x is None:
        return g.constant(shape, np.int64)
    leading = g.Cast(x, to=np.int64) if input_as_shape else g.Shape(x)
    return g.Concat(leading, extra_shape, axis=0) if extra_shape else leading
