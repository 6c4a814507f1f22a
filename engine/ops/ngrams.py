"""TfIdfVectorizer. Its pool becomes a trie, which every position of the input walks at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape
from engine.ops.choices import check_choice
from engine.ops.lookup import find, translate
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

_TOKEN_BITS = 32
"""An edge of the trie is one integer: the node that it leaves, then this many bits of token."""


@lowering("TfIdfVectorizer")
def tf_idf_vectorizer(
    g: Builder,
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Any:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if min(ngram_indexes) < 0:
        raise ValueError(f"ngram_indexes holds {min(ngram_indexes)}")
    pool = np.array(pool_strings, object) if pool_strings else np.array(pool_int64s, np.int64)
    vocabulary, tokens = np.unique(pool, return_inverse=True)
    bounds = enumerate(pairwise([*ngram_counts, len(pool)]), 1)
    ngrams = [tokens[start:end].reshape(-1, length) for length, (start, end) in bounds]
    if (count := sum(map(len, ngrams))) != len(ngram_indexes):
        raise ValueError(f"the pool has {count} n-grams, ngram_indexes {len(ngram_indexes)}")

    edges, ends = _trie(ngrams)
    columns = np.full(len(edges) + 1, -1)
    columns[ends] = ngram_indexes
    width = max(ngram_indexes) + 1
    numbered = translate(g, x, vocabulary, np.arange(len(vocabulary)), len(vocabulary))
    counts = g.CountNgrams(
        numbered,
        edges,
        columns,
        shortest=min_gram_length,
        longest=min(max_gram_length, len(ngrams)),
        skips=max_skip_count,
        width=width,
        domain=PRIVATE,
    )
    y = g.Cast(g.Min(counts, 1) if mode == "IDF" else counts, to=np.float32)
    if mode == "TF" or not weights:
        return y
    scale = np.ones(width, np.float32)
    scale[list(ngram_indexes)] = weights
    return g.Mul(y, scale)


def _trie(ngrams: list[HostArray]) -> tuple[HostArray, HostArray]:
    """The sorted edges, and the edge on which each n-gram ends. Edge `i` leads to node `i + 1`."""
    edges = np.empty(0, np.int64)
    last = [np.full(len(group), -1) for group in ngrams]
    for depth in range(len(ngrams)):
        longer = range(depth, len(ngrams))
        steps = [edge_from(last[i], ngrams[i][:, depth]) for i in longer]
        # Deeper nodes have higher numbers, so appending keeps the edges sorted.
        edges = np.concatenate([edges, np.unique(np.concatenate(steps))])
        last[depth:] = [np.searchsorted(edges, step) for step in steps]
    return edges, np.concatenate(last)


def edge_from(previous: Array, token: Array) -> Array:
    return (previous + 1) << _TOKEN_BITS | token


@op("CountNgrams", domain=PRIVATE, on_host=True)
def count_ngrams(
    xp: Namespace,
    tokens: Array,
    edges: Array,
    columns: Array,
    *,
    shortest: int,
    longest: int,
    skips: int,
    width: int,
) -> Array:
    """`columns` says where the n-gram that ends on each edge is counted, or -1."""
    if tokens.ndim > 2:
        raise ValueError(f"the input has shape {tokens.shape}, not [C] or [N, C]")
    rows = xp.atleast_2d(tokens)
    hits = [xp.empty(0, xp.int64)]
    for stride in range(1, min(skips + 1, rows.shape[1]) + 1):
        last = xp.full(rows.shape, -1)
        for length in range(1, longest + 1):
            following = rows[:, (length - 1) * stride :]
            last = find(xp, edges, edge_from(last[:, : following.shape[1]], following))
            if length >= shortest and (length > 1 or stride == 1):
                column = columns[last]
                hits.append((column + xp.arange(len(rows))[:, None] * width)[column >= 0])
    counts = xp.bincount(xp.concatenate(hits), minlength=len(rows) * width)
    return counts.reshape(*tokens.shape[:-1], width)


@shape_of(count_ngrams)
def count_ngrams_shape(
    assume: Assumptions, tokens: Operand, *_: Operand, width: int, **__: int
) -> Shape:
    assume.at_least(2, tokens.ndim)
    assume.at_least(tokens.ndim, 1)
    return (*tokens.shape[:-1], width)
