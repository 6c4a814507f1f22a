"""A run of kernels as one step of a plan: arrays in, one native call, new arrays out."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, starmap
from typing import Any, Protocol, TypeAlias

import numpy as np

from engine.cpu import executor
from engine.cpu.codegen.target import Target
from engine.cpu.kernel import METER, WORKSPACE, Kernel
from engine.cpu.threads import MAX_TASKS
from engine.dims import Dim, Symbol, evaluate, new_symbol, symbols_in
from engine.errors import InputError, LimitError
from engine.lowering.context import Explain
from engine.meter import current
from engine.ops.namespace import HostArray
from engine.runtime import arena
from engine.runtime.arena import ARENAS
from engine.runtime.sizes import Memo, Sizes, evaluator
from engine.runtime.steps import Profile, StepProfile
from engine.runtime.view import Address, Buffer, View

THREADS = new_symbol()
"""The thread count, as a size that is known only at run time: stored plans serve any count."""

_ABSOLUTE = 0  # the base of constants
_LARGE_CONSTANT = 2**20  # bytes
_UNCOUNTED = 2**14  # bytes, for which a run is too short to ask
_STATUS_BYTES = arena.ALIGNMENT  # at the start of the workspace


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    label: str
    explain: Explain | None = None

    @property
    def buffers(self) -> list[Buffer]:
        return [x.buffer for x in self.kernel.arguments if isinstance(x, Address)]


class Machine(Protocol):
    """Code depends on the target alone. The thread count is read when a program runs."""

    @property
    def target(self) -> Target: ...
    @property
    def threads(self) -> int: ...


class Program:
    def __init__(
        self,
        launches: Sequence[Launch],
        inputs: Sequence[Buffer],
        outputs: Sequence[View],
        constants: Mapping[Buffer, HostArray],
        *,
        symbols: Sequence[Symbol],
        machine: Machine,
    ) -> None:
        symbols = [*symbols, *symbols_in([THREADS])]
        self._machine = machine
        self._symbols, self._executor = symbols, executor.executor()
        self._layouts = _Layouts(launches, inputs, outputs, constants, symbols, machine)
        self._steps = [
            (x.label, type(x.kernel).__name__, x.kernel.flops, x.explain) for x in launches
        ]

    def __call__(self, inputs: list[Any], sizes: Sizes, profile: Profile | None) -> list[Any]:
        _table, address, workspace_bytes, footprint, shapes = self._layouts[sizes]
        meter = current()
        if footprint > _UNCOUNTED:
            meter.require(footprint)
        outputs = [*starmap(np.empty, shapes)]
        workspace = ARENAS.borrow(workspace_bytes)
        arrays = (workspace, meter.array, *map(np.ascontiguousarray, inputs), *outputs)
        try:
            if profile is None:
                failed = self._executor.execute(address, arrays, 0)
            else:
                times = array("q", bytes(8 * len(self._steps)))
                failed = self._executor.execute(address, arrays, times.buffer_info()[0])
                profile.append(self._profile(times, sizes))
            if failed:
                meter.limits.check()
                raise self._failure(failed - 1, int(workspace[:16].view(np.int64)[1]), sizes)
        finally:
            ARENAS.give_back(workspace)
        return outputs

    def _profile(self, nanoseconds: Sequence[int], sizes: Sizes) -> Iterator[StepProfile]:
        size = self._evaluating(sizes)
        for (label, kernel, flops, _), time in zip(self._steps, nanoseconds, strict=True):
            yield StepProfile(label, kernel, time / 1e9, size(flops))

    def _failure(self, step: int, culprit: int, sizes: Sizes) -> InputError:
        label, _, _, explain = self._steps[step]
        assert explain is not None
        return InputError(f"{label}: {explain(culprit, self._evaluating(sizes))}")

    def _evaluating(self, sizes: Sizes) -> Callable[[Dim], int]:
        values = zip(self._symbols, (*sizes, self._machine.threads), strict=True)
        return partial(evaluate, values=dict(values))


_Layout: TypeAlias = tuple[HostArray, int, int, int, list[tuple[Sizes, np.dtype[Any]]]]
"""The executor's table, its address, the bytes of the workspace without and with the outputs, and
each output's shape and dtype."""


class _Layouts(Memo[Sizes, _Layout]):
    """Puts numbers in the place of a program's sizes and addresses.

    Until then it holds no address, so it can be stored. A word that will be one counts from a
    place: a kernel's code, a block of constants, or a slot of the workspace.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        inputs: Sequence[Buffer],
        outputs: Sequence[View],
        constants: Mapping[Buffer, HostArray],
        symbols: Sequence[Symbol],
        machine: Machine,
    ) -> None:
        self._machine, self._executor = machine, executor.executor()
        self._code = [launch.kernel.compile(machine.target) for launch in launches]
        self._dtypes = [view.dtype for view in outputs]

        buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        self._blocks, held = _gather([x for x in buffers if x.fill or x in constants], constants)
        arrays = [*inputs, *(view.buffer for view in outputs)]
        bases = {buffer: base for base, buffer in enumerate(arrays, start=METER + 1)}
        slots = arena.assign_slots(
            [x.buffers for x in launches], buffers.keys() - held.keys() - bases.keys()
        )
        first_block, first_slot = len(self._code), len(self._code) + len(self._blocks)

        words: list[Dim] = [0] * executor.HEADER_WORDS
        words[executor.STEPS], words[executor.ARRAYS] = len(launches), METER + len(arrays)
        places: dict[int, int] = {}
        for number, launch in enumerate(launches):
            start = len(words)
            words += [0, launch.kernel.tasks, 0]
            places[start] = number
            for argument in launch.kernel.arguments:
                if not isinstance(argument, Address):
                    words.append(argument)
                    continue
                buffer, offset = argument.buffer, argument.offset * argument.buffer.dtype.itemsize
                if buffer in held:
                    block, position = held[buffer]
                    words += [_ABSOLUTE, position + offset]
                    places[len(words) - 1] = first_block + block
                elif buffer in slots:
                    words += [WORKSPACE, offset]
                    places[len(words) - 1] = first_slot + slots[buffer]
                else:
                    words += [bases[buffer], offset]
            words[start + 2] = len(words) - start

        self._placed, self._place_of_word = np.array([[*places], [*places.values()]], int)
        self._slot_of_buffer = np.array([*slots.values()], int)
        self._numbers = _Numbers(
            symbols,
            words,
            [buffer.size * buffer.dtype.itemsize for buffer in slots],
            [0, *(4 * launch.kernel.scratch for launch in launches)],
            [0, *(launch.kernel.tasks for launch in launches)],
            *(view.shape for view in outputs),
        )

    def compute(self, key: Sizes) -> _Layout:
        numbers = self._numbers((*key, self._machine.threads))
        table, buffer_bytes, scratch_bytes, tasks, *shapes = numbers
        slot_bytes = np.zeros(self._slot_of_buffer.max(initial=-1) + 1, np.int64)
        np.maximum.at(slot_bytes, self._slot_of_buffer, buffer_bytes)
        *offsets, end = accumulate(map(arena.aligned, slot_bytes.tolist()), initial=_STATUS_BYTES)
        scratch, threads = arena.aligned(int(scratch_bytes.max())), self._machine.threads
        outputs = [*zip((tuple(shape.tolist()) for shape in shapes), self._dtypes, strict=True)]
        workspace = end + scratch * threads
        footprint = workspace + sum(math.prod(shape) * dtype.itemsize for shape, dtype in outputs)
        current().limits.refuse_above(footprint)
        if tasks.max() > MAX_TASKS:
            raise LimitError(f"a step of the run has over {MAX_TASKS:,} tasks, which is the limit")
        addresses = [x.address for x in self._code] + [x.ctypes.data for x in self._blocks]
        table[self._placed] += np.array([*addresses, *offsets], np.int64)[self._place_of_word]
        table[executor.SCRATCH_OFFSET], table[executor.SCRATCH_BYTES] = end, scratch
        table[executor.THREADS], table[executor.POOL] = threads, self._executor.pool(threads)
        return table, table.ctypes.data, workspace, footprint, outputs


class _Numbers:
    """Evaluates lists of sizes, most of which are constant or repeat."""

    def __init__(self, symbols: Sequence[Symbol], *lists: Sequence[Dim]) -> None:
        distinct = {
            dim: i for i, dim in enumerate(dict.fromkeys(dim for dims in lists for dim in dims))
        }
        self._evaluate = evaluator(symbols, distinct)
        self._positions = [np.array([distinct[dim] for dim in dims], int) for dims in lists]

    def __call__(self, sizes: Sizes) -> list[HostArray]:
        values = self._evaluate(*sizes)
        try:
            numbers = np.array(values, np.int64)
        except OverflowError:
            current().limits.refuse_above(max(map(abs, values)))
            raise
        return [numbers[positions] for positions in self._positions]


def _gather(
    buffers: Sequence[Buffer], constants: Mapping[Buffer, HostArray]
) -> tuple[list[HostArray], dict[Buffer, tuple[int, int]]]:
    """Blocks that hold the buffers' data, and each buffer's block and position in it.

    The first has them in the order of their use, which is the order that streams best. A large
    constant is a block of its own, since it may be a mapped table that is mostly never read.
    """
    large = [x for x in buffers if x in constants and constants[x].nbytes >= _LARGE_CONSTANT]
    held = {buffer: (block, 0) for block, buffer in enumerate(large, start=1)}
    rest = [buffer for buffer in buffers if buffer not in held]
    lengths = [evaluate(buffer.size, {}) * buffer.dtype.itemsize for buffer in rest]
    *starts, end = accumulate(map(arena.aligned, lengths), initial=0)
    current().charge(end)
    first = arena.allocate(end)
    for buffer, start, length in zip(rest, starts, lengths, strict=True):
        held[buffer], place = (0, start), first[start : start + length].view(buffer.dtype)
        if buffer.fill:
            buffer.fill(place)
        else:
            place[:] = constants[buffer].ravel()
    return [first, *(constants[buffer] for buffer in large)], held
