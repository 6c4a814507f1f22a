"""Writing elements, into a copy, at positions that are themselves data."""

import numpy as np

from engine.dims import Shape
from engine.ops.axes import normalize_axis
from engine.ops.choices import check_choice, choose, require_below
from engine.ops.claims import CHECK, require_at_least, require_at_most, require_shape
from engine.ops.gather import element_index, gather_elements_shape, gather_nd_shape, tuple_index
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import is_float, widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

UFUNCS = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    xp: Namespace,
    data: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Array:
    scatter_elements_shape(CHECK, data, indices, updates, axis=axis, reduction=reduction)
    return _scatter(xp, data, element_index(xp, data, indices, axis), updates, reduction)


@shape_of(scatter_elements)
def scatter_elements_shape(
    assume: Assumptions,
    data: Operand,
    indices: Operand,
    updates: Operand,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Shape:
    _ufunc(reduction, data)
    require_shape(assume, updates.shape, indices.shape, "updates")
    gather_elements_shape(assume, data, indices, axis=axis)
    return data.shape


@op("ScatterND")
def scatter_nd(
    xp: Namespace, data: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    scatter_nd_shape(CHECK, data, indices, updates, reduction=reduction)
    index = tuple_index(xp, data, indices, batch_dims=0)
    return _scatter(xp, data[None], index, updates[None], reduction).reshape(data.shape)


@shape_of(scatter_nd)
def scatter_nd_shape(
    assume: Assumptions,
    data: Operand,
    indices: Operand,
    updates: Operand,
    *,
    reduction: str = "none",
) -> Shape:
    _ufunc(reduction, data)
    require_shape(assume, updates.shape, gather_nd_shape(assume, data, indices), "updates")
    return data.shape


def _ufunc(reduction: str, data: Array | Operand) -> str | None:
    if reduction != "none" and data.dtype == object:
        raise ValueError(f"reduction {reduction!r} is not defined for text")
    return choose("reduction", reduction, UFUNCS)


def _scatter(
    xp: Namespace, data: Array, index: tuple[Array, ...], updates: Array, reduction: str
) -> Array:
    ufunc = _ufunc(reduction, data)
    if ufunc is None:
        result = data.copy()
        result[index] = updates
        return result
    if reduction == "mean":
        return _scatter_mean(xp, data, index, updates)
    result = widen(data).copy()
    xp.combine_at(ufunc, result, index, widen(updates))
    return result.astype(data.dtype, copy=False)


def _scatter_mean(xp: Namespace, data: Array, index: tuple[Array, ...], updates: Array) -> Array:
    """Each term is divided before it is added, since the sum may not fit the type."""
    wide = (
        np.float64 if is_float(data.dtype) else np.uint64 if data.dtype == np.uint64 else np.int64
    )
    counts = xp.ones(data.shape, wide)
    xp.combine_at("add", counts, index, xp.ones((), wide))
    own, given = data.astype(wide), updates.astype(wide)
    if is_float(data.dtype):
        return _scatter(xp, own / counts, index, given / counts[index], "add").astype(data.dtype)
    whole = _scatter(xp, own // counts, index, given // counts[index], "add")
    remainders = _scatter(xp, own % counts, index, given % counts[index], "add")
    return (whole + remainders // counts).astype(data.dtype)


@op("TensorScatter")
def tensor_scatter(
    xp: Namespace,
    past_cache: Array,
    update: Array,
    write_indices: Array = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    check_choice("mode", mode, ("linear", "circular"))
    axis = normalize_axis(axis, past_cache.ndim)
    require_at_least(CHECK, axis, 1, "the sequence axis")
    shape = past_cache.shape
    expected = (*shape[:axis], *update.shape[axis : axis + 1], *shape[axis + 1 :])
    require_shape(CHECK, update.shape, expected, "update")
    batch, capacity, length = shape[0], shape[axis], update.shape[axis]
    require_at_most(CHECK, length, capacity, "the update's length")

    starts = xp.zeros(batch, np.int64) if write_indices is None else write_indices
    require_shape(CHECK, starts.shape, (batch,), "write_indices")
    if mode == "linear" and write_indices is not None:
        require_below(xp, "write index", starts, capacity - length + 1)
    present = past_cache.copy()
    slots = (starts[:, None] + xp.arange(length)) % max(capacity, 1)
    xp.moveaxis(present, axis, 1)[xp.arange(batch)[:, None], slots] = xp.moveaxis(update, axis, 1)
    return present
