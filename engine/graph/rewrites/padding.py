"""Computing nothing for padded tokens, where the graph proves that it would reach no output.

An attention that hides them needs only the real tokens' keys and values. If every attention does,
and the result is pooled under the mask or is the first token, padding is not needed at all. The
real tokens of all sequences are packed into one, and attention keeps them apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from engine.dims import Shape, new_symbol
from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.rewriter import Rewriter, made_by
from engine.graph.rewrites.rows import Axes, Recipe, Rows, Selection, again, same_axes, single_row
from engine.graph.rewrites.simplify import RESHAPES
from engine.ops import table
from engine.ops.namespace import NUMPY, HostArray
from engine.ops.private import PRIVATE

# Nothing checks the scores of keys that are skipped, and a large one would beat a bias of -10,000.
_HIDES = np.float32(-1e30)
_DEEPEST = 16  # nodes between a mask and its use


class Masked(NamedTuple):
    """A tensor whose every element is a function of one element of a `[batch, length]` input."""

    mask: Value
    axes: Axes
    """Where the mask's two axes lie in the tensor."""
    outcomes: HostArray
    """For a 0 in the mask, and for a 1."""


def skip_padding(g: Rewriter, graph: Graph) -> Graph:
    blocks = {node: block for node in graph.nodes if (block := _attention_block(node))}
    masks = {block.masked.mask for block in blocks.values()}
    if len(masks) != 1:
        return graph
    mask = masks.pop()
    pooled = {node: rows for node in graph.nodes if (rows := _pooled(node, mask))}
    first = {node: rows for node in graph.nodes if (rows := _first_token(node, mask))}
    if any(_looks_up(node, mask) for node in graph.nodes):
        return graph

    guards = len(g.assume.guards)
    packing = _Packing(g, mask, blocks, first_is_real=bool(first))
    users = {node: packing.pool(node, rows) for node, rows in pooled.items()}
    users |= {node: packing.first_tokens(node, rows) for node, rows in first.items()}
    packed = Selection((1, packing.count), packing.pack, packing.attend).apply(g, graph, users)
    if packed is graph:
        del g.assume.guards[guards:]
    return packed


class _Packing:
    def __init__(
        self, g: Rewriter, mask: Value, blocks: dict[Node, _Block], first_is_real: bool
    ) -> None:
        self._g, self._blocks = g, blocks
        self._batch, self._length = mask.operand.shape
        operator, int64 = table.find("RealTokens", PRIVATE), np.dtype(np.int64)
        assert operator is not None
        g.label = "the attention mask"
        like = [Value(int64, (new_symbol(),)), Value(int64), Value(int64), Value(int64)]
        self._positions, self._places, self._starts, self._padded_starts = g.add(
            operator, [mask], {"first_is_real": first_is_real}, like
        )
        self._places.shape = mask.shape
        self._starts.shape = self._padded_starts.shape = (self._batch + 1,)
        (self.count,) = self._positions.operand.shape
        g.assume.at_least(self.count, 1)

    def pack(self, value: Value, axes: Axes) -> Value:
        """From `[batch, length]` on those axes to `[1, real tokens]`."""
        return self._g.Gather(self._flatten(value, axes), self._positions, axis=axes[1])

    def _flatten(self, value: Value, axes: Axes) -> Value:
        g = self._g
        shape = [*(1,) * (-min(axes) - value.operand.ndim), *value.operand.shape]
        value = g.reshape(value, tuple(shape))
        shape[axes[0]], shape[axes[1]] = self._batch, self._length
        return self._regroup(g.Expand(value, g.sizes(shape)), axes, (1, self._batch * self._length))

    def _regroup(self, value: Value, axes: Axes, lengths: Shape) -> Value:
        """Reshape two axes that need not be neighbours."""
        g, order = self._g, _rows_first(axes, value.operand.ndim)
        moved = g.Transpose(value, perm=order)
        regrouped = g.reshape(moved, (*lengths, *moved.operand.shape[2:]))
        return g.Transpose(regrouped, perm=_inverse(order))

    def pool(self, node: Node, rows: Rows) -> Recipe:
        """Padding is multiplied by zero, so a real token of its sequence may stand in for it."""

        def build(packed: Value, weights: Value) -> list[Value]:
            order = _rows_first(rows.axes or (), packed.operand.ndim)
            tokens = g.Squeeze(g.Transpose(packed, perm=order), g.sizes([0]))
            unpacked = g.Transpose(g.Gather(tokens, self._places), perm=_inverse(order))
            return again(g, node, unpacked, weights)

        g = self._g
        (weights,) = (x for x in node.reads() if x is not rows.value)
        return Recipe([rows, Rows(weights, None)], build)

    def first_tokens(self, node: Node, rows: Rows) -> Recipe:
        def build(packed: Value) -> list[Value]:
            starts = g.Slice(self._starts, g.sizes([0]), g.sizes([self._batch]))
            return [g.reshape(g.Gather(packed, starts, axis=1), node.output.operand.shape)]

        g = self._g
        return Recipe([rows], build)

    def attend(self, node: Node, wanted: Axes | None) -> Recipe | None:
        """For the real tokens if only they are `wanted`, and otherwise for every position."""
        if (block := self._blocks.get(node)) is None:
            return None
        (q, k, v), axes = block.operands, (block.masked.axes[0], -2)
        needs = [Rows(q, axes), Rows(k, block.masked.axes), Rows(v, axes)]
        if wanted not in (axes, None) or not all(map(self._is_by_token, needs)):
            return None
        attention = partial(self._g.RaggedAttention, scale=block.scale)
        if wanted:
            return Recipe(needs, lambda *packed: [attention(*packed, self._starts, self._starts)])

        def for_every_position(q: Value, k: Value, v: Value) -> list[Value]:
            y = attention(self._flatten(q, axes), k, v, self._padded_starts, self._starts)
            return [self._regroup(y, axes, (self._batch, self._length))]

        return Recipe([Rows(q, None), *needs[1:]], for_every_position)

    def _is_by_token(self, rows: Rows) -> bool:
        shape = rows.value.operand.shape
        lengths = tuple(shape[axis] for axis in rows.axes or () if -axis <= len(shape))
        return lengths == (self._batch, self._length)


def _rows_first(axes: Axes, rank: int) -> Axes:
    first = [axis % rank for axis in axes]
    return *first, *(axis for axis in range(rank) if axis not in first)


def _inverse(order: Axes) -> Axes:
    return tuple(order.index(axis) for axis in range(len(order)))


def _pooled(node: Node, mask: Value) -> Rows | None:
    """The rows of `x`, if the node is `x * w` and `w` is zero for padding."""
    if node.name != "Mul" or not node.has_proven_shapes:
        return None
    a, b = node.reads()
    for x, weights in ((a, b), (b, a)):
        masked = _masked(weights)
        if masked and masked.mask is mask and masked.outcomes[0] == 0 and not _masked(x):
            shape = node.output.operand.shape
            lengths = zip(mask.operand.shape, masked.axes, strict=True)
            is_stretched = any(length == 1 and shape[axis] != 1 for length, axis in lengths)
            return None if is_stretched or x.shape != shape else Rows(x, masked.axes)
    return None


def _looks_up(node: Node, mask: Value) -> bool:
    """Some models mask by comparing token ids, which the guard would refuse at every run."""
    indices = _masked([*node.reads()][1]) if node.name == "Gather" else None
    return indices is not None and indices.mask is mask


def _first_token(node: Node, mask: Value) -> Rows | None:
    row = single_row(node)
    shape = next(node.reads()).operand.shape if row else ()
    if len(shape) == 3 and row == (-2, 0) and shape[:2] == mask.shape:
        return Rows(next(node.reads()), (-3, -2))
    return None


@dataclass(frozen=True)
class _Block:
    """`softmax(scale * q k + bias) v`, whose bias hides the padded keys and leaves the rest."""

    operands: tuple[Value, Value, Value]
    scale: float
    masked: Masked


def _attention_block(node: Node) -> _Block | None:
    if node.name != "MatMul" or not node.has_proven_shapes or node.output.dtype != np.float32:
        return None
    weights, v = node.reads()
    softmax = made_by(_without_nan_repair(weights), "Softmax")
    if not (softmax and softmax.attributes["axis"] in (-1, weights.operand.ndim - 1)):
        return None
    scores, masked = _unmasked(next(softmax.reads()))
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
    return _Block((q, k, v), scale, masked) if math.isfinite(scale) else None


def _without_nan_repair(weights: Value) -> Value:
    """PyTorch zeroes the NaN of a row that sees no key. The guard leaves no such row."""
    if where := made_by(weights, "Where"):
        condition, _, original = where.reads()
        if (check := made_by(condition, "IsNaN")) and next(check.reads()) is original:
            return original
    return weights


def _unmasked(scores: Value) -> tuple[Value, Masked | None]:
    """The scores before a mask hid the padded keys."""
    if add := made_by(scores, "Add"):
        a, b = add.reads()
        for raw, bias in ((a, b), (b, a)):
            masked = _masked(bias)
            if masked and masked.outcomes[0] <= _HIDES and masked.outcomes[1] == 0:
                return raw, masked
    if where := made_by(scores, "Where"):
        condition, *choices = where.reads()
        if (masked := _masked(condition)) and masked.outcomes[0] != masked.outcomes[1]:
            kept, hidden = choices if masked.outcomes[1] else choices[::-1]
            if hidden.scalar is not None and hidden.scalar <= _HIDES:
                return kept, masked
    return scores, None


def _masked(value: Value, depth: int = _DEEPEST) -> Masked | None:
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
        masked = _masked(x, depth - 1)
        if masked is None or node.name == "Expand":
            # Stretching one of the mask's own axes would repeat an element for other tokens.
            same = masked and all(x.operand.shape[a] == value.operand.shape[a] for a in masked.axes)
            return masked if same else None
        axes = same_axes(x.operand.shape, masked.axes, value.operand.shape)
        return masked._replace(axes=axes) if axes else None
    if not node.operator.elementwise:
        return None
    tensors = {
        x: _masked(x, depth // 2 if i else depth - 1)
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
