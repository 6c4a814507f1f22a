"""Products from codes to codes: the exact integer sums, scaled and rounded once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.convolution import conv
from engine.ops.forwarding import attributes_of
from engine.ops.spelling import per_channel, widened
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("QLinearMatMul")
def qlinear_matmul(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Any:
    a_scale = _real(g, a_scale)
    if a_scale.shape is not None and len(a_scale.shape) == 1:  # one for each row
        a_scale = g.Unsqueeze(a_scale, [1])
    step = g.Mul(a_scale, _real(g, b_scale))
    return _requantize(g, g.MatMulInteger(a, b, a_zero, b_zero), step, y_scale, y_zero)


@lowering("QLinearConv")
@attributes_of(conv)
def qlinear_conv(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Any:
    sums = g.ConvInteger(x, w, x_zero, w_zero, **window)
    by_filter = g.Concat([-1], g.Expand([1], g.Shape(g.Shape(w, start=2))), axis=0)
    if bias is not None:
        sums = g.Add(sums, per_channel(g, bias, sums, "the bias"))
    step = g.Mul(_real(g, x_scale), g.Reshape(w_scale, by_filter))
    return _requantize(g, sums, step, y_scale, y_zero)


def _real(g: Builder, scale: Value) -> Any:
    """In float32, and with no axes if it is for the whole tensor."""
    return widened(g, g.Squeeze(scale) if scale.shape and set(scale.shape) == {1} else scale)


def _requantize(g: Builder, sums: Value, step: Value, y_scale: Value, y_zero: Value) -> Any:
    steps = g.Mul(g.Cast(sums, to=np.float32), g.Div(step, _real(g, y_scale)))
    return g.QuantizeLinear(steps, np.float32(1), y_zero)
