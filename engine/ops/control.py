"""Operators that run subgraphs."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from engine.meter import charge_objects, checked
from engine.ops.axes import normalize_axis
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.table import op

Body: TypeAlias = Callable[..., list[Any]]
Rows: TypeAlias = list[list[Array]]

EmptyStacks: TypeAlias = Sequence[HostArray]
"""From the loader: for each output of the body, what no iterations at all stack up to."""


@op("If", host=["cond"])
def if_(xp: Namespace, cond: HostArray, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return tuple(then_branch() if _only(cond, "the condition") else else_branch())


@op("Loop", host=["trip_count", "cond"])
def loop(
    xp: Namespace,
    trip_count: HostArray | None,
    cond: HostArray | None,
    *carried: Any,
    body: Body,
    empty_stacks: EmptyStacks,
) -> tuple[Any, ...]:
    """The iteration's number and the condition start in main memory, and may well stay there."""
    iterations = count() if trip_count is None else range(_only(trip_count, "the trip count"))
    ignores_condition = cond is None and trip_count is not None
    condition = np.asarray(True if cond is None else cond)
    rows: Rows = []
    for iteration in checked(iterations):
        if not (ignores_condition or _only(xp.to_host(condition), "the condition")):
            break
        condition, *results = body(np.array(iteration, np.int64), condition, *carried)
        _keep(rows, results[len(carried) :])
        carried = tuple(results[: len(carried)])
    return *carried, *_stack(xp, rows, empty_stacks[1 + len(carried) :])


@op("Scan", since=9)
def scan(
    xp: Namespace,
    *inputs: Array,
    body: Body,
    empty_stacks: EmptyStacks,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sequences = [
        xp.moveaxis(x, normalize_axis(axis, x.ndim), 0)[::step]
        for x, axis, step in _oriented(scanned, scan_input_axes, scan_input_directions)
    ]
    rows: Rows = []
    for index in checked(range(_common_length(sequences, "scan inputs"))):
        results = body(*states, *(x[index, ...] for x in sequences))
        _keep(rows, results[len(states) :])
        states = tuple(results[: len(states)])
    stacks = _stack(xp, rows, empty_stacks[len(states) :])
    return *states, *(
        xp.moveaxis(y[::step], 0, normalize_axis(axis, y.ndim))
        for y, axis, step in _oriented(stacks, scan_output_axes, scan_output_directions)
    )


@op("Scan", since=8, host=["sequence_lens"])
def batched_scan(
    xp: Namespace,
    sequence_lens: HostArray | None,
    *inputs: Array,
    body: Body,
    empty_stacks: EmptyStacks,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    """A Scan for each item of a batch, whose outputs are padded with zeros to the full length."""
    states = len(inputs) - num_scan_inputs
    batch, longest = _common_length(inputs, "inputs"), inputs[-1].shape[1]
    lengths = np.full(batch, longest) if sequence_lens is None else sequence_lens
    if lengths.shape != (batch,) or ((lengths < 1) | (lengths > longest)).any():
        raise ValueError(f"sequence_lens {lengths.tolist()} must be {batch} of 1 to {longest}")
    rows: Rows = []
    for item, length in enumerate(lengths):
        results = scan(
            xp,
            *(x[item, ...] for x in inputs[:states]),
            *(x[item, :length] for x in inputs[states:]),
            body=body,
            empty_stacks=empty_stacks,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [
            xp.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in results[states:]
        ]
        _keep(rows, [*results[:states], *padded])
    return tuple(_stack(xp, rows, empty_stacks))


@op("SequenceMap")
def sequence_map(
    xp: Namespace, *inputs: list[Array] | Array, body: Body, outputs: int
) -> tuple[list[Array], ...]:
    """Sequences give the body one item at a time. Tensors go to it whole."""
    length = _common_length([x for x in inputs if isinstance(x, list)], "sequences")
    rows: Rows = []
    for i in checked(range(length)):
        _keep(rows, body(*(x[i] if isinstance(x, list) else x for x in inputs)))
    return tuple([row[output] for row in rows] for output in range(outputs))


def _keep(rows: Rows, results: list[Array]) -> None:
    """An iteration's results, which may be views or constants that no allocator has seen."""
    if results:
        charge_objects(1 + len(results))
        rows.append(results)


def _only(array: HostArray, what: str) -> Any:
    if array.size != 1:
        raise ValueError(f"{what} must have one element, not shape {list(array.shape)}")
    return array.item()


def _common_length(sequences: Sequence[Array], what: str) -> int:
    lengths = [len(x) if isinstance(x, list) else x.shape[0] for x in sequences]
    if len(set(lengths)) != 1:
        raise ValueError(f"the {what} must be of one length, not {lengths}")
    return lengths[0]


def _oriented(
    arrays: Sequence[Array], axes: Sequence[int], reverse: Sequence[int]
) -> list[tuple[Array, int, int]]:
    """Each array, with the axis that it is scanned along and the step."""
    axes, reverse = axes or [0] * len(arrays), reverse or [0] * len(arrays)
    if not len(arrays) == len(axes) == len(reverse):
        raise ValueError(f"axes {axes} and directions {reverse} must each have {len(arrays)} items")
    return list(zip(arrays, axes, (-1 if flag else 1 for flag in reverse), strict=True))


def _stack(xp: Namespace, rows: Sequence[Sequence[Array]], empty: EmptyStacks) -> list[Array]:
    """One array for each column of the iterations' results."""
    if not rows:
        return [xp.asarray(stack) for stack in empty]
    return [xp.stack(column) for column in zip(*rows, strict=True)]
