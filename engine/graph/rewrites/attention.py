"""The Attention operator, spelled out as exporters write it, so that one fusion serves both."""

import math

import numpy as np

from engine.dims import Dim, Shape
from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule
from engine.ops.attention import AttentionSizes, attention_sizes
from engine.ops.precision import DType


@rule("Attention")
def spell_out_attention(g: Rewriter, node: Node) -> list[Value] | None:
    options = node.attributes
    if (
        not node.has_proven_shapes
        or len(node.outputs) > 3
        or options["softmax_precision"] not in (None, 1)
    ):
        return None
    q, k, v, mask, past_key, past_value, lengths = node.inputs
    operands = node.operands()
    arguments = [*operands[:3], *operands[4:], options["q_num_heads"], options["kv_num_heads"]]
    sizes = attention_sizes(g.assume, *arguments)
    floats = [q, k, v, *([mask] if mask and mask.dtype != bool else [])]
    if not (q and k and v and isinstance(sizes.head_size, int)) or lengths:
        return None
    if not g.computes_in(q.dtype) or any(x and x.dtype != q.dtype for x in floats):
        return None

    keys, values = _split_heads(g, k, sizes.key_heads), _split_heads(g, v, sizes.key_heads)
    if past_key:
        keys, values = g.Concat(past_key, keys, axis=2), g.Concat(past_value, values, axis=2)

    def grouped(x: Value) -> Value:
        """Give the query heads that share a key head an axis of their own."""
        batch, heads, *rest = (1,) * (4 - x.operand.ndim) + x.operand.shape
        groups: Shape = (1, 1) if heads == 1 else (sizes.key_heads, heads // sizes.key_heads)
        return g.reshape(x, (batch, *groups, *rest))

    scores = g.MatMul(
        grouped(_split_heads(g, q, sizes.heads)), g.Transpose(grouped(keys), perm=(0, 1, 2, 4, 3))
    )
    scale = options["scale"]
    scores = g.Mul(scores, 1 / math.sqrt(sizes.head_size) if scale is None else scale)
    if (cap := options["softcap"]) > 0:
        scores = g.Mul(g.Tanh(g.Div(scores, cap)), cap)

    masks = [*([grouped(mask)] if mask else []), *_windows(g, node, sizes)]
    for each in masks:
        scores = g.Where(each, scores, -math.inf) if each.dtype == bool else g.Add(scores, each)
    y = g.MatMul(g.Softmax(scores, axis=-1), grouped(values))
    if mask or options["left_window_size"] >= 0:
        y = g.Where(_sees_nothing(g, masks, q.dtype), 0.0, y)

    y = g.reshape(y, (sizes.batch, sizes.heads, sizes.queries, sizes.value_size))
    if q.operand.ndim == 3:
        y = g.reshape(g.Transpose(y, perm=(0, 2, 1, 3)), node.output.operand.shape)
    return [y, keys, values][: len(node.outputs)]


def _split_heads(g: Rewriter, x: Value, heads: Dim) -> Value:
    if x.operand.ndim == 4:
        return x
    batch, length, width = x.operand.shape
    return g.Transpose(g.reshape(x, (batch, length, heads, width // heads)), perm=(0, 2, 1, 3))


def _windows(g: Rewriter, node: Node, sizes: AttentionSizes) -> list[Value]:
    """Masks of the keys that are not too far ahead of each query, or behind it."""

    def positions(first: Dim, count: Dim) -> Value:
        return g.Range(g.sizes(first), g.sizes(first + count), 1)

    ahead = 0 if node.attributes["is_causal"] else node.attributes["right_window_size"]
    bounds = [
        (g.LessOrEqual, ahead, 1),
        (g.GreaterOrEqual, node.attributes["left_window_size"], -1),
    ]
    return [
        compare(
            positions(0, sizes.keys),
            g.reshape(positions(sizes.past + sign * reach, sizes.queries), (sizes.queries, 1)),
        )
        for compare, reach, sign in bounds
        if reach >= 0
    ]


def _sees_nothing(g: Rewriter, masks: list[Value], dtype: DType | None) -> Value:
    """The queries whose every key is masked. They give zeros, where Softmax would give NaN."""
    bias = Value.of(np.zeros((), dtype))
    for mask in masks:
        if mask.dtype == bool:
            bias = g.Where(mask, bias, -math.inf)
        else:
            bias = mask if bias.scalar == 0 else g.Add(bias, mask)
    return g.Equal(g.ReduceMax(bias, g.sizes([-1])), -math.inf)
