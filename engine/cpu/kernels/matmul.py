"""Matrix products on packed panels. A convolution is one whose rows are patches of the image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from engine.cpu.codegen.function import CACHE_LINE
from engine.cpu.codegen.values import INT64, Expr, Index, Pointer, smaller
from engine.cpu.kernel import Blocks, Kernel, Task
from engine.cpu.kernels import tiles
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.multipliers import sum_type
from engine.dims import Dim, ceil_divide, maximum, typical
from engine.ops.namespace import HostArray
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import Address, Loops, View

_MOST_ROWS = 240  # in one task
_MULTIPLY_ADDS_PER_TASK = 2**18
_CACHED_WEIGHTS = 2**16  # bytes


def pack_into(panels: HostArray, matrices: HostArray, width: int) -> None:
    """Lay `[..., depth, columns]` out as `[..., panel, depth, width]`, in a flat array of zeros."""
    *batch, depth, columns = matrices.shape
    panels = panels.reshape(*batch, -1, depth, width)
    for panel, first in enumerate(range(0, columns, width)):
        panels[..., panel, :, : columns - first] = matrices[..., first : first + width]


def emit_pack(
    k: Task,
    panel: Pointer,
    source: Pointer,
    *,
    depth: Index,
    width: int,
    columns: Index,
    strides: tuple[Index, Index],
) -> None:
    """Pack one panel from `[depth, columns]`. Spare columns repeat the last, and are never used."""
    down, across = strides
    with k.when(k.index(columns) >= width):
        for d in k.range(depth):
            (panel + d * width).store((source + d * down).load(width, across))
    with k.when(k.index(columns) < width):
        for d in k.range(depth):
            (panel + d * width).store((source + d * down).load(width, across, columns))


@dataclass(frozen=True)
class Pack(Kernel):
    """Packs a right-hand side that is not known until the run."""

    panels: Address
    source: Address
    batch: Loops
    depth: Dim
    columns: Dim
    strides: tuple[Dim, Dim]
    width: int
    matrices: Blocks

    @classmethod
    def of(cls, panels: View, source: View) -> Pack:
        *_, depth, columns = source.shape
        batch = Loops.over([panels, source], range(source.ndim - 2))
        strides, width = (source.strides[-2], source.strides[-1]), panels.shape[-1]
        assert isinstance(width, int)
        matrices = Blocks.worth_a_task(batch.count, depth * width)
        return cls(panels.start, source.start, batch, depth, columns, strides, width, matrices)

    @property
    def tasks(self) -> Dim:
        return self.matrices.count * ceil_divide(self.columns, self.width)

    def emit(self, k: Task) -> None:
        matrices, (first, end) = k.share(self.matrices, Blocks(self.columns, self.width))
        depth, (down, across) = k.size(self.depth), map(k.size, self.strides)
        for to, source in k.walk(self.batch, *matrices):
            emit_pack(
                k,
                k.pointer(self.panels) + to + first * depth,
                k.pointer(self.source) + source + first * across,
                depth=depth,
                width=self.width,
                columns=end - first,
                strides=(down, across),
            )


@dataclass(frozen=True)
class MatMul(Kernel):
    store: Store
    a: Address
    panels: Address
    batch: Loops
    """In the store's views, `a` and the panels."""
    row_loops: Loops
    """In the store's views and `a`."""
    taps: Loops
    """The runs of `depth` adjacent elements that make up a row of `a`."""
    depth: Dim
    width: int
    matrices: Blocks
    rows: Blocks
    columns: Blocks
    rows_first: bool
    """The weights stay cached, so each tile of rows meets them all and writes whole rows."""

    @classmethod
    def of(cls, epilogue: Epilogue, a: View, panels: View) -> MatMul:
        """Multiply `[*batch, *rows, *depth]` by `[*batch, panel, depth, width]`.

        The output is `[*batch, *rows, columns]`.
        """
        batch_rank, depth_axis = panels.ndim - 3, epilogue.out.ndim - 1
        batch = Loops.over([*epilogue.views, a, panels], range(batch_rank))
        row_loops = Loops.over([*epilogue.views, a], range(batch_rank, depth_axis))
        patch = Loops.over([a], range(depth_axis, a.ndim))
        taps, depth, (stride,) = patch.peel()
        if stride != 1:
            taps, depth = patch, 1
        columns, width = epilogue.out.shape[-1], panels.shape[-1]
        assert isinstance(width, int)
        rows_first = typical(patch.count * columns) * panels.dtype.itemsize <= _CACHED_WEIGHTS
        if rows_first:
            blocks = _whole_rows(row_loops.count, patch.count, columns)
        else:
            blocks = _runs_of_panels(row_loops.count, patch.count, columns, width)
        return cls(
            Store.of(epilogue),
            a.start,
            panels.start,
            batch,
            row_loops,
            taps,
            depth,
            width,
            Blocks(batch.count, 1),
            *blocks,
            rows_first,
        )

    @property
    def tasks(self) -> Dim:
        return self.matrices.total * self.rows.count * self.columns.count

    @property
    def scratch(self) -> Dim:
        return 2 * self.taps.count

    @property
    def flops(self) -> Dim:
        outputs = self.matrices.total * self.rows.total * self.columns.total
        return 2 * outputs * self.taps.count * self.depth

    def emit(self, k: Task) -> None:
        (matrix, _), rows, columns = k.share(self.matrices, self.rows, self.columns)
        *offsets, a_offset, panels_offset = k.offsets(self.batch, matrix)
        origins = self.store.rows(k, offsets)
        *row_tables, a_rows = (k.stack(INT64, _MOST_ROWS) for _ in self.row_loops.strides)
        row_count = _tabulate(k, k.walk(self.row_loops, *rows), [*row_tables, a_rows])
        taps = k.scratch.cast(INT64)
        tap_count = _tabulate(k, k.nest(self.taps), [taps])
        width, depth = self.width, k.size(self.depth)
        pace = tiles.prefetch_pace(width, row_count)
        tile = k.stack(sum_type(self.a.buffer.dtype), tiles.ROWS * width)

        a, panel_depth = k.pointer(self.a) + a_offset, tap_count * depth
        prefetched = tap_count * tiles.prefetched_by_tile(depth, pace)
        is_one_row = k.index(rows[1] - rows[0]).equals(1)

        def places(row: Index) -> list[Pointer]:
            return [origin + table[row] for origin, table in zip(origins, row_tables, strict=True)]

        for first, column in self._tiles(k, row_count, columns):
            panel = k.pointer(self.panels) + panels_offset + column * panel_depth
            product = tiles.Product(a, a_rows + first, depth, panel, tile, width, (taps, tap_count))
            height = smaller(row_count - first, tiles.ROWS)
            start = k.variable(0)  # of this panel's results in the tile
            with k.when(~is_one_row):
                for row in k.range(height):
                    self._prefetch(places(first + row), column)
                # Each tile fetches its share of the next panel, unless all are cached already.
                ahead = panel + width * panel_depth + first // tiles.ROWS * prefetched
                if self.rows_first:
                    product.emit(k, height)
                else:
                    product.emit(k, height, ahead, pace)
            with k.when(is_one_row):
                # The first of every few panels computes them all, and the rest only store.
                start.value = (column - columns[0]) % (tiles.PANELS_FOR_ONE_ROW * width)
                with k.when(start.value.equals(0)):
                    product.emit_one_row(k, (columns[1] - column + width - 1) // width)
            for row in k.range(height):
                line = tile + start.value + row * width
                self.store.write_panel(
                    k, places(first + row), column, line, width, self.columns.total
                )

    def _tiles(
        self, k: Task, rows: Index, columns: tuple[Index, Index]
    ) -> Iterator[tuple[Expr, Expr]]:
        """The first row and column of each."""
        firsts = partial(k.range, 0, rows, tiles.ROWS)
        panels = partial(k.range, *columns, self.width)
        if self.rows_first:
            return ((first, column) for first in firsts() for column in panels())
        return ((first, column) for column in panels() for first in firsts())

    def _prefetch(self, places: list[Pointer], column: Index) -> None:
        """What the epilogue will touch arrives while the tile is computed."""
        moves = (any(step != 0 for step in strides) for strides in self.row_loops.strides)
        for place, stride, moving in zip(places, self.store.strides, moves, strict=False):
            if stride == 1 and moving:
                for line in range(0, self.width, CACHE_LINE // place.dtype.itemsize):
                    (place + column + line).prefetch()


def _whole_rows(rows: Dim, depth: Dim, columns: Dim) -> tuple[Blocks, Blocks]:
    enough = _MULTIPLY_ADDS_PER_TASK // (typical(depth * columns) + 1)
    most = min(max(enough, 4 * tiles.ROWS), _MOST_ROWS)
    return Blocks.even(rows, most, tiles.ROWS), Blocks(columns, maximum(columns, 1))


def _runs_of_panels(rows: Dim, depth: Dim, columns: Dim, width: int) -> tuple[Blocks, Blocks]:
    row_blocks = Blocks.even(rows, _MOST_ROWS, tiles.ROWS)
    together = maximum(tiles.PANELS_FOR_ONE_ROW * (2 - rows), 1) * width
    enough = Blocks.worth_a_task(1, row_blocks.size * depth * together, _MULTIPLY_ADDS_PER_TASK)
    return row_blocks, Blocks(columns, enough.size * together)


def _tabulate(k: Task, iterations: Iterable[Sequence[Index]], tables: list[Pointer]) -> Index:
    """Write each view's offset at every iteration into its table, and count the iterations."""
    count = k.variable(0)
    for offsets in iterations:
        for table, offset in zip(tables, offsets, strict=True):
            table[count.value] = offset
        count.value += 1
    return count.value
