"""Axis arguments, which count from the back when negative."""

from collections.abc import Iterable, Sequence
from typing import SupportsIndex, SupportsInt


def normalize_axis(axis: SupportsIndex | SupportsInt, rank: int) -> int:
    axis = int(axis)
    if not -rank <= axis < rank:
        allowed = f"[{-rank}, {rank - 1}]" if rank else "a scalar, which has no axes"
        raise ValueError(f"axis {axis} is outside {allowed}")
    return axis % rank


def normalize_axes(axes: Iterable[SupportsIndex | SupportsInt], rank: int) -> tuple[int, ...]:
    """In the order given. No axis may appear twice."""
    given = [int(axis) for axis in axes]
    normalized = tuple(normalize_axis(axis, rank) for axis in given)
    require_distinct(normalized, given)
    return normalized


def require_distinct(axes: Sequence[int], as_written: Sequence[int]) -> None:
    if len(set(axes)) < len(axes):
        raise ValueError(f"axes {list(as_written)} repeat an axis")
