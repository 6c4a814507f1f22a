"""A wrong attribute is refused at load, and not left for every request to fail on."""

import re

import numpy as np
import pytest
from onnx import defs

from engine import ModelError, Session
from tests.engine.models import node_model
from tests.engine.ops.one_node import NEWEST, f32, ramp

IMAGE = ramp(1, 2, 4, 4)
LABELS = np.array([0, 1])
BITS = np.ones(2, np.uint8)


def refusal(operator, inputs, **attributes):
    named = {f"x{index}": array for index, array in enumerate(inputs)}
    proto, _ = node_model(operator, named, opset=NEWEST, **attributes)
    version = defs.get_schema(operator, NEWEST).since_version
    with pytest.raises(ModelError, match=re.escape(f"'y0' ({operator}-{version})")) as caught:
        Session(proto.SerializeToString())
    return str(caught.value)


@pytest.mark.parametrize(
    ("operator", "inputs", "attribute"),
    [
        ("BitShift", [BITS, BITS], "direction"),
        ("Gelu", [IMAGE], "approximate"),
        ("GridSample", [IMAGE, ramp(1, 2, 2, 2)], "padding_mode"),
        ("NegativeLogLikelihoodLoss", [ramp(2, 3), LABELS], "reduction"),
        ("Pad", [ramp(2), LABELS], "mode"),
        ("Resize", [IMAGE, None, f32([1, 1, 2, 2])], "coordinate_transformation_mode"),
        ("Resize", [IMAGE, None, f32([1, 1, 2, 2])], "nearest_mode"),
        ("ScatterElements", [ramp(2), LABELS, ramp(2)], "reduction"),
        ("SoftmaxCrossEntropyLoss", [ramp(2, 3), LABELS], "reduction"),
    ],
)
def test_unknown_mode(operator, inputs, attribute):
    assert f"{attribute} 'odd' is not one of" in refusal(operator, inputs, **{attribute: "odd"})


def test_attribute_that_onnx_cannot_build_a_body_for():
    assert "axis = 9" in refusal("Pack", [np.ones((2, 8), np.uint8)], axis=9, bits=4)
