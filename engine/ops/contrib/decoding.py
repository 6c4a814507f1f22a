"""What onnxruntime's language models are made of: rotary positions, and attention over a cache."""

from typing import Any

import numpy as np

from engine.graph.builder import Builder
from engine.graph.ir import Value
from engine.ops.contrib.spelling import (
    MICROSOFT,
    add,
    count_to,
    merge_heads,
    refuse,
    size,
    split_heads,
)
from engine.ops.table import lowering


@lowering("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    g: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    batch, length = size(g, x, 0), size(g, x, -2)
    # A single id is the position of the first token.
    steps = g.Where(g.Equal(g.Size(position_ids), 1), count_to(g, length), 0)
    positions = g.Expand(g.Add(position_ids, steps), g.Concat(batch, length, axis=0))
    is_3d = x.shape is None or len(x.shape) == 3
    if is_3d and not num_heads:
        head_size = 2 * _fixed_size(cos_cache, "cos_cache")
        num_heads = _fixed_size(x, "an input without num_heads") // head_size
    return g.RotaryEmbedding(
        x,
        cos_cache,
        sin_cache,
        positions,
        interleaved=interleaved,
        num_heads=num_heads or None,
        rotary_embedding_dim=rotary_embedding_dim,
    )


@lowering("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None,
    sin_cache: Value | None,
    position_ids: Value | None,
    attention_bias: Value | None,
    head_sink: Value | None,
    k_scale: Value | None,
    v_scale: Value | None,
    q_norm_weight: Value | None,
    k_norm_weight: Value | None,
    query_seqlens: Value | None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> Any:
    """Each sequence has its own length, so new tokens go to a different place in each cache."""
    refuse(
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        qk_output=qk_output,
        query_seqlens=query_seqlens,
        sliding_window_cache=sliding_window_cache,
    )
    heads = [num_heads, kv_num_heads, kv_num_heads]
    length = size(g, query, 1)
    if key is None or value is None:
        query, key, value = g.Split(split_heads(g, query, sum(heads)), heads, axis=1, outputs=3)
    else:
        query, key, value = map(split_heads, [g] * 3, (query, key, value), heads)
    if q_norm_weight and k_norm_weight:
        query = g.RMSNormalization(query, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = g.RMSNormalization(key, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)

    total = g.Reshape(g.Cast(total_sequence_length, to=np.int64), [1])
    ends = g.Add(g.Reshape(g.Cast(seqlens_k, to=np.int64), [-1]), 1)
    # A prompt is padded on the right, so it may be longer than a sequence that it holds.
    starts = g.Max(g.Sub(ends, length), 0)
    positions = g.Add(g.Unsqueeze(starts, [1]), count_to(g, length))

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        tables = position_ids or positions, cos_cache, sin_cache
        width = 2 * _fixed_size(cos_cache, "cos_cache")
        query, key = (
            rotary_embedding(
                g, x, *tables, interleaved=rotary_interleaved, rotary_embedding_dim=width
            )
            for x in (query, key)
        )
    present = _append(g, past_key, key, starts, total), _append(g, past_value, value, starts, total)
    keys, values = (g.Slice(cache, [0], total, [2]) for cache in present)

    mask = _visible(g, positions, ends, total, causal, local_window_size)
    has_sink = head_sink is not None or smooth_softmax == 1
    if attention_bias or has_sink:
        mask = g.Where(mask, g.constant(0, query.dtype), -np.inf)
        mask = add(g, mask, attention_bias and g.Slice(attention_bias, [0], total, [3]))
    if has_sink:
        keys, values, mask = _with_sink(g, keys, values, mask, head_sink)
    y = g.Attention(query, keys, values, mask, scale=scale or None, softcap=softcap)
    return merge_heads(g, y), *present


def _append(g: Builder, past: Value | None, new: Value, starts: Value, total: Value) -> Any:
    """The cache with new rows written at `starts`, grown to `total` rows if it had fewer."""
    past = past or g.Slice(new, [0], [0], [2])
    growth = g.Max(g.Sub(total, size(g, past, 2)), 0)
    cache = g.Pad(past, g.Concat([0], growth, axis=0), None, [2])
    return g.TensorScatter(cache, new, starts)


def _visible(
    g: Builder, positions: Value, ends: Value, total: Value, causal: int, window: int
) -> Any:
    """Which keys each query sees, as [batch, 1, queries or 1, total]."""
    keys = count_to(g, total)
    visible = g.Less(keys, g.Unsqueeze(ends, [1, 2, 3]))
    age = g.Sub(g.Unsqueeze(positions, [1, 3]), keys)
    if causal:
        visible = g.And(visible, g.GreaterOrEqual(age, 0))
    return g.And(visible, g.Less(age, window)) if window >= 0 else visible


def _with_sink(g: Builder, keys: Value, values: Value, bias: Value, sink: Value | None) -> Any:
    """One more key and value, both zero, whose score is each head's sink."""
    keys, values = (g.Pad(x, [0, 1], None, [2]) for x in (keys, values))
    bias = g.Pad(bias, [0, 1], None, [3])
    if sink is None:
        return keys, values, bias
    is_sink = g.Equal(count_to(g, size(g, keys, 2)), g.Sub(size(g, keys, 2), 1))
    return keys, values, g.Where(is_sink, g.Reshape(sink, [-1, 1, 1]), bias)


def _fixed_size(x: Value, name: str) -> int:
    last = x.shape[-1] if x.shape else None
    if not isinstance(last, int) or last == 0:
        raise ValueError(f"the last axis of {name} must have a size that is known before the run")
    return last
