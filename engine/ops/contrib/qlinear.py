"""The operators on 8-bit codes that onnxruntime's static quantiser writes.

Most are the float operator between a DequantizeLinear and a QuantizeLinear.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops import convolution, pooling
from engine.ops.contrib.spelling import MICROSOFT, add, rank_of
from engine.ops.forwarding import attributes_of
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("QuantizeLinear", domain=MICROSOFT)
def quantize(g: Builder, x: Value, scale: Value, zero: Value | None, *, axis: int = 1) -> Any:
    return g.QuantizeLinear(x, scale, zero, axis=axis)


@lowering("DequantizeLinear", domain=MICROSOFT)
def dequantize(g: Builder, x: Value, scale: Value, zero: Value | None, *, axis: int = 1) -> Any:
    return g.DequantizeLinear(x, scale, zero, axis=axis)


def _binary(operator: str) -> None:
    @lowering(f"QLinear{operator}", domain=MICROSOFT)
    def qlinear(
        g: Builder,
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        y_scale: Value,
        y_zero: Value | None,
    ) -> Any:
        operands = g.DequantizeLinear(a, a_scale, a_zero), g.DequantizeLinear(b, b_scale, b_zero)
        y = getattr(g, operator)(*operands)
        return g.QuantizeLinear(y, y_scale, y_zero, output_dtype=a.dtype)


_binary("Add")
_binary("Mul")


def _unary(
    g: Builder, formula: Callable[[Any], Any], x: Value, parameters: Sequence[Value | None]
) -> Any:
    """`parameters` are the scale and zero point of `x`, then of the result."""
    if len(parameters) not in (3, 4):
        raise ValueError(f"it takes 4 or 5 inputs, not {1 + len(parameters)}")
    y = formula(g.DequantizeLinear(x, *parameters[:2]))
    return g.QuantizeLinear(y, *parameters[2:], output_dtype=x.dtype)


@lowering("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(g: Builder, x: Value, *parameters: Value | None) -> Any:
    return _unary(g, g.Sigmoid, x, parameters)


@lowering("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(g: Builder, x: Value, *parameters: Value | None, alpha: float = 0.01) -> Any:
    return _unary(g, lambda real: g.LeakyRelu(real, alpha=alpha), x, parameters)


@lowering("QLinearSoftmax", domain=MICROSOFT)
def softmax(g: Builder, x: Value, *parameters: Value | None, axis: int = -1, opset: int) -> Any:
    def formula(real: Any) -> Any:
        if opset >= 13:
            return g.Softmax(real, axis=axis)
        return g.Reshape(g.Softmax(g.Flatten(real, axis=axis)), g.Shape(real), allowzero=1)

    return _unary(g, formula, x, parameters)


@lowering("QLinearReduceMean", domain=MICROSOFT)
def reduce_mean(
    g: Builder, x: Value, *parameters: Value | None, axes: Sequence[int], keepdims: int
) -> Any:
    return _unary(g, lambda real: g.ReduceMean(real, axes, keepdims=keepdims), x, parameters)


@lowering("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    g: Builder, x: Value, *parameters: Value | None, channels_last: int = 0
) -> Any:
    return _unary(g, _in_layout(g, g.GlobalAveragePool, channels_last), x, parameters)


@lowering("QLinearAveragePool", domain=MICROSOFT)
@attributes_of(pooling.average_pool)
def average_pool(
    g: Builder, x: Value, *parameters: Value | None, channels_last: int = 0, **window: Any
) -> Any:
    pool = _in_layout(g, partial(g.AveragePool, **window), channels_last)
    return _unary(g, pool, x, parameters)


@lowering("QLinearConv", domain=MICROSOFT)
@attributes_of(convolution.conv)
def conv(g: Builder, x: Value, *rest: Value | None, channels_last: int = 0, **window: Any) -> Any:
    return _in_layout(g, lambda image: g.QLinearConv(image, *rest, **window), channels_last)(x)


@lowering("NhwcMaxPool", domain=MICROSOFT)
@attributes_of(pooling.max_pool)
def max_pool(g: Builder, x: Value, **window: Any) -> Any:
    return _in_layout(g, lambda image: g.MaxPool(image, **window)[0], channels_last=1)(x)


def _in_layout(
    g: Builder, formula: Callable[[Any], Any], channels_last: int
) -> Callable[[Any], Any]:
    def transposed(x: Any) -> Any:
        last = rank_of(x, "the input") - 1
        y = formula(g.Transpose(x, perm=[0, last, *range(1, last)]))
        return g.Transpose(y, perm=[0, *range(2, last + 1), 1])

    return transposed if channels_last else formula


@lowering("QLinearConcat", domain=MICROSOFT)
def concat(g: Builder, y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Any:
    parts = (g.DequantizeLinear(*triples[i : i + 3]) for i in range(0, len(triples), 3))
    return g.QuantizeLinear(g.Concat(*parts, axis=axis), y_scale, y_zero)


@lowering("QLinearWhere", domain=MICROSOFT)
def where(g: Builder, condition: Value, *rest: Value) -> Any:
    chosen = g.Where(condition, g.DequantizeLinear(*rest[:3]), g.DequantizeLinear(*rest[3:6]))
    return g.QuantizeLinear(chosen, *rest[6:])


@lowering("QGemm", domain=MICROSOFT)
def gemm(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None,
    y_scale: Value | None,
    y_zero: Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Any:
    a, b = g.Transpose(a) if transA else a, g.Transpose(b) if transB else b
    sums = g.Cast(add(g, g.MatMulInteger(a, b, a_zero, b_zero), bias), to=np.float32)
    step = g.Mul(g.Mul(a_scale, alpha), b_scale)
    if y_scale is None:
        return g.Mul(sums, step)
    steps = g.Mul(sums, g.Div(step, y_scale))
    return g.QuantizeLinear(steps, np.float32(1), y_zero, output_dtype=a.dtype)
