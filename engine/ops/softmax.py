"""Softmax and its relatives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from engine.dims import Shape
from engine.ops.axes import normalize_axis
from engine.ops.broadcasting import along
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import widened
from engine.ops.reductions import max_over, sum_over
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@op("Softmax", since=13)
@widened
def softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axes = (normalize_axis(axis, x.ndim),)
    weights = xp.exp(x - max_over(xp, x, axes))
    weights /= sum_over(xp, weights, axes)
    return weights


@op("LogSoftmax", since=13)
@widened
def log_softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axes = (normalize_axis(axis, x.ndim),)
    shifted = x - max_over(xp, x, axes)
    # The peak's own term of 1 stays out of the sum, where it would round small terms away.
    is_peak = shifted == 0
    others = sum_over(xp, xp.where(is_peak, 0, xp.exp(shifted)), axes)
    return shifted - xp.log1p(others + (sum_over(xp, is_peak, axes) - 1).astype(x.dtype))


@op("Hardmax", since=13)
@widened
def hardmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axis = normalize_axis(axis, x.ndim)
    if not x.size:
        return x
    position = along(xp.arange(x.shape[axis]), axis, x.ndim)
    return position == xp.argmax(x, axis, keepdims=True)


@shape_of(softmax, log_softmax, hardmax)
def softmax_shape(assume: Assumptions, x: Operand, *, axis: int = -1) -> Shape:
    normalize_axis(axis, x.ndim)
    return x.shape


def _declare_flattening(name: str) -> None:
    """Before opset 13, every axis from `axis` to the last counts as one."""

    @lowering(name)
    def lower(g: Builder, x: Value, *, axis: int = 1) -> Any:
        apply = getattr(g, name)
        if axis == -1 or (x.shape is not None and axis == len(x.shape) - 1):
            return apply(x, axis=-1)
        return g.Reshape(apply(g.Flatten(x, axis=axis), axis=-1), g.Shape(x), allowzero=1)


for _name in ("Softmax", "LogSoftmax", "Hardmax"):
    _declare_flattening(_name)
