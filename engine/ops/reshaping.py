"""Operators that give a tensor's elements another shape or order, without copying them."""

from collections.abc import Sequence
from typing import Any

from engine.dims import Dim, Shape, product
from engine.ops.axes import normalize_axes
from engine.ops.claims import (
    CHECK,
    broadcast,
    is_static,
    require_at_least,
    require_equal,
    require_multiple,
)
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import op, shape_of


@op("Identity")
def identity(xp: Namespace, x: Any) -> Any:
    return x


@shape_of(identity)
def identity_shape(assume: Assumptions, x: Operand) -> Shape:
    return x.shape


@op("Reshape", host=["shape"])
def reshape(xp: Namespace, data: Array, shape: HostArray, *, allowzero: int = 0) -> Array:
    return data.reshape(_reshaped(CHECK, data.shape, shape.ravel().tolist(), allowzero))


@shape_of(reshape)
def reshape_shape(
    assume: Assumptions, data: Operand, shape: Operand, *, allowzero: int = 0
) -> Shape:
    return _reshaped(assume, data.shape, shape.dims(), allowzero)


def _reshaped(assume: Assumptions, shape: Shape, target: list[Dim], allowzero: int) -> Shape:
    dims = list(target)
    for axis, dim in enumerate(target):
        own = shape[axis] if axis < len(shape) else None
        if dim == 0 and not allowzero:
            if own is None:
                raise ValueError(f"shape {target} copies axis {axis}, which {list(shape)} lacks")
            dims[axis] = own
        elif isinstance(dim, int):
            require_at_least(assume, dim, -1, "a size in the new shape")
        elif dim != own:
            # A computed size must not turn out to be 0 or -1, which have other meanings.
            assume.at_least(dim, 0 if allowzero else 1)

    what = f"reshaping {list(shape)} to {target}: the number of elements"
    if -1 not in dims:
        require_equal(assume, product(shape), product(dims), what)
        return tuple(dims)
    if dims.count(-1) > 1:
        raise ValueError(f"shape {target} has more than one -1")
    given = [dim for dim in dims if dim != -1]
    if 0 in given and 0 in shape:
        # Any size would fit an empty batch, so take the one that a full batch would get.
        if not is_static((*shape, *given)):
            raise UnknowableError
        shape, given = tuple(dim for dim in shape if dim), [dim for dim in given if dim]
    dims[dims.index(-1)] = require_multiple(assume, product(shape), product(given), what)
    return tuple(dims)


@op("Flatten")
def flatten(xp: Namespace, x: Array, *, axis: int = 1) -> Array:
    return x.reshape(flatten_shape(CHECK, x, axis=axis))


@shape_of(flatten)
def flatten_shape(assume: Assumptions, x: Operand, *, axis: int = 1) -> Shape:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is outside [{-x.ndim}, {x.ndim}]")
    return product(x.shape[:axis]), product(x.shape[axis:])


@op("Squeeze", host=["axes"])
def squeeze(xp: Namespace, data: Array, axes: HostArray | None = None) -> Array:
    listed = None if axes is None else axes.ravel().tolist()
    return data.reshape(_squeezed(CHECK, data.shape, listed))


@shape_of(squeeze)
def squeeze_shape(assume: Assumptions, data: Operand, axes: Operand | None = None) -> Shape:
    return _squeezed(assume, data.shape, None if axes is None else axes.ints())


def _squeezed(assume: Assumptions, shape: Shape, axes: Sequence[int] | None) -> Shape:
    if axes is None:
        if not is_static(shape):
            raise UnknowableError
        return tuple(dim for dim in shape if dim != 1)
    axes = normalize_axes(axes, len(shape))
    for axis in axes:
        require_equal(assume, shape[axis], 1, f"the length of axis {axis}")
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


@op("Unsqueeze", host=["axes"])
def unsqueeze(xp: Namespace, data: Array, axes: HostArray) -> Array:
    return data.reshape(_unsqueezed(data.shape, axes.ravel().tolist()))


@shape_of(unsqueeze)
def unsqueeze_shape(assume: Assumptions, data: Operand, axes: Operand) -> Shape:
    return _unsqueezed(data.shape, axes.ints())


def _unsqueezed(shape: Shape, axes: Sequence[int]) -> Shape:
    dims = list(shape)
    for axis in sorted(normalize_axes(axes, len(shape) + len(axes))):
        dims.insert(axis, 1)
    return tuple(dims)


@op("Transpose")
def transpose(xp: Namespace, data: Array, *, perm: Sequence[int] | None = None) -> Array:
    return data.transpose(permutation(perm, data.ndim))


@shape_of(transpose)
def transpose_shape(
    assume: Assumptions, data: Operand, *, perm: Sequence[int] | None = None
) -> Shape:
    return tuple(data.shape[axis] for axis in permutation(perm, data.ndim))


def permutation(perm: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Transpose's `perm`, checked, and with its default filled in."""
    if perm is None:
        return tuple(reversed(range(rank)))
    require_equal(CHECK, len(perm), rank, "the length of perm")
    return normalize_axes(perm, rank)


@op("Expand", host=["shape"])
def expand(xp: Namespace, x: Array, shape: HostArray) -> Array:
    return xp.broadcast_to(x, broadcast(CHECK, x.shape, as_shape(CHECK, shape.ravel().tolist())))


@shape_of(expand)
def expand_shape(assume: Assumptions, x: Operand, shape: Operand) -> Shape:
    return broadcast(assume, x.shape, as_shape(assume, shape.dims()))


def as_shape(assume: Assumptions, dims: Sequence[Dim]) -> Shape:
    """Sizes that were given as a tensor's values, and so may be negative."""
    for dim in dims:
        require_at_least(assume, dim, 0, "a size")
    return tuple(dims)
