"""Sequences, which are lists, and optionals, which are their element or None."""

from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from engine.meter import charge_objects, checked
from engine.ops.axes import normalize_axis
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import op, shape_of


@op("SequenceEmpty")
def sequence_empty(xp: Namespace, *, dtype: int | None = None) -> list[Array]:
    return []


@op("SequenceConstruct")
def sequence_construct(xp: Namespace, *tensors: Array) -> list[Array]:
    return list(tensors)


@op("SequenceLength", reads_only_shapes=True)
def sequence_length(xp: Namespace, sequence: list[Array]) -> HostArray:
    return np.array(len(sequence), np.int64)


@op("SequenceAt", host=["position"])
def sequence_at(xp: Namespace, sequence: list[Array], position: HostArray) -> Array:
    return sequence[_index(position.item(), sequence)]


@op("SequenceInsert", host=["position"])
def sequence_insert(
    xp: Namespace, sequence: list[Array], tensor: Array, position: HostArray | None
) -> list[Array]:
    index = len(sequence) if position is None else _index(position.item(), sequence, spare=1)
    return [*sequence[:index], tensor, *sequence[index:]]


@op("SequenceErase", host=["position"])
def sequence_erase(xp: Namespace, sequence: list[Array], position: HostArray | None) -> list[Array]:
    index = _index(-1 if position is None else position.item(), sequence)
    return [*sequence[:index], *sequence[index + 1 :]]


@op("SplitToSequence", host=["split"])
def split_to_sequence(
    xp: Namespace, x: Array, split: HostArray | None, *, axis: int, keepdims: int
) -> list[Array]:
    axis = normalize_axis(axis, x.ndim)
    bounds = _bounds(np.array(1) if split is None else split, x.shape[axis])
    parts = [x[(slice(None),) * axis + (slice(*pair),)] for pair in checked(pairwise(bounds))]
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@shape_of(split_to_sequence)
def split_to_sequence_shape(
    assume: Assumptions, x: Operand, split: Operand | None, *, axis: int, keepdims: int
) -> NoReturn:
    """A sequence has no shape, so this only checks the axis."""
    normalize_axis(axis, x.ndim)
    raise UnknowableError


@op("ConcatFromSequence")
def concat_from_sequence(
    xp: Namespace, sequence: list[Array], *, axis: int, new_axis: int
) -> Array:
    if not sequence:
        raise ValueError("the sequence is empty")
    if new_axis:
        return xp.stack(sequence, normalize_axis(axis, sequence[0].ndim + 1))
    return xp.concatenate(sequence, normalize_axis(axis, sequence[0].ndim))


@op("Optional")
def optional(xp: Namespace, element: Any, *, type: str | None = None) -> Any:
    return element


@op("OptionalHasElement", reads_only_shapes=True)
def optional_has_element(xp: Namespace, optional: Any) -> HostArray:
    return np.array(optional is not None)


@op("OptionalGetElement")
def optional_get_element(xp: Namespace, optional: Any) -> Any:
    if optional is None:
        raise ValueError("the optional is empty")
    return optional


def _index(position: int, sequence: list[Array], spare: int = 0) -> int:
    """`spare` is how far past the last item the position may be."""
    length = len(sequence)
    if not -length <= position < length + spare:
        raise ValueError(f"position {position} is outside a sequence of length {length}")
    return position + length if position < 0 else position


def _bounds(split: HostArray, length: int) -> list[int]:
    """Where the parts meet, given the length of each or one length for all."""
    if split.ndim == 0 and split > 0:
        charge_objects(2 * length // split.item())
        return [*range(0, length, split.item()), length]
    if split.ndim != 1 or (split < 0).any() or sum(split.tolist()) != length:
        raise ValueError(f"split {split.tolist()} cannot divide an axis of length {length}")
    charge_objects(2 * split.size)
    return [0, *np.cumsum(split).tolist()]
