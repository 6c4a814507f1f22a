"""What scikit-learn's neighbour models and hashing vectorisers are exported with."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import mmh3
import numpy as np

from engine.dims import Shape
from engine.ops.choices import check_choice
from engine.ops.contrib.spelling import MICROSOFT
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("CDist", domain=MICROSOFT)
def pairwise_distances(g: Builder, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Any:
    """One matrix product, in float64 because the terms cancel for points that lie close."""
    check_choice("metric", metric, ("sqeuclidean", "euclidean"))
    rows, columns = g.Cast(a, to=np.float64), g.Transpose(g.Cast(b, to=np.float64))
    lengths = g.Add(g.ReduceSumSquare(rows, [1]), g.ReduceSumSquare(columns, [0]))
    squares = g.Relu(g.Sub(lengths, g.Mul(g.MatMul(rows, columns), 2)))
    return g.CastLike(g.Sqrt(squares) if metric == "euclidean" else squares, a)


@lowering("MurmurHash3", domain=MICROSOFT)
def murmur_hash(g: Builder, x: Value, *, seed: int = 0, positive: int = 1) -> Any:
    hashes = g.Hash(np.uint32(seed % 2**32), x, domain=PRIVATE)
    return hashes if positive else g.BitCast(hashes, to=np.int32)


@op("Hash", domain=PRIVATE, on_host=True)
def hash_each(xp: Namespace, seed: HostArray, x: HostArray) -> Array:
    """32-bit MurmurHash3 of each text's UTF-8, or of each number's bytes."""
    if x.dtype == object:
        hashes = np.array([mmh3.mmh3_32_uintdigest(t.encode(), seed.item()) for t in x.flat], "u4")
    else:
        hashes = _hash_words(x.ravel().view("<u4").reshape(x.size, x.itemsize // 4), seed)
    return hashes.reshape(x.shape)


@shape_of(hash_each)
def hash_each_shape(assume: Assumptions, seed: Operand, x: Operand) -> Shape:
    return x.shape


def _hash_words(words: HostArray, seed: HostArray) -> HostArray:
    """All rows at once, which the library cannot do."""
    state: HostArray = np.full(len(words), seed, np.uint32)
    for word in words.T:
        state = _rotate(state ^ _rotate(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64
    state ^= 4 * words.shape[1]
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor
    return state


def _rotate(words: HostArray, bits: int) -> HostArray:
    return words << bits | words >> 32 - bits
