from functools import partial

import numpy as np

from tests.engine.ops import oracle
from tests.engine.ops.one_node import apply, f32
from tests.engine.ops.oracle import seeds

agree = partial(oracle.agree, domain="ai.onnx.ml", atol=1e-4)


def labels(draw, count):
    numbers = list(range(9, 9 - count, -1))
    return draw.one({"classlabels_ints": numbers}, {"classlabels_strings": list(map(str, numbers))})


def kernel(draw, vectors):
    return {
        "kernel_type": draw.one("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": draw.normal(vectors * 4).tolist(),
    }


@seeds(12)
def test_linear_models(draw):
    x, columns = (3 * draw.normal(20, 4)).astype(draw.one("f4", "f8", "i8")), draw.ints(1, 3)
    model = {
        "coefficients": draw.normal(columns * 4).tolist(),
        "intercepts": draw.normal(columns).tolist(),
    }
    post_transform = draw.one("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
    classes = labels(draw, max(columns, 2))
    agree("LinearClassifier", x, outputs=2, post_transform=post_transform, **model, **classes)
    agree("LinearRegressor", x.astype("f4"), targets=columns, **model)


def test_probit_inverts_the_normal_distribution():
    options = {"coefficients": [1.0], "post_transform": "PROBIT", "domain": "ai.onnx.ml"}
    y = apply("LinearRegressor", f32([[0.5], [0.975]]), **options)
    np.testing.assert_allclose(y, [[0], [1.959964]], atol=1e-5)


@seeds(20)
def test_svm_classifier(draw):
    counts = draw.ints(1, 4, draw.ints(2, 4))
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    calibration = {
        "prob_a": (-draw.uniform(1, 2, pairs)).tolist(),
        "prob_b": draw.normal(pairs).tolist(),
    }
    agree(
        "SVMClassifier",
        draw.normal(20, 4),
        outputs=2,
        vectors_per_class=counts,
        coefficients=[-1.0, *draw.normal((classes - 1) * vectors - 1).tolist()],
        rho=draw.normal(pairs).tolist(),
        **kernel(draw, vectors) | labels(draw, classes) | draw.one({}, calibration),
    )


@seeds(10)
def test_svm_regressor(draw):
    supports = draw.one(0, 5, 5)
    agree(
        "SVMRegressor",
        draw.normal(20, 4),
        n_supports=supports,
        coefficients=draw.normal(supports or 4).tolist(),
        rho=[0.3],
        one_class=draw.one(0, 0, 1),
        **kernel(draw, 5),
    )
