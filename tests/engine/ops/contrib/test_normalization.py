import numpy as np
import pytest
from scipy.special import expit

from tests.engine.models import assert_same
from tests.engine.ops.contrib.microsoft import check, noise, ours

X, GAMMA, BETA, BIAS = noise(2, 3, 8), *noise(3, 8)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("axis", [-1, 2])
def test_simplified_layer_normalization(axis, outputs):
    inputs = {"x": X, "scale": GAMMA}
    check(
        "SimplifiedLayerNormalization", inputs, domain="", axis=axis, epsilon=0.1, outputs=outputs
    )


@pytest.mark.parametrize("skip_shape", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("bias", [None, BIAS], ids=["plain", "biased"])
@pytest.mark.parametrize("omit", [(), (1, 2), (1, 2, 3)], ids=str)
def test_skip_layer_normalizations(skip_shape, bias, omit):
    inputs = {"x": X, "skip": noise(*skip_shape, seed=1), "gamma": GAMMA}
    options = {"epsilon": 0.1, "outputs": 4, "omit": omit}
    check("SkipLayerNormalization", {**inputs, "beta": BETA, "bias": bias}, **options)
    check("SkipSimplifiedLayerNormalization", {**inputs, "bias": bias}, **options)


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("mask", [None, np.int32([[1, 1, 1], [1, 0, 0]])], ids=["all", "masked"])
@pytest.mark.parametrize("positions", [None, np.int32([[4, 0, 2]])], ids=["counted", "given"])
def test_embed_layer_normalization(segments, mask, positions):
    inputs = {
        "ids": np.int32([[3, 1, 6], [0, 5, 2]]),
        "segment_ids": np.int32([[0, 1, 1], [0, 0, 1]]) if segments else None,
        "words": noise(7, 8),
        "positions": noise(5, 8),
        "segments": noise(2, 8) if segments else None,
        "gamma": GAMMA,
        "beta": BETA,
        "mask": mask,
        "position_ids": positions,
    }
    check("EmbedLayerNormalization", inputs, outputs=3)


def test_group_norm():
    """onnxruntime runs it only on a GPU, so the oracle is the formula."""
    x = noise(2, 3, 5, 8)
    groups = x.reshape(2, 15, 2, 4)
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(
        x.shape
    ) * GAMMA + BETA
    actual = ours("GroupNorm", {"x": x, "gamma": GAMMA, "beta": BETA}, activation=1, groups=2)
    assert_same(actual, [y * expit(y)])


@pytest.mark.parametrize("skip_shape", [(2, 8), (2, 1, 1, 8)])
def test_skip_group_norm(skip_shape):
    x, skip, options = noise(2, 3, 5, 8), noise(*skip_shape), {"activation": 0, "groups": 4}
    total = x + BIAS + skip.reshape(2, 1, 1, 8)
    [y] = ours("GroupNorm", {"x": total, "gamma": GAMMA, "beta": BETA}, **options)
    inputs = {"x": x, "gamma": GAMMA, "beta": BETA, "skip": skip, "bias": BIAS}
    assert_same(ours("SkipGroupNorm", inputs, outputs=2, **options), [y, total])
