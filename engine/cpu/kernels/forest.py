"""Tree ensembles. A task ranks a block of rows, then finds their leaves and adds up the votes.

There are two ways to find leaves, and neither has a jump that depends on the data. A *walk* follows
one row down a tree. A *sweep* puts every branch of a tree to the whole block, one byte for each
row, which is much quicker unless the trees are large or the rows few.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.cpu.codegen import maths
from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import INT32, INT64, Expr, Index, Pointer
from engine.cpu.kernel import Blocks, Kernel, Task
from engine.cpu.kernels import forest_tables as tables
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.forest_tables import GROUP, NODE_WORDS
from engine.dims import Dim
from engine.runtime.view import Address, Loops

_FLOAT64 = np.dtype(np.float64)
_SWEPT_VECTORS = 4  # independent ones, to hide the latency from one branch to the next


def block_rows(target: Target, rank: np.dtype[Any]) -> int:
    return _SWEPT_VECTORS * target.lanes * 4 // rank.itemsize


@dataclass(frozen=True)
class Ranks:
    """See `tables.Ranking`. They are stored from the lowest number of a signed type."""

    columns: Address
    searches: Address
    outcomes: Address
    count: int
    dtype: np.dtype[Any]

    def emit(
        self, k: Task, x: Pointer, strides: tuple[Index, Index], rows: Index, out: Pointer
    ) -> None:
        """Fill `out[column, row]`."""
        block, (down, across) = block_rows(k.target, self.dtype), strides
        for column in k.range(self.count):
            entry = k.pointer(self.columns) + column * tables.COLUMN_WORDS
            values, height = x + entry[tables.FEATURE] * across, entry[tables.HEIGHT]
            start, rank_of_nan = entry[tables.START], entry[tables.RANK_OF_NAN].astype(INT32)
            search = k.pointer(self.searches) + start
            outcomes = k.pointer(self.outcomes) + (start - (k.index(1) << height))
            for row in k.range(rows):
                value, node = values[row * down], k.variable(1)
                for _ in k.range(height):
                    node.value = 2 * node.value + (search[node.value] < value).astype(INT64)
                rank = maths.is_nan(value).where(rank_of_nan, outcomes[node.value])
                out[column * block + row] = (rank + np.iinfo(self.dtype).min).astype(self.dtype)


@dataclass(frozen=True)
class Walk:
    nodes: Address
    depths: Address

    def emit(self, k: Task, group: Expr, ranks: Pointer, rows: Index, leaves: Pointer) -> None:
        """Fill `leaves[tree, row]`. Who reaches a leaf early stays on it."""
        nodes, block = k.pointer(self.nodes), block_rows(k.target, ranks.dtype)
        depth = k.pointer(self.depths)[group]
        for row in k.range(rows):
            places = [k.variable((group * GROUP + tree) * NODE_WORDS) for tree in range(GROUP)]
            for _ in k.range(depth):
                for place in places:
                    node = nodes + place.value
                    rank = ranks[node[tables.COLUMN].astype(INT64) * block + row].astype(INT32)
                    fails = (rank > node[tables.LIMIT]).astype(INT64)
                    place.value = node[tables.LEFT].astype(INT64) + fails * NODE_WORDS
            for tree, place in enumerate(places):
                leaves[tree * block + row] = (nodes + place.value)[tables.LEAF]


@dataclass(frozen=True)
class Sweep:
    """Each row holds the leftmost leaf that it may still reach.

    A row is at a branch exactly when it holds that branch's leftmost leaf, as parents come first.
    If it fails the test there, it moves on to the leftmost leaf of the right child.
    """

    columns: Address
    marks: Address
    first_leaves: Address
    least_rows: int
    """Fewer are quicker to walk."""

    def emit(self, k: Task, group: Expr, ranks: Pointer, leaves: Pointer) -> None:
        block, unsigned = block_rows(k.target, ranks.dtype), np.dtype(f"u{ranks.dtype.itemsize}")
        for member in k.range(GROUP):
            tree = group * GROUP + member
            first, end = (k.pointer(self.first_leaves)[tree + i] for i in range(2))
            held = k.variable(k.constant(0, ranks.dtype, block))
            # A tree has one branch fewer than it has leaves.
            for branch in k.range(first - tree, end - tree - 1):
                column = k.pointer(self.columns)[branch].astype(INT64)
                limit, leftmost, right = (k.pointer(self.marks)[3 * branch + i] for i in range(3))
                moves = ((ranks + column * block).load(block) > limit) & held.value.equals(leftmost)
                held.value = moves.where(right, held.value)
            numbers = held.value.bitcast(unsigned).astype(INT32) + first.astype(INT32)
            (leaves + member * block).store(numbers)


@dataclass(frozen=True)
class Votes:
    """`[leaf, slots]` weights, which go to `targets`, or if that is None, one to each target."""

    weights: Address
    targets: Address | None
    slots: int

    def emit(
        self, k: Task, leaves: Pointer, block: int, rows: Index, totals: Pointer, width: int
    ) -> None:
        """Add a group's votes to `totals[row, width]`."""
        weights = k.pointer(self.weights)
        if self.targets is None:
            for row in k.range(rows):
                reached = [leaves[tree * block + row].astype(INT64) for tree in range(GROUP)]
                for target, lanes in k.spans(width, [k.target.lanes // 2]):
                    place = totals + row * width + target
                    votes = ((weights + leaf * width + target).load(lanes) for leaf in reached)
                    place.store(sum(votes, place.load(lanes)))
            return
        for tree in k.range(GROUP):
            for row in k.range(rows):
                first = leaves[tree * block + row].astype(INT64) * self.slots
                for slot in k.repeat(self.slots):
                    target = k.pointer(self.targets)[first + slot].astype(INT64)
                    totals[row * width + target] += weights[first + slot]


@dataclass(frozen=True)
class Forest(Kernel):
    store: Store
    loops: Loops
    """Over rows, in the store's views."""
    x: Address
    strides: tuple[Dim, Dim]
    rows: Blocks
    block: int
    """The most rows of a task."""
    groups: int
    targets: int
    divisor: int
    ranks: Ranks
    walk: Walk
    sweep: Sweep | None
    votes: Votes

    @property
    def tasks(self) -> Dim:
        return self.rows.count

    @property
    def scratch(self) -> Dim:
        return self.block * (8 * self.targets + self.ranks.dtype.itemsize * self.ranks.count) // 4

    def emit(self, k: Task) -> None:
        ((first, end),) = k.share(self.rows)
        rows, (down, across) = k.index(end - first), map(k.size, self.strides)
        totals = k.scratch.cast(_FLOAT64)
        ranks = (totals + self.block * self.targets).cast(self.ranks.dtype)
        leaves = k.stack(INT32, GROUP * self.block)

        self.ranks.emit(k, k.pointer(self.x) + first * down, (down, across), rows, ranks)
        for cell, lanes in k.spans(rows * self.targets):
            (totals + cell).store(k.constant(0, _FLOAT64, lanes))
        for group in k.range(self.groups):
            walks = rows < (self.sweep.least_rows if self.sweep else self.block + 1)
            with k.when(walks):
                self.walk.emit(k, group, ranks, rows, leaves)
            if self.sweep:
                with k.when(~walks):
                    self.sweep.emit(k, group, ranks, leaves)
            self.votes.emit(k, leaves, self.block, rows, totals, self.targets)

        for row in k.range(rows):
            places = self.store.rows(k, k.offsets(self.loops, first + row))
            for target, lanes in k.spans(self.targets):
                total = (totals + row * self.targets + target).load(lanes)
                self.store.write(k, places, target, total / self.divisor)
