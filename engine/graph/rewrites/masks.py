"""Recognising what a model does with its attention mask: hiding keys, and pooling."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.magnitudes import longest_vector
from engine.graph.rewrites.rewriter import made_by
from engine.graph.rewrites.rows import Axes, Rows, same_axes, single_row
from engine.graph.rewrites.simplify import RESHAPES
from engine.ops.namespace import NUMPY, HostArray

# Nothing checks the scores of keys that are skipped. No real one comes near the first of these,
# but one could beat a bias of -10,000, so for that the weights must bound them.
_HIDES_ANY = 1e38
_UNDERFLOWS = 110  # exp of minus this is zero in float32
_DEEPEST = 16  # nodes between a mask and its use


class Masked(NamedTuple):
    """A tensor whose every element is a function of one element of a `[batch, length]` input."""

    mask: Value
    axes: Axes
    """Where the mask's two axes lie in the tensor."""
    outcomes: HostArray
    """For a 0 in the mask, and for a 1."""


class Attentions(NamedTuple):
    mask: Value
    blocks: dict[Node, Block]
    """By the node that gives each one's result."""


def masked_attentions(graph: Graph) -> Attentions | None:
    """The attentions that hide padded keys, if one input says which those are."""
    blocks = {node: block for node in graph.nodes if (block := _attention_block(node))}
    masks = {block.masked.mask for block in blocks.values()}
    if len(masks) != 1:
        return None
    mask = masks.pop()
    return None if any(_looks_up(node, mask) for node in graph.nodes) else Attentions(mask, blocks)


def pooled_rows(node: Node, mask: Value) -> Rows | None:
    """The rows of `x`, if the node is `x * w` and `w` is zero for padding."""
    if node.name != "Mul" or not node.has_proven_shapes:
        return None
    a, b = node.reads()
    for x, weights in ((a, b), (b, a)):
        masked = as_masked(weights)
        if masked and masked.mask is mask and masked.outcomes[0] == 0 and not as_masked(x):
            shape = node.output.operand.shape
            lengths = zip(mask.operand.shape, masked.axes, strict=True)
            is_stretched = any(length == 1 and shape[axis] != 1 for length, axis in lengths)
            return None if is_stretched or x.shape != shape else Rows(x, masked.axes)
    return None


def _looks_up(node: Node, mask: Value) -> bool:
    """Some models mask by comparing token ids, which the guard would refuse at every run."""
    indices = as_masked([*node.reads()][1]) if node.name == "Gather" else None
    return indices is not None and indices.mask is mask


def first_token(node: Node, mask: Value) -> Rows | None:
    row = single_row(node)
    shape = next(node.reads()).operand.shape if row else ()
    if len(shape) == 3 and row == (-2, 0) and shape[:2] == mask.shape:
        return Rows(next(node.reads()), (-3, -2))
    return None


@dataclass(frozen=True)
class Block:
    """`softmax(scale * q k + bias) v`, whose bias hides the padded keys and leaves the rest."""

    operands: tuple[Value, Value, Value]
    scale: float
    masked: Masked
    repairs_nan: bool


def _attention_block(node: Node) -> Block | None:
    if node.name != "MatMul" or not node.has_proven_shapes or node.output.dtype != np.float32:
        return None
    weights, v = node.reads()
    probabilities = _without_nan_repair(weights)
    softmax = made_by(probabilities, "Softmax")
    if not (softmax and softmax.attributes["axis"] in (-1, weights.operand.ndim - 1)):
        return None
    scores, masked, penalty = _unmasked(next(softmax.reads()))
    scale = 1.0
    while (step := made_by(scores, "Mul", "Div")) and (factor := [*step.reads()][1].scalar):
        scores, scale = next(step.reads()), scale * factor if step.name == "Mul" else scale / factor
    product = made_by(scores, "MatMul")
    if not (product and masked and scores.shape == weights.shape):
        return None
    batch_axis, token_axis = masked.axes
    if token_axis != -1 or batch_axis == -2:  # a `[queries, keys]` mask is not about padding
        return None
    q, k = product.reads()
    if not (math.isfinite(scale) and penalty > _UNDERFLOWS):
        return None
    is_hidden = penalty >= _HIDES_ANY or (
        penalty - 2 * abs(scale) * longest_vector(q, -1) * longest_vector(k, -2) > _UNDERFLOWS
    )
    return Block((q, k, v), scale, masked, probabilities is not weights) if is_hidden else None


def _without_nan_repair(weights: Value) -> Value:
    """PyTorch zeroes the NaN of a row that sees no key."""
    if where := made_by(weights, "Where"):
        condition, zero, original = where.reads()
        check = made_by(condition, "IsNaN")
        if check and next(check.reads()) is original and zero.scalar == 0:
            return original
    return weights


def unless_blind(node: Node, mask: Value) -> Value | None:
    """The `y` of a node that zeroes it for a query that sees only -inf, if no bias is that low."""
    if node.name != "Where":
        return None
    condition, _, y = node.reads()
    if not (check := made_by(condition, "Equal")) or y.shape != node.output.shape:
        return None
    highest, floor = check.reads()
    reduction = made_by(highest, "ReduceMax")
    masked = reduction and as_masked(next(reduction.reads()))
    is_never = masked and masked.mask is mask and floor.scalar == -math.inf
    return y if masked and is_never and np.isfinite(masked.outcomes).all() else None


def _unmasked(scores: Value) -> tuple[Value, Masked | None, float]:
    """The scores before a mask pushed down those of padded keys, and how far below zero."""
    if add := made_by(scores, "Add"):
        a, b = add.reads()
        for raw, bias in ((a, b), (b, a)):
            masked = as_masked(bias)
            if masked and masked.outcomes[1] == 0:
                return raw, masked, -float(masked.outcomes[0])
    if where := made_by(scores, "Where"):
        condition, *choices = where.reads()
        if (masked := as_masked(condition)) and masked.outcomes[0] != masked.outcomes[1]:
            kept, hidden = choices if masked.outcomes[1] else choices[::-1]
            if hidden.scalar is not None:
                return kept, masked, -hidden.scalar
    return scores, None, 0


def as_masked(value: Value, depth: int = _DEEPEST) -> Masked | None:
    """Evaluate the nodes between a mask and `value` on a 0 and a 1."""
    node = value.producer
    if node is None:
        is_number = value.dtype is not None and value.dtype.kind in "biuf"
        is_mask = is_number and value.contents is None and len(value.shape or ()) == 2
        return Masked(value, (-2, -1), np.array([0, 1]).astype(value.dtype)) if is_mask else None
    if not (depth and node.has_proven_shapes):
        return None
    if node.name == "Expand" or node.name in RESHAPES:
        x = next(node.reads())
        masked = as_masked(x, depth - 1)
        if masked is None or node.name == "Expand":
            # Stretching one of the mask's own axes would repeat an element for other tokens.
            same = masked and all(x.operand.shape[a] == value.operand.shape[a] for a in masked.axes)
            return masked if same else None
        axes = same_axes(x.operand.shape, masked.axes, value.operand.shape)
        return masked._replace(axes=axes) if axes else None
    if not node.operator.elementwise:
        return None
    tensors = {
        x: as_masked(x, depth // 2 if i else depth - 1)
        for i, x in enumerate(x for x in node.reads() if x.scalar is None)
    }
    found = [masked for masked in tensors.values() if masked]
    if len(found) < len(tensors) or len({(masked.mask, masked.axes) for masked in found}) != 1:
        return None
    outcomes = {x: masked.outcomes for x, masked in tensors.items() if masked}
    inputs: list[Any] = [
        x and (outcomes[x] if x in outcomes else np.array(x.scalar, x.dtype)) for x in node.inputs
    ]
    try:
        with np.errstate(all="ignore"):
            return found[0]._replace(
                outcomes=node.operator.function(NUMPY, *inputs, **node.attributes)
            )
    except ValueError:
        return None
