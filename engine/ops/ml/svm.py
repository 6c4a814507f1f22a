"""Support vector machines, in libsvm's layout. They compute in float64, as their sums cancel."""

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
from engine.ops.namespace import Array, Namespace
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
        weights = np.array(coefficients).reshape(n_supports, 1)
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

    decisions, votes = g.CompareClasses(
        _kernel(g, x, support_vectors, vectors, kernel_type, kernel_params),
        np.array(coefficients).reshape(classes - 1, vectors).T.copy(),
        np.array(rho),
        vectors_per_class=vectors_per_class,
        outputs=2,
        domain=PRIVATE,
    )
    scores = decisions
    if prob_a:
        first_wins = g.Sigmoid(g.Neg(g.Add(g.Mul(decisions, prob_a), prob_b)))
        scores = g.CoupleProbabilities(first_wins, classes=classes, domain=PRIVATE)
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
    rows, vectors = as_rows(g, x, np.float64), np.array(flat).reshape(count, -1)
    products = g.MatMul(rows, vectors.T.copy())
    if kind == "LINEAR":
        return products
    if kind == "RBF":
        lengths = g.Add(g.ReduceSumSquare(rows, [1]), np.square(vectors).sum(axis=1))
        return g.Exp(g.Mul(g.Sub(g.Mul(products, 2), lengths), gamma))
    scaled = g.Add(g.Mul(products, gamma), offset)
    return g.Pow(scaled, np.float64(degree)) if kind == "POLY" else g.Tanh(scaled)


@op("CompareClasses", domain=PRIVATE)
def compare_classes(
    xp: Namespace,
    kernel: Array,
    coefficients: Array,
    rho: Array,
    *,
    vectors_per_class: Sequence[int],
) -> tuple[Array, Array]:
    """The decision for each pair of classes, positive for the first, and each class's wins.

    A support vector has one coefficient against each class but its own.
    """
    rows, classes = len(kernel), len(vectors_per_class)
    spans = pairwise(accumulate(vectors_per_class, initial=0))
    against = xp.stack([kernel[:, a:b] @ coefficients[a:b] for a, b in spans], axis=1)
    first, second = xp.triu_indices(classes, 1)
    decisions = against[:, first, second - 1] + against[:, second, first] + rho
    winners = xp.where(decisions > 0, first, second) + xp.arange(rows)[:, None] * classes
    votes = xp.bincount(winners.ravel(), minlength=rows * classes)
    return decisions, votes.reshape(rows, classes).astype(kernel.dtype)


@shape_of(compare_classes)
def compare_classes_shape(
    assume: Assumptions,
    kernel: Operand,
    _: Operand,
    rho: Operand,
    *,
    vectors_per_class: Sequence[int],
) -> list[Shape]:
    return [(kernel.shape[0], *rho.shape), (kernel.shape[0], len(vectors_per_class))]


@op("CoupleProbabilities", domain=PRIVATE)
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
