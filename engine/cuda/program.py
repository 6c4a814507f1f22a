"""A run of launches as one step of a plan: CuPy arrays in, new CuPy arrays out, and no waiting.

Once a set of sizes has come up before, the launches replay as CUDA graphs. A graph fixes its
addresses, so those that touch an input or an output start one by one, and nothing is copied.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby, islice, pairwise, starmap
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from engine.cuda.blas import SCRATCH_BYTES
from engine.cuda.codegen.function import WIDEST_ACCESS
from engine.cuda.kernel import LARGEST_SIZE, STATUS
from engine.cuda.lane import LANE, Lane, Workspace
from engine.cuda.launch import SCRATCH, Launch
from engine.dims import Dim, Symbol, evaluate
from engine.lowering.context import Explain
from engine.meter import current
from engine.ops.namespace import Array
from engine.runtime.arena import assign_slots
from engine.runtime.sizes import GuardError, Memo, Sizes, evaluator
from engine.runtime.steps import Profile, StepProfile
from engine.runtime.view import Address, Buffer, View

_ALIGNMENT = 256
_FEWEST_IN_A_GRAPH = 3
_NUMBER, _STATUS, _WORKSPACE, _FIRST_ARRAY = range(4)
"""What a word can count from."""

Bases = Sequence[int]


class Program:
    def __init__(
        self,
        launches: Sequence[Launch],
        inputs: Sequence[Buffer],
        outputs: Sequence[View],
        weights: Mapping[Buffer, Array],
        failures: Mapping[int, tuple[str, Explain]],
        symbols: Sequence[Symbol],
    ) -> None:
        self._symbols, self._failures = symbols, failures
        self._layouts = _Layouts(launches, inputs, outputs, weights, symbols)
        self._steps = [(x.label, x.name, x.flops) for x in launches]

    def __call__(self, inputs: list[Any], sizes: Sizes, profile: Profile | None) -> list[Any]:
        layout, lane, meter = self._layouts[sizes], LANE.get(), current()
        meter.limits.check()
        meter.require(layout.footprint)
        workspace = lane.workspace(layout.workspace_bytes)
        outputs = [*starmap(lane.cupy.empty, layout.outputs)]
        arrays = [*map(_dense, inputs), *outputs]
        bases = [0, lane.status_address, workspace.address, *[x.data.ptr for x in arrays]]
        for failure in self._failures:
            lane.failures[failure] = partial(self._explain, failure, sizes)
        if profile is None:
            for start in layout.schedule(lane, workspace, bases):
                start(lane, bases)
        else:
            profile.append(self._profile(layout, lane, bases, sizes))
        return outputs

    def _profile(
        self, layout: _Layout, lane: Lane, bases: Bases, sizes: Sizes
    ) -> Iterator[StepProfile]:
        """Without graphs, so a step that is shorter than its launch shows the launch's time."""
        events = [lane.stream.record()]
        for call in layout.calls:
            call.start(lane, bases)
            events.append(lane.stream.record())
        steps = (self._steps[call.number] for call in layout.calls)
        times = starmap(lane.cupy.cuda.get_elapsed_time, pairwise(events))
        return (
            StepProfile(label, name, milliseconds / 1000, self._size(sizes, flops))
            for (label, name, flops), milliseconds in zip(steps, times, strict=True)
        )

    def _explain(self, failure: int, sizes: Sizes, culprit: int) -> str:
        label, explain = self._failures[failure]
        return f"{label}: {explain(culprit, partial(self._size, sizes))}"

    def _size(self, sizes: Sizes, dim: Dim) -> int:
        return evaluate(dim, dict(zip(self._symbols, sizes, strict=True)))


def _dense(x: Array) -> Array:
    return x if x.flags.c_contiguous and not x.data.ptr % WIDEST_ACCESS else x.copy()


class _Call(NamedTuple):
    """A launch at one set of sizes."""

    number: int
    launch: Callable[[Lane, list[int]], None]
    words: Sequence[tuple[int, int]]
    """A base and what to add to it."""

    def start(self, lane: Lane, bases: Bases) -> None:
        self.launch(lane, [bases[base] + offset for base, offset in self.words])

    def has_fixed_addresses(self) -> bool:
        return all(base < _FIRST_ARRAY for base, _ in self.words)


Start = Callable[[Lane, Bases], None]


@dataclass
class _Layout:
    calls: list[_Call]
    workspace_bytes: int
    footprint: int
    outputs: list[tuple[Sizes, np.dtype[Any]]]
    _has_run: bool = False
    _captured: WeakKeyDictionary[Workspace, list[Start]] = field(default_factory=WeakKeyDictionary)

    def schedule(self, lane: Lane, workspace: Workspace, bases: Bases) -> list[Start]:
        if not self._has_run:  # Capturing costs a few runs, and these sizes may never return.
            self._has_run = True
            return [call.start for call in self.calls]
        if (starts := self._captured.get(workspace)) is None:
            starts = self._captured[workspace] = [*self._capture(lane, bases)]
        return starts

    def _capture(self, lane: Lane, bases: Bases) -> Iterator[Start]:
        for is_fixed, grouped in groupby(self.calls, _Call.has_fixed_addresses):
            starts = [call.start for call in grouped]
            is_worthwhile = is_fixed and len(starts) >= _FEWEST_IN_A_GRAPH
            if is_worthwhile and (graph := lane.capture(partial(_start_all, starts, lane, bases))):
                yield partial(_replay, graph)
            else:
                yield from starts


def _start_all(starts: Sequence[Start], lane: Lane, bases: Bases) -> None:
    for start in starts:
        start(lane, bases)


def _replay(graph: Any, lane: Lane, _: Bases) -> None:
    graph.launch(lane.stream)


class _Layouts(Memo[Sizes, _Layout]):
    """Puts numbers in the place of a program's sizes."""

    def __init__(
        self,
        launches: Sequence[Launch],
        inputs: Sequence[Buffer],
        outputs: Sequence[View],
        weights: Mapping[Buffer, Array],
        symbols: Sequence[Symbol],
    ) -> None:
        buffers = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        self._weights = [*weights.values()]
        arrays = [*inputs, *(view.buffer for view in outputs)]
        places = {buffer: (base, 0) for base, buffer in enumerate(arrays, start=_FIRST_ARRAY)}
        places |= {STATUS: (_STATUS, 0), SCRATCH: (_WORKSPACE, 0)}
        places |= {buffer: (_NUMBER, array.data.ptr) for buffer, array in weights.items()}
        slots = assign_slots([x.buffers for x in launches], buffers.keys() - places.keys())

        def word(argument: Address | Dim) -> tuple[int, int | None, Dim]:
            """Its base, its slot if it has one, and the number to add."""
            if not isinstance(argument, Address):
                return _NUMBER, None, argument
            base, start = places.get(argument.buffer, (_WORKSPACE, 0))
            offset = argument.offset * argument.buffer.dtype.itemsize
            return base, slots.get(argument.buffer), start + offset

        words = [[*map(word, [x.extent, *x.arguments])] for x in launches]
        self._launches = [
            (launch.start, [(base, slot) for base, slot, _ in each])
            for launch, each in zip(launches, words, strict=True)
        ]
        self._numbers = evaluator(symbols, (number for each in words for *_, number in each))
        self._nonzero = evaluator(symbols, (launch.nonzero for launch in launches))
        given = {x for launch in launches for x in launch.arguments if not isinstance(x, Address)}
        self._sizes = evaluator(symbols, given | {buffer.size for buffer in buffers})
        self._slots = [*slots.values()]
        self._bytes = evaluator(symbols, (x.size * x.dtype.itemsize for x in slots))
        self._outputs = [(evaluator(symbols, view.shape), view.dtype) for view in outputs]

    def compute(self, key: Sizes) -> _Layout:
        capacities = [0] * (max(self._slots, default=-1) + 1)
        for slot, size in zip(self._slots, self._bytes(*key), strict=True):
            capacities[slot] = max(capacities[slot], -(-size // _ALIGNMENT) * _ALIGNMENT)
        *offsets, end = accumulate(capacities, initial=SCRATCH_BYTES)
        outputs = [(shape(*key), dtype) for shape, dtype in self._outputs]
        footprint = sum(capacities) + sum(math.prod(shape) * x.itemsize for shape, x in outputs)
        current().limits.refuse_above(footprint)
        if max(map(abs, self._sizes(*key)), default=0) > LARGEST_SIZE:
            raise GuardError

        calls, numbers, nonzero = [], iter(self._numbers(*key)), self._nonzero(*key)
        for i, (start, places) in enumerate(self._launches):
            words = [
                (base, number if slot is None else number + offsets[slot])
                for (base, slot), number in zip(places, islice(numbers, len(places)), strict=True)
            ]
            if extent := words[0][1]:
                if extent < 0 or not nonzero[i]:
                    raise GuardError
                calls.append(_Call(i, start, words))
        return _Layout(calls, end - SCRATCH_BYTES, footprint, outputs)
