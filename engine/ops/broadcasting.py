"""Lining a vector up with one axis of a tensor."""

from engine.ops.namespace import Array


def along(vector: Array, axis: int, rank: int) -> Array:
    """A scalar or vector, shaped to broadcast along `axis`."""
    return vector.reshape(vector.size, *[1] * (rank - axis - 1))
