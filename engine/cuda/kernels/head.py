"""Moving one head of attention to and from the tensor cores.

Each warp has 16 queries. Keys and values pass through shared memory a slab at a time.
"""

import math
from collections.abc import Iterator, Sequence

from engine.cuda.codegen import tensor_cores
from engine.cuda.codegen.formulas import emit_formula, widened
from engine.cuda.codegen.function import WARP, WIDEST_ACCESS, Expr, Index, Pointer
from engine.cuda.codegen.tensor_cores import load_tiles, multiply_add, split, word
from engine.cuda.kernel import Kernel, access_width, dividing
from engine.dims import ceil_divide, product
from engine.ops.shapes import static
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.view import View

WARPS = 4
QUERIES_OF_A_WARP = 16
SHARING_A_QUERY = 4  # threads

_SLAB_BYTES = 8192  # of keys or of values: two slabs of each fit in a block's 48 KB

Sums = list[Sequence[Expr]]
"""A thread's four sums for each 8 columns: two for its first query, then two for its second."""


class Head:
    """One thread's part. A block's warps differ in their queries or, if `splits_keys`, in keys."""

    def __init__(self, epilogue: Epilogue, views: Sequence[View], splits_keys: bool) -> None:
        self.k = k = Kernel("Attention", threads=WARPS * WARP)
        self.splits_keys = splits_keys
        q, keys, self._values, *self._masks = views
        self._epilogue, self._keys, self._dtype = epilogue, keys.move_axis(-1, -2), q.dtype
        *batch, queries, _ = q.shape
        self._query_count, self._key_count = k.size(queries), k.size(keys.shape[-1])
        k.flops = (
            2 * product(batch) * queries * keys.shape[-1] * (q.shape[-1] + epilogue.out.shape[-1])
        )

        self._per_word = 4 // q.dtype.itemsize
        self._depth, self.value_size = (
            -(-static(x.shape[-1]) // 16) * 16 for x in (q, self._values)
        )
        widest = 1 << (max(self._depth, self.value_size) - 1).bit_length()
        slab = min(_SLAB_BYTES // (widest * q.dtype.itemsize), 64)
        self._slab, self._own_keys = (2 * slab, 2 * slab // WARPS) if splits_keys else (slab, slab)
        # The spare words put the rows of a tile in different banks.
        self._pitch = widest + 4 * self._per_word
        self.shared = k.shared(q.dtype, 4 * slab * self._pitch)

        of_a_block = QUERIES_OF_A_WARP * (1 if splits_keys else WARPS)
        (*self._batch, part), _ = k.teams((*batch, ceil_divide(queries, of_a_block)), k.threads)
        self._lane = k.thread % WARP
        self._row, self._column = self._lane // SHARING_A_QUERY, self._lane % SHARING_A_QUERY
        self._warp_first = k.thread // WARP * QUERIES_OF_A_WARP % of_a_block + part * of_a_block
        self._queries = [self._warp_first + self._row + below for below in (0, 8)]
        self._q = [self._query_tiles(q, d) for d in range(0, self._depth, 8 * self._per_word)]

    def slabs(self) -> Iterator[tuple[Expr, Pointer, Pointer]]:
        """The first key of this warp's part of each slab, and where its keys and values are."""
        return self._split_slabs() if self.splits_keys else self._whole_slabs()

    def _split_slabs(self) -> Iterator[tuple[Expr, Pointer, Pointer]]:
        k = self.k
        own = k.thread // WARP * self._own_keys
        for first in k.range(0, self._key_count, self._slab):
            self._fetch(self.shared, first)
            k.add("finish_copies", [])
            k.barrier()
            keys = self.shared + own * self._pitch
            yield first + own, keys, keys + self._slab * self._pitch
            k.barrier()

    def _whole_slabs(self) -> Iterator[tuple[Expr, Pointer, Pointer]]:
        """The next is on its way while one is used."""
        k, length = self.k, self._slab * self._pitch
        k.barrier()
        self._fetch(self.shared, k.index(0))
        for first in k.range(0, self._key_count, self._slab):
            k.add("finish_copies", [])
            k.barrier()
            side = first // self._slab % 2
            with k.when(first + self._slab < self._key_count):
                self._fetch(self.shared + (1 - side) * (2 * length), first + self._slab)
            with k.when(self._warp_first < self._query_count):
                keys = self.shared + side * (2 * length)
                yield first, keys, keys + length

    def scores(self, formula: Formula, first: Expr, keys: Pointer) -> Sums:
        lane, per_tile = self._lane, 4 * self._per_word
        row = keys + (lane // 16 * 8 + lane % 8) * self._pitch + lane // 8 % 2 * per_tile
        sums: Sums = [[self.k.constant(0)] * 4] * (self._own_keys // 8)
        for step, q in enumerate(self._q):
            for i in range(0, len(sums), 2):
                tiles = load_tiles(row + (8 * i * self._pitch + 2 * step * per_tile))
                sums[i] = multiply_add(self._dtype, q, tiles[:2], sums[i])
                sums[i + 1] = multiply_add(self._dtype, q, tiles[2:], sums[i + 1])
        return self.apply(formula, sums, first, beyond=-math.inf)

    def apply(self, formula: Formula, sums: Sums, first: Expr, beyond: float) -> Sums:
        """Run a formula that may read the masks. Keys past the last give `beyond`."""

        def one(value: Expr, query: Expr, key: Expr) -> Expr:
            position = [*self._batch, self._real(query), key.minimum(self._key_count - 1)]
            masks = [self.k.load(mask, position)[0] for mask in self._masks]
            result = emit_formula(self.k, formula, [value, *masks])
            return (key < self._key_count).where(result, beyond)

        own = first + 2 * self._column
        return [
            [one(x, self._queries[i // 2], own + (8 * tile + i % 2)) for i, x in enumerate(four)]
            for tile, four in enumerate(sums)
        ]

    def weigh(self, weights: Sums, values: Pointer, sums: Sums) -> Sums:
        """`sums + weights @ values`. The weights go from one product to the next in registers."""
        for tile in range(0, len(weights), self._per_word):
            slab_row = values + 8 * tile * self._pitch
            if self._per_word == 2:
                # In two parts, because ONNX's tolerance leaves no room to round the weights.
                pairs = [four[i : i + 2] for four in weights[tile : tile + 2] for i in (0, 2)]
                halves = [[*zip(*map(split, pair), strict=True)] for pair in pairs]
                parts = [[word(pair[part]) for pair in halves] for part in (1, 0)]
                row = slab_row + self._lane % 16 * self._pitch + self._lane // 16 * 8
                b = [x for i in range(0, self.value_size, 16) for x in load_tiles(row + i, True)]
            else:
                # A thread has neighbouring keys, and the hardware wants them 4 apart. Their order
                # does not matter if the values follow it.
                parts = [[word([weights[tile][i]]) for i in (0, 2, 1, 3)]]
                row = slab_row + 2 * self._column * self._pitch + self._row
                starts = (i + j for i in range(0, self.value_size, 8) for j in (0, self._pitch))
                b = [word((row + start).load()) for start in starts]
            for a in parts:
                sums = [multiply_add(self._dtype, a, b[2 * i :][:2], x) for i, x in enumerate(sums)]
        return sums

    def write(self, sums: Sums) -> None:
        size = static(self._epilogue.out.shape[-1])
        width = dividing(2, size)
        for half, query in enumerate(self._queries):
            with self.k.when(query < self._query_count):
                for tile, four in enumerate(sums):
                    for i in range(0, 2, width):
                        column = 2 * self._column + (8 * tile + i)
                        with self.k.when(8 * tile + 8 <= size or column < size):
                            results = four[2 * half + i :][:width]
                            self.k.write(self._epilogue, [*self._batch, query, column], results)

    def _real(self, query: Expr) -> Expr:
        return query.minimum(self._query_count - 1)

    def _query_tiles(self, q: View, start: int) -> list[Expr]:
        size, width = static(q.shape[-1]), dividing(self._per_word, q.shape[-1])

        def load(query: Expr, column: Expr) -> list[Expr]:
            position = [*self._batch, self._real(query), column.minimum(size - width)]
            values = map(widened, self.k.load(q, position, width))
            return [x if size == self._depth else (column < size).where(x, 0) for x in values]

        columns = [(self._column + 4 * half) * self._per_word + start for half in range(2)]
        return [
            word([x for i in range(0, self._per_word, width) for x in load(query, column + i)])
            for column in columns
            for query in self._queries
        ]

    def _fetch(self, shared: Pointer, first: Expr) -> None:
        self._copy(shared, self._keys, first, self._depth)
        self._copy(shared + self._slab * self._pitch, self._values, first, self.value_size)

    def _copy(self, shared: Pointer, matrix: View, first: Expr, padded: int) -> None:
        """A slab's rows, with zeros past the last row and the last column."""
        k, size = self.k, static(matrix.shape[-1])
        width = access_width(matrix, dividing(WIDEST_ACCESS, size))
        per_row = padded // width
        for piece in k.range(k.thread, self._slab * per_row, k.threads):
            row, column = piece // per_row, piece % per_row * width
            is_real = (first + row < self._key_count) & (column < size)
            key: Index = (first + row).minimum(self._key_count - 1)
            source = k.at(matrix, [*self._batch, key, column.minimum(size - width)])
            place = shared + row * self._pitch + column
            if width * self._dtype.itemsize == WIDEST_ACCESS:
                tensor_cores.start_copy(place, source, is_real)
            else:
                place.store([is_real.where(x, 0) for x in source.load(width)])
