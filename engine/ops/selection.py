"""Choosing and reordering elements by their values."""

import math
from typing import NoReturn

import numpy as np

from engine.dims import Shape
from engine.meter import expect_work
from engine.ops.axes import normalize_axis
from engine.ops.broadcasting import along
from engine.ops.choices import require_below
from engine.ops.claims import (
    CHECK,
    require_at_least,
    require_at_most,
    require_rank,
    require_scalar,
    require_shape,
)
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import is_float, widen
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import op, shape_of


@op("TopK", host=["k"])
def top_k(
    xp: Namespace, x: Array, k: HostArray, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Of equal values, the first comes first. NaN counts as larger than any number."""
    axis = normalize_axis(axis, x.ndim)
    require_scalar(k, "k")
    count = k.item()
    require_at_least(CHECK, count, 0, "k")
    require_at_most(CHECK, count, x.shape[axis], "k")
    keys = _ordered_integers(xp, xp.moveaxis(x, axis, -1))
    indices = xp.moveaxis(_smallest(xp, ~keys if largest else keys, count), -1, axis)
    return xp.take_along_axis(x, indices, axis), indices.astype(np.int64, copy=False)


@shape_of(top_k)
def top_k_shape(
    assume: Assumptions, x: Operand, k: Operand, *, axis: int = -1, **_: int
) -> list[Shape]:
    axis = normalize_axis(axis, x.ndim)
    counts = k.dims()
    require_scalar(k, "k")
    require_at_least(assume, counts[0], 0, "k")
    require_at_most(assume, counts[0], x.shape[axis], "k")
    return [(*x.shape[:axis], counts[0], *x.shape[axis + 1 :])] * 2


def _ordered_integers(xp: Namespace, x: Array) -> Array:
    """Integers in the same order as `x`, which `~` reverses without overflow or rounding."""
    if not is_float(x.dtype):
        return x
    x = widen(x)
    magnitudes = xp.abs(x).view(f"i{x.itemsize}")
    return magnitudes * (1 - 2 * (x < 0).view(np.int8))


def _smallest(xp: Namespace, keys: Array, count: int) -> Array:
    """The first `count` places of a stable sort of the last axis, without sorting the rest."""
    if not (count and keys.size):
        return xp.empty((*keys.shape[:-1], count), np.int64)
    if xp.is_device or 4 * count > keys.shape[-1]:
        expect_work(keys.size * keys.shape[-1].bit_length())
        return xp.argsort(keys, -1, kind="stable")[..., :count]
    limit = xp.partition(keys, count - 1, -1)[..., count - 1 : count]
    chosen = xp.flatnonzero(keys <= limit)
    if chosen.size > limit.size * count:
        # More tie for the last place than there is room for, so the first of them win.
        below, tied = keys < limit, keys == limit
        room = count - xp.sum(below, -1, keepdims=True)
        chosen = xp.flatnonzero(below | (tied & (xp.cumsum(tied, -1) <= room)))
    places = (chosen % keys.shape[-1]).reshape(*keys.shape[:-1], count)
    order = xp.argsort(xp.take_along_axis(keys, places, -1), -1, kind="stable")
    return xp.take_along_axis(places, order, -1)


@op("Unique", on_host=True)
def unique(
    xp: Namespace, x: HostArray, *, axis: int | None = None, sorted: int = 1
) -> tuple[HostArray, ...]:
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    expect_work(4 * x.size * x.size.bit_length())
    # Ranks stand for the values, since numpy cannot compare slices of text.
    ranks = np.unique(widen(x).ravel(), return_inverse=True)[1].reshape(x.shape)
    slices = np.moveaxis(ranks, axis, 0)
    _, first, inverse, counts = np.unique(
        slices.reshape(len(slices), math.prod(slices.shape[1:])) if x.ndim > 1 else slices,
        return_index=True,
        return_inverse=True,
        return_counts=True,
        axis=0,
    )
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), *(a.astype(np.int64).ravel() for a in (first, inverse, counts))


@op("Compress")
def compress(xp: Namespace, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    require_rank(condition, "the condition", 1, 1)
    return xp.take(x, xp.flatnonzero(condition[: x.shape[axis]]), axis)


@shape_of(unique, compress)
def selected_shape(
    assume: Assumptions, x: Operand, *_: Operand, axis: int | None = None, **__: int
) -> NoReturn:
    """How many are selected depends on the data, but a wrong axis shows without them."""
    if axis is not None:
        normalize_axis(axis, x.ndim)
    raise UnknowableError


@op("NonZero")
def non_zero(xp: Namespace, x: Array) -> Array:
    # For a scalar, too, there is a row for each axis: none.
    return xp.stack(xp.nonzero(xp.atleast_1d(x)))[: x.ndim].astype(np.int64, copy=False)


@op("OneHot", host=["depth"])
def one_hot(
    xp: Namespace, indices: Array, depth: HostArray, values: Array, *, axis: int = -1
) -> Array:
    axis = normalize_axis(axis, indices.ndim + 1)
    require_scalar(depth, "depth")
    require_shape(CHECK, values.shape, (2,), "values")
    classes = depth.astype(np.int64).item()
    require_at_least(CHECK, classes, 0, "depth")
    hot = xp.expand_dims(indices.astype(np.int64), axis)
    position = along(xp.arange(classes), axis, hot.ndim)
    return xp.where(xp.where(hot < 0, hot + classes, hot) == position, values[1:], values[:1])


@shape_of(one_hot)
def one_hot_shape(
    assume: Assumptions, indices: Operand, depth: Operand, values: Operand, *, axis: int = -1
) -> Shape:
    axis = normalize_axis(axis, indices.ndim + 1)
    if is_float(depth.dtype):
        raise UnknowableError
    classes = depth.dims()
    require_scalar(depth, "depth")
    require_shape(assume, values.shape, (2,), "values")
    require_at_least(assume, classes[0], 0, "depth")
    return (*indices.shape[:axis], classes[0], *indices.shape[axis:])


@op("ReverseSequence")
def reverse_sequence(
    xp: Namespace, x: Array, sequence_lens: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError(f"batch_axis {batch_axis} and time_axis {time_axis} must be 0 and 1")
    require_rank(x, "the input", 2)
    by_batch = xp.moveaxis(x, batch_axis, 0)
    batch, length = by_batch.shape[:2]
    require_shape(CHECK, sequence_lens.shape, (batch,), "sequence_lens")
    require_below(xp, "sequence length", sequence_lens, length + 1)
    time, ends = xp.arange(length), sequence_lens[:, None]
    source = xp.where(time < ends, ends - 1 - time, time)
    return xp.moveaxis(by_batch[xp.arange(batch)[:, None], source], 0, batch_axis)
