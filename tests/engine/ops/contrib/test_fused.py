import numpy as np
import pytest
from scipy.special import erf

from tests.engine.models import assert_same, model, node_model, run, run_onnxruntime
from tests.engine.ops.contrib.microsoft import check, noise, ours

X = noise(2, 3, 8)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Gelu", {}, {}),
        ("BiasGelu", {"bias": noise(8)}, {}),
        ("FastGelu", {}, {}),
        ("FastGelu", {"bias": noise(8)}, {}),
        ("QuickGelu", {}, {}),
        ("QuickGelu", {}, {"alpha": 1.0}),
    ],
)
def test_gelu_variants(operator, inputs, attributes):
    check(operator, {"x": X, **inputs}, **attributes)


@pytest.mark.parametrize("residual", [None, noise(1, 4, 3, 3)], ids=["plain", "residual"])
@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "Sigmoid"},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [0.0, 1.5]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
    ids=lambda attributes: attributes["activation"],
)
def test_fused_conv(activation, residual):
    inputs = {"x": noise(1, 4, 5, 5), "w": noise(4, 2, 3, 3), "b": noise(4), "z": residual}
    check("FusedConv", inputs, group=2, pads=[1, 1, 1, 1], strides=[2, 2], **activation)


@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Relu"},
        {"activation": "Softplus"},
        {"activation": "LeakyRelu", "activation_alpha": 0.2},
        {"activation": "Elu", "activation_alpha": 0.7},
        {"activation": "Selu", "activation_alpha": 0.7, "activation_gamma": 1.2},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
    ],
    ids=lambda attributes: attributes["activation"],
)
def test_fused_gemm(activation):
    inputs = {"a": noise(3, 4), "b": noise(5, 4), "c": noise(5)}
    check("FusedGemm", inputs, alpha=0.5, beta=2.0, transB=1, **activation)


@pytest.mark.parametrize("flags", list(np.ndindex(2, 2, 2, 2)), ids=str)
def test_fused_matmul(flags):
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))
    check("FusedMatMul", {"a": noise(3, 3, 3, 3), "b": -noise(3, 3, 3, 3)}, alpha=0.5, **attributes)


def test_fused_matmul_of_unknown_rank():
    proto = model("(float[] a) => (float[] y) { y = com.microsoft.FusedMatMul<transB=1>(a, a) }")
    assert_same(run(proto, {"a": X}), run_onnxruntime(proto, {"a": X}))


# onnxruntime runs the following only on a GPU, so the oracle is the formula.


def test_bias_split_gelu():
    values, gates = np.split(X + noise(8), 2, axis=-1)
    expected = values * gates * (1 + erf(gates * 0.5**0.5)) / 2
    assert_same(ours("BiasSplitGelu", {"x": X, "bias": noise(8)}), [expected])


def test_bias_add():
    assert_same(ours("BiasAdd", {"x": X, "bias": noise(8), "skip": X * 2}), [X * 3 + noise(8)])


def test_gemm_fast_gelu():
    y = X @ noise(8, 4) + noise(4)
    expected = y * (1 + np.tanh(0.7978846 * (y + 0.044715 * y**3))) / 2
    assert_same(ours("GemmFastGelu", {"x": X, "w": noise(8, 4), "bias": noise(4)}), [expected])


def test_nhwc_conv():
    x, w, window = noise(1, 4, 5, 6), noise(3, 4, 2, 3), {"pads": [1, 0, 0, 1], "strides": [2, 1]}
    [y] = run_onnxruntime(*node_model("Conv", {"x": x, "w": w}, **window))
    inputs = {"x": np.moveaxis(x, 1, -1), "w": np.moveaxis(w, 1, -1)}
    assert_same(ours("NhwcConv", inputs, **window), [np.moveaxis(y, 1, -1)])
