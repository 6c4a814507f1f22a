"""Sequences without their padding: the real tokens of a batch, one after another."""

from itertools import pairwise

import numpy as np

from engine.dims import Shape
from engine.ops.claims import require_equal
from engine.ops.linear_algebra import matmul_shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.softmax import softmax
from engine.ops.table import op, shape_of


@op("RealTokens", domain=PRIVATE, host=["mask"])
def real_tokens(xp: Namespace, mask: HostArray, *, first_is_real: int) -> tuple[HostArray, ...]:
    """Where the real tokens of a `[batch, length]` mask are, and where they go when packed.

    Gives their flat positions; the packed place of every position, which for padding is that of a
    real token in the same row; and where each sequence starts, then their total. A mask with other
    values than 0 and 1, or with a row that has no 1 where one is needed, gives no tokens at all,
    which a guard refuses.
    """
    real = mask == 1
    needed = real[:, :1] if first_is_real else real
    if not (np.array_equal(real, mask) and needed.any(axis=1).all()):
        real = np.zeros_like(real)
    starts = np.concatenate([[0], real.sum(axis=1).cumsum()])
    places = starts[:-1, None] + np.maximum(real.cumsum(axis=1) - 1, 0)
    return np.flatnonzero(real), places, starts


@op("RaggedAttention", domain=PRIVATE, host=["starts"])
def ragged_attention(
    xp: Namespace, q: Array, k: Array, v: Array, starts: HostArray, *, scale: float
) -> Array:
    """`softmax(scale * q k) v` within each sequence. The tokens of `k` run along its last axis."""
    y = xp.empty(
        (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2]), q.shape[-2], v.shape[-1]),
        q.dtype,
    )
    for first, end in pairwise(starts.tolist()):
        scores = q[..., first:end, :] @ k[..., first:end]
        y[..., first:end, :] = softmax(xp, scores * scale) @ v[..., first:end, :]
    return y


@shape_of(ragged_attention)
def ragged_attention_shape(
    assume: Assumptions, q: Operand, k: Operand, v: Operand, starts: Operand, *, scale: float
) -> Shape:
    scores = Operand(q.dtype, matmul_shape(assume, q, k))
    require_equal(assume, scores.shape[-1], scores.shape[-2], "the number of keys")
    return matmul_shape(assume, scores, v)
