"""Applying an epilogue to vectors of results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from engine.cpu.codegen.formulas import emit_formula
from engine.cpu.codegen.values import Expr, Index, Pointer
from engine.cpu.kernel import Task
from engine.dims import Dim, Shape
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.view import Address


@dataclass(frozen=True)
class Store:
    """What a kernel keeps of an epilogue. Its own loops find the row in each view."""

    starts: tuple[Address, ...]
    strides: Shape
    formula: Formula

    @classmethod
    def of(cls, epilogue: Epilogue, strides: Shape | None = None) -> Store:
        """For a kernel whose vectors run along the last axis, or with the given `strides`."""
        strides = strides or tuple(view.strides[-1] for view in epilogue.views)
        return cls(tuple(view.start for view in epilogue.views), strides, epilogue.formula)

    def rows(self, k: Task, offsets: Sequence[Index]) -> list[Pointer]:
        """Offsets beyond this store's views belong to the kernel, and are ignored."""
        return [
            k.pointer(start) + offset for start, offset in zip(self.starts, offsets, strict=False)
        ]

    def write(self, k: Task, rows: Sequence[Pointer], column: Index, result: Expr) -> None:
        strides = [k.size(stride) for stride in self.strides]
        places = [row + column * stride for row, stride in zip(rows, strides, strict=True)]
        loads = [partial(p.load, result.lanes, s) for p, s in zip(places, strides, strict=True)]
        value = emit_formula(k, self.formula, [result, *loads[1:]])
        places[0].store(value.splat(result.lanes), strides[0])

    def write_panel(
        self,
        k: Task,
        rows: Sequence[Pointer],
        column: Index,
        results: Pointer,
        width: int,
        columns: Dim,
    ) -> None:
        """Write one row of a panel that starts at `column`, leaving out what passes `columns`."""
        remaining = k.index(k.size(columns) - column)
        with k.when(remaining >= width):
            self.write(k, rows, column, results.load(width))
        if not isinstance(columns, int) or columns % width:
            with k.when(remaining < width):
                for offset, lanes in k.spans(k.size(columns) % width):
                    self.write(k, rows, column + offset, (results + offset).load(lanes))
