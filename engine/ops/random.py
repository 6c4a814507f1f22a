"""Random draws. A node with a seed draws the same on every run, and on every device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.dims import Shape
from engine.ops.forwarding import attributes_of
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import dtype_of, widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of


@op("RandomNormalLike", on_host=True, deterministic=False)
def random_normal_like(
    xp: Namespace,
    x: Array,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Array:
    return _typed(mean + scale * _generator(xp, seed).standard_normal(x.shape), dtype, x)


@op("RandomUniformLike", on_host=True, deterministic=False)
def random_uniform_like(
    xp: Namespace,
    x: Array,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Array:
    return _typed(low + (high - low) * _generator(xp, seed).random(x.shape), dtype, x)


@op("RandomNormal", on_host=True, deterministic=False)
@attributes_of(random_normal_like)
def random_normal(xp: Namespace, *, shape: Sequence[int], **attributes: Any) -> Array:
    return random_normal_like(xp, xp.empty(shape, xp.float32), **attributes)


@op("RandomUniform", on_host=True, deterministic=False)
@attributes_of(random_uniform_like)
def random_uniform(xp: Namespace, *, shape: Sequence[int], **attributes: Any) -> Array:
    return random_uniform_like(xp, xp.empty(shape, xp.float32), **attributes)


@op("Bernoulli", on_host=True, deterministic=False)
def bernoulli(
    xp: Namespace, x: Array, *, dtype: int | None = None, seed: float | None = None
) -> Array:
    return _typed(_generator(xp, seed).random(x.shape) < widen(x), dtype, x)


@shape_of(random_normal_like, random_uniform_like, bernoulli)
def like_shape(assume: Assumptions, x: Operand, **_: Any) -> Shape:
    return x.shape


@op("Multinomial", on_host=True, deterministic=False)
def multinomial(
    xp: Namespace, logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Array:
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"the input has shape {logits.shape}, not [batch, classes]")
    batch, classes = logits.shape
    logits = logits.astype(xp.float64)
    cumulative = xp.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
    # Row i is mapped onto [i, i + 1], so that one sorted search serves the whole batch.
    row = xp.arange(batch)[:, None]
    bounds = xp.nan_to_num(cumulative / cumulative[:, -1:], nan=1) + row
    draws = _generator(xp, seed).random((batch, sample_size)) + row
    chosen = xp.searchsorted(bounds.ravel(), draws, side="right") - row * classes
    return xp.minimum(chosen, classes - 1).astype(dtype_of(dtype))


def _generator(xp: Namespace, seed: float | None) -> Any:
    return xp.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))


def _typed(draws: Array, dtype: int | None, like: Array) -> Array:
    return np.asarray(draws).astype(dtype_of(dtype) if dtype else like.dtype)
