"""Support vector machines, in libsvm's layout. Most of the work is matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import Shape
from engine.ops.choices import check_choice
from engine.ops.ml import ML
from engine.ops.ml.linear import linear_scores
from engine.ops.ml.scores import as_rows, best_label, binary_scores, text_or_integers, transform
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

# libsvm stops this early, and exported models are expected to give its probabilities.
COUPLING_TOLERANCE = 0.005
COUPLING_SWEEPS = 100
LEAST_PROBABILITY = 1e-7

_LARGEST_FLOAT32_TERM = 32
"""An RBF kernel's exponent is a difference of large terms. Beyond this, they need float64."""


@lowering("SVMRegressor", domain=ML)
def svm_regressor(
    g: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (0, 0, 0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Any:
    if n_supports:
        kernel = _kernel(g, x, support_vectors, n_supports, kernel_type, kernel_params)
        weights = np.array(coefficients, kernel.dtype).reshape(n_supports, 1)
        score = g.Cast(g.Add(g.MatMul(kernel, weights), rho[:1]), to=np.float32)
    else:
        score = linear_scores(g, x, coefficients, rho[:1], 1)
    if one_class:
        return g.Where(g.Greater(score, 0), np.float32(1), np.float32(-1))
    return transform(g, score, post_transform)


@lowering("SVMClassifier", domain=ML)
def svm_classifier(
    g: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (0, 0, 0),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Any, Any]:
    labels = text_or_integers(classlabels_strings, classlabels_ints)
    classes, vectors = len(labels), sum(vectors_per_class)
    if not vectors:
        scores = linear_scores(g, x, coefficients, [*rho[:1]] * classes, classes)
        return best_label(g, scores, labels), transform(g, scores, post_transform)
    if len(vectors_per_class) != classes or len(rho) != classes * (classes - 1) // 2:
        raise ValueError(f"vectors_per_class and rho do not describe {classes} classes")

    kernel = _kernel(g, x, support_vectors, vectors, kernel_type, kernel_params)
    weights = np.array(coefficients, kernel.dtype).reshape(classes - 1, vectors).T
    decisions, votes = _compare_classes(g, kernel, weights, rho, vectors_per_class)
    scores = decisions
    if prob_a:
        first_wins = g.Sigmoid(g.Neg(g.Add(g.Mul(decisions, prob_a), prob_b)))
        scores = g.CoupleProbabilities(
            g.Cast(first_wins, to=np.float64), classes=classes, domain=PRIVATE
        )
    if classes == 2 and not prob_a:
        scores = binary_scores(g, scores, post_transform, is_probability=False)
    else:
        scores = transform(g, scores, post_transform)
    return best_label(g, votes, labels), g.Cast(scores, to=np.float32)


def _kernel(
    g: Builder, x: Value, flat: Sequence[float], count: int, kind: str, parameters: Sequence[float]
) -> Any:
    """The similarity of each row to each support vector."""
    check_choice("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    gamma, offset, degree = parameters
    vectors = np.array(flat).reshape(count, -1)
    dtype = np.float64 if x.dtype == np.float64 else np.float32
    if kind == "RBF":
        return _radial(g, x, vectors, gamma, dtype)
    products = g.MatMul(as_rows(g, x, dtype), vectors.T.astype(dtype, order="C"))
    if kind == "LINEAR":
        return products
    scaled = g.Add(g.Mul(products, gamma), offset)
    return g.Pow(scaled, dtype(degree)) if kind == "POLY" else g.Tanh(scaled)


def _radial(g: Builder, x: Value, vectors: HostArray, gamma: float, dtype: Any) -> Any:
    """Distances come from products, which cancel least with the origin amid the vectors."""
    centre = vectors.mean(axis=0).astype(np.float32)
    vectors = vectors - centre
    lengths = np.square(vectors).sum(axis=1)
    if abs(gamma) * lengths.max() > _LARGEST_FLOAT32_TERM:
        dtype = np.float64
    rows = g.Sub(as_rows(g, x, dtype), centre.astype(dtype))
    both_lengths = g.Add(g.ReduceSumSquare(rows, [1]), lengths.astype(dtype))
    products = g.MatMul(rows, 2 * vectors.T.astype(dtype, order="C"))
    return g.Exp(g.Mul(g.Sub(products, both_lengths), gamma))


def _compare_classes(
    g: Builder, kernel: Value, weights: HostArray, rho: Sequence[float], counts: Sequence[int]
) -> tuple[Any, Any]:
    """The decision for each pair of classes, positive for the first, and each class's wins.

    A support vector has one weight against each class but its own.
    """
    classes, spans = len(counts), pairwise(accumulate(counts, initial=0))
    each_class = (g.MatMul(g.Slice(kernel, [a], [b], [1]), weights[a:b].copy()) for a, b in spans)
    against = g.Concat(*each_class, axis=1)
    first, second = np.triu_indices(classes, 1)
    sides = np.stack([first * (classes - 1) + second - 1, second * (classes - 1) + first])
    decisions = g.Add(g.Add(*(g.Gather(against, side, axis=1) for side in sides)), rho)

    # For each class and each of its opponents: their pair, and which of the two the class is.
    side, pair = np.divmod(np.argsort(sides, axis=None).reshape(classes, classes - 1), len(first))
    wins = g.Equal(g.Greater(g.Gather(decisions, pair, axis=1), 0), side == 0)
    return decisions, g.ReduceSum(g.Cast(wins, to=np.float32), [2], keepdims=0)


@op("CoupleProbabilities", domain=PRIVATE, on_host=True)
def couple_probabilities(xp: Namespace, first_wins: Array, *, classes: int) -> Array:
    """Class probabilities from pairwise ones, by method 2 of Wu, Lin and Weng (2004).

    It minimises p'Qp over distributions p, one coordinate at a time.
    """
    first, second = xp.triu_indices(classes, 1)
    beats = xp.zeros((len(first_wins), classes, classes))
    beats[:, first, second] = xp.clip(first_wins, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    beats[:, second, first] = 1 - beats[:, first, second]
    q = xp.eye(classes) * xp.square(beats).sum(axis=1)[:, None] - beats * beats.swapaxes(1, 2)
    p = xp.full(q.shape[:2], 1 / classes)

    def gradient() -> Array:
        slope = (q @ p[..., None])[..., 0]
        return slope - (p * slope).sum(axis=1, keepdims=True)

    for _ in range(COUPLING_SWEEPS):
        unsettled = xp.abs(gradient()).max(axis=1) >= COUPLING_TOLERANCE / classes
        if not unsettled.any():
            break
        for i in range(classes):
            p[:, i] -= unsettled * gradient()[:, i] / q[:, i, i]
            p /= p.sum(axis=1, keepdims=True)
    return xp.where(xp.isnan(first_wins).any(axis=1, keepdims=True), xp.nan, p)


@shape_of(couple_probabilities)
def couple_probabilities_shape(assume: Assumptions, first_wins: Operand, *, classes: int) -> Shape:
    return (first_wins.shape[0], classes)
