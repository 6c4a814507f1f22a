"""What an operator cannot take is refused, with the node and the offending value named."""

import re

import pytest

from engine import EngineError
from tests.engine.ops.one_node import apply, f32, ramp, text

IMAGE = ramp(1, 3, 4, 4)

REFUSALS = [
    ("Gather", [ramp(5, 2), [0, 7]], {}, "index 7 is outside [-5, 4]"),
    ("Gather", [ramp(5, 2), [-6]], {}, "index -6 is outside [-5, 4]"),
    ("GatherElements", [ramp(2, 2), [[0], [0], [0]]], {"axis": 1}, "is 3, but must be at most 2"),
    ("GatherND", [ramp(2, 3), [[0, 3]]], {}, "index 3 is outside [-3, 2], the range of axis 1"),
    ("ScatterND", [ramp(2, 3), [[0]], ramp(1, 1)], {}, "updates has shape [1, 1]"),
    ("ScatterND", [text(["a"]), [[0]], text(["b"])], {"reduction": "mul"}, "not defined for text"),
    ("TensorScatter", [ramp(1, 4, 1), ramp(1, 2, 1), [3]], {}, "write index 3 is outside"),
    ("Reshape", [ramp(2, 3), [4, -1]], {}, "is 6, but must be a multiple of 4"),
    ("Reshape", [ramp(2, 3), [-2, 3]], {}, "is -2, but must be at least -1"),
    ("Reshape", [ramp(2, 3), [-1, -1]], {}, "more than one -1"),
    ("Squeeze", [ramp(2, 3), [0]], {}, "axis 0 is 2, but must be 1"),
    ("Unsqueeze", [ramp(2, 3), [4]], {}, "axis 4 is outside [-3, 2]"),
    ("Unsqueeze", [ramp(2, 3), [1, -3]], {}, "axes [1, -3] repeat an axis"),
    ("Transpose", [ramp(2, 3)], {"perm": [0, 0]}, "repeat an axis"),
    ("Expand", [ramp(2), [3]], {}, "shapes [2] and [3] do not broadcast"),
    ("Concat", [ramp(2, 3), ramp(2, 4)], {"axis": 0}, "input 1 has shape [2, 4]"),
    ("Split", [ramp(5), [2, 2]], {"outputs": 2}, "is 4, but must be 5"),
    ("Slice", [ramp(5), [0], [5], [0], [0]], {}, "steps [0] include 0"),
    ("Pad", [ramp(2), [1, 1]], {"mode": "mean"}, "mode 'mean'"),
    ("Range", [0, 5, 0], {}, "delta is 0"),
    ("Range", [f32(0), f32("inf"), f32(1)], {}, "from 0.0 to inf"),
    ("TopK", [ramp(3), [4]], {"outputs": 2}, "k is 4, but must be at most 3"),
    ("ArgMax", [ramp(0, 2)], {}, "axis 0 is 0, but must be at least 1"),
    ("MatMul", [ramp(2, 3), ramp(4, 5)], {}, "cannot multiply [2, 3] by [4, 5]"),
    ("Conv", [IMAGE, ramp(2, 4, 1, 1)], {}, "input channels is 3, but must be 4"),
    ("Conv", [IMAGE, ramp(2, 3, 1, 1), ramp(1)], {}, "the bias has shape [1], but must have [2]"),
    ("Conv", [IMAGE, ramp(2, 3, 5, 5)], {}, "for a kernel of [5, 5]"),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "strides": [0, 1]}, "strides is 0"),
    ("LayerNormalization", [ramp(2, 3), ramp(4)], {}, "the scale has shape [4]"),
    ("InstanceNormalization", [IMAGE, ramp(5), ramp(3)], {}, "shape [5], but must have [3]"),
    ("InstanceNormalization", [IMAGE, ramp(1), ramp(3)], {"any_rank": True}, "the scale has"),
    ("Attention", [ramp(1, 2, 4)] * 3, {}, "q_num_heads is required"),
    ("Attention", [IMAGE, IMAGE, IMAGE, ramp(3, 4)], {}, "the mask has shape [3, 4]"),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "message"), REFUSALS)
def test_refusal(operator, inputs, attributes, message):
    with pytest.raises(EngineError, match=rf"'y0' \({operator}-\d+\).*{re.escape(message)}"):
        apply(operator, *inputs, **attributes)
