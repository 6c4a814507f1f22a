"""Linear models, as a matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.ml import ML
from engine.ops.ml.scores import (
    as_rows,
    best_label,
    binary_scores,
    opposed,
    text_or_integers,
    transform,
)
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("LinearRegressor", domain=ML)
def linear_regressor(
    g: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Any:
    return transform(g, linear_scores(g, x, coefficients, intercepts, targets), post_transform)


@lowering("LinearClassifier", domain=ML)
def linear_classifier(
    g: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Any, Any]:
    """`multi_class` tells how the model was trained, which `post_transform` already reflects."""
    labels = text_or_integers(classlabels_strings, classlabels_ints)
    columns = len(intercepts) or len(labels)
    scores = linear_scores(g, x, coefficients, intercepts, columns)
    if (columns, len(labels)) == (1, 2):
        both = binary_scores(g, scores, post_transform, is_probability=True)
        return best_label(g, opposed(g, scores), labels), both
    if columns != len(labels):
        raise ValueError(f"there are {columns} intercepts for {len(labels)} classes")
    return best_label(g, scores, labels), transform(g, scores, post_transform)


def linear_scores(
    g: Builder, x: Value, coefficients: Sequence[float], intercepts: Sequence[float], columns: int
) -> Any:
    if columns < 1 or len(coefficients) % columns or len(intercepts) not in (0, columns):
        counts = f"{len(coefficients)} coefficients and {len(intercepts)} intercepts"
        raise ValueError(f"{counts} do not make {columns} scores")
    weights = np.array(coefficients, np.float32).reshape(columns, -1)
    scores = g.MatMul(as_rows(g, x, np.float32), weights.T.copy())
    return g.Add(scores, np.array(intercepts, np.float32)) if intercepts else scores
