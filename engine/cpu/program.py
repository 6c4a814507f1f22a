"""A run of kernels as one step of a plan: arrays in, one native call, new arrays out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from engine.cpu import executor, threads
from engine.cpu.codegen.target import Target
from engine.cpu.kernel import WORKSPACE, Kernel
from engine.dims import Dim, Symbol, evaluate
from engine.errors import InputError
from engine.ops.namespace import HostArray
from engine.runtime import arena
from engine.runtime.sizes import REMEMBERED_SHAPES, Sizes, evaluator
from engine.runtime.steps import StepProfile
from engine.runtime.view import Address, Buffer, View

_ABSOLUTE = 0  # the base of constants
_STATUS_BYTES = arena.ALIGNMENT  # at the start of the workspace


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    label: str
    explain: Callable[[int, Callable[[Dim], int]], str] | None = None
    """Words a failure of the kernel, from the value at fault and a way to evaluate sizes."""

    @property
    def buffers(self) -> list[Buffer]:
        return [x.buffer for x in self.kernel.arguments if isinstance(x, Address)]


class _Layout(NamedTuple):
    """A program with numbers in the place of its sizes."""

    table: HostArray
    address: int
    workspace_bytes: int
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]


class Program:
    def __init__(
        self,
        launches: Sequence[Launch],
        inputs: Sequence[Buffer],
        outputs: Sequence[View],
        constants: Mapping[Buffer, HostArray],
        *,
        symbols: Sequence[Symbol],
        target: Target,
        thread_count: int,
    ) -> None:
        self._symbols, self._threads = symbols, thread_count
        self._execute = executor.executor()
        self._code = [launch.kernel.compile(target) for launch in launches]
        self._steps = [
            (x.label, type(x.kernel).__name__, x.kernel.flops, x.explain) for x in launches
        ]
        self._outputs = [(view.ndim, view.dtype) for view in outputs]

        buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        data = {buffer: constants[buffer] for buffer in buffers if buffer in constants}
        data |= _prepare([buffer for buffer in buffers if buffer.fill])
        self._constants = list(data.values())
        arrays = [*inputs, *(view.buffer for view in outputs)]
        bases = {buffer: base for base, buffer in enumerate(arrays, start=WORKSPACE + 1)}
        slots = arena.assign_slots(
            [x.buffers for x in launches], buffers.keys() - data - bases.keys()
        )

        words: list[Dim] = [0] * executor.HEADER_WORDS
        words[executor.STEPS], words[executor.ARRAYS] = len(launches), 1 + len(arrays)
        words[executor.THREADS], words[executor.POOL] = thread_count, threads.pool().address
        in_arena: dict[int, int] = {}
        for launch, code in zip(launches, self._code, strict=True):
            start = len(words)
            words += [code.address, launch.kernel.tasks, 0]
            for argument in launch.kernel.arguments:
                if not isinstance(argument, Address):
                    words.append(argument)
                    continue
                buffer, offset = argument.buffer, argument.offset * argument.buffer.dtype.itemsize
                if buffer in data:
                    words += [_ABSOLUTE, data[buffer].ctypes.data + offset]
                else:
                    words += [bases.get(buffer, WORKSPACE), offset]
                if buffer in slots:
                    in_arena[len(words) - 1] = slots[buffer]
            words[start + 2] = len(words) - start

        self._in_arena, self._slot_of_word = np.array([[*in_arena], [*in_arena.values()]], int)
        self._slot_of_buffer = np.array([*slots.values()], int)
        self._numbers = _Numbers(
            symbols,
            words,
            [buffer.size * buffer.dtype.itemsize for buffer in slots],
            [0, *(4 * launch.kernel.scratch for launch in launches)],
            *(view.shape for view in outputs),
        )
        self._layouts: dict[Sizes, _Layout] = {}

    def __call__(
        self, inputs: list[Any], sizes: Sizes, profile: list[StepProfile] | None
    ) -> list[Any]:
        _table, address, workspace_bytes, shapes = self._layouts.get(sizes) or self._lay_out(sizes)
        outputs = [np.empty(shape, dtype) for shape, dtype in shapes]
        workspace = arena.ARENAS.borrow(workspace_bytes)
        arrays = (workspace, *map(np.ascontiguousarray, inputs), *outputs)
        times = None if profile is None else np.zeros(len(self._steps), np.int64)
        if failed := self._execute(address, arrays, 0 if times is None else times.ctypes.data):
            label, _, _, explain = self._steps[failed - 1]
            assert explain is not None
            culprit = int(workspace[:16].view(np.int64)[1])
            arena.ARENAS.give_back(workspace)
            raise InputError(f"{label}: {explain(culprit, self._evaluating(sizes))}")
        arena.ARENAS.give_back(workspace)
        if profile is not None and times is not None:
            profile += (
                StepProfile(label, kernel, nanoseconds / 1e9, self._evaluating(sizes)(flops))
                for (label, kernel, flops, _), nanoseconds in zip(
                    self._steps, times.tolist(), strict=True
                )
            )
        return outputs

    def _evaluating(self, sizes: Sizes) -> Callable[[Dim], int]:
        return lambda dim: evaluate(dim, dict(zip(self._symbols, sizes, strict=True)))

    def _lay_out(self, sizes: Sizes) -> _Layout:
        threads.pool().provide(self._threads)  # here, since a forked process starts with none
        table, buffer_bytes, scratch_bytes, *shapes = self._numbers(sizes)
        slot_bytes = np.zeros(self._slot_of_buffer.max(initial=-1) + 1, np.int64)
        np.maximum.at(slot_bytes, self._slot_of_buffer, buffer_bytes)
        *offsets, end = accumulate(map(arena.aligned, slot_bytes.tolist()), initial=_STATUS_BYTES)
        table[self._in_arena] += np.array(offsets, np.int64)[self._slot_of_word]
        scratch = arena.aligned(int(scratch_bytes.max()))
        table[executor.SCRATCH_OFFSET], table[executor.SCRATCH_BYTES] = end, scratch
        outputs = [
            (tuple(shape.tolist()), dtype)
            for shape, (_, dtype) in zip(shapes, self._outputs, strict=True)
        ]
        layout = _Layout(table, table.ctypes.data, end + scratch * self._threads, outputs)
        if len(self._layouts) >= REMEMBERED_SHAPES:
            self._layouts.clear()
        self._layouts[sizes] = layout
        return layout


class _Numbers:
    """Evaluates lists of sizes, most of which are constant or repeat."""

    def __init__(self, symbols: Sequence[Symbol], *lists: Sequence[Dim]) -> None:
        distinct = {
            dim: i for i, dim in enumerate(dict.fromkeys(dim for dims in lists for dim in dims))
        }
        self._evaluate = evaluator(symbols, distinct)
        self._positions = [np.array([distinct[dim] for dim in dims], int) for dims in lists]

    def __call__(self, sizes: Sizes) -> list[HostArray]:
        try:
            numbers = np.array(self._evaluate(*sizes), np.int64)
        except OverflowError as error:
            raise MemoryError from error
        return [numbers[positions] for positions in self._positions]


def _prepare(buffers: Sequence[Buffer]) -> dict[Buffer, HostArray]:
    """Fill buffers in one block, in the order of their use, which is the order that streams best."""
    lengths = [evaluate(buffer.size, {}) * buffer.dtype.itemsize for buffer in buffers]
    *starts, end = accumulate(map(arena.aligned, lengths), initial=0)
    block = arena.allocate(end)
    arrays = {}
    for buffer, start, length in zip(buffers, starts, lengths, strict=True):
        assert buffer.fill is not None
        arrays[buffer] = block[start : start + length].view(buffer.dtype)
        buffer.fill(arrays[buffer])
    return arrays
