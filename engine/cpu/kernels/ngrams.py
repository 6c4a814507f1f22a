"""Counting n-grams. From each token, the trie is followed for as long as it has an edge."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from engine.cpu.codegen.values import INT64, Expr, Index, Pointer, smaller
from engine.cpu.kernel import Task
from engine.cpu.kernels.elementwise import RowKernel
from engine.dims import Dim
from engine.ops.namespace import HostArray
from engine.ops.ngrams import edge_from
from engine.runtime.view import Address

_UINT64 = np.dtype(np.uint64)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # multiplying by it mixes every bit into the top ones


def hash_edges(edges: HostArray) -> tuple[HostArray, HostArray, int]:
    """Where each bucket starts, the edges' numbers by bucket, and the shift that picks a bucket."""
    bits = len(edges).bit_length() + 1
    buckets = (edges.astype(_UINT64) * np.uint64(_GOLDEN_RATIO) >> 64 - bits).astype(INT64)
    order = np.argsort(buckets)
    return np.searchsorted(buckets[order], np.arange(2**bits + 1)), order, 64 - bits


@dataclass(frozen=True)
class CountNgrams(RowKernel):
    tokens: Address
    length: Dim
    stride: Dim
    edges: Address
    counted_in: Address
    """The column for the n-gram that ends on each edge, or -1."""
    bucket_starts: Address
    bucketed: Address
    shift: int
    shortest: int
    longest: int
    skips: int

    @property
    def scratch(self) -> Dim:
        return 2 * self.columns.total

    def emit(self, k: Task) -> None:
        rows, _ = k.share(self.rows, self.columns)
        counts, width = k.scratch.cast(INT64), k.size(self.columns.total)
        for offsets in k.walk(self.loops, *rows):
            for column, lanes in k.spans(width):
                (counts + column).store(k.constant(0, INT64, lanes))
            length = k.size(self.length)
            for skipped in k.range(smaller(length, self.skips) + 1):
                k.poll()
                for start in k.range(length):
                    self._count(k, k.pointer(self.tokens) + offsets[-1], start, skipped, counts)
            places = self.store.rows(k, offsets)
            for column, lanes in k.spans(width):
                self.store.write(k, places, column, (counts + column).load(lanes))

    def _count(self, k: Task, row: Pointer, start: Expr, skipped: Expr, counts: Pointer) -> None:
        """Count the n-grams that begin at `start`. A single token has nothing to skip."""
        shortest = (skipped > 0).where(max(self.shortest, 2), self.shortest)
        position, taken, edge = k.variable(start), k.variable(0), k.variable(-1)
        for _ in k.while_(
            lambda: (position.value < k.size(self.length)) & (taken.value < self.longest)
        ):
            token = row[position.value * k.size(self.stride)]
            edge.value = self._find(k, edge_from(edge.value, token))
            taken.value = (edge.value < 0).where(self.longest, taken.value + 1)
            position.value += skipped + 1
            with k.when((edge.value >= 0) & (taken.value >= shortest)):
                column = k.pointer(self.counted_in)[edge.value]
                with k.when(column >= 0):
                    counts[column] += 1

    def _find(self, k: Task, key: Expr) -> Expr:
        """The number of that edge, or -1."""
        bucket: Index = (key.bitcast(_UINT64) * _GOLDEN_RATIO >> self.shift).bitcast(INT64)
        starts, found = k.pointer(self.bucket_starts), k.variable(-1)
        for slot in k.range(starts[bucket], starts[bucket + 1]):
            edge = k.pointer(self.bucketed)[slot]
            found.value = k.pointer(self.edges)[edge].equals(key).where(edge, found.value)
        return found.value
