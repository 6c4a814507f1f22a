"""Normalisations, as exporters spell them out. Their scale and bias fuse by themselves."""

import numpy as np

from engine.graph.ir import Node, Value
from engine.graph.rewrites.independence import axes_reduced_by
from engine.graph.rewrites.rewriter import Rewriter, made_by, rule


@rule("Div", "Mul")
def recognise_normalization(g: Rewriter, node: Node) -> Value | None:
    """`d / sqrt(mean(d * d) + epsilon)` over the last axis, where `d` may be `x - mean(x)`."""
    if not (g.computes_in(node.output.dtype) and node.has_proven_shapes):
        return None
    left, right = node.reads()
    pairs = (
        [(left, right)]
        if node.name == "Div"
        else [(left, _inverted(right)), (right, _inverted(left))]
    )
    for scaled, deviation in pairs:
        root = made_by(deviation, "Sqrt")
        variance, epsilon = _less_scalar(root.inputs[0] if root else None)
        if _squared(_averaged(variance)) is not scaled or scaled.shape != node.output.shape:
            continue
        one = Value.of(np.ones((), node.output.dtype))
        centring = made_by(scaled, "Sub")
        if centring and _averaged(centring.inputs[1]) is centring.inputs[0]:
            return g.LayerNormalization(centring.inputs[0], one, epsilon=epsilon)
        return g.RMSNormalization(scaled, one, epsilon=epsilon)
    return None


@rule("ReduceMean")
def recognise_variance(g: Rewriter, node: Node) -> Value | None:
    """Stores neither the deviations nor their squares. The last axis alone is left to LayerNorm."""
    centring = made_by(_squared(node.inputs[0]), "Sub")
    if not (centring and node.has_proven_shapes and node.attributes["keepdims"]):
        return None
    x, mean = centring.reads()
    axes = axes_reduced_by(node)
    if x.dtype != np.float32 or x.shape != centring.output.shape or axes == (x.operand.ndim - 1,):
        return None
    return g.Variance(x, mean, axes=axes)


def _inverted(value: Value) -> Value | None:
    """The `x` of `1 / x`."""
    if node := made_by(value, "Reciprocal"):
        return node.inputs[0]
    node = made_by(value, "Div")
    return node.inputs[1] if node and _is_scalar(node.inputs[0], 1) else None


def _less_scalar(value: Value | None) -> tuple[Value | None, float]:
    """The `x` and `c` of `x + c`."""
    if node := made_by(value, "Add"):
        a, b = node.reads()
        for x, constant in ((a, b), (b, a)):
            if constant.scalar is not None:
                return x, constant.scalar
    return None, 0.0


def _squared(value: Value | None) -> Value | None:
    """The `x` of `x * x`."""
    if node := made_by(value, "Mul"):
        return node.inputs[0] if node.inputs[0] is node.inputs[1] else None
    node = made_by(value, "Pow")
    is_square = (
        node and _is_scalar(node.inputs[1], 2) and node.operands()[0].shape == node.output.shape
    )
    return node.inputs[0] if node and is_square else None


def _averaged(value: Value | None) -> Value | None:
    """The `x` of a mean over the last axis alone, which it keeps."""
    node = made_by(value, "ReduceMean")
    if not (node and node.attributes["keepdims"]):
        return None
    return node.inputs[0] if axes_reduced_by(node) == (node.output.operand.ndim - 1,) else None


def _is_scalar(value: Value | None, number: float) -> bool:
    return value is not None and value.scalar == number
