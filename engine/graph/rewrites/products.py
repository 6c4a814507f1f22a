"""Clearing the way between a product or convolution and the nodes that could fuse with it."""

import operator

from engine.dims import is_nonnegative
from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, made_by, rule
from engine.ops.claims import is_static
from engine.ops.joining import pad_widths


@rule("MatMul")
def scale_the_product(g: Rewriter, node: Node) -> Value | None:
    """Attention scales its queries and keys, each in a pass of its own. Scaling scores is free."""
    inputs = [*node.reads()]
    if not g.computes_in(node.output.dtype) or any(x.constant is not None for x in inputs):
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


@rule("Conv")
def pad_while_convolving(g: Rewriter, node: Node) -> list[Value] | None:
    """Only for zeros around the image, and never for a pool, whose own padding is not zeros."""
    pad = made_by(node.inputs[0], "Pad")
    if not (pad and node.has_proven_shapes and node.attributes["auto_pad"] == "NOTSET"):
        return None
    (x, amounts, _, axes), value = pad.operands(), pad.inputs[2]
    widths = pad_widths(x.ndim, amounts.dims(), axes and axes.ints())
    added = [pair[side] for side in (0, 1) for pair in widths[2:]]
    is_zeros = pad.attributes["mode"] == "constant" and (value is None or value.scalar == 0)
    if not (
        is_zeros
        and widths[:2] == [(0, 0)] * 2
        and is_static(added)
        and all(map(is_nonnegative, added))
    ):
        return None
    pads = tuple(map(operator.add, added, node.attributes["pads"] or [0] * len(added)))
    inputs = [pad.inputs[0], *node.inputs[1:]]
    return g.add(node.operator, inputs, {**node.attributes, "pads": pads}, node.outputs)
