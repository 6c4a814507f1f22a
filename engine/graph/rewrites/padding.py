"""Computing nothing for padded tokens, where the graph proves that it would reach no output.

An attention that hides them needs only the real tokens' keys and values. If every attention does,
and the result is pooled under the mask or is the first token, padding is not needed at all. The
real tokens of all sequences are packed into one, and attention keeps them apart.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.dims import Shape, new_symbol
from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.masks import Attentions, Block, first_token, pooled_rows
from engine.graph.rewrites.rewriter import Rewriter, made_by
from engine.graph.rewrites.rows import Axes, Recipe, Rows, Selection, again, take_early
from engine.ops import table
from engine.ops.private import PRIVATE


def skip_padding(
    g: Rewriter, graph: Graph, attentions: Attentions, lengths: Value | None = None
) -> Graph:
    """`lengths` becomes a last input, which says how much of each sequence its caller wants.

    What lies beyond is not computed, even for an output that has every position.
    """
    mask, guards = attentions.mask, len(g.assume.guards)
    pooled = {node: rows for node in graph.nodes if (rows := pooled_rows(node, mask))}
    first = {node: rows for node in graph.nodes if (rows := first_token(node, mask))}
    packing = _Packing(g, attentions, lengths, first_is_real=bool(first))
    users = {node: packing.pool(node, rows) for node, rows in pooled.items()}
    users |= {node: packing.first_tokens(node, rows) for node, rows in first.items()}
    whole = graph
    if lengths:
        whole, exits = _with_exits(graph, mask)
        whole.inputs = [*graph.inputs, lengths]
        users |= {node: packing.unpack(rows) for node, rows in exits.items()}

    packed = Selection((1, packing.count), packing.pack, packing.special).apply(g, whole, users)
    if packed is whole:
        del g.assume.guards[guards:]
        return graph
    return take_early(g, packed, packing.keys_taken) if lengths else packed


def _with_exits(graph: Graph, mask: Value) -> tuple[Graph, dict[Node, Rows]]:
    """Each output that has every token leaves through a node of its own, which can unpack it."""
    identity, exits, outputs = table.find("Identity"), {}, [*graph.outputs]
    assert identity is not None
    for index, y in enumerate(graph.outputs):
        shape = y.shape or ()
        if all(shape.count(length) == 1 for length in mask.operand.shape):
            outputs[index] = Value(y.dtype, shape)
            node = Node(identity, [y], {}, [outputs[index]], "the padding of the results")
            exits[node] = Rows(y, tuple(shape.index(n) - len(shape) for n in mask.operand.shape))
    return replace(graph, nodes=[*graph.nodes, *exits], outputs=outputs), exits


class _Tokens(NamedTuple):
    """The results of RealTokens."""

    positions: Value
    places: Value
    starts: Value
    padded_starts: Value


def _tokens(g: Rewriter, mask: Value, first_is_real: bool) -> _Tokens:
    operator, int64 = table.find("RealTokens", PRIVATE), np.dtype(np.int64)
    assert operator is not None
    like = [Value(int64, (new_symbol(),)), Value(int64), Value(int64), Value(int64)]
    tokens = _Tokens(*g.add(operator, [mask], {"first_is_real": first_is_real}, like))
    tokens.places.shape = mask.shape
    tokens.starts.shape = tokens.padded_starts.shape = (mask.operand.shape[0] + 1,)
    g.assume.at_least(tokens.positions.operand.shape[0], 1)
    return tokens


class _Packing:
    """It keeps the real tokens, or with `lengths`, also the padding that came with a request."""

    def __init__(
        self, g: Rewriter, attentions: Attentions, lengths: Value | None, first_is_real: bool
    ) -> None:
        self._g, (mask, self._blocks) = g, attentions
        self._batch, self._length = mask.operand.shape
        g.label = "the attention mask"
        self._real = _tokens(g, mask, first_is_real and not lengths)
        self._kept = _tokens(g, g.OwnTokens(mask, lengths), False) if lengths else self._real
        (self.count,) = self._kept.positions.operand.shape
        self.keys_taken: list[Node] = []
        """The nodes that pick the real tokens' keys and values from among those kept."""

    def pack(self, value: Value, axes: Axes) -> Value:
        """From `[batch, length]` on those axes to `[1, kept tokens]`."""
        return self._g.Gather(self._flatten(value, axes), self._kept.positions, axis=axes[1])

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

    def _unpack(self, packed: Value, rows: Rows) -> Value:
        g, order = self._g, _rows_first(rows.axes or (), packed.operand.ndim)
        tokens = g.Squeeze(g.Transpose(packed, perm=order), g.sizes([0]))
        return g.Transpose(g.Gather(tokens, self._kept.places), perm=_inverse(order))

    def unpack(self, rows: Rows) -> Recipe:
        return Recipe([rows], lambda packed: [self._unpack(packed, rows)])

    def pool(self, node: Node, rows: Rows) -> Recipe:
        """Padding is multiplied by zero, so zeros stand in for it."""

        def build(packed: Value, weights: Value) -> list[Value]:
            g, zero = self._g, Value.of(np.zeros((), weights.dtype))
            x = g.Where(g.Equal(weights, zero), zero, self._unpack(packed, rows))
            return again(g, node, x, weights)

        (weights,) = (x for x in node.reads() if x is not rows.value)
        return Recipe([rows, Rows(weights, None)], build)

    def first_tokens(self, node: Node, rows: Rows) -> Recipe:
        def build(packed: Value) -> list[Value]:
            starts = g.Slice(self._kept.starts, g.sizes([0]), g.sizes([self._batch]))
            return [g.reshape(g.Gather(packed, starts, axis=1), node.output.operand.shape)]

        g = self._g
        return Recipe([rows], build)

    def special(self, node: Node, wanted: Axes | None) -> Recipe | None:
        if block := self._blocks.get(node):
            return self._attend(block, wanted)
        return self._embed(node, wanted) if wanted and made_by(node.output, "Gather") else None

    def _embed(self, node: Node, wanted: Axes) -> Recipe | None:
        """The ids are packed, once a look-up in a table of numbers has checked them all."""
        (words, ids), g = node.reads(), self._g
        if words.constant is None or words.constant.ndim != 2 or node.attributes["axis"] != 0:
            return None
        if ids.operand.ndim != 2 or sorted(wanted) != [-3, -2]:
            return None
        numbers = Value.of(np.arange(len(words.constant)))

        def build(ids: Value) -> list[Value]:
            packed = self.pack(g.Gather(numbers, ids), tuple(axis + 1 for axis in wanted))
            return [g.Gather(words, packed)]

        return Recipe([Rows(ids, None)], build)

    def _attend(self, block: Block, wanted: Axes | None) -> Recipe | None:
        """For the kept tokens if only they are `wanted`, and otherwise for every position."""
        (q, k, v), axes = block.operands, (block.masked.axes[0], -2)
        needs = [Rows(q, axes), Rows(k, block.masked.axes), Rows(v, axes)]
        if wanted not in (axes, None) or not all(map(self._is_by_token, needs)):
            return None

        def attention(q: Value, k: Value, v: Value, starts: Value) -> Value:
            k, v = self._only_real(k, -1), self._only_real(v, -2)
            options = {"scale": block.scale, "repairs_nan": block.repairs_nan}
            return self._g.RaggedAttention(q, k, v, starts, self._real.starts, **options)

        if wanted:
            return Recipe(needs, lambda q, k, v: [attention(q, k, v, self._kept.starts)])

        def for_every_position(q: Value, k: Value, v: Value) -> list[Value]:
            y = attention(self._flatten(q, axes), k, v, self._kept.padded_starts)
            return [self._regroup(y, axes, (self._batch, self._length))]

        return Recipe([Rows(q, None), *needs[1:]], for_every_position)

    def _only_real(self, packed: Value, axis: int) -> Value:
        if self._kept is self._real:
            return packed
        g = self._g
        places = g.reshape(self._kept.places, (self._batch * self._length,))
        real = g.Gather(packed, g.Gather(places, self._real.positions), axis=axis)
        self.keys_taken += filter(None, [real.producer])
        return real

    def _is_by_token(self, rows: Rows) -> bool:
        shape = rows.value.operand.shape
        lengths = tuple(shape[axis] for axis in rows.axes or () if -axis <= len(shape))
        return lengths == (self._batch, self._length)


def _rows_first(axes: Axes, rank: int) -> Axes:
    first = [axis % rank for axis in axes]
    return *first, *(axis for axis in range(rank) if axis not in first)


def _inverse(order: Axes) -> Axes:
    return tuple(order.index(axis) for axis in range(len(order)))
