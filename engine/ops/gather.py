"""Reading elements at positions that are themselves data."""

from engine.dims import Shape
from engine.ops.axes import normalize_axis
from engine.ops.broadcasting import along
from engine.ops.choices import require_within
from engine.ops.claims import (
    CHECK,
    require_at_least,
    require_at_most,
    require_equal,
    require_rank,
    require_shape,
)
from engine.ops.namespace import Array, Namespace
from engine.ops.shapes import Assumptions, Operand, static
from engine.ops.table import op, shape_of


def check_indices(xp: Namespace, indices: Array, length: int, axis: int) -> None:
    """Not every array library refuses an index that is out of range."""
    require_within(xp, indices, -length, length - 1, lambda i: index_fault(i, length, axis))


def index_fault(index: int, length: int, axis: int) -> str:
    allowed = f"[{-length}, {length - 1}], the range of" if length else "the empty"
    return f"index {index} is outside {allowed} axis {axis}"


def positions(xp: Namespace, shape: tuple[int, ...]) -> list[Array]:
    """For each axis, the coordinate of every cell, ready to broadcast."""
    return [along(xp.arange(dim), axis, len(shape)) for axis, dim in enumerate(shape)]


@op("Gather")
def gather(xp: Namespace, data: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = normalize_axis(axis, data.ndim)
    check_indices(xp, indices, data.shape[axis], axis)
    # A scalar index would take a bare Python object out of an array of text.
    taken = xp.take(data, indices.ravel(), axis)
    return taken.reshape(gather_shape(CHECK, data, indices, axis=axis))


@shape_of(gather)
def gather_shape(assume: Assumptions, data: Operand, indices: Operand, *, axis: int = 0) -> Shape:
    axis = normalize_axis(axis, data.ndim)
    return (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])


@op("GatherElements")
def gather_elements(xp: Namespace, data: Array, indices: Array, *, axis: int = 0) -> Array:
    return data[element_index(xp, data, indices, axis)]


@shape_of(gather_elements)
def gather_elements_shape(
    assume: Assumptions, data: Operand, indices: Operand, *, axis: int = 0
) -> Shape:
    axis = normalize_axis(axis, data.ndim)
    require_equal(assume, indices.ndim, data.ndim, "the rank of indices")
    for other, (used, available) in enumerate(zip(indices.shape, data.shape, strict=True)):
        if other != axis:
            require_at_most(assume, used, available, f"the length of indices on axis {other}")
    return indices.shape


def element_index(xp: Namespace, data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each cell's own position, with its value in `indices` for the coordinate on `axis`."""
    gather_elements_shape(CHECK, data, indices, axis=axis)
    axis = normalize_axis(axis, data.ndim)
    check_indices(xp, indices, data.shape[axis], axis)
    index = positions(xp, indices.shape)
    index[axis] = indices
    return tuple(index)


@op("GatherND")
def gather_nd(xp: Namespace, data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    shape = gather_nd_shape(CHECK, data, indices, batch_dims=batch_dims)
    return data[None][tuple_index(xp, data, indices, batch_dims)].reshape(shape)


@shape_of(gather_nd)
def gather_nd_shape(
    assume: Assumptions, data: Operand, indices: Operand, *, batch_dims: int = 0
) -> Shape:
    require_at_least(assume, batch_dims, 0, "batch_dims")
    require_rank(indices, "indices", batch_dims + 1)
    depth = static(indices.shape[-1])
    require_at_most(assume, depth, data.ndim - batch_dims, "the length of an index tuple")
    batch = require_shape(
        assume, indices.shape[:batch_dims], data.shape[:batch_dims], "the batch of indices"
    )
    return (*batch, *indices.shape[batch_dims:-1], *data.shape[batch_dims + depth :])


def tuple_index(xp: Namespace, data: Array, indices: Array, batch_dims: int) -> tuple[Array, ...]:
    """An index into `data[None]` from the tuples along the last axis of `indices`.

    The extra axis gives even a lone or empty tuple an array for its result.
    """
    grid = (1, *indices.shape[:-1])
    coordinates = [indices[..., i] for i in range(indices.shape[-1])]
    for axis, coordinate in enumerate(coordinates, start=batch_dims):
        check_indices(xp, coordinate, data.shape[axis], axis)
    origin = xp.broadcast_to(xp.zeros((), "int64"), grid)
    return (origin, *positions(xp, grid)[1 : batch_dims + 1], *coordinates)
