import numpy as np
import pytest

from tests.engine.models import assert_same
from tests.engine.ops.one_node import apply, f32, ramp
from tests.engine.ops.oracle import Draw, agree

IMAGE = Draw(0).normal(2, 3, 6, 7)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Scale", {"scale": 0.3}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 4]}),
    ],
)
def test_matches_onnxruntime(operator, attributes):
    agree(operator, IMAGE, opset=8, **attributes)


def test_dynamic_slice():
    agree("DynamicSlice", IMAGE, np.array([1, -4]), np.array([3, 99]), np.array([2, 3]), opset=9)


def test_fills_take_their_shape_from_an_attribute_or_an_input():
    assert_same(apply("ConstantFill", opset=7, shape=[2], value=1.5), f32([1.5, 1.5]))
    like = apply("ConstantFill", ramp(2), opset=7, extra_shape=[3], dtype=7, value=4.0)
    assert_same(like, np.full((2, 3), 4))
    assert_same(apply("ConstantFill", np.array([1, 2]), opset=7, input_as_shape=1), f32([[0, 0]]))
    assert_same(apply("GivenTensorFill", opset=7, shape=[2, 1], values=[1.0, 2.0]), f32([[1], [2]]))
