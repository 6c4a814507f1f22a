"""Dropout, which passes its input through unless a model asks for training mode."""

from typing import Any

import numpy as np

from engine.dims import Shape
from engine.ops.claims import require_scalar
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import widen
from engine.ops.shapes import Assumptions, Operand, UnknowableError
from engine.ops.table import op, shape_of


@op("Dropout", since=10, host=["ratio", "training_mode"], deterministic=False)
def dropout(
    xp: Namespace,
    data: Array,
    ratio: HostArray | None = None,
    training_mode: HostArray | None = None,
    *,
    seed: int | None = None,
) -> tuple[Array, Array]:
    if training_mode is None or not training_mode.any():
        return data, xp.broadcast_to(xp.ones((), bool), data.shape)
    if ratio is not None:
        require_scalar(ratio, "ratio")
    share = 0.5 if ratio is None else float(ratio.item())
    if not 0 <= share < 1:
        raise ValueError(f"ratio {share} is outside [0, 1)")
    generator = np.random.default_rng(None if seed is None else seed % 2**64)
    mask = xp.asarray(generator.random(data.shape) >= share)
    return (widen(data) * mask / (1 - share)).astype(data.dtype, copy=False), mask


@op("Dropout")
def dropout_with_typed_mask(
    xp: Namespace, data: Array, *, ratio: float = 0.5
) -> tuple[Array, Array]:
    return data, xp.broadcast_to(xp.ones((), data.dtype), data.shape)


@shape_of(dropout, dropout_with_typed_mask)
def dropout_shapes(
    assume: Assumptions,
    data: Operand,
    share: Operand | None = None,
    training_mode: Operand | None = None,
    **_: Any,
) -> list[Shape]:
    if training_mode is not None and any(training_mode.ints()):
        raise UnknowableError
    return [data.shape, data.shape]
