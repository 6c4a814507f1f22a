"""Phrases that lowerings share. Where the loader knows a rank or a size, they are shorter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape
from engine.ops.claims import CHECK, is_static, require_shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import is_float, is_narrow_float
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


def widened(g: Builder, x: Value) -> Any:
    """`x` in float32 if it is a narrower float."""
    return g.Cast(x, to=np.float32) if x.dtype is not None and is_narrow_float(x.dtype) else x


def as_real(g: Builder, x: Value) -> Any:
    """`x` in a type that holds fractions with at least float32's precision."""
    is_integer = x.dtype is not None and not is_float(x.dtype)
    return g.Cast(x, to=np.float64) if is_integer else widened(g, x)


def as_type_of(g: Builder, x: Value, model: Value) -> Any:
    return x if x.dtype == model.dtype else g.CastLike(x, model)


def spatial_axes(g: Builder, x: Value) -> Any:
    """Every axis after the batch and the channels."""
    if x.shape is None:
        return g.Range(2, g.Size(g.Shape(x)), 1)
    return g.constant(range(2, len(x.shape)), np.int64)


def per_channel(g: Builder, vector: Value, x: Value, what: str) -> Any:
    """`vector`, shaped to broadcast along axis 1 of `x`, whose length it must have."""
    if x.shape is None:
        ones = g.Expand([1], g.Shape(g.Shape(x, start=2)))
    else:
        # A vector has no axis 1, and counts as one channel.
        channels, ones = x.shape[1:2] or (1,), g.constant([1] * len(x.shape[2:]), np.int64)
        if vector.shape is not None and is_static((*channels, *vector.shape)):
            require_shape(CHECK, vector.shape, channels, what)
            return g.Reshape(vector, [*channels, *[1] * len(x.shape[2:])], allowzero=1)
    length = g.Shape(x, start=1, end=2)
    checked = g.RequireChannels(vector, length, what=what, domain=PRIVATE)
    return g.Reshape(checked, g.Concat(length, ones, axis=0), allowzero=1)


@op("RequireChannels", domain=PRIVATE, host=["channels"])
def require_channels(xp: Namespace, vector: Array, channels: HostArray, *, what: str) -> Array:
    require_shape(CHECK, vector.shape, tuple(channels.tolist()) or (1,), what)
    return vector


@shape_of(require_channels)
def require_channels_shape(
    assume: Assumptions, vector: Operand, channels: Operand, *, what: str
) -> Shape:
    return require_shape(assume, vector.shape, tuple(channels.dims()) or (1,), what)
