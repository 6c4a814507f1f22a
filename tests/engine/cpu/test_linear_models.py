"""Linear models and support vector machines leave nothing to Python."""

import numpy as np
import pytest

from tests.engine.cpu.harness import LANES, check
from tests.engine.models import assert_same, run
from tests.engine.ops.oracle import Draw, single

ML = {"domain": "ai.onnx.ml", "outputs": 2}


def classifier(draw, x, classes, kernel="RBF", vectors=None, **attributes):
    pairs = classes * (classes - 1) // 2
    vectors = draw.normal(2 * classes, 3) if vectors is None else vectors
    return single(
        "SVMClassifier",
        x,
        classlabels_ints=range(classes),
        vectors_per_class=[2] * classes,
        support_vectors=vectors.ravel().tolist(),
        coefficients=draw.normal(2 * classes * (classes - 1)).tolist(),
        rho=draw.normal(pairs).tolist(),
        kernel_type=kernel,
        kernel_params=[0.4, 0.5, 3.0],
        **attributes | ML,
    )


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("kernel", ["RBF", "POLY", "SIGMOID"])
def test_svm_with_probabilities(classes, kernel):
    draw, pairs = Draw(classes), classes * (classes - 1) // 2
    x = draw.normal(37, 3)
    x[5, 1] = np.nan
    platt = {name: draw.normal(pairs).tolist() for name in ("prob_a", "prob_b")}
    check(*classifier(draw, x, classes, kernel, **platt), lanes=LANES[classes % len(LANES)])


@pytest.mark.parametrize("spread", [1, 300])
def test_distances_far_from_the_origin_keep_their_accuracy(spread):
    vectors = 1000 + spread * Draw(0).normal(6, 3)
    x = vectors + Draw(1).normal(6, 3)
    narrow, wide = (
        run(*classifier(Draw(2), rows, 3, vectors=vectors)) for rows in (x, x.astype(np.float64))
    )
    assert_same(narrow, wide, rtol=0, atol=1e-5)


def test_linear_classifier():
    draw = Draw(0)
    options = {"classlabels_ints": [4, 5, 6], "post_transform": "SOFTMAX"}
    weights = {"coefficients": draw.normal(15).tolist(), "intercepts": draw.normal(3).tolist()}
    check(*single("LinearClassifier", draw.normal(9, 5), **weights | options | ML))
