"""Clearing the way between a matrix product and the elementwise nodes that could fuse with it."""

import numpy as np

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, made_by, rule


@rule("MatMul")
def scale_the_product(g: Rewriter, node: Node) -> Value | None:
    """Attention scales its queries and keys, each in a pass of its own. Scaling scores is free."""
    inputs = [*node.reads()]
    if node.output.dtype != np.float32 or any(x.constant is not None for x in inputs):
        return None
    (a, a_scale), (b, b_scale) = map(_unscaled, inputs)
    if [a, b] == inputs or not node.has_proven_shapes:
        return None
    return g.Mul(g.MatMul(a, b), a_scale * b_scale)


def _unscaled(value: Value) -> tuple[Value, float]:
    if node := made_by(value, "Mul"):
        x, scale = node.reads()
        # A factor far from 1 may be what keeps the product in range.
        if (
            scale.scalar is not None
            and 1 / 32 <= abs(scale.scalar) <= 32
            and x.shape == value.shape
        ):
            return x, scale.scalar
    return value, 1.0


@rule("Reshape")
def multiply_without_flattening(g: Rewriter, node: Node) -> Value | None:
    """Gemm takes only matrices, so exporters flatten its rows and then restore them."""
    addition = made_by(node.inputs[0], "Add")
    product = made_by(addition.inputs[0] if addition else node.inputs[0], "MatMul")
    if not (product and node.has_proven_shapes):
        return None
    (a, weights), shape = product.operands(), node.output.operand.shape
    if (a.ndim, weights.ndim) != (2, 2) or len(shape) <= 2 or shape[-1] != weights.shape[1]:
        return None
    if addition and (addition.operands()[1].shape != shape[-1:] or weights.shape[1] == 1):
        return None
    rows, matrix = product.reads()
    result = g.MatMul(g.reshape(rows, (*shape[:-1], a.shape[1])), matrix)
    return g.Add(result, addition.inputs[1]) if addition else result
