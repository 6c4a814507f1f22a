"""What classifiers and regressors share: rows in, transformed scores and labels out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape
from engine.ops.choices import check_choice
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order of TreeEnsemble's codes."""


def as_rows(g: Builder, x: Value, dtype: Any = None) -> Any:
    """A vector is one row."""
    rows = x if x.shape is not None and len(x.shape) == 2 else g.Flatten(x, axis=-1)
    return rows if dtype is None or x.dtype == dtype else g.Cast(rows, to=dtype)


def text_or_integers(text: Sequence[str], integers: Sequence[int]) -> HostArray:
    """Labels and categories come in one of two attributes."""
    if bool(text) == bool(integers):
        raise ValueError("exactly one of the list of strings and the list of integers must be set")
    return np.array(text, object) if text else np.array(integers, np.int64)


def transform(g: Builder, scores: Value, name: str) -> Any:
    check_choice("post_transform", name, POST_TRANSFORMS)
    match name:
        case "SOFTMAX":
            return g.Softmax(scores, axis=-1)
        case "LOGISTIC":
            return g.Sigmoid(scores)
        case "SOFTMAX_ZERO":
            counts = g.Greater(g.Abs(scores), 1e-7)
            return g.Where(counts, g.Softmax(g.Where(counts, scores, -np.inf), axis=-1), 0)
        case "PROBIT":
            return g.Probit(scores, domain=PRIVATE)
    return scores


def best_label(g: Builder, scores: Value, labels: HostArray) -> Any:
    return g.Gather(labels, g.ArgMax(scores, axis=1, keepdims=0))


def opposed(g: Builder, margin: Value) -> Any:
    """Both classes' scores, from a column that is positive for the second class."""
    return g.Concat(g.Neg(margin), margin, axis=1)


def complemented(g: Builder, probability: Value) -> Any:
    """Both classes' scores, from the second's probability."""
    return g.Concat(g.Sub(1, probability), probability, axis=1)


def binary_scores(g: Builder, score: Value, post_transform: str, *, is_probability: bool) -> Any:
    """Two columns from one. ONNX leaves this open, and exporters rely on onnxruntime's way."""
    if post_transform == "LOGISTIC":
        return g.Sigmoid(opposed(g, score))
    both = complemented(g, score) if is_probability else opposed(g, score)
    return both if post_transform.startswith("SOFTMAX") else transform(g, both, post_transform)


@op("Probit", domain=PRIVATE)
def probit(xp: Namespace, x: Array) -> Array:
    return xp.probit(x)


@shape_of(probit)
def probit_shape(assume: Assumptions, x: Operand) -> Shape:
    return x.shape
