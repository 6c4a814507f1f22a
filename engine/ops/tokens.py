"""Sequences without their padding: the real tokens of a batch, one after another."""

from functools import lru_cache
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from engine.dims import Shape
from engine.ops.linear_algebra import matmul_shape
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.softmax import softmax
from engine.ops.table import op, shape_of

_LARGEST_REMEMBERED = 512  # tokens


@op("RealTokens", domain=PRIVATE, on_host=True)
def real_tokens(xp: Namespace, mask: HostArray, *, first_is_real: int) -> tuple[HostArray, ...]:
    """Where the real tokens of a `[batch, length]` mask are, and where they go when packed.

    Gives their flat positions; the packed place of every position, which for padding is that of a
    real token in the same row; and where each sequence starts and the last one ends, packed and
    unpacked. A mask with other values than 0 and 1, or with a row that has no 1 where one is
    needed, gives no tokens at all, which a guard refuses.
    """
    if mask.size <= _LARGEST_REMEMBERED:
        ones, answer = _without_padding(mask.shape, mask.dtype)
        if mask.tobytes() == ones:
            return answer
    return _real_tokens(mask, first_is_real)


@lru_cache(maxsize=256)
def _without_padding(
    shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[bytes, tuple[HostArray, ...]]:
    """A lone text has no padding, and runs too briefly to hide a dozen calls of numpy."""
    ones = np.ones(shape, dtype)
    return ones.tobytes(), _real_tokens(ones, first_is_real=True)


def _real_tokens(mask: HostArray, first_is_real: int) -> tuple[HostArray, ...]:
    real, (batch, length) = mask == 1, mask.shape
    counts = real.cumsum(axis=1)
    needed = counts[:, :1] if first_is_real else counts[:, -1:]
    if (real != mask).any() or not needed.all():
        real = np.zeros_like(real)
    starts = np.zeros(batch + 1, np.int64)
    if length:
        counts[:, -1].cumsum(out=starts[1:])
    places = starts[:-1, None] + np.maximum(counts - 1, 0)
    return real.ravel().nonzero()[0], places, starts, np.arange(batch + 1) * length


@op("OwnTokens", domain=PRIVATE, on_host=True)
def own_tokens(xp: Namespace, mask: HostArray, lengths: HostArray) -> HostArray:
    """A mask of the first `lengths` positions of each row. With no lengths, it is all ones."""
    if not lengths.size:
        return np.ones_like(mask)
    return np.less(np.arange(mask.shape[1]), lengths[:, None]).astype(mask.dtype)


@shape_of(own_tokens)
def own_tokens_shape(assume: Assumptions, mask: Operand, lengths: Operand) -> Shape:
    return mask.shape


@op("RaggedAttention", domain=PRIVATE, host=["query_starts", "key_starts"])
def ragged_attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    query_starts: HostArray,
    key_starts: HostArray,
    *,
    scale: float,
    repairs_nan: bool = False,
) -> Array:
    """`softmax(scale * q k) v` within each sequence. The tokens of `k` run along its last axis."""
    queries, keys = (starmap(slice, pairwise(x.tolist())) for x in (query_starts, key_starts))
    results = []
    for asking, seen in zip(queries, keys, strict=True):
        weights = softmax(xp, q[..., asking, :] @ k[..., seen] * scale)
        results.append((without_nan(xp, weights) if repairs_nan else weights) @ v[..., seen, :])
    return xp.concatenate(results, axis=-2)


def without_nan(xp: Namespace, weights: Array) -> Array:
    return xp.where(xp.isnan(weights), 0.0, weights)


@shape_of(ragged_attention)
def ragged_attention_shape(
    assume: Assumptions, q: Operand, k: Operand, v: Operand, *starts: Operand, **_: float
) -> Shape:
    return matmul_shape(assume, Operand(q.dtype, matmul_shape(assume, q, k)), v)
