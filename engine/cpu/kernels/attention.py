"""`softmax(Q K) V` a few queries at a time, so that memory grows linearly with the length.

Scores are held transposed, one query to a lane. Softmax then needs no sums across lanes, and the
keys are multiplied as they lie.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from engine.cpu.codegen import maths
from engine.cpu.codegen.formulas import emit_formula
from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import FLOAT32, INT64, Expr, Index, Pointer, smaller
from engine.cpu.kernel import Blocks, Kernel, Task, unravel
from engine.cpu.kernels import tiles
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.matmul import emit_pack
from engine.dims import Dim, ceil_divide
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.view import Address, Loops, View

MOST_QUERIES = 512  # in one task, which copies its keys and values once


@dataclass(frozen=True)
class Matrix:
    start: Address
    down: Dim
    across: Dim

    @classmethod
    def of(cls, view: View) -> Matrix:
        return cls(view.start, *view.strides[-2:])


@dataclass(frozen=True)
class Attention(Kernel):
    store: Store
    store_rows: tuple[Dim, ...]
    matrices: tuple[Matrix, ...]
    """Q, the transposed K, V, and then the operands of the formulas, such as masks."""
    batch: Loops
    """In the store's views and the matrices."""
    heads: Blocks
    queries: Blocks
    keys: Dim
    depth: Dim
    columns: Dim
    score: Formula
    """Of a product and the operands."""
    probability: Formula | None
    """Of a softmax result and the operands."""
    query_width: int
    column_width: int

    @classmethod
    def of(
        cls,
        target: Target,
        epilogue: Epilogue,
        matrices: Sequence[View],
        score: Formula,
        probability: Formula | None,
        *settings: Any,
    ) -> Self:
        """Every view has the output's batch axes, and two more."""
        *_, queries, columns = epilogue.out.shape
        *_, depth, keys = matrices[1].shape
        batch = Loops.over([*epilogue.views, *matrices], range(epilogue.out.ndim - 2))
        query_width = 2 * target.lanes
        return cls(
            Store.of(epilogue),
            tuple(view.strides[-2] for view in epilogue.views),
            tuple(map(Matrix.of, matrices)),
            batch,
            Blocks(batch.count, 1),
            Blocks.even(queries, MOST_QUERIES, query_width),
            keys,
            depth,
            columns,
            score,
            probability,
            query_width,
            tiles.panel_width(target, columns),
            *settings,
        )

    @property
    def tasks(self) -> Dim:
        return self.heads.total * self.queries.count

    @property
    def flops(self) -> Dim:
        return 2 * self.heads.total * self.queries.total * self.keys * (self.depth + self.columns)

    @property
    def scratch(self) -> Dim:
        padded_columns = ceil_divide(self.columns, self.column_width) * self.column_width
        for_each_key = self.query_width + padded_columns + self.depth + 2
        return self.depth * self.query_width + self.keys * for_each_key

    def emit(self, k: Task) -> None:
        head, queries, (first_key, keys) = self._share(k)
        offsets = k.offsets(self.batch, head)
        origins = self.store.rows(k, offsets)
        q, key, value, *operands = (
            _Place(k.pointer(matrix.start) + offset, k.size(matrix.down), k.size(matrix.across))
            for matrix, offset in zip(self.matrices, offsets[len(origins) :], strict=True)
        )
        depth, columns = k.size(self.depth), k.size(self.columns)
        lanes, width = self.query_width, self.column_width

        packed_queries = k.scratch
        scores = packed_queries + depth * lanes
        packed_values = scores + keys * lanes
        copied_keys = packed_values + keys * ((columns + width - 1) // width * width)
        key_rows = (copied_keys + keys * depth).cast(INT64)
        query_rows, results = k.stack(INT64, lanes), k.stack(FLOAT32, lanes * width)
        scales = k.stack(FLOAT32, lanes)

        # In place, a head's rows lie a multiple of the cache's stride apart and evict each other.
        for row in k.range(keys):
            key_rows[row] = row * depth
            for d, span in k.spans(depth):
                (copied_keys + row * depth + d).store(
                    key.at(d, first_key + row).load(span, key.down)
                )
        for column in k.range(0, columns, width):
            emit_pack(
                k,
                packed_values + column * keys,
                value.at(first_key, column),
                depth=keys,
                width=width,
                columns=columns - column,
                strides=(value.down, value.across),
            )
        for lane in k.range(lanes):
            query_rows[lane] = lane

        for first in k.range(*queries, lanes):
            k.poll()
            count = smaller(queries[1] - first, lanes)
            emit_pack(
                k,
                packed_queries,
                q.at(first, 0),
                depth=depth,
                width=lanes,
                columns=count,
                strides=(q.across, q.down),
            )
            tiles.Product(copied_keys, key_rows, depth, packed_queries, scores, lanes).emit(k, keys)
            scales.store(
                self._softmax(
                    k, scores, keys, partial(_column_loads, operands, first, count, lanes)
                )
            )
            for column in k.range(0, columns, width):
                panel = packed_values + column * keys
                tiles.Product(scores, query_rows, keys, panel, results, width, step=lanes).emit(
                    k, count
                )
                for row in k.range(count):
                    result = results + row * width
                    result.store(result.load(width) * scales[row])
                    steps = zip(origins, map(k.size, self.store_rows), strict=True)
                    places = [origin + (first + row) * step for origin, step in steps]
                    self.store.write_panel(k, places, column, result, width, self.columns)

    def _share(self, k: Task) -> tuple[Index, tuple[Index, Index], tuple[Index, Index]]:
        """This task's head, the range of its queries, and the first and the number of its keys."""
        (head, _), queries = k.share(self.heads, self.queries)
        return head, queries, (0, k.size(self.keys))

    def _softmax(
        self,
        k: Task,
        scores: Pointer,
        keys: Index,
        operands: Callable[[Index], list[Callable[[], Expr]]],
    ) -> Expr:
        """Turn products into weights, in place. Returns what each query's must be scaled by."""
        lanes = self.query_width
        peak = k.variable(k.constant(-math.inf, lanes=lanes))
        for key in k.range(keys):
            place = scores + key * lanes
            score = emit_formula(k, self.score, [place.load(lanes), *operands(key)]).splat(lanes)
            place.store(score)
            peak.value = maths.at_least(peak.value, score)
        total = k.variable(k.constant(0, lanes=lanes))
        for key in k.range(keys):
            place = scores + key * lanes
            weight = maths.exp_nonpositive(place.load(lanes) - peak.value)
            place.store(weight)
            total.value += weight
        scale = 1.0 / maths.at_least(total.value, 1.0)  # less only if there are no keys
        if self.probability is None:
            return scale
        for key in k.range(keys):
            place = scores + key * lanes
            weight = place.load(lanes) * scale
            place.store(emit_formula(k, self.probability, [weight, *operands(key)]).splat(lanes))
        return scale.like(1)


@dataclass(frozen=True)
class RaggedAttention(Attention):
    """The tokens are sequences packed end to end, and each attends only within its own."""

    query_starts: Address
    key_starts: Address
    sequences: Dim
    parts: Dim
    """Into how many tasks the queries of one sequence and head are cut."""

    @property
    def tasks(self) -> Dim:
        return self.sequences * self.heads.total * self.parts

    @property
    def flops(self) -> Dim:
        """As if the sequences were equally long."""
        return super().flops // self.sequences

    def _share(self, k: Task) -> tuple[Index, tuple[Index, Index], tuple[Index, Index]]:
        counts = [*map(k.size, (self.sequences, self.heads.total, self.parts))]
        sequence, head, part = unravel(k.number, counts)
        queries, keys = (k.pointer(x) + sequence for x in (self.query_starts, self.key_starts))
        size = ((queries[1] - queries[0]) // (counts[2] * self.query_width) + 1) * self.query_width
        first = queries[0] + part * size
        return head, (first, smaller(first + size, queries[1])), (keys[0], keys[1] - keys[0])


@dataclass(frozen=True)
class _Place:
    start: Pointer
    down: Index
    across: Index

    def at(self, row: Index, column: Index) -> Pointer:
        return self.start + row * self.down + column * self.across


def _column_loads(
    operands: Sequence[_Place], first: Index, count: Index, lanes: int, key: Index
) -> list[Callable[[], Expr]]:
    return [partial(matrix.at(first, key).load, lanes, matrix.down, count) for matrix in operands]
