"""Nodes that do nothing, and nodes that other operators spell more plainly."""

from collections.abc import Sequence

import numpy as np

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, made_by, rule
from engine.ops.reshaping import permutation

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@rule("Identity")
def drop_identity(g: Rewriter, node: Node) -> Value | None:
    return node.inputs[0]


@rule("inferd.RequireChannels")
def drop_guarded_check(g: Rewriter, node: Node) -> Value | None:
    return node.inputs[0] if node.has_proven_shapes else None


@rule("Dropout")
def drop_dropout(g: Rewriter, node: Node) -> Sequence[Value] | None:
    """Its shapes are proved only outside training mode."""
    x = node.inputs[0]
    if not (x and node.has_proven_shapes):
        return None
    masks = (Value.of(np.ones((), mask.dtype)) for mask in node.outputs[1:])
    return [x, *(g.Expand(mask, g.sizes(x.shape)) for mask in masks)]


@rule("Cast")
def drop_cast_to_same_type(g: Rewriter, node: Node) -> Value | None:
    x = node.inputs[0]
    return x if x and x.dtype is not None and x.dtype == node.output.dtype else None


@rule(*RESHAPES, "Expand", "Tile", "Concat")
def drop_move_to_same_shape(g: Rewriter, node: Node) -> Value | None:
    x = node.inputs[0]
    return x if x and node.has_proven_shapes and x.shape == node.output.shape else None


@rule(*RESHAPES)
def merge_reshapes(g: Rewriter, node: Node) -> Value | None:
    inner = made_by(node.inputs[0], *RESHAPES)
    if not (inner and inner.inputs[0] and node.has_proven_shapes):
        return None
    return g.reshape(inner.inputs[0], node.output.operand.shape)


def axes_of(transpose: Node) -> tuple[int, ...]:
    return permutation(transpose.attributes["perm"], transpose.output.operand.ndim)


@rule("Transpose")
def merge_transposes(g: Rewriter, node: Node) -> Value | None:
    if not node.has_proven_shapes:
        return None
    axes = axes_of(node)
    if inner := made_by(node.inputs[0], "Transpose"):
        return g.Transpose(inner.inputs[0], perm=tuple(axes_of(inner)[axis] for axis in axes))
    return node.inputs[0] if list(axes) == sorted(axes) else None


@rule("Reshape")
def transpose_without_flattening(g: Rewriter, node: Node) -> Value | None:
    """PyTorch swaps the last two axes by flattening the others first, which would need a copy."""
    swap = made_by(node.inputs[0], "Transpose")
    flatten = swap and made_by(swap.inputs[0], "Reshape")
    if not (swap and flatten and node.has_proven_shapes and axes_of(swap) == (0, 2, 1)):
        return None
    shape = flatten.operands()[0].shape
    swapped = (*shape[:-2], *shape[:-3:-1])
    if flatten.output.operand.shape[1:] != shape[-2:] or node.output.shape != swapped:
        return None
    rank = len(shape)
    return g.Transpose(flatten.inputs[0], perm=(*range(rank - 2), rank - 1, rank - 2))


@rule("Cast", "Add", "Sub", "Mul", "Not", "Equal", "Where")
def compute_before_expanding(g: Rewriter, node: Node) -> Value | None:
    """Masks are expanded to every query first, and only then turned into biases."""
    tensors = [x for x in node.reads() if x.scalar is None]
    expands = [expand for x in tensors if (expand := made_by(x, "Expand"))]
    small = {expand.output: next(expand.reads()) for expand in expands}
    if not node.has_proven_shapes or len(expands) < len(tensors):
        return None
    if len({x.shape for x in small.values()}) != 1:
        return None
    inputs = [small.get(x, x) for x in node.reads()]
    (result,) = g.add(node.operator, inputs, node.attributes, [Value(node.output.dtype)])
    return g.Expand(result, g.sizes(node.output.shape))


@rule("ConstantOfShape")
def fill_by_expanding(g: Rewriter, node: Node) -> Value | None:
    """Expand takes no memory."""
    if not node.has_proven_shapes:
        return None
    value = node.attributes["value"]
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return g.Expand(Value.of(fill), g.sizes(node.output.shape))


@rule("GlobalAveragePool", "GlobalMaxPool")
def pool_by_reducing(g: Rewriter, node: Node) -> Value | None:
    if not node.has_proven_shapes:
        return None
    reduce = g.ReduceMax if node.name == "GlobalMaxPool" else g.ReduceMean
    axes = g.sizes(range(2, node.output.operand.ndim))
    return reduce(node.inputs[0], axes, noop_with_empty_axes=1)


@rule("Where")
def take_known_choice(g: Rewriter, node: Node) -> Value | None:
    condition, if_true, if_false = node.reads()
    if condition.scalar is None or not node.has_proven_shapes:
        return None
    return g.Expand(if_true if condition.scalar else if_false, g.sizes(node.output.shape))


@rule("If")
def take_known_branch(g: Rewriter, node: Node) -> Sequence[Value] | None:
    condition = node.inputs[0] and node.inputs[0].scalar
    if condition is None:
        return None
    branch = node.subgraphs["then_branch" if condition else "else_branch"]
    return g.inline(branch.graph, branch.captured)[: len(node.outputs)]
