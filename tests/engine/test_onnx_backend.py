import numpy as np
from onnx import helper

from engine import onnx_backend
from tests.engine.models import assert_same, model

X = np.float32([1, -2])


def test_a_node_runs_alone_at_any_opset():
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_same(onnx_backend.run_node(node, [X, np.float32(0)]), [np.float32([0, -2])])
    old = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert_same(onnx_backend.run_node(old, [X], opset_version=11)["y"], X[None])


def test_inputs_in_order_skip_those_with_defaults():
    proto = model("(float[2] w, float[2] x) => (y) { y = Sub(x, w) }", weights={"w": -X})
    for inputs in (X, [X], {"x": X}):
        assert_same(onnx_backend.run_model(proto, inputs), [2 * X])
    assert_same(onnx_backend.run_model(proto, [3 * X, X]), [-2 * X])


def test_devices():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:999")
