"""onnxruntime's Attention and MultiHeadAttention, as the standard Attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.graph.builder import Builder
from engine.graph.ir import Value
from engine.ops.contrib.spelling import (
    MICROSOFT,
    add,
    count_to,
    merge_heads,
    rank_of,
    refuse,
    size,
    split_heads,
)
from engine.ops.table import lowering


@lowering("Attention", domain=MICROSOFT)
def attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask_index: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    past_sequence_length: Value | None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> Any:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projections = zip(
        _thirds(g, weights, qkv_hidden_sizes), _thirds(g, bias, qkv_hidden_sizes), strict=True
    )
    query, key, value = (add(g, g.MatMul(x, matrix), offset) for matrix, offset in projections)
    y, *present = multi_head_attention(
        g,
        query,
        key,
        value,
        key_padding_mask=mask_index,
        attention_bias=attention_bias,
        past_key=past and g.Gather(past, 0),
        past_value=past and g.Gather(past, 1),
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
        outputs=1 if outputs < 2 else 3,
    )
    return y if outputs < 2 else (y, g.Concat(*(g.Unsqueeze(p, [0]) for p in present), axis=0))


@lowering("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> Any:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None:
        query, key, value = _unpack(g, query, 3)
    elif value is None:
        key, value = _unpack(g, key, 2)

    # Cross attention may be given the keys and values of an earlier step: biased, and in heads.
    cached = key.shape is not None and len(key.shape) == 4
    if bias:
        hidden = size(g, query, -1)
        query = g.Add(query, g.Slice(bias, [0], hidden))
        if not cached:
            key = g.Add(key, g.Slice(bias, hidden, g.Mul(hidden, 2)))
            value = g.Add(value, g.Slice(bias, g.Mul(hidden, 2), g.Shape(bias)))

    if key_padding_mask:
        keys = add(g, size(g, key, -2), past_key and size(g, past_key, -2))
        visible = _visible(g, key_padding_mask, size(g, query, 0), size(g, query, 1), keys)
        penalties = (g.constant(penalty, query.dtype) for penalty in (0, mask_filter_value))
        attention_bias = add(g, attention_bias, g.Where(visible, *penalties))

    heads = None if cached else num_heads
    y, *others = g.Attention(
        split_heads(g, query, num_heads) if cached else query,
        key,
        value,
        attention_bias,
        past_key,
        past_value,
        is_causal=unidirectional,
        kv_num_heads=heads,
        q_num_heads=heads,
        qk_matmul_output_mode=2 if outputs > 3 else None,
        scale=scale or None,
        outputs=max(outputs, 3) if past_key or outputs > 1 else 1,
    )
    return merge_heads(g, y) if cached else y, *others


def _thirds(g: Builder, x: Value | None, sizes: Sequence[int] | None) -> Any:
    """The parts of the last axis that belong to queries, keys and values."""
    if x is None:
        return None, None, None
    return g.Split(x, sizes, axis=-1, num_outputs=None if sizes else 3, outputs=3)


def _unpack(g: Builder, packed: Value, count: int) -> list[Value]:
    """The [batch, sequence, hidden] tensors in one of [batch, sequence, heads, count, size]."""
    return [g.Reshape(g.Gather(packed, index, axis=3), [0, 0, -1]) for index in range(count)]


def _visible(g: Builder, mask: Value, batch: Value, queries: Value, keys: Value) -> Any:
    """Which keys a mask leaves, in a shape that broadcasts to [batch, heads, queries, keys]."""
    match rank_of(mask, "the mask"):
        case 1:
            return g.Unsqueeze(_between(g, g.Cast(mask, to=np.int64), batch, keys), [1, 2])
        case 2:
            return g.Unsqueeze(g.Greater(mask, 0), [1, 2])
        case 3:
            return g.Unsqueeze(g.Greater(mask, 0), [1])
    starts, ends = g.Concat(g.Sub(keys, queries), [0], axis=0), g.Concat(keys, keys, axis=0)
    return g.Greater(g.Slice(mask, starts, ends, [2, 3]), 0)


def _between(g: Builder, bounds: Value, batch: Value, keys: Value) -> Any:
    """`bounds` has where each sequence ends and then, if it is twice that long, where it starts."""
    ends = g.Slice(bounds, [0], batch)
    has_only_ends = g.Equal(g.Shape(bounds), batch)
    starts = g.Where(has_only_ends, 0, g.Slice(bounds, g.Neg(batch), g.Shape(bounds)))
    positions = count_to(g, keys)
    return g.And(
        g.GreaterOrEqual(positions, g.Unsqueeze(starts, [1])),
        g.Less(positions, g.Unsqueeze(ends, [1])),
    )
