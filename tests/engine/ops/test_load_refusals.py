"""A fault that shows without data is refused when the model loads."""

import re

import numpy as np
import pytest
from onnx import TensorProto

from engine import InputError, ModelError, Session
from tests.engine.models import node_model
from tests.engine.ops.one_node import NEWEST, f32, ramp

X, PLACES = ramp(2, 3), np.zeros((2, 3), np.int64)


def load(operator, inputs, *, declared_as="as fed", **options):
    """All but the first input are constant. `declared_as` hides sizes of the first."""
    named = {f"x{index}": array for index, array in enumerate(inputs)}
    proto, _ = node_model(operator, named, constants=list(named)[1:], **options)
    declared = proto.graph.input[0].type.tensor_type
    if declared_as is None:
        declared.ClearField("shape")
    elif declared_as == "any channels":
        declared.shape.dim[1].dim_param = "channels"
    return Session(proto.SerializeToString())


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        ("TopK", [X, [1]], {"outputs": 2}),
        ("Scatter", [X, PLACES, X], {"opset": 10}),
        ("ScatterElements", [X, PLACES, X], {}),
        ("Compress", [X, [True]], {}),
        ("Unique", [X], {}),
        ("OneHot", [PLACES, f32(3), f32([0, 1])], {}),
        ("DFT", [ramp(1, 4, 1)], {"opset": 17}),
        ("QuantizeLinear", [X, f32([1, 2, 3])], {}),
        ("DequantizeLinear", [X.astype(np.int8), f32([1, 2, 3])], {}),
        ("SplitToSequence", [X], {}),
    ],
)
def test_wrong_axis(operator, inputs, options):
    with pytest.raises(ModelError, match="axis 99 is outside"):
        load(operator, inputs, axis=99, **options)


@pytest.mark.parametrize(
    ("equation", "shape", "message"),
    [
        ("i1->i", None, "malformed term 'i1'"),
        ("...i...", None, "malformed term"),
        ("ij,jk", None, "is 2, but must be 1"),
        ("ij->ii", None, "repeats or invents"),
        ("ij->k", None, "repeats or invents"),
        ("ijk", "as fed", "'ijk' has rank 2, but needs 3"),
    ],
)
def test_wrong_equation(equation, shape, message):
    with pytest.raises(ModelError, match=message):
        load("Einsum", [X], declared_as=shape, equation=equation)


@pytest.mark.parametrize(
    ("inputs", "options"), [([X, [1, 1]], {}), ([X], {"opset": 11, "axes": [1, 1]})]
)
def test_repeated_axis_of_unknown_rank(inputs, options):
    with pytest.raises(ModelError, match="repeat an axis"):
        load("Unsqueeze", inputs, declared_as=None, **options)


@pytest.mark.parametrize("shape", [None, "any channels"])
def test_scale_and_bias_of_unknown_channels(shape):
    x = ramp(1, 3, 2)
    with pytest.raises(ModelError, match=r"the bias.*scale.* \[4\], but must have \[3\]"):
        load("InstanceNormalization", [x, ramp(3), ramp(4)], declared_as=shape)

    session = load("InstanceNormalization", [x, ramp(3), ramp(3)], declared_as=shape)
    np.testing.assert_allclose(
        session.run(None, {"x0": x})[0], [[[0, 0], [0, 2], [0, 4]]], atol=1e-4
    )
    with pytest.raises(InputError, match=re.escape("the scale has shape [3], but must have [5]")):
        session.run(None, {"x0": ramp(1, 5, 2)})


def test_unknown_packed_format():
    inputs = {"x": np.zeros(34, np.uint8)}
    proto, _ = node_model("DequantizePacked", inputs, opset=NEWEST, format="junk", shape=[32])
    proto.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    with pytest.raises(ModelError, match="format 'junk'"):
        Session(proto.SerializeToString())
