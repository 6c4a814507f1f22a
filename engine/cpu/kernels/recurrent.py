"""The time loop of RNN, GRU and LSTM. A task takes a block of sequences through one direction.

Each gate's units are padded to whole panels, so only what enters and leaves a task has a tail.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from engine.cpu.codegen.formulas import emit_formula
from engine.cpu.codegen.values import FLOAT32, INT64, Expr, Index, Pointer, larger
from engine.cpu.kernel import Blocks, Kernel, Task
from engine.cpu.kernels import tiles
from engine.dims import Dim, Shape
from engine.ops.cells import Arrays, Cell
from engine.runtime.formula import Formula, Instruction, Traced, Tracer
from engine.runtime.view import Address, View

MOST_ROWS = 8 * tiles.ROWS


@dataclass(frozen=True)
class Stage:
    """A product of the recurrent weights, and the formulas that come before the next one.

    They give the next stage's operand or, in the last stage, the states. Their inputs are each
    gate's projection, each gate's product, the states and the peepholes.
    """

    gates: range
    formulas: tuple[Formula, ...]


def trace_stages(cell: Cell, peepholes: int) -> tuple[Stage, ...]:
    """The first stage multiplies the hidden state."""
    xp: Any = Tracer()
    gates, states = cell.gates, cell.states
    count = 2 * gates + states + peepholes
    inputs = [xp.record(Instruction("input", FLOAT32, literal=number)) for number in range(count)]
    recalls: list[tuple[Traced, range]] = []

    def recall(operand: Any, wanted: range) -> Arrays:
        recalls.append((operand, wanted))
        return [inputs[gates + gate] for gate in wanted]

    held = inputs[2 * gates :]
    following = cell.step(xp, inputs[:gates], recall, held[:states], held[states:])
    results = [*([operand] for operand, _ in recalls[1:]), following]
    instructions = tuple(xp.instructions)
    return tuple(
        Stage(wanted, tuple(Formula(instructions, value.position) for value in values))
        for (_, wanted), values in zip(recalls, results, strict=True)
    )


@dataclass(frozen=True)
class Strided:
    start: Address
    strides: Shape

    @classmethod
    def of(cls, view: View) -> Strided:
        return cls(view.start, view.strides)

    def at(self, k: Task, *indices: Index) -> Pointer:
        return k.pointer(self.start) + k.dot(indices, self.strides[: len(indices)])


@dataclass(frozen=True)
class Recurrence(Kernel):
    projected: Strided
    """[way, sequence, step, gate, padded unit]"""
    panels: Strided
    """[way, panel, unit, width]"""
    vectors: Strided
    """[way, each gate's recurrent bias and then each peephole, padded unit]"""
    lengths: Strided | None
    initial: tuple[Strided, ...]
    final: tuple[Strided, ...]
    """Like `initial`, [way, sequence, unit] for each state."""
    y: Strided
    """[way, sequence, step, unit]"""
    cells: tuple[tuple[Stage, ...], ...]
    """One for all ways, or one for each."""
    backward: tuple[bool, ...]
    rows: Blocks
    steps: Dim
    units: int
    width: int
    peepholes: int

    @property
    def gates(self) -> int:
        return self.cells[0][-1].gates.stop

    @property
    def padded(self) -> int:
        return self.units + -self.units % self.width

    @property
    def tasks(self) -> Dim:
        return len(self.backward) * self.rows.count

    @property
    def scratch(self) -> Dim:
        return (self.gates + len(self.initial) + 1) * self.rows.size * self.padded

    @property
    def flops(self) -> Dim:
        return 2 * len(self.backward) * self.rows.total * self.steps * self.gates * self.units**2

    def emit(self, k: Task) -> None:
        (way, _), (first, end) = k.share(Blocks(len(self.backward), 1), self.rows)
        block = _Block(self, k, way, first, k.index(end - first))
        longest = block.begin()
        is_backward = sum(
            k.index(way).equals(i).where(int(b), 0) for i, b in enumerate(self.backward)
        )
        for turn in k.range(longest):
            k.poll()
            step = (k.index(is_backward) > 0).where(longest - 1 - turn, turn)
            for index, stage in enumerate(self.cells[0]):
                # The panels that one step reads last are still cached when the next begins.
                block.multiply(index, stage.gates, descending=(turn & 1) > 0)
                for number, stages in enumerate(self.cells):
                    with k.when(k.index(way % len(self.cells)).equals(number)):
                        block.apply(stages[index], step, is_last=stage.gates.stop == self.gates)
            block.record(step)
        block.finish()


class _Block:
    """The rows of one task. Its scratch holds their states, a later operand, and the products."""

    def __init__(self, kernel: Recurrence, k: Task, way: Index, first: Index, rows: Expr) -> None:
        self._kernel, self._k, self._way, self._first, self._rows = kernel, k, way, first, rows
        plane, states = rows * kernel.padded, len(kernel.initial)
        *self._states, self._operand, self._products = (
            k.scratch + plane * index for index in range(states + 2)
        )
        self._offsets, self._lengths = (k.stack(INT64, MOST_ROWS) for _ in range(2))

    def begin(self) -> Expr:
        """Load the initial states, and give the longest sequence's length."""
        kernel, k = self._kernel, self._k
        steps, longest = k.size(kernel.steps), k.variable(0)
        for row in k.range(self._rows):
            length = k.index(steps)
            if kernel.lengths:
                length = kernel.lengths.at(k, self._first + row)[0].astype(INT64)
                k.fail_if((length < 0) | (length > steps), length)
            self._lengths[row], self._offsets[row] = length, row * kernel.padded
            longest.value = k.index(larger(longest.value, length))
            for state, initial in zip(self._states, kernel.initial, strict=True):
                own, stride = state + row * kernel.padded, k.size(initial.strides[-1])
                (own + (kernel.padded - kernel.width)).store(k.constant(0, lanes=kernel.width))
                for unit, lanes in k.spans(kernel.units):
                    (own + unit).store(self._place(initial, row, unit).load(lanes, stride))
        return longest.value

    def multiply(self, stage: int, gates: range, descending: Expr) -> None:
        """Fill `products[panel, row, width]`."""
        kernel, k, width = self._kernel, self._k, self._kernel.width
        operand = self._operand if stage else self._states[0]
        first, count = (n * kernel.padded // width for n in (gates.start, len(gates)))

        def panels(together: int) -> Iterator[tuple[Expr, tiles.Product]]:
            last = (count - 1) // together * together
            for done in k.range(0, count, together):
                panel = first + descending.where(last - done, done)
                weights, out = (
                    kernel.panels.at(k, self._way, panel),
                    self._products + panel * self._rows * width,
                )
                yield (
                    panel,
                    tiles.Product(operand, self._offsets, kernel.units, weights, out, width),
                )

        with k.when(self._rows.equals(1)):
            for panel, product in panels(tiles.PANELS_FOR_ONE_ROW):
                product.emit_one_row(k, first + count - panel)
        with k.when(self._rows > 1):
            pace = tiles.prefetch_pace(width, self._rows)
            for panel, product in panels(1):
                ahead = kernel.panels.at(k, self._way, panel + descending.where(-1, 1))
                product.emit(k, self._rows, ahead, pace)

    def apply(self, stage: Stage, step: Expr, *, is_last: bool) -> None:
        kernel, k = self._kernel, self._k
        for row in self._running(step):
            for unit in k.range(0, kernel.padded, kernel.width):
                inputs = self._inputs(row, step, unit)
                results = [emit_formula(k, formula, inputs) for formula in stage.formulas]
                places = self._states if is_last else [self._operand]
                for place, result in zip(places, results, strict=True):
                    (place + row * kernel.padded + unit).store(result)

    def _inputs(self, row: Expr, step: Expr, unit: Expr) -> list[Expr]:
        """Each is loaded once, so that LLVM finds what the formulas have in common."""
        kernel, k, width, gates = self._kernel, self._k, self._kernel.width, self._kernel.gates
        projected = [self._place(kernel.projected, row, step, gate, unit) for gate in range(gates)]
        vectors = [
            kernel.vectors.at(k, self._way, index, unit).load(width)
            for index in range(gates + kernel.peepholes)
        ]
        products = (
            self._products + (gate * kernel.padded + unit) * self._rows + row * width
            for gate in range(gates)
        )
        return [
            *(place.load(width) for place in projected),
            *(place.load(width) + bias for place, bias in zip(products, vectors, strict=False)),
            *((state + row * kernel.padded + unit).load(width) for state in self._states),
            *vectors[gates:],
        ]

    def record(self, step: Expr) -> None:
        for row in self._running(step):
            self._write(self._place(self._kernel.y, row, step), self._states[0], row)

    def finish(self) -> None:
        """Past its end a sequence gives zeros, as do the final states of an empty one."""
        kernel, k = self._kernel, self._k
        steps = k.size(kernel.steps)
        for row in k.range(self._rows):
            length = self._lengths[row]
            for step in k.range(length, steps):
                self._clear(self._place(kernel.y, row, step))
            for state, final in zip(self._states, kernel.final, strict=True):
                self._write(self._place(final, row), state, row)
                with k.when(length.equals(0) & (length < steps)):
                    self._clear(self._place(final, row))

    def _running(self, step: Expr) -> Iterator[Expr]:
        for row in self._k.range(self._rows):
            with self._k.when(step < self._lengths[row]):
                yield row

    def _place(self, tensor: Strided, row: Expr, *indices: Index) -> Pointer:
        return tensor.at(self._k, self._way, self._first + row, *indices)

    def _write(self, out: Pointer, state: Pointer, row: Expr) -> None:
        for unit, lanes in self._k.spans(self._kernel.units):
            (out + unit).store((state + row * self._kernel.padded + unit).load(lanes))

    def _clear(self, out: Pointer) -> None:
        for unit, lanes in self._k.spans(self._kernel.units):
            (out + unit).store(self._k.constant(0, lanes=lanes))
