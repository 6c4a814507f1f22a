"""Cutting tensors apart: Slice and Split."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from engine.dims import (
    Dim,
    Shape,
    ceil_divide,
    is_nonnegative,
    maximum,
    minimum,
    symbols_in,
    typical,
)
from engine.ops.axes import normalize_axes, normalize_axis
from engine.ops.claims import CHECK, require_at_least, require_equal, require_multiple
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.reshaping import as_shape
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

_FAR = 10**8
"""Exporters write "to the end" as an index at least this large."""
_BEYOND_ANY_AXIS = 2**62


class Range(NamedTuple):
    """The positions that Slice keeps on one axis. `first` means nothing if `length` is 0."""

    first: Dim
    step: int
    length: Dim


@op("Slice", host=["starts", "ends", "axes", "steps"])
def slice_(
    xp: Namespace,
    data: Array,
    starts: HostArray,
    ends: HostArray,
    axes: HostArray | None = None,
    steps: HostArray | None = None,
) -> Array:
    first, last = starts.ravel().tolist(), ends.ravel().tolist()
    optional = (None if given is None else given.ravel().tolist() for given in (axes, steps))
    index = [slice(None)] * data.ndim
    for axis, (start, step, count) in _ranges(CHECK, data.shape, first, last, *optional).items():
        stop = start + count * step
        index[axis] = (
            slice(start, stop if is_nonnegative(stop) else None, step) if count else slice(0)
        )
    return data[(*index, ...)]


@shape_of(slice_)
def slice_shape(assume: Assumptions, data: Operand, *bounds: Operand) -> Shape:
    ranges = slice_ranges(assume, data, *bounds)
    return tuple(ranges[i].length if i in ranges else dim for i, dim in enumerate(data.shape))


def slice_ranges(
    assume: Assumptions,
    data: Operand,
    starts: Operand,
    ends: Operand,
    axes: Operand | None = None,
    steps: Operand | None = None,
) -> dict[int, Range]:
    """What Slice keeps of each axis that it names."""
    optional = (None if given is None else given.ints() for given in (axes, steps))
    return _ranges(assume, data.shape, starts.dims(), ends.dims(), *optional)


def _ranges(
    assume: Assumptions,
    shape: Shape,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> dict[int, Range]:
    axes = normalize_axes(range(len(starts)) if axes is None else axes, len(shape))
    steps = [1] * len(starts) if steps is None else steps
    for name, given in (("ends", ends), ("axes", axes), ("steps", steps)):
        require_equal(assume, len(given), len(starts), f"the length of {name}")
    if 0 in steps:
        raise ValueError(f"steps {list(steps)} include 0")
    return {
        axis: _range(assume, shape[axis], start, end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }


def _range(assume: Assumptions, length: Dim, start: Dim, end: Dim, step: int) -> Range:
    if length == 0:
        return Range(0, step, 0)
    if step > 0:
        first = _position(assume, start, length, 0, length)
        last = _position(assume, end, length, 0, length)
        distance, is_ordered = last - first, first == 0 or last == length
    else:
        assume.at_least(length, 1)
        first = _position(assume, start, length, 0, length - 1)
        last = _position(assume, end, length, -1, length - 1)
        distance, is_ordered = first - last, first == length - 1 or last == -1
    return Range(
        first, step, ceil_divide(distance if is_ordered else maximum(distance, 0), abs(step))
    )


def _position(assume: Assumptions, index: Dim, length: Dim, low: int, high: Dim) -> Dim:
    """`index`, counted from the front and clamped to [low, high].

    A clamp that nearly always goes one way is claimed to, since plain sizes can be compared later.
    """
    if isinstance(index, int) and isinstance(length, int) and isinstance(high, int):
        return min(index, high) if index >= 0 else max(index + length, low)
    if isinstance(index, int) and abs(index) >= _FAR:
        if abs(index) < _BEYOND_ANY_AXIS:
            assume.at_least(abs(index), length + 1)
        return high if index > 0 else low

    if index == 0 and low == 0:
        return 0
    from_front = typical(index) >= 0
    assume.at_least(index if from_front else -index - 1, 0)
    position = index if from_front else index + length
    slack = high - position if from_front else position - low
    # An index made from the axis's own symbols is how exporters take off what they padded.
    is_derived = {*symbols_in([index])} == {*symbols_in([length])}
    is_claimed = (isinstance(length, int) or index in (-1, 1) or is_derived) and typical(slack) >= 0
    if isinstance(slack, int) or not is_claimed:
        return minimum(position, high) if from_front else maximum(position, low)
    assume.at_least(slack, 0)
    return position


@op("Split", host=["split"])
def split_(
    xp: Namespace,
    x: Array,
    split: HostArray | None = None,
    *,
    outputs: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    given = None if split is None else split.ravel().tolist()
    lengths = _part_lengths(CHECK, x.shape[axis], given, outputs, num_outputs)
    before = (slice(None),) * axis
    parts = zip(accumulate(lengths), lengths, strict=True)
    return tuple(x[(*before, slice(end - length, end))] for end, length in parts)


@shape_of(split_)
def split_shapes(
    assume: Assumptions,
    x: Operand,
    split: Operand | None = None,
    *,
    outputs: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Shape]:
    axis = normalize_axis(axis, x.ndim)
    given = None if split is None else split.dims()
    lengths = _part_lengths(assume, x.shape[axis], given, outputs, num_outputs)
    return [(*x.shape[:axis], length, *x.shape[axis + 1 :]) for length in lengths]


def _part_lengths(
    assume: Assumptions, total: Dim, given: list[Dim] | None, outputs: int, num_outputs: int | None
) -> Shape:
    if given:
        require_equal(assume, len(given), outputs, "the length of split")
        require_equal(assume, sum(given), total, f"the sum of split {given}")
        return as_shape(assume, given)
    if num_outputs is None:
        return (require_multiple(assume, total, outputs, "the length to split"),) * outputs
    require_equal(assume, num_outputs, outputs, "num_outputs")
    part = ceil_divide(total, outputs)
    last = total - part * (outputs - 1)
    require_at_least(assume, last, 0, f"the last of {outputs} parts of {total}")
    return (*[part] * (outputs - 1), last)
