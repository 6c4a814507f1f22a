"""Rotary position embedding."""

from typing import Any

from engine.dims import Dim, Shape
from engine.ops.attention import headed_shape, merge_heads, split_heads
from engine.ops.claims import (
    CHECK,
    require_at_least,
    require_at_most,
    require_multiple,
    require_rank,
    require_shape,
    require_stretch,
)
from engine.ops.gather import gather
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of


@op("RotaryEmbedding")
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    pairs: Any = _pairs(
        CHECK, x, cos_cache, sin_cache, position_ids, num_heads, rotary_embedding_dim
    )
    if position_ids is not None:
        cos_cache, sin_cache = (
            gather(xp, cos_cache, position_ids),
            gather(xp, sin_cache, position_ids),
        )
    cos, sin = widen(cos_cache)[:, None], widen(sin_cache)[:, None]
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)

    heads = split_heads(x, num_heads)
    real, imaginary = widen(heads[..., first]), widen(heads[..., second])
    y = heads.copy()
    y[..., first] = real * cos - imaginary * sin
    y[..., second] = real * sin + imaginary * cos
    return merge_heads(y) if x.ndim == 3 else y


@shape_of(rotary_embedding)
def rotary_embedding_shape(
    assume: Assumptions,
    x: Operand,
    cos_cache: Operand,
    sin_cache: Operand,
    position_ids: Operand | None = None,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    **_: Any,
) -> Shape:
    _pairs(assume, x, cos_cache, sin_cache, position_ids, num_heads, rotary_embedding_dim)
    return x.shape


def _pairs(
    assume: Assumptions,
    x: Operand,
    cos: Operand,
    sin: Operand,
    position_ids: Operand | None,
    num_heads: int,
    rotated: int,
) -> Dim:
    """How many pairs of each head turn, once the inputs are known to fit each other."""
    batch, _, length, head_size = headed_shape(assume, x, "X", num_heads, "num_heads")
    require_at_least(assume, rotated, 0, "rotary_embedding_dim")
    require_at_most(assume, rotated, head_size, "rotary_embedding_dim")
    pairs = require_multiple(assume, rotated or head_size, 2, "the rotated width")
    rank = 3 if position_ids is None else 2
    require_rank(cos, "cos_cache", rank, rank)
    require_shape(assume, cos.shape, (*cos.shape[:-1], pairs), "cos_cache")
    require_shape(assume, sin.shape, cos.shape, "sin_cache")
    if position_ids is None:
        require_stretch(assume, cos.shape, (batch, length, pairs), "cos_cache")
    else:
        require_rank(position_ids, "position_ids", 2, 2)
        require_stretch(assume, position_ids.shape, (batch, length), "position_ids")
    return pairs
