"""Phrases that lowerings have in common."""

from functools import reduce
from typing import Any

from engine.graph.builder import Builder
from engine.graph.ir import Value

MICROSOFT = "com.microsoft"


def add(g: Builder, *terms: Value | None) -> Any:
    """The sum of the terms that are present, or None if none is."""
    present = [term for term in terms if term is not None]
    return reduce(g.Add, present) if present else None


def size(g: Builder, x: Value, axis: int) -> Any:
    """The length of an axis, as a vector of one element."""
    return g.Shape(x, start=axis, end=axis + 1 or None)


def count_to(g: Builder, length: Value) -> Any:
    """0, 1, ... up to the one element of `length`."""
    return g.Range(0, g.Squeeze(length), 1)


def rank_of(x: Value, name: str) -> int:
    if x.shape is None:
        raise ValueError(f"the rank of {name} decides its meaning, but is not known before the run")
    return len(x.shape)


def refuse(**features: object) -> None:
    """Refuse a node that uses any of these inputs or attributes."""
    if used := [name for name, value in features.items() if value]:
        raise ValueError(f"the engine does not support {' or '.join(used)}")


def split_heads(g: Builder, x: Value, heads: int) -> Any:
    """From [batch, sequence, hidden] to [batch, heads, sequence, size]."""
    return g.Transpose(g.Reshape(x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def merge_heads(g: Builder, x: Value) -> Any:
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])
