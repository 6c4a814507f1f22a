"""Scaled dot-product attention."""

import math
from typing import Any, NamedTuple

import numpy as np

from engine.dims import Dim, Shape
from engine.ops.choices import check_choice
from engine.ops.claims import (
    CHECK,
    require_at_least,
    require_at_most,
    require_multiple,
    require_rank,
    require_shape,
    require_stretch,
)
from engine.ops.joining import pad_with
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import dtype_of, widen
from engine.ops.reductions import max_over, sum_over
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of


class AttentionSizes(NamedTuple):
    batch: Dim
    heads: Dim
    key_heads: Dim
    """Each serves `heads // key_heads` adjacent query heads."""
    queries: Dim
    past: Dim
    keys: Dim
    """Past and new together."""
    head_size: Dim
    value_size: Dim

    @property
    def scores(self) -> Shape:
        return self.batch, self.heads, self.queries, self.keys


@op("Attention")
def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    nonpad_kv_seqlen: Array = None,
    *,
    outputs: int = 1,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Array, ...]:
    _check_options(qk_matmul_output_mode, softmax_precision)
    sizes: Any = attention_sizes(
        CHECK, q, k, v, past_key, past_value, nonpad_kv_seqlen, q_num_heads, kv_num_heads
    )
    keys, values = split_heads(k, sizes.key_heads), split_heads(v, sizes.key_heads)
    if past_key is not None:
        keys = xp.concatenate([past_key, keys], 2)
        values = xp.concatenate([past_value, values], 2)

    # Query heads that share a key head are stacked, so that no key is copied.
    grouped = (sizes.batch, sizes.key_heads, sizes.heads // sizes.key_heads * sizes.queries)
    factor = 1 / math.sqrt(sizes.head_size) if scale is None else scale
    queries = (widen(split_heads(q, sizes.heads)) * factor).reshape(*grouped, sizes.head_size)
    raw = xp.matmul(queries, xp.swapaxes(widen(keys), 2, 3)).reshape(sizes.scores)
    biased = capped = softcap * xp.tanh(raw / softcap) if softcap > 0 else raw

    if attn_mask is not None:
        biased = _apply_mask(xp, biased, attn_mask)
    ahead = 0 if is_causal else right_window_size
    if max(left_window_size, ahead) >= 0 or nonpad_kv_seqlen is not None:
        offset = sizes.past if past_key is not None else None
        visible = _visible(xp, sizes, offset, nonpad_kv_seqlen, left_window_size, ahead)
        biased = xp.where(visible, biased, -math.inf)

    precise = softmax_precision is not None and dtype_of(softmax_precision) == np.float64
    weights = _softmax_or_zero(xp, biased.astype(np.float64) if precise else biased)
    y = xp.matmul(weights.reshape(*grouped, sizes.keys), widen(values)).astype(q.dtype, copy=False)
    y = y.reshape(sizes.batch, sizes.heads, sizes.queries, sizes.value_size)
    results = (merge_heads(y) if q.ndim == 3 else y, keys, values)
    if outputs <= len(results):
        return results
    stage = (raw, capped, biased, weights)[qk_matmul_output_mode]
    return (*results, stage.astype(q.dtype, copy=False))


@shape_of(attention)
def attention_shapes(
    assume: Assumptions,
    q: Operand,
    k: Operand,
    v: Operand,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    *,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int | None = None,
    **_: Any,
) -> list[Shape]:
    """Also claims that the mask broadcasts as it is, with no keys left for padding to hide."""
    _check_options(qk_matmul_output_mode, softmax_precision)
    sizes = attention_sizes(
        assume, q, k, v, past_key, past_value, nonpad_kv_seqlen, q_num_heads, kv_num_heads
    )
    if attn_mask is not None:
        if attn_mask.shape[-1:] not in ((), (1,)):
            assume.equal(attn_mask.shape[-1], sizes.keys)
        require_stretch(assume, attn_mask.shape, sizes.scores, "the mask")
    y: Shape = (sizes.batch, sizes.heads, sizes.queries, sizes.value_size)
    if q.ndim == 3:
        y = (sizes.batch, sizes.queries, sizes.heads * sizes.value_size)
    cache = (sizes.batch, sizes.key_heads, sizes.keys)
    return [y, (*cache, sizes.head_size), (*cache, sizes.value_size), sizes.scores]


def attention_sizes(
    assume: Assumptions,
    q: Operand,
    k: Operand,
    v: Operand,
    past_key: Operand | None,
    past_value: Operand | None,
    nonpad_kv_seqlen: Operand | None,
    q_num_heads: int | None,
    kv_num_heads: int | None,
) -> AttentionSizes:
    """The sizes of an Attention node, once its inputs are known to fit each other."""
    batch, heads, queries, head_size = headed_shape(assume, q, "Q", q_num_heads, "q_num_heads")
    key = headed_shape(assume, k, "K", kv_num_heads, "kv_num_heads")
    value = headed_shape(assume, v, "V", kv_num_heads, "kv_num_heads")
    _, key_heads, new, _ = key
    require_at_least(assume, head_size, 1, "the head size")
    require_multiple(assume, heads, key_heads, "the number of query heads")
    require_shape(assume, key, (batch, key_heads, new, head_size), "K, split into heads,")
    require_shape(assume, value, (batch, key_heads, new, value[3]), "V, split into heads,")
    past: Dim = 0
    if past_key is not None and past_value is not None:
        require_rank(past_key, "past_key", 4, 4)
        past = past_key.shape[2]
        require_shape(assume, past_key.shape, (batch, key_heads, past, head_size), "past_key")
        require_shape(assume, past_value.shape, (batch, key_heads, past, value[3]), "past_value")
    elif past_key is not None or past_value is not None:
        raise ValueError("past_key and past_value must be given together")
    if nonpad_kv_seqlen is not None:
        require_shape(assume, nonpad_kv_seqlen.shape, (batch,), "nonpad_kv_seqlen")
    return AttentionSizes(batch, heads, key_heads, queries, past, past + new, head_size, value[3])


def headed_shape(
    assume: Assumptions, x: Operand, what: str, heads: int | None, attribute: str
) -> Shape:
    """The shape that `split_heads` gives."""
    require_rank(x, what, 3, 4)
    if x.ndim == 4:
        return x.shape
    if not heads:
        raise ValueError(f"{attribute} is required, since {what} has rank 3")
    batch, length, width = x.shape
    return batch, heads, length, require_multiple(assume, width, heads, f"the width of {what}")


def split_heads(x: Array, heads: int) -> Array:
    """[batch, heads, length, size], from that or from [batch, length, heads * size]."""
    if x.ndim == 4:
        return x
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def _check_options(qk_matmul_output_mode: int, softmax_precision: int | None) -> None:
    check_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    if softmax_precision is not None:
        dtype_of(softmax_precision)


def _apply_mask(xp: Namespace, scores: Array, mask: Array) -> Array:
    is_boolean = mask.dtype == bool
    mask = mask if is_boolean else mask.astype(scores.dtype, copy=False)
    if mask.shape[-1:] not in ((), (1,)):
        require_at_most(CHECK, mask.shape[-1], scores.shape[-1], "the mask's last size")
        widths = [*[(0, 0)] * (mask.ndim - 1), (0, scores.shape[-1] - mask.shape[-1])]
        mask = pad_with(xp, mask, widths, False if is_boolean else -math.inf)
    require_stretch(CHECK, mask.shape, scores.shape, "the mask")
    return xp.where(mask, scores, -math.inf) if is_boolean else scores + mask


def _visible(
    xp: Namespace, sizes: Any, offset: Any, lengths: Array, behind: int, ahead: int
) -> Array:
    """Which keys each query may see. A negative `behind` or `ahead` sets no bound."""
    key = xp.arange(sizes.keys)
    visible = xp.ones(sizes.keys, bool)
    if lengths is not None:
        lengths = lengths.reshape(sizes.batch, 1, 1, 1)
        visible = key < lengths
    if offset is None:
        offset = 0 if lengths is None else lengths - sizes.queries
    distance = key - (xp.arange(sizes.queries)[:, None] + offset)
    if behind >= 0:
        visible = visible & (distance >= -behind)
    return visible & (distance <= ahead) if ahead >= 0 else visible


def _softmax_or_zero(xp: Namespace, scores: Array) -> Array:
    """A query that sees no key attends to nothing."""
    peak = max_over(xp, scores, (3,))
    is_blind = peak == -math.inf
    weights = xp.exp(scores - xp.where(is_blind, 0, peak))
    weights /= xp.where(is_blind, 1, sum_over(xp, weights, (3,)))
    return weights
