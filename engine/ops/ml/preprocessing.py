"""Preparing numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape, product
from engine.ops.choices import check_choice, require_below
from engine.ops.ml import ML
from engine.ops.namespace import Array, Namespace
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("Scaler", domain=ML)
def scaler(
    g: Builder, x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)
) -> Any:
    wide = x if x.dtype in (np.float32, np.float64) else g.Cast(x, to=np.float32)
    return g.Cast(g.Mul(g.Sub(wide, _per_feature(offset)), _per_feature(scale)), to=np.float32)


@lowering("Binarizer", domain=ML)
def binarizer(g: Builder, x: Value, *, threshold: float = 0.0) -> Any:
    wide = x if x.dtype == np.float32 else g.Cast(x, to=np.float64)
    return g.CastLike(g.Greater(wide, threshold), x)


@lowering("Imputer", domain=ML)
def imputer(
    g: Builder,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Any:
    if bool(imputed_value_floats) == bool(imputed_value_int64s):
        raise ValueError("exactly one of imputed_value_floats and imputed_value_int64s must be set")
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    missing = g.IsNaN(x) if math.isnan(replaced) else g.Equal(x, replaced)
    return g.Where(missing, _per_feature(imputed_value_floats or imputed_value_int64s), x)


@lowering("Normalizer", domain=ML)
def normalizer(g: Builder, x: Value, *, norm: str = "MAX") -> Any:
    check_choice("norm", norm, ("MAX", "L1", "L2"))
    rows = g.Cast(x, to=np.float32)
    size = {"MAX": g.ReduceMax, "L1": g.ReduceL1, "L2": g.ReduceL2}[norm](rows, [-1])
    return g.Div(rows, g.Where(g.Equal(size, 0), 1, size))


def _per_feature(values: Sequence[float]) -> float | Sequence[float]:
    return values[0] if len(values) == 1 else values


@op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(xp: Namespace, x: Array, indices: Array) -> Array:
    rows, indices = xp.atleast_2d(x), indices.ravel()
    require_below(xp, "index", indices, rows.shape[-1])
    return rows[..., indices]


@shape_of(array_feature_extractor)
def array_feature_extractor_shape(assume: Assumptions, x: Operand, indices: Operand) -> Shape:
    return (*(x.shape[:-1] or (1,)), product(indices.shape))


@op("FeatureVectorizer", domain=ML)
def feature_vectorizer(xp: Namespace, *inputs: Array, inputdimensions: Sequence[int]) -> Array:
    """Each input is cut or padded with zeros to its stated width."""
    if len(inputs) != len(inputdimensions):
        raise ValueError(f"there are {len(inputs)} inputs and {len(inputdimensions)} dimensions")
    blocks = []
    for x, width in zip(map(xp.atleast_2d, inputs), inputdimensions, strict=True):
        rows = x.reshape(len(x), math.prod(x.shape[1:]))[:, :width].astype(xp.float32)
        blocks.append(xp.pad(rows, [(0, 0), (0, width - rows.shape[1])]))
    return xp.concatenate(blocks, axis=1)
